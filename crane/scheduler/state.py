"""All that the policy knows of one process, and how actions and events change it.

Nothing here reads a clock or has any effect, so any history can be played in a test.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from crane.apps.control import State
from crane.apps.location import Location
from crane.base.units import format_size
from crane.migrator.report import OBSTACLES, Progress, Report
from crane.scheduler import actions as a
from crane.scheduler.backoff import Backoff, applied, with_failure
from crane.scheduler.candidates import Candidate
from crane.scheduler.eviction import Eviction
from crane.scheduler.pools.pool import Member, Pool

SUSPEND_RETRY_SECONDS = 10


@dataclass(frozen=True)
class Findings:
    """What has been found out and tried since the latest look."""

    look: a.Looked
    candidates: Sequence[Candidate] | None = None
    has_tried: bool = False
    allocation_may_come: bool | None = None


@dataclass(frozen=True)
class Running:
    task: a.Task
    deadline: float
    """That of the drain for which it was started, or infinity."""
    heard_at: float
    progress: Progress = field(default_factory=Progress)
    pausing_since: float | None = None
    cancelled_at: float | None = None

    @property
    def holds_app(self) -> bool:
        return isinstance(self.task, a.Move | a.Suspend)


@dataclass(frozen=True)
class AppState:
    location: Location
    pool: Pool = field(default_factory=Pool)
    is_pinned: bool = False
    """The user chose this location, and that holds until the pool changes."""
    is_supervised: bool = True
    """Without a supervisor there is nobody to resume it, or to hear a second notice."""
    resume_targets: Sequence[Member] | None = None
    """Set while it is suspended for want of a device: where it may go, if it has no pool."""
    eviction: Eviction | None = None
    suspended_by: Eviction | None = None
    """Until the other apps have left that host too."""
    lost_worker: str = ""
    """Set from the app's report of the loss until it has been seen elsewhere."""

    backoff: Backoff = field(default_factory=dict)
    look_at: float = 0
    stay_until: float = 0
    suspend_after: float = 0
    was_tempted: bool = False
    """A better device was free at the last look too."""

    findings: Findings | None = None
    running: Running | None = None
    own_move: Report | None = None
    """Until the app has been seen at its new location."""
    is_dismissed: bool = False
    is_over: bool = False

    @property
    def poll_seconds(self) -> float:
        return min(self.pool.poll, 1) if self.eviction or self.lost_worker else self.pool.poll


def _evicting(state: AppState, **changes: object) -> AppState:
    if not state.eviction:
        return state
    return replace(state, eviction=replace(state.eviction, **changes))  # type: ignore[arg-type]


def _outdated(state: AppState) -> AppState:
    """Starts again from a new look. A task that only asks is not waited for."""
    running = state.running if state.running and state.running.holds_app else None
    return replace(state, look_at=0, findings=state.findings if running else None, running=running)


def _settled(state: AppState, location: Location, is_suspended: bool, now: float) -> AppState:
    eviction, is_own = state.eviction, bool(state.own_move)
    return replace(
        _outdated(state),
        location=location,
        eviction=eviction if eviction and eviction.location.worker == location.worker else None,
        is_pinned=not is_own,
        resume_targets=state.resume_targets if is_own and is_suspended else None,
        stay_until=now + state.pool.min_stay,
        was_tempted=False,
        lost_worker=state.lost_worker * (state.lost_worker == location.worker),
        own_move=None,
    )


def after_action(state: AppState, action: a.Action, now: float) -> AppState:
    match action:
        case a.Settle(status):
            return _settled(state, status.location, status.state == State.SUSPENDED, now)
        case a.Cancel(_, is_out_of_time):
            state = _evicting(state, is_out_of_time=True) if is_out_of_time else state
            assert state.running
            return replace(state, running=replace(state.running, cancelled_at=now))
        case a.Abandon():
            return _outdated(replace(state, running=None))
        case a.Rest(activity, look_in, _, is_tempted, stays):
            state = _evicting(state, stays=True) if stays else state
            return replace(
                _evicting(state, activity=activity) if activity else state,
                findings=None,
                look_at=state.look_at if look_in is None else min(state.look_at, now + look_in),
                was_tempted=state.was_tempted if is_tempted is None else is_tempted,
            )
        case a.Stop():
            return replace(state, is_over=True)
        case a.Look():
            state = replace(state, look_at=now + state.poll_seconds)
        case a.Suspend(reason):
            state = _evicting(state, suspend_reason=reason)
        case a.Move():
            state = _evicting(state, suspend_reason="")
    deadline = state.eviction.deadline if state.eviction else math.inf
    return replace(state, running=Running(action, deadline, now))


def _noticed(state: AppState, event: a.Noticed, now: float) -> AppState:
    notice, before = event.notice, state.eviction
    if before and before.location.worker == notice.worker and notice.seconds is not None:
        eviction = before.renewed(notice, now)
        state = replace(state, eviction=eviction)
        if eviction.began != before.began:
            return _outdated(state)
        gets_turn = eviction.budget(0, now).has_turn != before.budget(0, now).has_turn
        return replace(state, look_at=0) if gets_turn else state
    if notice.worker != event.location.worker:
        return state
    if notice.seconds is None:
        return _outdated(replace(state, eviction=None, suspended_by=None))
    return _outdated(replace(state, eviction=Eviction.begin(event.location, notice, now)))


def _progressed(state: AppState, running: Running, progress: Progress, now: float) -> AppState:
    # Only a pause that waits for the app's queues shows that a kernel is the cause.
    since = (running.pausing_since or now) if progress.waiting_for == "kernels" else None
    running = replace(running, progress=progress, heard_at=now, pausing_since=since)
    state = replace(state, running=running)
    left = f", with {format_size(progress.bytes_left)} to go" * bool(progress.bytes_left)
    if running.deadline == math.inf:
        return state
    if progress.waiting_for == "build":
        return _evicting(state, activity=OBSTACLES["build"])
    if isinstance(running.task, a.Suspend):
        return _evicting(state, activity=f"it is being suspended{left}")
    if progress.destination:
        return _evicting(state, activity=f"it is moving to {progress.destination}{left}")
    return state


def _looked(state: AppState, look: a.Looked) -> AppState:
    eviction, worker = state.eviction, look.status.location.worker
    is_overtaken = eviction and worker == state.location.worker != eviction.location.worker
    return replace(
        state,
        findings=Findings(look),
        eviction=None if is_overtaken else eviction,
        suspended_by=state.suspended_by if look.others_are_leaving else None,
    )


def _surveyed(state: AppState, candidates: Sequence[Candidate], now: float) -> list[Candidate]:
    is_forced = bool(state.eviction or state.lost_worker) or state.resume_targets is not None
    return [
        replace(
            each, rejection=each.rejection or state.eviction.notice.reason or "it is being drained"
        )
        if each.current and state.eviction
        else applied(state.backoff, each, is_forced, now)
        for each in candidates
    ]


def _tried(state: AppState, task: a.Task, tried: a.Tried, now: float) -> AppState:
    # A standby that has failed is gone, and says nothing of a fresh worker there.
    for candidate in (each for each in tried.rejected if not each.is_standby):
        is_optional = isinstance(task, a.Move) and task.is_optional
        state = replace(state, backoff=with_failure(state.backoff, candidate, is_optional, now))
    if isinstance(task, a.Suspend):
        state = replace(state, resume_targets=task.resume_targets, suspended_by=state.eviction)
    elif tried.report:
        state = replace(state, resume_targets=None)
    # A standby is tried ahead of any survey.
    if tried.report or not state.look_at or not state.findings or state.findings.candidates is None:
        return _outdated(replace(state, own_move=tried.report))
    rejected = {each.target: each for each in tried.rejected}
    candidates = [rejected.get(each.target, each) for each in state.findings.candidates]
    return replace(state, findings=replace(state.findings, candidates=candidates, has_tried=True))


def _failed(state: AppState, task: a.Task, failed: a.Failed, now: float) -> AppState:
    if failed.fault == a.Fault.CANCELLED:
        return _outdated(state)
    is_over = state.is_dismissed or not state.is_supervised
    state = replace(_evicting(state, suspend_reason=""), findings=None, is_over=is_over)
    if failed.fault == a.Fault.NO_ANSWER or not isinstance(task, a.Suspend):
        return state
    problem = "can neither move nor be" if state.is_supervised else "cannot be"
    state = _evicting(state, can_suspend=False, activity=f"it {problem} suspended: {failed.cause}")
    return replace(state, suspend_after=now + SUSPEND_RETRY_SECONDS)


def _after_outcome(state: AppState, running: Running, outcome: a.Outcome, now: float) -> AppState:
    if isinstance(outcome, Progress):
        return _progressed(state, running, outcome, now)
    state = replace(state, running=None)
    match outcome:
        case a.Looked():
            return _looked(state, outcome)
        case a.Surveyed(candidates):
            assert state.findings
            findings = replace(state.findings, candidates=_surveyed(state, candidates, now))
            return replace(state, findings=findings)
        case a.Allocated(may_come):
            assert state.findings
            return replace(state, findings=replace(state.findings, allocation_may_come=may_come))
        case a.Tried():
            return _tried(state, running.task, outcome, now)
        case a.Waited():
            return replace(state, findings=None)
        case a.Failed():
            return _failed(state, running.task, outcome, now)


def after_event(state: AppState, event: a.Event, now: float) -> AppState:
    match event:
        case a.Noticed():
            return _noticed(state, event, now)
        case a.Relocated():
            return _outdated(state)
        case a.Lost(worker):
            if worker == state.lost_worker:
                return state
            return _outdated(replace(state, lost_worker=worker, eviction=None, backoff={}))
        case a.PoolChanged(pool):
            fresh = replace(state, is_pinned=False, was_tempted=True, stay_until=0, backoff={})
            return _outdated(replace(fresh, pool=pool))
        case a.Dismissed():
            return _outdated(replace(state, is_dismissed=True))
        case a.Ended():
            return replace(state, is_over=True)
        case a.From(task, outcome):
            if state.running and state.running.task is task:
                return _after_outcome(state, state.running, outcome, now)
            return state
