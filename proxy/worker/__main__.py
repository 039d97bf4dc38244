"""The process that holds one app's state. The executor's threads do the work; this decides when
the worker ends, and does what migrators ask of it.

Its stdin is a socket to its maker, which gets the list of devices, and then sends the grant.
Until the grant, which comes with descriptors, each byte asks what memory is free.
"""

import math
import os
import socket
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from crane.apps.capabilities import list_devices
from crane.apps.interfaces import WorkerInterface
from crane.apps.location import Notice
from crane.base import paths
from crane.base.errors import CraneError
from crane.base.log import say
from crane.proxy import free_memory
from crane.proxy.embedded import EmbeddedExecutor
from crane.proxy.settings import Settings
from crane.proxy.usage import Order, Store, Usage
from crane.proxy.worker.line import Line
from crane.proxy.worker.requests import Requests
from crane.proxy.worker.residence import Residence
from crane.wire import rpc
from crane.wire.codec import pack, unpack
from crane.wire.transport import unix

FIRST_VISIT_SECONDS = 30
"""How long a worker that has been granted waits for anybody to come."""
VISITOR_SECONDS = 10
"""How long it keeps a copy that was never adopted, once the migrator is silent."""
LEAVING_SECONDS = 3
"""How long it waits for calls from an exiting app's last destructors."""
UNREACHABLE_SECONDS = 5
"""How long its probes may go unanswered before it says so."""
DAEMONLESS_SECONDS = 5
"""On a host that swaps and has lost its daemon, how long an idle app keeps the device's memory."""
ORDER_POLL_SECONDS = 0.005


def _outage(state: Any) -> str:
    """A closed connection does not prove that the app has ended: a tunnel's restart closes it."""
    if state.hung_up:
        return "disconnected"
    return "unreachable" if state.silence > UNREACHABLE_SECONDS * 1e9 else ""


class Worker:
    def __init__(self, name: str, libraries: str, restriction: str, memory_limit: str) -> None:
        self._changed = threading.Event()
        self._dismissed = False
        self._grant: dict[str, Any] = {}
        self._evict_at: float | None = None
        """In a drain, from when an app that is absent loses its place on the device."""
        self._reported: object = None
        self._executor = EmbeddedExecutor(
            name, libraries, restriction, int(memory_limit), self._changed.set, self._answer
        )
        self._requests = Requests(
            self._executor, (libraries, restriction), self._grant, self._dismiss, self._changed.set
        )
        self._residence = Residence(self._executor)
        self._line = Line(self._describe, self._take, self._lose_daemon)

    def run(self, line: socket.socket) -> None:
        # A maker that is gone may still have left a grant.
        with suppress(ConnectionError):
            line.sendall(unix.frame(pack(list_devices(self._executor))))
        while True:
            grant, listeners, *_ = socket.recv_fds(line, 1 << 16, 3)
            if not grant:
                return
            if listeners:
                break
            line.sendall(unix.frame(pack(free_memory.measure(self._executor))))
        self._grant.update(unpack(grant))
        for listener in listeners:
            os.set_inheritable(listener, False)
        # Before it listens: a visitor that is waiting already may come and go at once.
        heard = self._executor.state().heard
        self._share()
        try:
            self._listen(*listeners[:2])
            threading.Thread(
                target=self._line.serve, args=[line, *listeners[2:]], daemon=True
            ).start()
            self._watch(heard)
        finally:
            for path in (self._grant["path"], *self._grant.get("ledger", ())):
                paths.remove(path)
            self._requests.close()

    def _share(self) -> None:
        grant, executor = self._grant, self._executor
        terms = grant.get("priority", 0), grant.get("hidden_devices", 0)
        executor.library.worker_share(executor.handle, os.fsencode(paths.rosters()), *terms)
        if grant.get("swaps"):
            executor.library.worker_allow(executor.handle, 0)
            self._residence.take(Order(0))

    def _listen(self, local: int, remote: int | None = None) -> None:
        library, handle, grant = self._executor.library, self._executor.handle, self._grant
        listening = library.worker_listen_local(handle, local)
        if listening and remote is not None:
            os.set_blocking(remote, False)
            keys = grant["secret_key"], grant["client_key"], len(grant["client_key"])
            listening = library.worker_listen_remote(
                handle, grant["endpoint"].encode(), remote, *keys, *grant.get("ports", (0, 1))
            )
        if not listening:
            raise CraneError("a worker cannot listen: it is out of memory or of descriptors.")

    def _ping(self, notice: bytes = b"") -> None:
        self._executor.library.worker_ping(self._executor.handle, notice, len(notice))

    def _take(self, packet: bytes) -> None:
        if order := unpack(packet).get("order"):
            self._residence.take(Order(*order)._replace(store=Store(order[2])))
            self._changed.set()
        else:
            self._take_notice(packet, bool(_outage(self._executor.state())))

    def _lose_daemon(self) -> None:
        self._residence.lose_daemon()
        self._changed.set()

    def _usage(self, state: Any, obeyed: int, is_unasked: bool) -> Usage:
        residence = self._residence
        need = max(state.wanted_bytes, state.device_bytes * (state.spilled and state.memory_wanted))
        return Usage(
            state.device_bytes,
            state.allowance,
            need if need > state.allowance else 0,
            residence.store,
            obeyed,
            residence.has_failed,
            residence.out_seconds + residence.in_seconds,
            residence.came_at,
            state.used_at / 1e9,
            state.busy_permille / 1000,
            state.busy_time / 1e9,
            state.used_devices,
            state.adopted,
            self._requests.is_moving,
            state.paused / 1e9,
            is_unasked,
        )

    def _describe(self, is_unasked: bool) -> list[Any]:
        # In this order, so that an order never shows as obeyed beside the state from before it.
        obeyed, state = self._residence.obeyed, self._executor.state()
        phase = _outage(state) or ("running" if state.adopted else "arriving")
        description = ["spilled", 0] if state.spilled else [phase, state.device_bytes]
        # A daemon of the first release, which has no ledger, takes no more.
        if self._grant.get("ledger"):
            usage = self._usage(state, obeyed, is_unasked)
            description += [_outage(state), state.silence / 1e9, usage._asdict()]
        return description

    def _report_changes(self) -> None:
        usage = self._usage(self._executor.state(), self._residence.obeyed, True)
        news = (
            usage.need,
            usage.store,
            usage.obeyed,
            usage.devices,
            usage.is_adopted,
            usage.is_moving,
        )
        if self._grant.get("ledger") and news != self._reported and self._line.report():
            self._reported = news

    def _tend_memory(self, state: Any) -> bool:
        """Returns whether an order is still to be obeyed."""
        is_due = self._residence.obey(state, self._requests.is_moving)
        is_leaving = self._requests.is_moving or self._evict_at is not None
        self._executor.library.worker_hurry(self._executor.handle, is_leaving)
        self._report_changes()
        if state.memory_wanted:
            self._residence.restore_if_allowed(self._executor.state())
            self._report_changes()
        return is_due

    def _take_notice(self, notice: bytes, is_absent: bool) -> None:
        """A spill delays an app that comes back, so that has half of the time to do so first."""
        seconds, before = Notice.decode(notice).seconds, self._evict_at
        if seconds is None:
            self._evict_at = None
        else:
            self._evict_at = min(before or math.inf, time.monotonic() + seconds / 2)
        if (before is None) != (seconds is None):
            self._changed.set()
        elif is_absent:
            return  # Repeats would only pile up.
        self._ping(notice)

    def _watch(self, heard: int) -> None:
        """Returns when the worker has no more reason to be."""
        orphan_seconds = self._grant["orphan_seconds"]
        heard_at, visited = time.monotonic(), False
        while not self._dismissed and not (state := self._executor.state()).abandoned:
            if state.heard != heard:
                heard, heard_at, visited = state.heard, time.monotonic(), True
            if state.adopted and state.connections == 1:
                self._requests.end_visits()
            has_order = self._tend_memory(state)
            silence = time.monotonic() - heard_at
            interval = 1.0
            if state.adopted and (state.memory_wanted or state.wanted_bytes or has_order):
                heard_at = time.monotonic()
            elif not state.adopted:
                patience = VISITOR_SECONDS if visited else FIRST_VISIT_SECONDS
                if silence > patience or (visited and not state.connections):
                    return
            elif state.leaving:
                if silence > LEAVING_SECONDS and not state.jobs:
                    return
            else:
                evict_at = self._evict_at or math.inf
                interval = min(orphan_seconds / 8, 0.25 if self._evict_at else math.inf)
                is_evicted = _outage(state) and time.monotonic() > evict_at
                if self._residence.has_had_daemon and not (self._line.is_open or state.spilled):
                    idle = min(silence, time.monotonic() - state.used_at / 1e9)
                    interval, is_evicted = 1.0, is_evicted or idle > DAEMONLESS_SECONDS
                if (silence > orphan_seconds or is_evicted) and not state.spilled:
                    self._residence.try_to_spill()
                    self._report_changes()
                elif silence > orphan_seconds / 4 and not _outage(state):
                    self._ping()
            if self._changed.wait(ORDER_POLL_SECONDS if has_order else interval):
                self._changed.clear()

    def _answer(self, request: bytes) -> bytes:
        return pack(rpc.answer(WorkerInterface, self._requests, lambda: unpack(request)))

    def _dismiss(self) -> None:
        self._dismissed = True
        self._changed.set()


def main(name: str, libraries: str, restriction: str, limit: str, settings: str = "") -> None:
    """A daemon or a supervisor that has run since before an upgrade may give fewer arguments."""
    if settings:
        Settings.decode(os.fsencode(settings)).apply()
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    line = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        Worker(name, libraries, restriction, limit).run(line)
    except ConnectionError:
        pass
    except CraneError as error:
        say(error)
        os._exit(1)
    # Drivers' exit handlers may wait for kernels that nobody wants any more.
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
