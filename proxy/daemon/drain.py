"""A daemon's side of a drain. It tells each app to leave, and notes what each reports."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from crane.apps.location import Notice
from crane.base.errors import printable
from crane.base.log import say
from crane.base.units import format_duration
from crane.proxy.daemon.tenants import Tenant, Tenants

DEFAULT_SECONDS = 30.0
"""The shortest warning that the large clouds give."""
REPEAT_SECONDS = 0.5
HEAD_START_SECONDS = 5.0
"""The most that smaller apps are held back, so that the larger ones can claim room first."""
WORD_SECONDS = 2.0
"""How long after a worker's end its supervisor's word is waited for."""

_FINAL = ("moved", "suspended", "ended")
_SILENT = "it has not answered: it may be stopped, or cut off"


@dataclass
class _Evictee:
    tenant: Tenant
    fate: str = "running"
    to: str | None = None
    detail: str = _SILENT
    pause_ms: float | None = None
    heard: bool = False
    told_at: float = float("-inf")

    def is_settled(self, now: float) -> bool:
        gone_at = self.tenant.gone_at
        if gone_at is None:
            return False
        is_known = self.fate in _FINAL or self.tenant.is_killed
        return is_known or not self.tenant.claim or now > gone_at + WORD_SECONDS

    @property
    def is_set_aside(self) -> bool:
        """Its app has most likely ended, and nothing but a file keeps its memory."""
        worker = self.tenant.worker
        is_here = self.tenant.gone_at is None
        return is_here and worker.outage == "disconnected" and worker.state == "spilled"

    def explain(self) -> str:
        """Why it is still here."""
        worker = self.tenant.worker
        if not worker.takes_notices:
            return "this daemon has no way to tell it to leave. Move it with `crane migrate`"
        if not worker.outage:
            return self.detail
        cause = "its connection was closed" if worker.outage == "disconnected" else _SILENT
        where = "in a file on the host" if worker.state == "spilled" else "still on the device"
        return (
            f"{cause}. Its memory is {where}. If the app has ended, end its worker there with "
            f"`kill -9 {worker.pid}`"
        )

    def summary(self) -> dict[str, Any]:
        fate, detail = self.fate, self.detail
        if fate not in _FINAL and self.tenant.gone_at is not None:
            state = self.tenant.worker.state
            fate, detail = state if state in ("lost", "killed") else "left", ""
        elif fate not in _FINAL:
            fate, detail = "disconnected" if self.is_set_aside else fate, self.explain()
        who = {"name": self.tenant.name, "pid": self.tenant.pid}
        return who | {"fate": fate, "to": self.to, "detail": detail, "pause_ms": self.pause_ms}


class Order(NamedTuple):
    """Times are on the monotonic clock, which all processes share."""

    started: float
    deadline: float
    offers: Sequence[str]
    by_signal: bool
    """It is a daemon's way of ending, and no order to keep the host closed."""
    reason: str = ""
    may_stay: bool = False
    """These two are as in a Notice."""


class Drain:
    def __init__(
        self,
        tenants: Tenants,
        covers: Callable[[Tenant], bool],
        order: Order,
        earlier: "Drain | None",
    ) -> None:
        """It takes over the apps that an earlier drain has not seen off yet."""
        self.order, self._tenants, self._covers = order, tenants, covers
        self._started, self._deadline = order.started, order.deadline
        self._head_start = min(HEAD_START_SECONDS, (order.deadline - order.started) / 10)
        self._overdue = False
        tenants.refresh()
        known = {evictee.tenant: evictee for evictee in earlier._evictees} if earlier else {}
        self._evictees: list[_Evictee] = [
            known.get(tenant) or _Evictee(tenant)
            for tenant in sorted(filter(covers, tenants), key=lambda tenant: -tenant.size)
        ]
        if self._evictees:
            what = (
                f"{self._evictees[0].tenant} is to leave, as {order.reason}"
                if order.reason
                else "draining"
            )
            say(f"{what}, with a deadline of {format_duration(order.deadline - order.started)}")

    def includes(self, tenant: Tenant) -> bool:
        return any(evictee.tenant is tenant for evictee in self._evictees)

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def _has_had_its_time(self, evictee: _Evictee, now: float) -> bool:
        """An absent app has until the deadline, unless it had been away that long at the start."""
        away_at_start = evictee.tenant.worker.absent_seconds - (now - self._started)
        return now >= self._deadline or away_at_start > self._deadline - self._started

    def _awaited(self, now: float) -> list[_Evictee]:
        return [
            evictee
            for evictee in self._evictees
            if not evictee.is_settled(now)
            and not (evictee.is_set_aside and self._has_had_its_time(evictee, now))
        ]

    def is_over(self) -> bool:
        return not self._awaited(time.monotonic())

    def needs_a_daemon(self) -> bool:
        """Past the deadline, not for absent apps, whose workers spill by themselves."""
        now = time.monotonic()
        return any(
            now < self._deadline or (worker.takes_notices and not worker.outage)
            for worker in (evictee.tenant.worker for evictee in self._awaited(now))
        )

    def _staying(self) -> list[_Evictee]:
        return [evictee for evictee in self._evictees if evictee.tenant.gone_at is None]

    def _tell(self, evictee: _Evictee, seconds: float | None) -> None:
        worker, order = evictee.tenant.worker, self.order
        worker.collect_state(0)
        sizes = {each.tenant.worker.name: each.tenant.size for each in self._staying()}
        notice = Notice(
            worker.name, seconds, list(order.offers), reason=order.reason, may_stay=order.may_stay
        ).among(sizes)
        worker.ask_state(notice.encode())

    def tend(self, told: set[Tenant]) -> float:
        """Returns when to call it again. `told` are those that another drain sees to."""
        now = time.monotonic()
        # An app that sees several devices may begin to use a drained one at any time.
        known = {evictee.tenant for evictee in self._evictees}
        self._evictees += [_Evictee(t) for t in self._tenants if t not in known and self._covers(t)]
        own = [evictee for evictee in self._staying() if evictee.tenant not in told]
        told.update(evictee.tenant for evictee in own)
        for evictee in own:
            if now >= evictee.told_at + REPEAT_SECONDS:
                evictee.told_at = now
                self._tell(evictee, self.seconds_left)
            is_choosing = not evictee.heard and evictee.tenant.worker.state == "running"
            if is_choosing and now < self._started + self._head_start:
                break
        if now >= self._deadline and not self._overdue:
            self._overdue = True
            for evictee in self._staying():
                say(f"{evictee.tenant} is still here at the deadline: {evictee.explain()}")
        return float("inf") if self.is_over() and not self._staying() else now + REPEAT_SECONDS / 5

    def hear(
        self, key: bytes, worker: str, fate: str, to: str, detail: str, pause_ms: float
    ) -> None:
        """Reports may overtake each other, so a final one stands."""
        for evictee in self._evictees:
            tenant = evictee.tenant
            if (tenant.key, tenant.worker.name) != (key, worker) or evictee.fate in _FINAL:
                continue
            evictee.heard, evictee.detail = True, printable(detail[:1000])
            if fate in _FINAL:
                evictee.fate, evictee.to = fate, printable(to[:4096]) or None
                evictee.pause_ms = pause_ms or None
                say(f"{tenant}: {fate}" + (f" to {evictee.to}" if evictee.to else ""))

    def undo(self) -> None:
        for evictee in self._staying():
            self._tell(evictee, None)
        if not self.order.may_stay:
            say("the drain has been undone")

    def report(self) -> dict[str, Any]:
        last = max((each.tenant.gone_at or time.monotonic() for each in self._evictees), default=0)
        return {
            "over": self.is_over(),
            "total_ms": round(max(0, last - self._started) * 1e3, 3),
            "apps": [evictee.summary() for evictee in self._evictees if evictee.tenant.claim],
        }
