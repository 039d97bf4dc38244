"""`crane serve`: lets in known keys, and hands each app a worker. Apps outlive it."""

import signal
import socket
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import zmq

from crane.api import messages
from crane.apps.capabilities import no_such_device
from crane.apps.daemon import MAX_REQUEST
from crane.apps.interfaces import DaemonInterface
from crane.apps.location import About, Claim, Notice
from crane.base.errors import CraneError
from crane.base.log import say
from crane.proxy import drivers
from crane.proxy.daemon.admission import Admission
from crane.proxy.daemon.drain import DEFAULT_SECONDS, Drain, Order
from crane.proxy.daemon.evictions import HOST, Evictions, Scope
from crane.proxy.daemon.ledger import Ledger
from crane.proxy.daemon.queue import Ticket
from crane.proxy.daemon.requests import Requests
from crane.proxy.daemon.swapper import Stores, Swapper
from crane.proxy.daemon.tenants import Tenant, Tenants
from crane.proxy.free_memory import Measurement
from crane.proxy.spawn import ORPHAN_SECONDS, Worker
from crane.wire import keys, rpc
from crane.wire.address import Host, listen_on
from crane.wire.codec import check_version, pack, unpack

if TYPE_CHECKING:
    from crane.proxy.daemon.metrics import Metrics

MAX_APPS = 256
SPARE_DELAY_SECONDS = 2.0
"""Loading drivers takes a core for a while, and an app that has just come needs it more."""
POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Settings:
    listen: Host
    device: str = ""
    worker_ports: range = range(1)
    max_apps: int = MAX_APPS
    max_app_memory: int = 0
    orphan_seconds: float = ORPHAN_SECONDS
    offer_memory: int = 0
    drain_seconds: float = DEFAULT_SECONDS
    drain_offers: Sequence[str] = ()
    swap: Stores | None = None
    max_priorities: Mapping[str, int] = field(default_factory=dict)
    metrics: Host | None = None


class Daemon:
    DRAIN_SIGNALS: Sequence[int] = (signal.SIGTERM,)
    WORKERS_OUTLIVE_IT = True

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._key = keys.own_key()
        self._libraries = drivers.libraries()
        self.is_ending = False
        self.usual_offers = settings.drain_offers
        self.asked_at = time.monotonic()
        self._spare: Worker | None = None
        self._spare_due = 0.0
        self._last_port = 0

        port = settings.listen.port
        listener = listen_on(settings.listen.name, range(port, port + 1))
        self._bound = Host(*listener.getsockname()[:2])
        self.address = Host(settings.listen.name, self._bound.port)
        self._spare = self._new_worker()
        self._ledger = Ledger(self._bound)
        swap_space = sum(settings.swap) if settings.swap else None
        self.tenants = tenants = Tenants(
            self._spare.devices(), settings.offer_memory, self._ledger, swap_space
        )
        if not self._spare.devices():
            self._spare.kill()
            raise no_such_device(settings.device, "local")
        self.admission = Admission(
            tenants, settings.max_apps, settings.max_priorities, self.measure_free_memory
        )
        self.evictions = evictions = Evictions(tenants, self.admission, self._ledger)
        self._swapper = settings.swap and Swapper(
            tenants, settings.swap, evictions.ask_to_make_room, evictions.is_making_room
        )
        self._take_over()
        self._metrics: Metrics | None = None
        if settings.metrics:
            from crane.proxy.daemon import metrics

            self._metrics = metrics.Metrics(settings.metrics, tenants, self.admission)

        context = zmq.Context()
        # Without an answer from the authenticator, the enforced domain lets nobody in.
        self._authenticator = context.socket(zmq.REP)
        self._authenticator.bind("inproc://zeromq.zap.01")
        self._router = router = context.socket(zmq.ROUTER)
        router.linger = 0
        router.maxmsgsize = MAX_REQUEST
        router.ipv6 = listener.family == socket.AF_INET6
        router.curve_server = True
        router.curve_secretkey = self._key.secret
        router.zap_domain = b"crane"
        router.zap_enforce_domain = True
        listener.setblocking(False)
        router.use_fd = listener.detach()
        router.bind(str(self._bound))

    @property
    def drain(self) -> Drain | None:
        """Of the whole host."""
        return self.evictions.get(HOST)

    def _take_over(self) -> None:
        """From an earlier daemon. If any port would have done, having that one's is mere chance."""
        if self._settings.listen.port:
            self.tenants.take_up()
        self.evictions.take_over(is_same_host=bool(self._settings.listen.port))
        if self.drain or self.admission.closed_devices:
            say("an earlier daemon's drain is in force. `crane drain HOST --undo` ends it.")
        if self.drain:
            self._drop_spare()
            return
        # One that ended after a drain may have left apps that have yet to read its notices.
        for tenant in self.tenants:
            tenant.worker.ask_state(Notice(tenant.worker.name, None, []).encode())

    def serve(self) -> None:
        """Until the end of a SIGTERM's drain. SIGINT ends it at once, and its apps go on."""
        signals, wakeup = socket.socketpair()
        wakeup.setblocking(False)
        signal.set_wakeup_fd(wakeup.fileno(), warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGINT, *self.DRAIN_SIGNALS):
            signal.signal(number, lambda *_: None)

        self.announce()
        while True:
            wait = self.tend() - time.monotonic()
            if self.is_ending and self._is_drained():
                self._ledger.set_drain(HOST.label, None)
                for tenant in self.tenants:
                    say(f"the worker of {tenant} stays, as pid {tenant.worker.pid}")
                break
            ready = self._await_input(signals.fileno(), wait)
            received = signals.recv(4096) if signals.fileno() in ready else b""
            if any(number in received for number in self.DRAIN_SIGNALS):
                self.wind_up(self._settings.drain_seconds)
            elif signal.SIGINT in received:
                break
            if signal.SIGCHLD in received:
                self.reap()
            if self._authenticator in ready:
                self._admit()
            if self._router in ready:
                self._answer()
        # The socket closes on return, and workers may still end after that.
        signal.set_wakeup_fd(-1)
        self._router.close(linger=100)
        self._drop_spare()

    def _await_input(self, signals: int, seconds: float) -> dict[Any, int]:
        """It takes the workers' reports itself."""
        lines = {each.worker.descriptor: each.worker for each in self.tenants}
        poller = zmq.Poller()
        for source in filter(None, (self._authenticator, self._router, signals, *lines)):
            poller.register(source, zmq.POLLIN)
        ready = dict(
            poller.poll(None if seconds == float("inf") else max(0, int(seconds * 1e3) + 1))
        )
        for descriptor in ready.keys() & lines.keys():
            lines[descriptor].collect_state(0)
        return ready

    def _is_drained(self) -> bool:
        if not self.drain or self.drain.needs_a_daemon():
            return False
        return self.WORKERS_OUTLIVE_IT or not self.tenants

    def announce(self) -> None:
        print(f"listening on {self.address}", flush=True)
        if self._metrics:
            print(
                f"metrics on {str(self._metrics.address).replace('tcp', 'http', 1)}/metrics",
                flush=True,
            )

    def tend(self) -> float:
        """Does what is due, and returns when more will be."""
        due = float("inf")
        if self.tenants.need_polling:
            self.reap()
            due = time.monotonic() + POLL_SECONDS
        if self.drain and self.drain.order.by_signal and not self.is_ending and self._is_drained():
            # It was an earlier daemon that was told to end, and this one is meant to serve.
            self.evictions.undo(HOST)
        parts = self.evictions, self._swapper, self._metrics
        due = min(due, *(part.tend() for part in parts if part))
        return due if self.drain else min(due, self._tend_spare())

    def note_refusal(self, kind: str) -> None:
        if self._metrics:
            self._metrics.note_refusal(kind)

    def _tend_spare(self) -> float:
        if not self._spare and time.monotonic() >= self._spare_due:
            self._spare_due = time.monotonic() + SPARE_DELAY_SECONDS
            with suppress(OSError, CraneError):
                self._spare = self._new_worker()
        return float("inf") if self._spare else self._spare_due

    def wind_up(self, seconds: float) -> None:
        """Drains, and then ends. A second call can only bring the deadline closer."""
        is_closer = not self.drain or not self.is_ending or seconds < self.drain.seconds_left - 1
        self.is_ending = True
        if is_closer:
            self.begin_drain(seconds, ())

    def begin_drain(self, seconds: float, offers: Sequence[str], scope: Scope = HOST) -> None:
        self.reap()
        now, earlier = time.monotonic(), self.evictions.get(scope)
        offers = offers or (earlier.order.offers if earlier else self.usual_offers)
        self.evictions.begin(
            scope, Order(now, now + seconds, offers, self.is_ending and scope == HOST)
        )
        if self.drain:
            self._drop_spare()

    def _drop_spare(self) -> None:
        if self._spare:
            self._spare.kill()
        self._spare = None

    def _new_worker(self) -> Worker:
        settings = self._settings
        limits = settings.max_app_memory, settings.offer_memory if settings.swap else 0
        return Worker(self._libraries, settings.device, min(filter(None, limits), default=0))

    def reap(self) -> None:
        if self._spare and self._spare.reap(wait=False) is not None:
            self._spare, self._spare_due = None, time.monotonic() + SPARE_DELAY_SECONDS
        if self.tenants.reap():
            self._spare_due = 0

    @staticmethod
    def _trusts(key: bytes) -> bool:
        try:
            return keys.is_trusted(key)
        except CraneError as error:
            say(error)
            return False

    def _admit(self) -> None:
        """Answers libzmq's question of ZeroMQ RFC 27. The user id comes back with each request."""
        version, number, _, address, _, mechanism, *credentials = (
            self._authenticator.recv_multipart()
        )
        key = credentials[0] if mechanism == b"CURVE" else b""
        verdict = b"200" if self._trusts(key) else b"400"
        if verdict != b"200":
            say(f"refused the unknown key {keys.format_key(key)}, from {address.decode()}")
            self.note_refusal("key")
        self._authenticator.send_multipart([version, number, verdict, b"", key.hex().encode(), b""])

    def _answer(self) -> None:
        sender, *_, frame = self._router.recv_multipart(copy=False)
        self.asked_at = time.monotonic()
        key = bytes.fromhex(str(frame.get("User-Id")))

        def decode() -> tuple[str, dict[str, Any]]:
            request = unpack(frame.bytes)
            # A connection may have been made before its key was revoked.
            if not self._trusts(key):
                raise CraneError("your key is no longer trusted.")
            check_version(request["version"], "the client")
            return request["op"], request["arguments"]

        reply = rpc.answer(DaemonInterface, Requests(self, key, key == self._key.public), decode)
        self._router.send_multipart([sender, pack({"version": messages.VERSION} | reply)])

    def measure_free_memory(self) -> Measurement:
        """The daemon loads no driver, so it asks the spare worker, when one is ready."""
        try:
            return self._spare.free_memory() if self._spare and self._spare.has_loaded else []
        except (OSError, CraneError):
            self._drop_spare()
            return []

    def grant(
        self,
        key: bytes,
        name: str,
        pid: int,
        selector: str,
        claim: Claim | None,
        tls: bool,
        about: About,
    ) -> dict[str, Any]:
        settings, admission = self._settings, self.admission
        self.reap()
        about = about._replace(priority=admission.priority_for(key, about.priority))
        device = admission.device_for(selector)
        admission.check_bar(key, name, pid)
        admission.check_arrival(about.arrival)
        ticket = admission.queue.find(key, about.ticket) or Ticket(key, "", about.priority)
        admission.check_room(ticket, device, claim)
        ports = settings.worker_ports
        try:
            # By turns: an app learns of its worker's death from the port's being closed.
            listener = listen_on(self._bound.name, ports, after=self._last_port)
        except CraneError as error:
            raise CraneError(f"{error} They are set by `crane serve --worker-ports`.") from None
        endpoint = Host(self._bound.name, listener.getsockname()[1])
        self._last_port = endpoint.port
        worker, self._spare = self._spare or self._new_worker(), None
        self._spare_due = time.monotonic() + SPARE_DELAY_SECONDS
        owner = about.user if key == self._key.public else keys.label_of(key)
        self.tenants.add(Tenant(worker, key, name, pid, device, claim, about=about, owner=owner))
        if claim:
            admission.queue.remove(key, about.ticket)
        access = keys.WorkerKeys.generate(key, tls)
        worker.grant(
            listener,
            settings.orphan_seconds,
            self._ledger.files_of(worker.name),
            endpoint=str(endpoint),
            secret_key=access.secret,
            client_key=access.admitted,
            address=endpoint.name,
            ports=[ports.start, ports.stop],
            priority=about.priority,
            hidden_devices=sum(1 << each for each in admission.closed_devices if each < 64),
            swaps=bool(self._swapper and claim),
        )
        return {
            "worker": worker.name,
            "port": endpoint.port,
            "key": access.server,
            "app_key": access.app,
            "priority": about.priority,
        }
