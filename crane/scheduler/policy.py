"""Where a process should be: a pure function from its state to the next action.

Each decision starts from a look at the app, and asks only for what it still needs to know.
"""

import math
from collections.abc import Sequence

from crane.apps.control import State
from crane.apps.location import ProtectionOptions
from crane.migrator.options import Options
from crane.migrator.report import OBSTACLES
from crane.scheduler import actions as a
from crane.scheduler.budget import STALL_SECONDS
from crane.scheduler.candidates import Candidate
from crane.scheduler.eviction import REPLAN_SECONDS, Eviction
from crane.scheduler.pools.pool import Member, Pool
from crane.scheduler.ranking import same_model_first, worth_a_move
from crane.scheduler.state import AppState, Findings, Running
from crane.wire.address import LOCAL, Target

TICK_SECONDS = 0.25
"""How often a move or a drain that is under way is looked at."""
SILENCE_SECONDS = 3
"""A daemon's notices come through the app twice a second, unless it is stopped or cut off."""
CHOOSING_SECONDS = 5
RECOVERY_SURVEY_SECONDS = 2
"""The host that was lost is asked too, and may be silent."""

MAKE_ROOM_SURVEY_SECONDS = 1
"""A more urgent app is waiting."""

_REPLANNED = "its host has changed its plans."


def decide(state: AppState, now: float) -> a.Action | None:
    """None means to wait for an event, or for `patience`."""
    if state.running:
        return _review(state, state.running, now) if state.running.holds_app else None
    if not state.own_move and (state.is_dismissed or not (state.is_supervised or state.eviction)):
        return a.Stop()
    if not (found := state.findings):
        return _look(state, now) if now >= state.look_at else None
    status = found.look.status
    if state.own_move:
        return a.Settle(status)
    if status.is_recovering and state.is_supervised:
        return _recover(state, found)
    if status.is_recovering or status.state in (State.LOST, State.UNREACHABLE):
        return a.Rest() if state.is_supervised else a.Stop()
    if status.location.worker != state.location.worker:
        return a.Settle(status)
    if status.state == State.SUSPENDED:
        return _resume(state, found)
    if status.state != State.RUNNING:
        return _await_anothers_move(state, found, now)
    if state.eviction and state.eviction.notice.may_stay:
        return _make_room(found, state.eviction, now)
    if state.eviction:
        return _leave(state, found, state.eviction, now)
    return _improve(state, found, now) if state.pool.members else a.Rest()


def patience(state: AppState) -> float | None:
    """How long the controller may wait for an event. An app with nothing to watch costs nothing."""
    pool = state.pool
    if state.eviction or (state.running and state.running.holds_app):
        return min(TICK_SECONDS, pool.poll)
    has_news = state.resume_targets is not None or state.own_move or state.lost_worker
    return min(1, pool.poll) if pool.can_change or has_news else None


def activity(state: AppState, now: float) -> str:
    """Why the app has yet to leave. A daemon waits for this before it tells smaller apps."""
    if not (eviction := state.eviction):
        return ""
    hears_notices = state.is_supervised and eviction.location.host != "local"
    if hears_notices and now > eviction.heard_at + SILENCE_SECONDS:
        return "it has not answered: it may be stopped, or cut off"
    if state.running and now > (state.running.pausing_since or math.inf) + STALL_SECONDS:
        return OBSTACLES["kernels"]
    is_slow = now > min(eviction.began + CHOOSING_SECONDS, eviction.deadline - 1)
    return eviction.activity or "it is looking for a destination" * is_slow


def _look(state: AppState, now: float) -> a.Look:
    left = state.suspended_by
    has_rivals = left and left.notice.apps > 1 and now < left.deadline
    wants_members = bool(state.pool.members) and not state.eviction and not state.own_move
    return a.Look(wants_members, left.location if left and has_rivals else None)


def _review(state: AppState, running: Running, now: float) -> a.Action | None:
    """Whether the controller's own move or suspend still suits."""
    progress, eviction, is_move = running.progress, state.eviction, isinstance(running.task, a.Move)
    if progress.phase == "commit" or (not progress.needs_source and running.cancelled_at is None):
        return None
    if running.cancelled_at is not None:
        return a.Abandon() if is_move and now > running.cancelled_at + TICK_SECONDS else None
    if state.is_dismissed or (running.deadline < math.inf and not eviction):
        return a.Cancel(_REPLANNED)
    assert state.findings
    if not eviction or not is_move or state.findings.look.status.is_recovering:
        return None
    if progress.phase != "pause" and eviction.deadline < running.deadline - REPLAN_SECONDS:
        return a.Cancel(_REPLANNED)
    budget = eviction.budget(state.findings.look.status.device_bytes, now)
    if eviction.can_suspend and budget.is_too_slow(progress, now - running.heard_at):
        return a.Cancel("it would miss the deadline.", is_out_of_time=True)
    return None


def _move(
    found: Findings, candidates: Sequence[Candidate], options: Options, is_optional: bool = False
) -> a.Move | None:
    usable = [each for each in candidates if not each.rejection and not each.current]
    return a.Move(usable, options, is_optional) if usable and not found.has_tried else None


def _allocate(
    found: Findings, members: Sequence[Member], patience: float | None = None
) -> a.Allocate | None:
    is_due = found.allocation_may_come is None
    return a.Allocate(members, found.candidates or (), patience) if is_due else None


def _suspend(
    state: AppState, found: Findings, reason: str, targets: Sequence[Member], now: float
) -> a.Action:
    if now < state.suspend_after:
        return a.Rest()
    eviction, size = state.eviction, found.look.status.device_bytes
    return a.Suspend(reason, targets, not eviction or eviction.budget(size, now).allows_macro_probe)


def _resume(state: AppState, found: Findings) -> a.Action:
    # A resume costs more than a suspend, and would take the CPU from those still to leave.
    if state.resume_targets is None or state.suspended_by:
        return a.Rest()
    if found.candidates is None:
        return a.Survey(state.resume_targets)
    return (
        _move(found, found.candidates, Options())
        or _allocate(found, state.pool.members)
        or a.Rest()
    )


def _recover(state: AppState, found: Findings) -> a.Action:
    status = found.look.status
    protection = ProtectionOptions(*status.config.protection)
    if found.candidates is None:
        if found.look.standby:
            return a.Move([found.look.standby], Options())
        own = dict.fromkeys([status.location.target, Target(LOCAL)])
        return a.Survey([*map(Member, own)], RECOVERY_SURVEY_SECONDS, protection.standby)
    candidates = same_model_first(found.candidates, status.device)
    is_news = status.state == State.RECOVERING or found.has_tried
    return (
        _move(found, candidates, Options(allows_divergence=protection.allows_divergence))
        or _allocate(found, state.pool.members)
        or (a.Wait(found.candidates) if is_news else a.Rest())
    )


def _await_anothers_move(state: AppState, found: Findings, now: float) -> a.Action:
    if not (eviction := state.eviction):
        return a.Rest()
    status = found.look.status
    can_wait = (
        state.is_supervised and eviction.budget(status.device_bytes, now).allows_anothers_move
    )
    can_wait |= eviction.notice.may_stay
    reason = f"{status.location.host} is being drained, and has no time for that."
    return a.Rest(
        "another command is moving or suspending it", TICK_SECONDS, reason * (not can_wait)
    )


def _make_room(found: Findings, eviction: Eviction, now: float) -> a.Action:
    """To be swapped elsewhere would be no gain."""
    if found.candidates is None and not eviction.stays:
        return a.Survey(patience=MAKE_ROOM_SURVEY_SECONDS)
    roomy = [each for each in found.candidates or () if not each.would_swap]
    options = eviction.options(found.look.status.device_bytes, now)
    return _move(found, roomy, options) or a.Rest("no other device has room for it", stays=True)


def _leave(state: AppState, found: Findings, eviction: Eviction, now: float) -> a.Action:
    location, size = found.look.status.location, found.look.status.device_bytes
    budget, offered = eviction.budget(size, now), Pool.of(eviction.notice.offers).members
    why, patience = eviction.reason, max(1, budget.left / 8)

    def suspend(reason: str) -> a.Action:
        return _suspend(state, found, reason, [*offered, Member(location.target)], now)

    if not state.is_supervised:
        return suspend("its `crane run` is gone, so it needs a `crane resume`")
    if found.candidates is None:
        if (offered or state.pool.members or found.look.standby) and eviction.can_suspend:
            if eviction.is_out_of_time or budget.for_moving <= 0:
                return suspend(f"{why}, and there was no time to move it")
            if not budget.has_turn:
                return a.Rest("it is waiting for other apps to move first")
        standby = ProtectionOptions(*found.look.status.config.protection).standby
        return a.Survey(offered, patience, standby)
    if move := _move(found, found.candidates, eviction.options(size, now)):
        return move
    if budget.allows_waiting and found.allocation_may_come is not False:
        waiting = a.Rest("it is waiting for a Slurm allocation")
        return _allocate(found, state.pool.members, patience) or waiting
    others = (each for each in found.candidates if each.rejection and not each.current)
    return suspend("; ".join([why, *(f"{each}: {each.rejection}" for each in others)]))


def _is_content(state: AppState, here: Sequence[Member], now: float) -> bool:
    """As far as that can be told without asking any host."""
    pool = state.pool
    if not all(map(pool.affords, here)):
        return False
    if state.is_pinned or now < state.stay_until:
        return True
    lowest = min(member.price or 0 for member in pool.members)
    return bool(here) and pool.prefer != "fast" and all((m.price or 0) == lowest for m in here)


def _improve(state: AppState, found: Findings, now: float) -> a.Action:
    pool = state.pool
    if found.candidates is None:
        if _is_content(state, found.look.members_here, now):
            return _allocate(found, ()) or a.Rest()
        return a.Survey()
    current = next((each for each in found.candidates if each.current), None)
    if current and not pool.affords(current.member):
        why = f"{current} costs {current.price:g}, and the bid is {pool.max_price:g}"
        return _move(found, found.candidates, Options(reason=why)) or _suspend(
            state, found, why, (), now
        )
    if state.is_pinned or now < state.stay_until or (current and current.rejection):
        return a.Rest()
    better = [each for each in found.candidates if worth_a_move(pool, each, current)]
    reason = f"a {'faster' if pool.prefer == 'fast' else 'cheaper'} device was free"
    move = _move(found, better, Options(max_pause=pool.max_pause, reason=reason), is_optional=True)
    # A device that is free for a moment, as between two jobs, is not worth moving for.
    if move and state.was_tempted:
        return move
    return _allocate(found, [each.member for each in better]) or a.Rest(is_tempted=bool(move))
