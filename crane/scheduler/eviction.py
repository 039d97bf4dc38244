"""An app's side of a drain: how long it has to leave."""

from dataclasses import dataclass, replace

from crane.apps.location import Location, Notice
from crane.migrator.options import Options
from crane.scheduler.budget import Budget

REPLAN_SECONDS = 2
"""A deadline that shifts by less is the same one, heard a little sooner or later."""


@dataclass(frozen=True)
class Eviction:
    """Times are on the monotonic clock."""

    location: Location
    notice: Notice
    began: float
    heard_at: float
    deadline: float
    is_out_of_time: bool = False
    """A move was too slow, and only a suspend is left."""
    can_suspend: bool = True
    activity: str = ""
    """Why the app is still there."""
    suspend_reason: str = ""
    stays: bool = False
    """It may, and has found nowhere to go."""

    @classmethod
    def begin(cls, location: Location, notice: Notice, now: float) -> "Eviction":
        return cls(
            location, notice, now, now, now + (notice.seconds or 0), can_suspend=not notice.may_stay
        )

    @property
    def reason(self) -> str:
        return self.notice.reason or f"{self.location.host} is being drained"

    def renewed(self, notice: Notice, now: float) -> "Eviction":
        """With a repeated notice. One that says anything new starts the eviction again."""
        deadline = now + (notice.seconds or 0)
        renewed = replace(self, notice=notice, heard_at=now, deadline=min(deadline, self.deadline))
        if notice.may_stay != self.notice.may_stay:
            return self.begin(self.location, notice, now)
        if abs(deadline - self.deadline) > REPLAN_SECONDS or notice.offers != self.notice.offers:
            return replace(renewed, began=now, deadline=deadline, is_out_of_time=False)
        return renewed

    def budget(self, size: int, now: float) -> Budget:
        notice = self.notice
        times = now - self.began, self.deadline - now
        return Budget(*times, size, notice.apps, notice.size, notice.ahead)

    def options(self, size: int, now: float) -> Options:
        budget = self.budget(size, now)
        live = budget.allows_live_move
        if not self.can_suspend:
            return Options(
                stop_and_copy=not live, warm=False, deadline=self.deadline, reason=self.reason
            )
        return Options(
            stop_and_copy=not live,
            warm=live,
            ready_by=now + budget.for_preparing,
            deadline=now + budget.for_moving,
            reason=self.reason,
        )
