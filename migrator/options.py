"""What the caller of a move asks for."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from crane.apps.location import Claim
from crane.base.errors import CraneError
from crane.base.units import format_duration
from crane.migrator.standby import Standby


@dataclass(frozen=True)
class Options:
    max_pause: float | None = None
    bandwidth: float | None = None
    stop_and_copy: bool = False
    dry_run: bool = False
    force: bool = False
    """Overrides the refusal of a narrower lock-step width. Only the user may ask for that."""
    warm: bool = True
    claim: Claim | None = None
    ready_by: float | None = None
    """On the monotonic clock. The move is given up if the destination is not prepared by then."""
    deadline: float | None = None
    """The rounds are cut short, so as to be done by then."""
    companions: Sequence[str] = ()
    """The app's other processes. They all move, or none does."""
    standby: Standby | None = None
    """The destination's worker, if that is there already. It is the caller's to close."""
    allows_divergence: bool = False
    """In a recovery."""
    reason: str = ""
    """For `crane ps`, unless it is the user's request."""

    def time_left(self) -> float:
        return float("inf") if self.deadline is None else self.deadline - time.monotonic()


def over_budget(limit: float, cause: object) -> CraneError:
    return CraneError(
        f"the pause cannot be kept within {format_duration(limit)}; {cause}. "
        "Raise --max-pause, or leave it out."
    )
