"""An app's side of a drain: how long it has, and what its host is told."""

import threading
import time
from contextlib import suppress

from crane.apps import cordon
from crane.apps.location import Location, Notice
from crane.base.errors import CraneError
from crane.base.units import format_size
from crane.migrator.migration import Options
from crane.migrator.report import OBSTACLES, Progress
from crane.scheduler import background
from crane.scheduler.budget import STALL_SECONDS, Budget
from crane.wire.host import request

SILENCE_SECONDS = 3
"""Notices come through the app twice a second, unless it is stopped or cut off."""
CHOOSING_SECONDS = 5
REPEAT_SECONDS = 5
"""For an unchanged report, which a daemon that was restarted has lost."""


class Eviction:
    def __init__(self, location: Location, notice: Notice) -> None:
        self.worker, self._notice = notice.worker, notice
        self._began = self._heard_at = time.monotonic()
        self.deadline = self._began + (notice.seconds or 0)
        self.outcome = ""
        self.is_out_of_time = False
        """A move was too slow, and only a suspend is left."""
        self.can_suspend = True
        self._host = None if location.host == "local" else location.target.host
        self._activity = ""
        self._pausing_since: float | None = None
        self._reported, self._reported_at = "", float("-inf")
        self._reporting = threading.Lock()

    @classmethod
    def from_cordon(cls, location: Location, known: "Eviction | None") -> "Eviction | None":
        """The local devices have no daemon to give notice."""
        closed = cordon.current()
        if not closed or closed.deadline is None:
            return None
        seconds = closed.deadline - time.monotonic()
        notice = Notice(location.worker, seconds, closed.to).among(cordon.staying())
        if not known or known.worker != location.worker:
            return cls(location, notice)
        known.renew(notice)
        return known

    def is_withdrawn(self) -> bool:
        return not self._host and not cordon.current()

    @property
    def offers(self) -> list[str]:
        return self._notice.offers

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def budget(self, size: int) -> Budget:
        notice, elapsed = self._notice, time.monotonic() - self._began
        return Budget(elapsed, self.seconds_left, size, notice.apps, notice.size, notice.ahead)

    def renew(self, notice: Notice) -> bool:
        """Takes a repeated notice. Returns whether it says anything new."""
        now = self._heard_at = time.monotonic()
        deadline = now + (notice.seconds or 0)
        if is_new := abs(deadline - self.deadline) > 2 or notice.offers != self.offers:
            self._began, self.deadline, self.is_out_of_time = now, deadline, False
        had_turn = self.budget(0).has_turn
        self.deadline, self._notice = min(deadline, self.deadline), notice
        self.report()
        return is_new or self.budget(0).has_turn != had_turn

    def options(self, size: int) -> Options:
        budget, now = self.budget(size), time.monotonic()
        live = budget.allows_live_move
        if not self.can_suspend:
            return Options(stop_and_copy=not live, warm=False, deadline=self.deadline)
        return Options(
            stop_and_copy=not live,
            warm=live,
            ready_by=now + budget.for_preparing,
            deadline=now + budget.for_moving,
        )

    def holds_others(self) -> bool:
        """Whether, after this app has gone, others on the host still race the deadline."""
        if self._notice.apps == 1 or self.seconds_left < 0:
            return False
        if not self._host:
            return bool(cordon.current() and cordon.staying())
        with suppress(CraneError):
            return any(row["draining"] and row["apps"] for row in request(self._host, "devices", 2))
        return False

    def follow(self, progress: Progress) -> None:
        # Only a pause that waits for the app's queues shows that a kernel is the cause.
        is_pausing = progress.waiting_for == "kernels"
        self._pausing_since = (self._pausing_since or time.monotonic()) if is_pausing else None
        left = f", with {format_size(progress.bytes_left)} to go" * bool(progress.bytes_left)
        if progress.waiting_for == "build":
            self.tell(OBSTACLES["build"])
        elif self.outcome:
            self._activity = f"it is being suspended{left}"
            self.report()
        elif progress.destination:
            self.tell(f"it is moving to {progress.destination}{left}")

    def tell(self, activity: str) -> None:
        self._activity, self._pausing_since = activity, None
        self.report()

    @property
    def activity(self) -> str:
        """Why the app is still there. The smaller apps get notice once the host has heard one."""
        now, since = time.monotonic(), self._pausing_since
        if self._host and now > self._heard_at + SILENCE_SECONDS:
            return "it has not answered: it may be stopped, or cut off"
        if since and now > since + STALL_SECONDS:
            return OBSTACLES["kernels"]
        if not self._activity and (now > self._began + CHOOSING_SECONDS or self.seconds_left < 1):
            return "it is looking for a destination"
        return self._activity

    def report(self) -> None:
        """Never waits. Each report takes a handshake, which adds up on a host with many apps."""

        def send() -> None:
            try:
                self._reported = activity if self._send(fate="running", detail=activity) else ""
            finally:
                self._reporting.release()

        activity = self.activity
        interval = REPEAT_SECONDS if activity == self._reported else STALL_SECONDS
        is_due = activity and time.monotonic() > self._reported_at + interval
        if self._host and is_due and self._reporting.acquire(blocking=False):
            self._reported_at = time.monotonic()
            background.start(send)

    def finish(self, fate: str, to: str = "", pause_ms: float = 0, detail: str = "") -> None:
        self._send(fate=fate, to=to, detail=(detail or self.outcome)[:1000], pause_ms=pause_ms)

    def _send(self, **fate: object) -> bool:
        """Nothing depends on it but the host's report."""
        if self._host:
            with suppress(CraneError):
                request(self._host, "fate", 2, worker=self.worker, **fate)
                return True
        return False
