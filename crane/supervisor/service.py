"""The supervisor's socket, where the app's processes enrol and commands make their requests."""

import os
import select
import socket
import threading
import time
from collections.abc import Collection, Sequence

from crane.api.messages import LIMITS
from crane.apps.interfaces import SupervisorInterface
from crane.apps.location import LaunchConfig, Location, Route
from crane.base import paths
from crane.base.errors import CraneError
from crane.migrator import workers
from crane.proxy.settings import Settings
from crane.supervisor import names
from crane.supervisor.placer import Placer
from crane.supervisor.process import ManagedProcess
from crane.supervisor.requests import Requests
from crane.wire import rpc
from crane.wire.codec import Message, check_version, pack, unpack
from crane.wire.transport import unix

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crane.supervisor.run import Supervisor
    from crane.supervisor.trace import Trace

VACATE_SECONDS = 2
"""For each try at telling a worker to end, and for the last of them once the app has ended."""
MAX_RETRY_SECONDS = 60
"""Between two tries. A host may come back after days, and its worker still hold a device."""


def _has_hung_up(connection: socket.socket) -> bool:
    poller = select.poll()
    poller.register(connection, select.POLLRDHUP)
    return bool(poller.poll(0))


class Service:
    def __init__(self, supervisor: "Supervisor") -> None:
        self._supervisor = supervisor
        self._plan = plan = supervisor.plan
        self._config = LaunchConfig(
            run=supervisor.name,
            supervisor=supervisor.path,
            direct=plan.direct,
            transport=plan.transport,
            libraries=supervisor.libraries,
            targets=[],
            name=supervisor.name,
            pool_options=plan.pool_options,
            protection=plan.protection,
            priority=plan.priority,
            started_at=supervisor.started_at,
        )
        self.placer = Placer(plan, self._config, supervisor.workers)
        self._names = names.for_processes(supervisor.name)
        self._trace: Trace | None = None
        self._changed = threading.Condition()
        self._connections: set[socket.socket] = set()
        self._processes: list[ManagedProcess] = []
        self._identities: set[bytes] = set()
        self._vacating = 0
        self._closing = threading.Event()

    def prepare(self) -> None:
        self.placer.prepare()
        if self._plan.profile:
            from crane.supervisor.trace import Trace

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
            request = request or Message.decode(
                unix.receive_packet(connection, LIMITS["max_packet"])
            )
            if request.op == "enrol":
                check_version(request.version, "its shim")
                self._enrol(connection, request)
                return
            if request.op == "add_accessors":
                from crane.migrator.compat import accessors

                connection.sendall(accessors.answer(request))
                return
            requests = Requests(self._supervisor, self)
            reply = rpc.answer(SupervisorInterface, requests, lambda: unpack(request.request))
            if "error" in reply:
                raise CraneError(reply["error"])
            connection.sendall(Message("reply", text=pack(reply["result"])).encode())
        except CraneError as error:
            connection.sendall(Message("reply", status=1, text=str(error).rstrip(".")).encode())

    def processes(self) -> list[ManagedProcess]:
        with self._changed:
            return list(self._processes)

    def reserve(self, taken: Collection[str]) -> None:
        self._names = (name for name in self._names if name not in taken)

    def _settings(
        self, connection: socket.socket, request: Message
    ) -> tuple[Settings, Sequence[str]]:
        """Those of an enrolling process, and the names of the variables that it set itself."""
        ours = self._supervisor.workers.settings
        if request.app_note:
            return self._earlier_settings(LaunchConfig.decode(request.app_note))
        if not request.thread:  # A shim from an earlier release sends none.
            return ours, ()
        entries = (os.fsdecode(entry).partition("=") for entry in request.environment.split(b"\0"))
        environment = {name: value for name, _, value in entries}
        settings = Settings.of(unix.peer_pid(connection), request.thread, environment)
        return settings, settings.changes_from(ours)

    def _earlier_settings(self, before: LaunchConfig) -> tuple[Settings, Sequence[str]]:
        """After a restore, the drivers, the CPUs and the other variables are this machine's."""
        ours = self._supervisor.workers.settings
        if not before.settings:
            return ours, ()
        settings = Settings.decode(before.settings)
        if before.identity not in self._identities:
            own = {name: settings.variables[name] for name in before.own_variables}
            settings = settings._replace(
                variables=ours.variables | own, libraries=ours.libraries, cpus=ours.cpus
            )
        return settings, before.own_variables

    def _enrol(self, connection: socket.socket, request: Message) -> None:
        settings, own_variables = self._settings(connection, request)
        # A job stays protected when it is restored from a checkpoint.
        before = LaunchConfig.decode(request.app_note) if request.app_note else self._config

        def make(name: str | None) -> ManagedProcess:
            with self._changed:
                config = self._config._replace(
                    name=name or next(self._names),
                    identity=os.urandom(8),
                    targets=self.placer.targets(),
                    libraries=settings.libraries,
                    settings=settings.encode(),
                    own_variables=own_variables,
                    protection=before.protection,
                    priority=before.priority,
                    started_at=before.started_at,
                )
                self._identities.add(config.identity)
                self._processes.append(ManagedProcess(connection, config, self._plan, self.placer))
                return self._processes[-1]

        location: Location | None = None
        if not request.app_note:
            process = make(None)
        else:
            process, location = self._supervisor.readmit(before, make)
        try:
            location, limits = (
                (location, {}) if location else self.placer.receive(process.config, request.pid)
            )
            trace = self._trace.add_process(process.config.name, request.pid) if self._trace else ""
            process.serve(location, limits, trace, self._vacate)
        finally:
            if process.location and not process.is_detaching and _has_hung_up(connection):
                self._vacate(process.location)
            if not unix.is_served(process.control):
                paths.remove(process.control)
            process.end()
            with self._changed:
                self._processes.remove(process)

    def _vacate(self, location: Location) -> None:
        def persist() -> None:
            began = time.monotonic()
            while not workers.vacate(location, VACATE_SECONDS):
                if self._closing.wait(min(1 + (time.monotonic() - began) / 60, MAX_RETRY_SECONDS)):
                    workers.vacate(location, VACATE_SECONDS)
                    break
            with self._changed:
                self._vacating -= 1
                self._changed.notify_all()

        if location.route == Route.DIRECT:
            paths.remove(location.address)
        elif location.route != Route.SHM:
            with self._changed:
                self._vacating += 1
            threading.Thread(target=persist, daemon=True).start()

    def _still_running(self) -> set[socket.socket]:
        return {
            process.connection
            for process in self._processes
            if not _has_hung_up(process.connection)
        }

    def close(self) -> bool:
        """Once the app has ended. Returns whether all its other processes have too."""
        self._closing.set()
        with self._changed:
            self._changed.wait_for(
                lambda: not self._vacating and self._connections <= self._still_running(),
                VACATE_SECONDS,
            )
            alone = not self._still_running()
        self.placer.close(alone)
        if self._trace:
            self._trace.finish()
        return alone
