"""Who gets a device's memory when there is not enough: a pure function from holders to steps.

Memory goes by priority, and then by arrival. It is taken first from apps that are idle, then from
less urgent ones, and then from those of the same priority whose turn is over.
"""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

MAX_SLACK = 64 << 20
"""Given beyond the need where there is plenty, so that not every allocation has to ask."""


class Holder(NamedTuple):
    name: str
    priority: int
    size: int
    allowance: int
    need: int = 0
    waiting_since: float = 0
    used_at: float = 0
    is_idle: bool = False
    has_had_its_turn: bool = False
    is_on_device: bool = True
    can_spill: bool = True
    can_move: bool = False
    is_moving: bool = False
    """A migrator needs its memory, as the source or the destination."""
    gives_up: bool = False
    """It is a destination, and has waited long. Its source may be what another one waits for."""
    is_leaving: bool = False
    has_order: bool = False


class Verb(Enum):
    ALLOW = auto()
    DENY = auto()
    SPILL = auto()
    MOVE = auto()


class Step(NamedTuple):
    verb: Verb
    name: str
    allowance: int = 0


def _will_yield(holder: Holder, waiter: Holder) -> bool:
    """Sooner or later. One that waits for more itself has no use for what it holds."""
    is_outranked = waiter.is_moving or holder.priority <= waiter.priority
    return holder.can_spill and (holder.is_idle or bool(holder.need) or is_outranked)


def _yields_now(holder: Holder, waiter: Holder) -> bool:
    is_outranked = waiter.is_moving or holder.priority < waiter.priority
    return holder.is_idle or bool(holder.need) or is_outranked or holder.has_had_its_turn


def _first_to_go(holder: Holder) -> tuple[bool, int, float]:
    return not (holder.is_idle or holder.need), holder.priority, holder.used_at


def _make_room(waiter: Holder, lack: int, holders: Sequence[Holder]) -> Iterator[Step]:
    ready = [each for each in holders if _yields_now(each, waiter) and not each.has_order]
    # Half of the room is of no use, and would only leave the device idle.
    if sum(each.allowance for each in ready) < lack:
        return
    for each in sorted(ready, key=_first_to_go):
        if lack <= 0:
            return
        moves = (
            each.can_move and each.priority < waiter.priority and not (each.is_idle or each.need)
        )
        yield Step(Verb.MOVE if moves else Verb.SPILL, each.name)
        lack -= each.allowance


def _shed(holders: Sequence[Holder], excess: int) -> Iterator[Step]:
    """Apps take what they like while a host has no daemon."""
    excess -= sum(each.allowance for each in holders if each.is_leaving)
    ready = [
        h for h in holders if h.can_spill and h.allowance and not (h.has_order or h.is_leaving)
    ]
    for each in sorted(ready, key=_first_to_go):
        if excess > 0:
            yield Step(Verb.SPILL, each.name)
            excess -= each.allowance


def plan(holders: Sequence[Holder], room: int, growth: int) -> Iterator[Step]:
    """`growth` is how much more all apps may hold, if each of them can still be spilled."""
    free = room - sum(min(each.allowance, room) for each in holders)
    if excess := list(_shed(holders, -free)):
        yield from excess
        return
    held, served = sum(each.size for each in holders), set()
    waiters = [each for each in holders if each.need and not each.has_order]
    for waiter in sorted(waiters, key=lambda h: (not h.is_moving, -h.priority, h.waiting_since)):
        more = waiter.need - waiter.size
        served.add(waiter.name)
        if more > max(growth, room - held, 0):
            yield Step(Verb.DENY, waiter.name)
            continue
        lack = min(waiter.need, room) - waiter.allowance - free
        if lack <= 0:
            spare = min(-lack, max(growth, room - held) - more)
            slack = min(max(spare, 0) // 8, MAX_SLACK) * (len(waiters) == 1)
            yield Step(Verb.ALLOW, waiter.name, waiter.need + slack)
            free, growth, held = -lack - slack, growth - more, held + more
            continue
        others = [each for each in holders if each.name not in served and each.allowance]
        lack -= sum(each.allowance for each in others if each.is_leaving)
        others = [each for each in others if not each.is_leaving]
        if lack > 0 and (slack_holders := [each for each in others if _has_slack(each)]):
            yield from (Step(Verb.ALLOW, each.name) for each in slack_holders)
            return
        yielding = [each for each in others if _will_yield(each, waiter)]
        if sum(each.allowance for each in yielding) >= lack:
            yield from _make_room(waiter, lack, yielding)
            return
        # Nothing can be done for it, so it must not hold up the others, or keep them out.
        served.remove(waiter.name)
        if waiter.gives_up:
            yield Step(Verb.DENY, waiter.name)


def _has_slack(holder: Holder) -> bool:
    is_settled = holder.is_on_device and not (holder.has_order or holder.is_moving)
    return is_settled and holder.allowance > holder.size
