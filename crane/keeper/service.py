"""What the keeper does for each of the app's processes that uses OpenCL."""

import os
import select
import socket
import sys
import threading
import time

from crane.errors import CraneError
from crane.keeper import names
from crane.migrator import detour, workers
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


def _warn(text: object) -> None:
    print(f"crane: {text}", file=sys.stderr, flush=True)


def _has_hung_up(connection: socket.socket) -> bool:
    poller = select.poll()
    poller.register(connection, select.POLLRDHUP)
    return bool(poller.poll(0))


class Service:
    def __init__(self, keeper: "Keeper") -> None:
        self._keeper = keeper
        self._plan = plan = keeper.plan
        self._origin = Origin(
            keeper.name,
            keeper.path,
            plan.direct,
            plan.transport,
            keeper.libraries,
            [str(target) for target in (plan.start, *plan.pool)],
            keeper.name,
        )
        self._names = names.for_processes(keeper.name)
        self._pool_answers: dict[int, bytes] = {}
        self._trace: Trace | None = None
        self._changed = threading.Condition()
        self._connections: set[socket.socket] = set()
        self._vacating = 0
        self._starting: dict[str, socket.socket] = {}

    def prepare(self) -> None:
        """Whatever is wrong with the plan should show before the app starts."""
        plan = self._plan
        if plan.pool:
            from crane.migrator.pool import survey

            self._pool_answers, warnings = survey(plan.start, plan.pool, self._acquire)
            for warning in warnings:
                _warn(warning)
        if plan.start.host != LOCAL:
            self._check_host(plan.start)
        if plan.profile:
            from crane.keeper.trace import Trace

            self._trace = Trace(plan.profile)

    def _check_host(self, target: Target) -> None:
        if not target.selector:
            from crane.wire.host import request

            request(target.host, "devices")
            return
        from crane.wire.profile import select_devices
        from crane.wire.session import Session

        with Session(self._acquire(target)) as session:
            select_devices(session, target.selector, str(target.host))

    def _acquire(self, target: Target, origin: Origin | None = None, pid: int = 0) -> Place:
        if target.host == LOCAL and not (origin and origin.direct):
            worker = self._keeper.workers.take()
            return workers.grant_locally(worker, self._plan.transport, target.selector)
        return workers.acquire(target, origin or self._origin, pid or os.getpid())

    def admit(self, connection: socket.socket) -> None:
        with self._changed:
            self._connections.add(connection)
        threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        try:
            self._answer(connection)
        except OSError:
            pass
        finally:
            with self._changed:
                self._connections.remove(connection)
                self._changed.notify_all()
            connection.close()

    def _answer(self, connection: socket.socket) -> None:
        try:
            request = Message.decode(unix.receive_packet(connection, 1 << 16))
            if request.op == "enrol":
                check_version(request.version, "its shim")
                self._attend(connection, request.pid)
            else:
                op, arguments = unpack(request.request)
                result = (
                    self._settle()
                    if op == "settle"
                    else self._acquire(Target(LOCAL, **arguments)).encode()
                )
                connection.sendall(Message("reply", text=pack(result)).encode())
        except CraneError as error:
            connection.sendall(Message("reply", status=1, text=str(error).rstrip(".")).encode())

    def _settle(self) -> None:
        self._keeper.workers.drop_spare()
        for control, connection in list(self._starting.items()):
            while connection.fileno() >= 0 and not unix.is_served(control):
                time.sleep(0.02)

    def _attend(self, connection: socket.socket, pid: int) -> None:
        with self._changed:
            name = next(self._names)
        origin = self._origin._replace(name=name, identity=os.urandom(8))
        control = f"{paths.runtime('apps')}/{name}"
        start = self._plan.start
        while start.host == LOCAL and (closed := detour.current()) and (closed.to or closed.hold):
            if closed.to:
                start = Target.parse(closed.to[0])
                break
            time.sleep(0.1)
        self._starting[control] = connection
        place = self._acquire(start, origin, pid)
        welcome = Message(
            "welcome",
            name=name,
            control=control,
            migrate_every=self._plan.migrate_every,
            trace=self._trace.add_process(name, pid) if self._trace else "",
            note=origin.encode(),
        )
        answers = [Message("answer", key=k, value=v) for k, v in self._pool_answers.items()]
        greeting = [*answers, welcome, place.directions(origin.libraries)]
        turn = (
            self._plan.pool.index(self._plan.start) if self._plan.start in self._plan.pool else -1
        )
        try:
            connection.sendall(b"".join(message.encode() for message in greeting))
            while True:
                message = Message.decode(unix.receive_packet(connection, 1 << 16))
                if message.op == "moved":
                    place = Place.decode(message.note)
                    self._vacate(Place.decode(message.left))
                else:
                    turn += 1
                    self._move(name, self._plan.pool[turn % len(self._plan.pool)])
                    # If the app has been killed, what it said before must still be read.
                    self._try_to_send(connection, Message("reply"))
        finally:
            self._vacate(place)
            if not unix.is_served(control):
                paths.remove(control)

    @staticmethod
    def _try_to_send(connection: socket.socket, message: Message) -> None:
        try:
            connection.sendall(message.encode())
        except ConnectionError:
            return

    @staticmethod
    def _move(name: str, target: Target) -> None:
        from crane.migrator.move import Options, move

        try:
            # The app is waiting anyway, so nothing is gained by doing things ahead.
            move(name, target, Options(stop_and_copy=True, warm=False))
        except CraneError as error:
            if not str(error).endswith("The app has ended."):
                _warn(error)
        except Exception as error:  # Leaving _attend would end the app's worker.
            _warn(f"cannot move {name}: {error}")

    def _vacate(self, place: Place) -> None:
        def persist() -> None:
            deadline = time.monotonic() + RETRY_SECONDS
            while not workers.vacate(place, VACATE_SECONDS) and time.monotonic() < deadline:
                time.sleep(1)
            with self._changed:
                self._vacating -= 1
                self._changed.notify_all()

        if place.route == "direct":
            paths.remove(place.address)
        elif place.route != "shm":
            with self._changed:
                self._vacating += 1
            threading.Thread(target=persist, daemon=True).start()

    def close(self) -> bool:
        """Once the app has ended. Returns whether all its other processes have too."""
        with self._changed:
            self._changed.wait_for(
                lambda: not self._vacating and not any(map(_has_hung_up, self._connections)),
                VACATE_SECONDS,
            )
            alone = all(map(_has_hung_up, self._connections))
        if self._trace:
            self._trace.finish()
        return alone
