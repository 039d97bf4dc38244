"""The placement controller of one process: the only thing that moves an app unasked.

One thread takes events from one queue, and does what the policy says. It alone replaces the state,
which never changes, so any thread may read it. Whatever can take long is a task in the background.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from queue import Empty, SimpleQueue
from threading import Thread
from typing import TYPE_CHECKING

from crane.apps.control import AppGone, AppStopped, State, Status
from crane.apps.location import Location, Notice
from crane.base.errors import CraneError
from crane.base.log import debug, report_bug, say
from crane.migrator.context import Cancelled
from crane.migrator.preemption import preempt
from crane.migrator.report import Progress
from crane.scheduler import actions as a
from crane.scheduler import policy
from crane.scheduler.eviction import Eviction
from crane.scheduler.pools.pool import PoolOptions
from crane.scheduler.reporter import Reporter, report_fate
from crane.scheduler.state import AppState, after_action, after_event
from crane.scheduler.tasks import Tasks

if TYPE_CHECKING:
    from crane.migrator.protection.protection import Protection
    from crane.slurm.cluster import Cluster


class Controller:
    def __init__(
        self,
        name: str,
        state: AppState,
        pool_options: PoolOptions | None = None,
        cluster: "Cluster | None" = None,
        tell: Callable[[str], None] = say,
        protection: "Protection | None" = None,
    ) -> None:
        self._name, self._pool_options, self._cluster = name, pool_options, cluster
        self.state = state
        self._events: SimpleQueue[a.Event] = SimpleQueue()
        self._tasks = Tasks(name, cluster, tell, self._say_once, protection)
        self._reporter = Reporter()
        self._cancellation: list[str] = []
        """The running task's own, in which it finds the reason once it is called off."""
        self._tell, self._said = tell, ""
        self._thread = Thread(target=self._run, daemon=state.is_supervised)
        self._thread.start()

    @classmethod
    def unsupervised(
        cls, name: str, location: Location, notice: Notice, tell: Callable[[str], None] = say
    ) -> "Controller":
        """For one drain of an app whose supervisor is gone. This process does not end before it."""
        eviction = Eviction.begin(location, notice, time.monotonic())
        return cls(name, AppState(location, is_supervised=False, eviction=eviction), tell=tell)

    def hear(self, notice: Notice, location: Location) -> None:
        self._events.put(a.Noticed(notice, location))

    def note_move(self) -> None:
        self._events.put(a.Relocated())

    def note_loss(self, location: Location) -> None:
        self._events.put(a.Lost(location.worker))

    def dismiss(self) -> None:
        """The app goes on. A move that is under way is called off."""
        self._events.put(a.Dismissed())
        self.join()

    def end(self) -> None:
        """The app has ended."""
        self._events.put(a.Ended())
        self._thread.join(3)

    def join(self) -> None:
        self._thread.join()

    @property
    def activity(self) -> str:
        return policy.activity(self.state, time.monotonic())

    def _run(self) -> None:
        while not self.state.is_over:
            self._guarded(self._reload)
            self._guarded(self._act)
            if not self.state.is_over:
                self._guarded(self._take_events)
        if (eviction := self.state.eviction) and not self.state.is_supervised:
            report_fate(eviction.location, "running", eviction.activity)

    def _guarded(self, step: Callable[[], None]) -> None:
        try:
            step()
        except Exception as error:  # The next look may go better, and nobody else takes one.
            self._report_bug(error)

    def _take_events(self) -> None:
        with suppress(Empty):
            self._apply(self._events.get(timeout=policy.patience(self.state)))
            while True:
                self._apply(self._events.get_nowait())

    def _apply(self, event: a.Event) -> None:
        if isinstance(event, a.Ended) and (eviction := self.state.eviction):
            report_fate(eviction.location, "ended", "")
        self.state = after_event(self.state, event, time.monotonic())

    def _act(self) -> None:
        while not self.state.is_over and (action := policy.decide(self.state, time.monotonic())):
            before, self.state = self.state, after_action(self.state, action, time.monotonic())
            self._perform(action, before)
            # One round may follow another at once, for as long as some host is slow to answer.
            if isinstance(action, a.Rest):
                self._reload()
        if eviction := self.state.eviction:
            self._reporter.report(eviction.location, self.activity, eviction.stays)

    def _perform(self, action: a.Action, state: AppState) -> None:
        match action:
            case a.Settle(status):
                self._settle(status, state)
            case a.Cancel(reason):
                self._cancellation.append(reason)
                preempt(self._name, reason)
            case a.Rest(preempt=reason) if reason:
                preempt(self._name, reason)
            case a.Look() | a.Survey() | a.Allocate() | a.Move() | a.Suspend() | a.Wait():
                self._cancellation = []
                arguments = action, state, self._cancellation
                try:
                    Thread(target=self._run_task, args=arguments, daemon=True).start()
                except RuntimeError as error:
                    self._events.put(a.From(action, a.Failed(a.Fault.ERROR, str(error))))

    def _run_task(self, task: a.Task, state: AppState, cancellation: list[str]) -> None:
        has_begun_commit = False

        def listen(progress: Progress) -> None:
            nonlocal has_begun_commit
            if cancellation and not has_begun_commit:
                raise Cancelled(cancellation[0])
            has_begun_commit = progress.phase == "commit"
            self._events.put(a.From(task, replace(progress)))

        try:
            outcome = self._tasks.run(task, state, listen)
        except Cancelled:
            outcome = a.Failed(a.Fault.CANCELLED)
        except (AppGone, AppStopped) as error:
            debug(error)
            outcome = a.Failed(a.Fault.NO_ANSWER)
        except (CraneError, OSError) as error:
            self._say_once(f"{self._name} stays where it is: {error}")
            outcome = a.Failed(a.Fault.ERROR, getattr(error, "cause", "") or str(error))
        except Exception as error:
            self._report_bug(error)
            outcome = a.Failed(a.Fault.ERROR, repr(error))
        self._events.put(a.From(task, outcome))

    def _settle(self, status: Status, before: AppState) -> None:
        location, is_suspended = status.location, status.state == State.SUSPENDED
        report, eviction = before.own_move, before.eviction
        how = f", in {report.rounds} round{'s' * (report.rounds != 1)}" if report else ""
        debug(
            f"{self._name} has gone to {location.address if is_suspended else location.target}{how}"
        )
        if eviction and not self.state.eviction:
            report_fate(
                eviction.location,
                "suspended" if is_suspended else "moved",
                eviction.suspend_reason,
                to=location.address if is_suspended else location.host,
                pause_ms=report.pause_ms if report and not is_suspended else 0,
            )
        if self._cluster:
            # An app that waits for a device keeps its place in Slurm's queue.
            is_waiting = self.state.resume_targets is not None
            self._cluster.use(self._name, None if is_suspended else location.host, is_waiting)

    def _reload(self) -> None:
        if not self._pool_options or self.state.running or self.state.findings:
            return
        try:
            pool = self._pool_options.pool()
        except CraneError as error:
            # An editor may have been caught halfway through saving.
            time.sleep(0.2)
            try:
                pool = self._pool_options.pool()
            except CraneError:
                self._say_once(f"warning: {self._name} keeps its pool as it was: {error}")
                return
        if pool != self.state.pool:
            self._apply(a.PoolChanged(pool))

    def _say_once(self, text: str) -> None:
        if text != self._said and not self.state.is_over:
            self._tell(text)
        self._said = text

    def _report_bug(self, error: Exception) -> None:
        if repr(error) != self._said:
            report_bug(error)
        self._said = repr(error)
