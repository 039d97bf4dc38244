"""The keeper's socket: the app's processes enrol there, and commands ask for what it alone has."""

import os
import select
import socket
import threading
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

from crane.errors import CraneError
from crane.keeper import names
from crane.keeper.sites import Sites
from crane.keeper.ward import Ward
from crane.migrator import detour, workers
from crane.proxy.settings import Settings
from crane.wire import paths, unix
from crane.wire.address import LOCAL, Target
from crane.wire.codec import Message, check_version, pack, unpack
from crane.wire.place import Origin, Place

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crane.keeper.run import Keeper
    from crane.keeper.trace import Trace

VACATE_SECONDS = 2
"""For each try at telling a worker to end, and for the last of them once the app has ended."""
RETRY_SECONDS = 600


def _has_hung_up(connection: socket.socket) -> bool:
    poller = select.poll()
    poller.register(connection, select.POLLRDHUP)
    return bool(poller.poll(0))


class Service:
    def __init__(self, keeper: "Keeper") -> None:
        self._keeper = keeper
        self._plan = plan = keeper.plan
        self._origin = Origin(
            run=keeper.name,
            keeper=keeper.path,
            direct=plan.direct,
            transport=plan.transport,
            libraries=keeper.libraries,
            targets=[],
            name=keeper.name,
            terms=plan.terms,
        )
        self.sites = Sites(plan, self._origin, keeper.workers)
        self.requests: dict[str, Callable[..., Any]] = {
            "worker": self._worker,
            "settle": self._settle,
            "activity": self._activity,
            "allocations": self._allocations,
            "checkpoint": self._refuse_checkpoint,
        }
        self.returning: Callable[[Origin, Callable[[str], Ward]], tuple[Ward, Place]] | None = None
        """Takes back a process that was detached for a checkpoint."""
        self._names = names.for_processes(keeper.name)
        self._trace: Trace | None = None
        self._changed = threading.Condition()
        self._connections: set[socket.socket] = set()
        self._wards: list[Ward] = []
        self._identities: set[bytes] = set()
        self._vacating = 0
        self._closing = threading.Event()

    def prepare(self) -> None:
        self.sites.prepare()
        if self._plan.profile:
            from crane.keeper.trace import Trace

            self._trace = Trace(self._plan.profile)

    def admit(self, connection: socket.socket, request: Message | None = None) -> threading.Thread:
        with self._changed:
            self._connections.add(connection)
        thread = threading.Thread(target=self._serve, args=[connection, request], daemon=True)
        thread.start()
        return thread

    def _serve(self, connection: socket.socket, request: Message | None) -> None:
        try:
            self._answer(connection, request)
        except OSError:
            pass
        finally:
            with self._changed:
                self._connections.remove(connection)
                self._changed.notify_all()
            connection.close()

    def _answer(self, connection: socket.socket, request: Message | None) -> None:
        try:
            request = request or Message.decode(unix.receive_packet(connection, 1 << 20))
            if request.op == "enrol":
                check_version(request.version, "its shim")
                self._attend(connection, request)
                return
            try:
                op, arguments = unpack(request.request)
                service = self.requests[op]
            except (ValueError, TypeError, KeyError, AttributeError):
                raise CraneError("the keeper got a request that it does not know.") from None
            connection.sendall(Message("reply", text=pack(service(**arguments))).encode())
        except CraneError as error:
            connection.sendall(Message("reply", status=1, text=str(error).rstrip(".")).encode())

    def wards(self) -> list[Ward]:
        with self._changed:
            return list(self._wards)

    def _worker(self, selector: str, settings: bytes = b"") -> bytes:
        return self.sites.look_at(Target(LOCAL, selector), settings).encode()

    def _settle(self) -> None:
        """The local devices have been closed."""
        self._keeper.workers.drop_spare()
        closed = detour.current()
        for ward in self.wards():
            # One that was given a worker a moment ago is not listed yet.
            while ward.place and ward in self._wards and not unix.is_served(ward.control):
                time.sleep(0.02)
            if closed and closed.deadline is not None and (steward := ward.steward()):
                steward.wake()

    def _activity(self, name: str) -> str:
        """Why a process has not left the local devices yet."""
        stewards = (ward.steward() for ward in self.wards() if ward.origin.name == name)
        return next((steward.activity for steward in stewards if steward), "")

    def _allocations(self, wait: bool) -> list[tuple[str, str]]:
        if wait:
            self.sites.choose("")
        return [(str(member), str(host)) for member, host in self.sites.allocations()]

    def _refuse_checkpoint(self, **_: object) -> None:
        raise CraneError(
            f"{self._origin.run} cannot be checkpointed, since it was not started with "
            "`crane run --checkpointable`. `crane suspend` still frees its device."
        )

    def reserve(self, taken: Collection[str]) -> None:
        self._names = (name for name in self._names if name not in taken)

    def _settings(
        self, connection: socket.socket, request: Message
    ) -> tuple[Settings, Sequence[str]]:
        """Those of an enrolling process, and the names of the variables that it set itself."""
        ours = self._keeper.workers.settings
        if request.app_note:
            return self._earlier_settings(Origin.decode(request.app_note))
        if not request.thread:  # A shim from an earlier release sends none.
            return ours, ()
        entries = (os.fsdecode(entry).partition("=") for entry in request.environment.split(b"\0"))
        environment = {name: value for name, _, value in entries}
        settings = Settings.of(unix.peer_pid(connection), request.thread, environment)
        return settings, settings.changes_from(ours)

    def _earlier_settings(self, before: Origin) -> tuple[Settings, Sequence[str]]:
        """After a restore, the drivers, the CPUs and the other variables are this machine's."""
        ours = self._keeper.workers.settings
        if not before.settings:
            return ours, ()
        settings = Settings.decode(before.settings)
        if before.identity not in self._identities:
            own = {name: settings.variables[name] for name in before.own_variables}
            settings = settings._replace(
                variables=ours.variables | own, libraries=ours.libraries, cpus=ours.cpus
            )
        return settings, before.own_variables

    def _attend(self, connection: socket.socket, request: Message) -> None:
        settings, own_variables = self._settings(connection, request)

        def make(name: str | None) -> Ward:
            with self._changed:
                origin = self._origin._replace(
                    name=name or next(self._names),
                    identity=os.urandom(8),
                    targets=self.sites.targets(),
                    libraries=settings.libraries,
                    settings=settings.encode(),
                    own_variables=own_variables,
                )
                self._identities.add(origin.identity)
                self._wards.append(Ward(connection, origin, self._plan, self.sites))
                return self._wards[-1]

        place: Place | None = None
        if not request.app_note:
            ward = make(None)
        elif self.returning:
            ward, place = self.returning(Origin.decode(request.app_note), make)
        else:
            raise CraneError("another app has taken its name.")
        try:
            place, limits = (place, {}) if place else self.sites.receive(ward.origin, request.pid)
            trace = self._trace.add_process(ward.origin.name, request.pid) if self._trace else ""
            ward.attend(place, limits, trace, self._vacate)
        finally:
            if ward.place and not ward.is_detaching and _has_hung_up(connection):
                self._vacate(ward.place)
            if not unix.is_served(ward.control):
                paths.remove(ward.control)
            with self._changed:
                self._wards.remove(ward)
                ward.is_over = True

    def _vacate(self, place: Place) -> None:
        def persist() -> None:
            deadline = time.monotonic() + RETRY_SECONDS
            while not workers.vacate(place, VACATE_SECONDS) and time.monotonic() < deadline:
                if self._closing.wait(1):
                    workers.vacate(place, VACATE_SECONDS)
                    break
            with self._changed:
                self._vacating -= 1
                self._changed.notify_all()

        if place.route == "direct":
            paths.remove(place.address)
        elif place.route != "shm":
            with self._changed:
                self._vacating += 1
            threading.Thread(target=persist, daemon=True).start()

    def _still_running(self) -> set[socket.socket]:
        return {ward.connection for ward in self._wards if not _has_hung_up(ward.connection)}

    def close(self) -> bool:
        """Once the app has ended. Returns whether all its other processes have too."""
        self._closing.set()
        with self._changed:
            self._changed.wait_for(
                lambda: not self._vacating and self._connections <= self._still_running(),
                VACATE_SECONDS,
            )
            alone = not self._still_running()
        self.sites.close(alone)
        if self._trace:
            self._trace.finish()
        return alone
