"""The thread that decides when one process gets a restore point, and keeps its standby up."""

import threading
import time
from collections.abc import Callable

from crane.apps import registry
from crane.apps.control import Journal, Refusal, State
from crane.apps.location import ProtectionOptions
from crane.base.errors import CraneError, Unreachable
from crane.base.log import debug, report_bug, say
from crane.migrator.protection.capture import Abandoned
from crane.migrator.protection.protection import Protection
from crane.wire.address import Target

FIRST_SECONDS, LEAST_SECONDS, MOST_SECONDS = 2, 10, 600
COST_FACTOR = 30
"""By default, the interval is this many times as long as saving the last restore point took."""
LONG_JOURNAL = 64 << 20
"""From here on the journal is bound for the disk, which costs the app itself time."""
URGENT_LOAD = 50
TICK_SECONDS, RETRY_SECONDS = 1, 5


def seconds_to_next(journal: Journal, device_bytes: int, fixed: float, cost: float | None) -> float:
    """`cost` is None before the first restore point."""
    if journal.load >= URGENT_LOAD:
        return 0
    if fixed:
        return fixed - journal.age
    if journal.size >= max(LONG_JOURNAL, device_bytes):
        return 0
    if cost is None:
        return FIRST_SECONDS - journal.age
    return max(min(COST_FACTOR * cost, MOST_SECONDS), LEAST_SECONDS, 2 * cost) - journal.age


class _Duty:
    """Recurring work, which warns once of a lasting failure and then tries less often."""

    def __init__(self, warning: str) -> None:
        self._warning, self._has_warned, self._retry_at = warning, False, 0.0

    def attempt(self, work: Callable[[], None], is_over: Callable[[], bool]) -> None:
        if time.monotonic() < self._retry_at:
            return
        try:
            work()
            self._has_warned = False
        except (Abandoned, Refusal) as error:
            debug(f"{self._warning} just now: {error}")
            self._retry_at = time.monotonic() + TICK_SECONDS / 2
        except (CraneError, OSError) as error:
            if not self._has_warned and not is_over():
                say(f"warning: {self._warning}: {error}")
            self._has_warned, self._retry_at = True, time.monotonic() + RETRY_SECONDS


class Protector:
    def __init__(self, name: str, options: ProtectionOptions) -> None:
        self.protection = Protection(name)
        self._name, self._options = name, options
        self._woken = threading.Event()
        self._is_over = self._has_moved = False
        self._cost: float | None = None
        self._points = _Duty(f"{name} gets no new restore point")
        self._standby = _Duty(f"{name} has no standby")
        threading.Thread(target=self._run, daemon=True).start()

    def wake(self) -> None:
        self._woken.set()

    def note_move(self) -> None:
        """A replay of work from two models is unlikely to agree on either."""
        self._has_moved = True
        self.wake()

    def end(self) -> None:
        self._is_over = True
        self.wake()
        self.protection.close()

    def _run(self) -> None:
        seconds: float = TICK_SECONDS / 4
        while True:
            if self._woken.wait(seconds):
                self._woken.clear()
            if self._is_over:
                return
            try:
                seconds = self._look()
            except Exception as error:  # The restore point that there is still holds.
                report_bug(error)
                seconds = MOST_SECONDS

    def _look(self) -> float:
        """Returns the seconds until the next."""
        app = registry.look_up(self._name)
        if not app or not app.status or app.status.state != State.RUNNING:
            return TICK_SECONDS
        seconds = self._seconds_to_point(app.status.journal, app.status.device_bytes)
        if seconds <= 0:
            self._points.attempt(self._take_point, self._has_ended)
        if self._options.standby:
            target = Target.parse(self._options.standby)
            self._standby.attempt(lambda: self.protection.update_standby(target), self._has_ended)
        return min(seconds if seconds > 0 else self._options.interval or TICK_SECONDS, TICK_SECONDS)

    def _has_ended(self) -> bool:
        return self._is_over or not registry.look_up(self._name)

    def _seconds_to_point(self, journal: Journal | None, device_bytes: int) -> float:
        if not self._options.journal_limit or (journal and not journal.size):
            return TICK_SECONDS
        if not journal or self._has_moved:
            return 0
        return seconds_to_next(journal, device_bytes, self._options.interval, self._cost)

    def _take_point(self) -> None:
        has_moved, self._has_moved = self._has_moved, False
        try:
            self._cost = self.protection.take_restore_point()
        except Unreachable as error:
            raise Abandoned(error) from error
        except CraneError:
            self._has_moved |= has_moved
            raise
        debug(f"{self._name} has a restore point, saved in {self._cost:.3f} s")
