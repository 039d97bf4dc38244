"""An app's side of a drain: how long it has, what that allows, and what its host is told."""

import threading
import time
from contextlib import suppress

from crane.errors import CraneError
from crane.migrator import detour
from crane.migrator.move import Options
from crane.migrator.report import Progress
from crane.units import format_size
from crane.wire.host import request
from crane.wire.place import Notice, Place

ASSUMED_RATE = 100e6
"""Bytes a second, for a link or a disk that has not been measured."""
LIVE_SECONDS = 10
"""What a live move needs, besides the time to send everything three times."""
SAVE_SECONDS = 2
"""What a suspend needs, besides the time to write."""
STALL_SECONDS = 0.5


class Eviction:
    def __init__(self, place: Place, notice: Notice) -> None:
        self.worker, self.offers = notice.worker, notice.offers
        self.deadline = time.monotonic() + (notice.seconds or 0)
        self.outcome = ""
        self._host = None if place.host == "local" else place.target.host
        self._activity = ""
        self._scanning_since: float | None = None
        self._reporting = threading.Lock()

    @classmethod
    def from_detour(cls, place: Place, known: "Eviction | None") -> "Eviction | None":
        """The local devices have no daemon to give notice."""
        closed = detour.current()
        if not closed or closed.deadline is None:
            return None
        notice = Notice(place.worker, closed.deadline - time.monotonic(), closed.to)
        if not known or known.worker != place.worker:
            return cls(place, notice)
        known.renew(notice)
        return known

    def is_withdrawn(self) -> bool:
        return not self._host and not detour.current()

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def renew(self, notice: Notice) -> bool:
        """Answers a repeated notice. Returns whether it says anything new."""
        deadline = time.monotonic() + (notice.seconds or 0)
        is_new = abs(deadline - self.deadline) > 2 or notice.offers != self.offers
        self.deadline = deadline if is_new else min(deadline, self.deadline)
        self.offers = notice.offers
        self._report_activity()
        return is_new

    def options(self, size: int) -> Options:
        """A destination that is slow to get ready must leave the time to suspend instead."""
        transfer = size / ASSUMED_RATE
        hurried = self.seconds_left < LIVE_SECONDS + 3 * transfer
        ready_by = max(self.deadline - transfer, time.monotonic() + 2 * SAVE_SECONDS) - SAVE_SECONDS
        return Options(
            stop_and_copy=hurried, warm=not hurried, ready_by=ready_by, deadline=self.deadline
        )

    def can_wait(self, size: int) -> bool:
        return self.seconds_left > 4 * SAVE_SECONDS + 2 * size / ASSUMED_RATE

    def follow(self, progress: Progress) -> None:
        # Scanning and pausing both wait for the app's kernels, and otherwise take no time.
        is_scanning = progress.phase in ("copy", "pause") and not progress.bytes_left
        self._scanning_since = (self._scanning_since or time.monotonic()) if is_scanning else None
        left = f", with {format_size(progress.bytes_left)} to go" * bool(progress.bytes_left)
        if self.outcome:
            self.tell(f"it is being suspended{left}")
        elif progress.destination:
            self.tell(f"it is moving to {progress.destination}{left}")

    def tell(self, activity: str) -> None:
        """The host hears the first at once, since the smaller apps are waiting for that."""
        is_first, self._activity = not self._activity, activity
        if is_first:
            self._report_activity()

    def _report_activity(self) -> None:
        since = self._scanning_since
        is_stalled = since and time.monotonic() - since > STALL_SECONDS
        activity = "a kernel of its is still running" if is_stalled else self._activity

        def report() -> None:
            self._report(fate="running", detail=activity)
            self._reporting.release()

        if activity and self._reporting.acquire(blocking=False):
            threading.Thread(target=report, daemon=True).start()

    def finish(self, fate: str, to: str = "", pause_ms: float = 0, detail: str = "") -> None:
        self._report(fate=fate, to=to, detail=(detail or self.outcome)[:1000], pause_ms=pause_ms)

    def _report(self, **fate: object) -> None:
        """Nothing depends on it but the host's report."""
        if self._host:
            with suppress(CraneError):
                request(self._host, "fate", 2, worker=self.worker, **fate)
