"""One process of the app that uses OpenCL, from its first call to its end."""

import itertools
import math
import socket
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from crane.errors import CraneError
from crane.keeper.plan import Plan
from crane.keeper.sites import Sites
from crane.log import report_bug, say
from crane.migrator.pools.pool import Member
from crane.wire import paths, unix
from crane.wire.address import Target
from crane.wire.codec import Message
from crane.wire.place import Notice, Origin, Place

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crane.keeper.steward import Steward


class Ward:
    def __init__(self, connection: socket.socket, origin: Origin, plan: Plan, sites: Sites) -> None:
        self.connection, self.origin = connection, origin
        self.control = f"{paths.runtime('apps')}/{origin.name}"
        self.place: Place | None = None
        self._plan, self._sites = plan, sites
        self._steward: Steward | None = None
        self._inquiry: threading.Thread | None = None
        self._lock = threading.Lock()
        self._is_held = self.is_over = False
        self.is_detaching = False
        """It is about to hang up for a checkpoint, and has not ended."""

    def steward(self) -> "Steward | None":
        """Most apps never need one, and it takes a while to load."""
        from crane.keeper.steward import Steward

        with self._lock:
            if not self._steward and self.place and not self.is_over and not self._is_held:
                name, terms, sites = self.origin.name, self._plan.terms, self._sites
                pinned = bool(self._plan.start) and not (terms.prefer or sites.pool.prefer)
                self._steward = Steward(name, terms, sites.pool, self.place, pinned, sites.cluster)
            return self._steward

    def _watch_pool(self) -> None:
        pool = self._sites.pool
        if (pool.name or pool.prefer or pool.partitions) and not self._plan.migrate_every:
            self.steward()

    def hold(self) -> Sequence[Member] | None:
        """Keeps its steward from acting. Returns the refuge, if that had suspended it."""
        with self._lock:
            steward, self._steward, self._is_held = self._steward, None, True
        if steward:
            steward.dismiss()
        return steward.refuge if steward else None

    def release(self, refuge: Sequence[Member] | None = None) -> None:
        from crane.migrator import apps

        if not self._is_held:
            return
        # The shim's report of its latest move may still be on its way.
        if (app := apps.look_up(self.origin.name)) and app.status:
            self.place = app.status.place
            if self._sites.pool.partitions and self.place.route != "none":
                self._sites.cluster.use(self.origin.name, self.place.host)
        self._is_held = False
        self._watch_pool()
        if refuge is not None and (steward := self.steward()):
            steward.refuge = refuge
            steward.wake()

    def attend(
        self, place: Place, limits: Mapping[int, bytes], trace: str, vacate: Callable[[Place], None]
    ) -> None:
        """`limits` are the pool's answers. Raises OSError when the process has gone."""
        origin, pool = self.origin, self._sites.pool
        welcome = Message(
            "welcome",
            name=origin.name,
            control=self.control,
            migrate_every=self._plan.migrate_every,
            trace=trace,
            note=origin.encode(),
            hears_silence=1,
            host_timeout_ms=math.ceil(self._plan.host_timeout * 1000),
        )
        answers = [Message("answer", key=k, value=v) for k, v in limits.items()]
        greeting = [*answers, welcome, place.directions(origin.libraries)]
        self.place = place
        self._sites.note_place(origin, place)
        try:
            self.connection.sendall(b"".join(message.encode() for message in greeting))
            if pool.partitions and place.route != "none":
                self._sites.cluster.use(origin.name, place.host)
            self._watch_pool()
            self._listen(vacate)
        finally:
            with self._lock:
                self.is_over = True
            if self._steward:
                self._steward.stop()
                self._sites.cluster.leave(origin.name)

    def _listen(self, vacate: Callable[[Place], None]) -> None:
        assert self.place
        round_ = self._sites.pool.targets
        start = round_.index(self.place.target) if self.place.target in round_ else -1
        turns = itertools.islice(itertools.cycle(round_), start + 1, None)
        while True:
            message = Message.decode(unix.receive_packet(self.connection, 1 << 20))
            try:
                if message.op == "moved":
                    self._follow(message, vacate)
                elif message.op == "notice":
                    self._hear(Notice.decode(message.note))
                elif message.op == "silence":
                    self._investigate(message)
                else:
                    self._move(next(turns))
            except (CraneError, OSError) as error:
                say(f"cannot look after {self.origin.name}: {error}")
            except Exception as error:  # The app lives on, and so must its keeper.
                report_bug(error)

    def _follow(self, moved: Message, vacate: Callable[[Place], None]) -> None:
        self.place = Place.decode(moved.note)
        vacate(Place.decode(moved.left))
        self._sites.note_place(self.origin, self.place)
        if steward := self._steward:
            steward.wake()

    def _hear(self, notice: Notice) -> None:
        if (steward := self.steward()) and self.place:
            steward.hear(notice, self.place)

    def _investigate(self, silence: Message) -> None:
        """In the background, since the host may be as silent as the worker."""
        from crane.keeper.silence import investigate

        if not self._inquiry or not self._inquiry.is_alive():
            cluster = self._sites.cluster if self._sites.pool.partitions else None
            arguments = silence, self.origin.name, cluster
            self._inquiry = threading.Thread(target=investigate, args=arguments, daemon=True)
            self._inquiry.start()

    def _move(self, target: Target) -> None:
        from crane.migrator.move import Options, move

        try:
            # The app is waiting anyway, so nothing is gained by doing things ahead.
            move(self.origin.name, target, Options(stop_and_copy=True, warm=False))
        except CraneError as error:
            if not str(error).endswith("The app has ended."):
                say(error)
        finally:
            # If the app has been killed, what it said before must still be read.
            with suppress(ConnectionError):
                self.connection.sendall(Message("reply").encode())
