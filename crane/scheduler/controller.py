"""Keeps one process of the app on the best device that it can have, and off those that are going.

It has a thread of its own, which looks at how things stand whenever it is woken, and acts on that.
"""

import threading
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from crane.apps import cordon, registry
from crane.apps.control import AppGone, AppStopped, Refusal, Status
from crane.apps.location import Location, Notice
from crane.base.errors import CraneError
from crane.base.log import debug, report_bug, say
from crane.migrator import suspend
from crane.migrator.context import Cancelled
from crane.migrator.migration import Options
from crane.migrator.preemption import preempt
from crane.migrator.report import Listener, Report
from crane.scheduler import background, placement
from crane.scheduler.attempt import Attempt
from crane.scheduler.backoff import Backoff
from crane.scheduler.candidates import Candidate
from crane.scheduler.eviction import Eviction
from crane.scheduler.pools.pool import Member, Pool, PoolOptions
from crane.slurm.cluster import Cluster

GAIN = 1.25
"""How much faster a device must be to be worth a move."""
SUSPEND_RETRY_SECONDS = 10
TICK_SECONDS = 0.25
"""How often a move or a drain that is under way is looked at."""

_T = TypeVar("_T")


class Controller:
    def __init__(
        self,
        name: str,
        pool_options: PoolOptions,
        pool: Pool,
        location: Location,
        pinned: bool,
        cluster: Cluster,
    ) -> None:
        self._name, self._pool_options, self._pool, self._cluster = (
            name,
            pool_options,
            pool,
            cluster,
        )
        self._worker = location.worker
        self._pinned = pinned
        """The user chose this place, and that holds until the pool changes."""
        self.resume_targets: Sequence[Member] | None = None
        """Set while it is suspended for want of a device: where it may go, if it has no pool."""
        self._eviction: Eviction | None = None
        self._suspended_by: Eviction | None = None
        self._due = self._stay_until = self._suspend_after = 0.0
        self._tempted = False
        self._setbacks = Backoff()
        self._own_move: Report | None = None
        self._said = ""
        self._woken = threading.Event()
        self._stopped = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._due = 0
        self._woken.set()

    def hear(self, notice: Notice, location: Location) -> None:
        eviction = self._eviction
        if eviction and eviction.worker == notice.worker and notice.seconds is not None:
            if not eviction.renew(notice):
                return
        elif notice.worker == location.worker:
            self._eviction = None if notice.seconds is None else Eviction(location, notice)
        self.wake()

    @property
    def activity(self) -> str:
        return eviction.activity if (eviction := self._eviction) else ""

    def dismiss(self) -> None:
        """The app goes on. A move that is under way is called off."""
        self._stopped = True
        self._woken.set()
        self._thread.join()

    def stop(self) -> None:
        """The app has ended."""
        self._stopped = True
        self._woken.set()
        if eviction := self._eviction:
            eviction.finish("ended")

    def _run(self) -> None:
        while not self._stopped:
            try:
                if eviction := self._eviction:
                    eviction.report()
                self._reload()
                if time.monotonic() >= self._due:
                    self._due = time.monotonic() + self._interval()
                    self._consider(registry.require(self._name))
            except Cancelled:
                self.wake()
            except (AppGone, AppStopped) as error:
                debug(error)
            except (CraneError, OSError) as error:
                self._warn(f"{self._name} stays where it is: {error}")
            except Exception as error:  # The next look may go better, and nobody else takes one.
                if repr(error) != self._said:
                    report_bug(error)
                self._said = repr(error)
            watchful = self._pool.name or self._pool.prefer or self._pool.partitions
            busy = self._eviction or self.resume_targets is not None or cordon.current()
            longest = TICK_SECONDS if self._eviction else 1
            self._woken.wait(min(longest, self._interval()) if watchful or busy else None)
            self._woken.clear()

    def _interval(self) -> float:
        return min(self._pool.poll, 1) if self._eviction else self._pool.poll

    def _warn(self, text: str) -> None:
        if text != self._said and not self._stopped:
            say(text)
        self._said = text

    def _reload(self) -> None:
        try:
            pool = self._pool_options.pool()
        except CraneError as error:
            # An editor may have been caught halfway through saving.
            time.sleep(0.2)
            try:
                pool = self._pool_options.pool()
            except CraneError:
                self._warn(f"warning: {self._name} keeps its pool as it was: {error}")
                return
        if pool != self._pool:
            self._pool, self._pinned, self._tempted = pool, False, True
            self._due = self._stay_until = 0
            self._setbacks = Backoff()

    def _consider(self, app: registry.App) -> None:
        assert app.status
        if app.status.state not in ("running", "suspended", "moving", "paused"):
            return
        location = app.status.location
        if location.worker != self._worker:
            self._arrived(app.status)
        if self._eviction and self._eviction.worker != location.worker:
            self._eviction = None  # A notice that was overtaken by the move.
        if location.host == "local" and app.status.state != "suspended":
            self._eviction = Eviction.from_cordon(location, self._eviction)

        if app.status.state == "suspended":
            # A resume costs more than a suspend, and would take the CPU from those still to leave.
            if self._suspended_by and not self._suspended_by.holds_others():
                self._suspended_by = None
            if self.resume_targets is not None and not self._suspended_by:
                self._resume(app, self._candidates(app, self.resume_targets))
        elif app.status.state != "running":
            if eviction := self._eviction:
                self._await_anothers_move(app.status, eviction)
        elif eviction := self._eviction:
            self._leave(app, eviction)
        elif self._pool.members:
            self._improve(app)

    def _note(self, report: Report, resume_targets: Sequence[Member] | None = None) -> None:
        """A move of our own. If the app does not answer now, the next look takes it up."""
        self._own_move, self.resume_targets = report, resume_targets
        status = registry.require(self._name).status
        assert status
        self._arrived(status)

    def _arrived(self, status: Status) -> None:
        location, suspended = status.location, status.state == "suspended"
        report, self._own_move = self._own_move, None
        how = f", in {report.rounds} round{'s' * (report.rounds != 1)}" if report else ""
        debug(f"{self._name} has gone to {location.address if suspended else location.target}{how}")
        eviction = self._eviction
        if eviction and eviction.worker != location.worker:
            self._eviction = None
            fate, to = ("suspended", location.address) if suspended else ("moved", location.host)
            eviction.finish(fate, to, report.pause_ms if report and not suspended else 0)
        self._worker, self._pinned, self._tempted = location.worker, not report, False
        self.resume_targets = self.resume_targets if report and suspended else None
        self._stay_until = time.monotonic() + self._pool.min_stay
        # An app that waits for a device keeps its place in Slurm's queue.
        self._cluster.use(
            self._name, None if suspended else location.host, self.resume_targets is not None
        )

    def _candidates(
        self,
        app: registry.App,
        resume_targets: Sequence[Member] = (),
        patience: float | None = None,
    ) -> list[Candidate]:
        assert app.status
        pool = self._pool if self._pool.members else self._pool._replace(members=resume_targets)
        # Slurm may take a minute to answer, which an app under a deadline does not have.
        jobs = background.within(patience, lambda: self._cluster.allocations(pool.partitions))
        survey = placement.survey_for(app.status, pool, jobs or ())
        if patience:
            survey.patience, survey.measures = min(survey.patience, patience), False
        candidates = survey.candidates()
        self._setbacks.recall(
            candidates, is_forced=bool(self._eviction) or self.resume_targets is not None
        )
        return candidates

    def _take(
        self,
        app: registry.App,
        candidates: list[Candidate],
        options: Options,
        is_optional: bool = False,
    ) -> bool:
        hopes = [
            candidate
            for candidate in candidates
            if not candidate.rejection and not candidate.current
        ]
        as_seen = is_optional and self._pool.prefer == "fast"
        if not hopes:
            return False
        taken = self._supervise(
            app, lambda listener: placement.take_first(app, hopes, options, listener, as_seen)
        )
        for candidate in (candidate for candidate in hopes if candidate.rejection):
            debug(f"{self._name} cannot go to {candidate}: {candidate.rejection}")
            self._setbacks.note(candidate, is_optional)
        if taken:
            self._note(taken[1])
        return bool(taken)

    def _supervise(
        self, app: registry.App, task: Callable[[Listener], _T], is_move: bool = True
    ) -> _T:
        """Runs a move or a suspend, and calls it off when it no longer suits.

        A move may wait for long without a word to its listener, so it runs on another thread.
        """
        assert app.status
        location, is_running = app.status.location, app.status.state != "suspended"
        attempt = Attempt(self._eviction, app.status.device_bytes, is_move)
        running = background.start(lambda: task(attempt.listen))
        while not background.is_done(running, TICK_SECONDS):
            if location.host == "local" and is_running:
                self._eviction = Eviction.from_cordon(location, self._eviction)
            if eviction := self._eviction:
                eviction.report()
            if (rejection := attempt.review(eviction, self._stopped)) and is_move:
                preempt(self._name, rejection)
                # It has let go of the app, even if it is still waiting for a host.
                if not background.is_done(running, TICK_SECONDS):
                    raise Cancelled(rejection)
        return running.result()

    def _apply(self, members: Sequence[Member], candidates: Sequence[Candidate]) -> bool:
        """Asks Slurm for those that are partitions. Returns whether an allocation may come."""
        useless = [
            candidate for candidate in candidates if candidate.rejection and candidate.target
        ]
        for candidate in useless:
            if candidate.target:
                self._cluster.reject(candidate.target.host, candidate.unfit)
        wanted = [m for m in members if m in self._pool.partitions and self._pool.affords(m)]
        try:
            besides = [candidate.target.host for candidate in useless if candidate.target]
            self._cluster.want(self._name, wanted, besides, self._pool.poll)
        except CraneError as error:
            self._warn(f"warning: {self._name} gets no other allocation: {error}")
            return False
        return bool(wanted)

    def _resume(self, app: registry.App, candidates: list[Candidate]) -> None:
        if self._take(app, candidates, Options()):
            say(f"{self._name} has resumed.")
        else:
            self._apply(self._pool.members, candidates)

    def _suspend(self, app: registry.App, resume_targets: Sequence[Member], why: str) -> None:
        if time.monotonic() < self._suspend_after:
            return
        assert app.status
        eviction = self._eviction
        probe = not eviction or eviction.budget(app.status.device_bytes).allows_macro_probe
        try:
            if eviction:
                eviction.outcome = why
            report = self._supervise(
                app,
                lambda listener: suspend.suspend(self._name, None, listener, probe_macros=probe),
                is_move=False,
            )
        except (Cancelled, AppGone, AppStopped):
            raise
        except CraneError as error:
            if isinstance(error, Refusal) and error.reason == "moving":
                raise Cancelled(error) from error
            self._suspend_after = time.monotonic() + SUSPEND_RETRY_SECONDS
            if eviction:
                eviction.outcome, eviction.can_suspend = "", False
                eviction.tell(f"it can neither move nor be suspended: {error.cause or error}")
            raise
        say(f"{self._name} is suspended until a device can take it: {why}.")
        self._suspended_by = eviction
        self._note(report, resume_targets)
        self.wake()

    def _await_anothers_move(self, status: Status, eviction: Eviction) -> None:
        eviction.tell("another command is moving or suspending it")
        if not eviction.budget(status.device_bytes).allows_anothers_move:
            preempt(
                self._name, f"{status.location.host} is being drained, and has no time for that."
            )
        self._due = 0

    def _leave(self, app: registry.App, eviction: Eviction) -> None:
        assert app.status
        size, offered = app.status.device_bytes, Pool.of(eviction.offers).members
        resume_targets = [*offered, Member(app.status.location.target)]
        why, budget = f"{app.status.location.host} is being drained", eviction.budget(size)
        eviction.outcome = ""
        if (offered or self._pool.members) and eviction.can_suspend:
            if eviction.is_out_of_time or budget.for_moving <= 0:
                self._suspend(app, resume_targets, f"{why}, and there was no time to move it")
                return
            if not budget.has_turn:
                eviction.tell("it is waiting for other apps to move first")
                return
        patience = max(1, eviction.seconds_left / 8)
        candidates = self._candidates(app, offered, patience)
        for candidate in candidates:
            candidate.rejection = candidate.rejection or "it is being drained" * candidate.current
        if self._take(app, candidates, eviction.options(size)):
            return
        if eviction.budget(size).allows_waiting and (
            background.within(patience, lambda: self._apply(self._pool.members, candidates))
            is not False
        ):
            eviction.tell("it is waiting for a Slurm allocation")
            return
        reasons = [
            f"{candidate}: {candidate.rejection}"
            for candidate in candidates
            if candidate.rejection and not candidate.current
        ]
        self._suspend(app, resume_targets, "; ".join([why, *reasons]))

    def _is_better(self, candidate: Candidate, current: Candidate) -> bool:
        if self._pool.prefer == "fast":
            return bool(current.share) and candidate.share > GAIN * current.share
        return candidate.price < current.price

    def _is_content(self, location: Location) -> bool:
        """As far as that can be told without asking any host."""
        pool = self._pool
        here = pool.members_at(location.host, self._cluster.allocations(pool.partitions))
        if not all(map(pool.affords, here)):
            return False
        if self._pinned or time.monotonic() < self._stay_until:
            return True
        lowest = min(member.price or 0 for member in pool.members)
        return bool(here) and pool.prefer != "fast" and all((m.price or 0) == lowest for m in here)

    def _improve(self, app: registry.App) -> None:
        assert app.status
        pool = self._pool
        if self._is_content(app.status.location):
            self._cluster.want(self._name, ())
            return
        candidates = self._candidates(app)
        current = next((candidate for candidate in candidates if candidate.current), None)
        if current and not pool.affords(current.member):
            if not self._take(app, candidates, Options()):
                why = f"{current} costs {current.price:g}, and the bid is {pool.max_price:g}"
                self._suspend(app, (), why)
            return
        if self._pinned or time.monotonic() < self._stay_until or (current and current.rejection):
            return
        better = [
            candidate
            for candidate in candidates
            if not current or self._is_better(candidate, current)
        ]
        # A device that is free for a moment, as between two jobs, is not worth moving for.
        tempted, self._tempted = self._tempted, any(not candidate.rejection for candidate in better)
        options = Options(max_pause=pool.max_pause)
        if not (tempted and self._take(app, better, options, is_optional=True)):
            self._apply([candidate.member for candidate in better], candidates)
