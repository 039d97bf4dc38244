"""One process of the app that uses OpenCL, from its first call to its end."""

import itertools
import math
import socket
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from crane.apps import cordon
from crane.apps.location import LaunchConfig, Location, Notice, ProtectionOptions, Route
from crane.base import paths
from crane.base.errors import CraneError
from crane.base.log import report_bug, say
from crane.scheduler.pools.pool import Member
from crane.supervisor.placer import Placer
from crane.supervisor.plan import PROTECTED_HOST_TIMEOUT, Plan
from crane.wire.address import Target
from crane.wire.codec import Message
from crane.wire.transport import unix

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crane.migrator.options import Options
    from crane.migrator.report import Report
    from crane.scheduler.controller import Controller
    from crane.supervisor.protector import Protector


class ManagedProcess:
    def __init__(
        self, connection: socket.socket, config: LaunchConfig, plan: Plan, placer: Placer
    ) -> None:
        self.connection, self.config = connection, config
        self.control = f"{paths.runtime('apps')}/{config.name}"
        self.location: Location | None = None
        self._plan, self._placer = plan, placer
        self._controller: Controller | None = None
        self._protection = ProtectionOptions(*config.protection)
        self._protector: Protector | None = None
        self._inquiry: threading.Thread | None = None
        self._lock = threading.Lock()
        self._is_held = self._is_over = self._is_detaching = False

    @property
    def is_over(self) -> bool:
        return self._is_over

    @property
    def is_detaching(self) -> bool:
        """It is about to hang up for a checkpoint, and has not ended."""
        return self._is_detaching

    def expect_detach(self) -> None:
        self._is_detaching = True

    def end(self) -> None:
        with self._lock:
            controller, self._controller, self._is_over = self._controller, None, True
            protector, self._protector = self._protector, None
        if controller:
            controller.end()
            self._placer.cluster.leave(self.config.name)
        if protector:
            protector.end()

    def _start_protector(self) -> None:
        if self._protection.journal_limit or self._protection.standby:
            from crane.supervisor.protector import Protector

            self._protector = Protector(self.config.name, self._protection)

    def _start_controller(
        self, resume_targets: Sequence[Member] | None = None
    ) -> "Controller | None":
        """Most apps never need one, and it takes a while to load."""
        from crane.scheduler.controller import Controller
        from crane.scheduler.state import AppState

        with self._lock:
            if not self._controller and self.location and not self._is_over and not self._is_held:
                options, pool = self._plan.pool_options, self._placer.pool
                is_pinned = bool(self._plan.start) and not (options.prefer or pool.prefer)
                state = AppState(self.location, pool, is_pinned, resume_targets=resume_targets)
                protection = self._protector.protection if self._protector else None
                self._controller = Controller(
                    self.config.name, state, options, self._placer.cluster, protection=protection
                )
            return self._controller

    def _watch_pool(self) -> None:
        if self._placer.pool.can_change and not self._plan.migrate_every:
            self._start_controller()

    def hold(self) -> Sequence[Member] | None:
        """Keeps its controller from acting. Returns the resume targets, if it waits for one."""
        with self._lock:
            controller, self._controller, self._is_held = self._controller, None, True
        if controller:
            controller.dismiss()
        return controller.state.resume_targets if controller else None

    def release(self, resume_targets: Sequence[Member] | None = None) -> None:
        from crane.apps import registry

        if not self._is_held:
            return
        # The shim's report of its latest move may still be on its way.
        if (app := registry.look_up(self.config.name)) and app.status:
            self.location = app.status.location
            if self._placer.pool.partitions and self.location.route != Route.NONE:
                self._placer.cluster.use(self.config.name, self.location.host)
        self._is_held = False
        if resume_targets is not None:
            self._start_controller(resume_targets)
        self._watch_pool()
        self._hear_of_cordon()

    def _hear_of_cordon(self) -> None:
        """It has missed the notices while it was held, and the drain's command may have ended."""
        closed, here = cordon.current(), self.location
        if (
            closed
            and closed.deadline
            and here
            and here.host == "local"
            and here.route != Route.NONE
        ):
            self.hear(Notice(here.worker, closed.deadline - time.monotonic(), closed.to))

    def hear(self, notice: Notice) -> str:
        """Returns why it has yet to leave."""
        controller = self._controller if notice.seconds is None else self._start_controller()
        if not controller or not self.location:
            return ""
        controller.hear(notice, self.location)
        return controller.activity

    def serve(
        self,
        location: Location,
        limits: Mapping[int, bytes],
        trace: str,
        vacate: Callable[[Location], None],
    ) -> None:
        """`limits` are the pool's answers. Raises OSError when the process has gone."""
        config, pool = self.config, self._placer.pool
        limit = self._protection.journal_limit
        host_timeout = self._plan.host_timeout or PROTECTED_HOST_TIMEOUT * bool(limit)
        welcome = Message(
            "welcome",
            name=config.name,
            control=self.control,
            migrate_every=self._plan.migrate_every,
            trace=trace,
            note=config.encode(),
            hears_silence=1,
            host_timeout_ms=math.ceil(host_timeout * 1000),
            journal_folder=paths.state() if limit else "",
            journal_limit=limit,
        )
        answers = [Message("answer", key=k, value=v) for k, v in limits.items()]
        greeting = [*answers, welcome, location.connect_message(config.libraries, config.priority)]
        self.location = location
        self._placer.note_location(config, location)
        try:
            self.connection.sendall(b"".join(message.encode() for message in greeting))
            if pool.partitions and location.route != Route.NONE:
                self._placer.cluster.use(config.name, location.host)
            self._start_protector()
            self._watch_pool()
            self._listen(vacate)
        finally:
            self.end()

    def _listen(self, vacate: Callable[[Location], None]) -> None:
        assert self.location
        round_ = self._placer.pool.targets
        start = round_.index(self.location.target) if self.location.target in round_ else -1
        turns = itertools.islice(itertools.cycle(round_), start + 1, None)
        while True:
            message = Message.decode(unix.receive_packet(self.connection, 1 << 20))
            try:
                if message.op == "moved":
                    self._follow(message, vacate)
                elif message.op == "notice":
                    self.hear(Notice.decode(message.note))
                elif message.op == "silence":
                    self._investigate(message)
                elif message.op == "lost":
                    self._hear_of_loss(Location.decode(message.location_note))
                elif message.op == "journal_grown":
                    self._hear_of_growth()
                else:
                    self._move(next(turns))
            except (CraneError, OSError) as error:
                say(f"cannot look after {self.config.name}: {error}")
            except Exception as error:  # The app lives on, and so must its supervisor.
                report_bug(error)

    def _follow(self, moved: Message, vacate: Callable[[Location], None]) -> None:
        before, self.location = self.location, Location.decode(moved.note)
        if self._protector and self.location != before:
            self._protector.note_move()
        vacate(Location.decode(moved.left))
        self._placer.note_location(self.config, self.location)
        if controller := self._controller:
            controller.note_move()

    def _hear_of_loss(self, location: Location) -> None:
        if controller := self._start_controller():
            controller.note_loss(location)

    def _hear_of_growth(self) -> None:
        if self._protector:
            self._protector.wake()

    def recover(self, target: Target | None, device: str, options: "Options") -> "Report":
        """At the user's request. By default, where a replay has differed or the worker was lost."""
        if not self._protector or not self.location:
            raise CraneError(f"{self.config.name} is not protected.")
        protection = self._protector.protection
        target = target or protection.diverged_on or self.location.target
        return protection.recover(
            target._replace(selector=device or target.selector), options, None
        )

    def _investigate(self, silence: Message) -> None:
        """In the background, since the host may be as silent as the worker."""
        from crane.supervisor.silence import investigate

        if not self._inquiry or not self._inquiry.is_alive():
            cluster = self._placer.cluster if self._placer.pool.partitions else None
            arguments = silence, self.config.name, cluster
            self._inquiry = threading.Thread(target=investigate, args=arguments, daemon=True)
            self._inquiry.start()

    def _move(self, target: Target) -> None:
        from crane.apps import registry
        from crane.migrator.migration import move
        from crane.migrator.options import Options

        try:
            # The app is waiting anyway, so nothing is gained by doing things ahead.
            move(
                self.config.name,
                target,
                Options(stop_and_copy=True, warm=False, reason="--migrate-every"),
            )
        except CraneError as error:
            if registry.look_up(self.config.name):
                say(error)
        finally:
            # If the app has been killed, what it said before must still be read.
            with suppress(ConnectionError):
                self.connection.sendall(Message("reply").encode())
