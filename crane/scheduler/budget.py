"""How an app spends the time until a drain's deadline.

A move is tried first, and a suspend is the fallback. So the end of the time is reserved for
suspending every app that is still on the host, since they share its link, its CPUs and often a
disk. The reserve shrinks as they leave.
"""

from typing import NamedTuple

from crane.migrator.report import Progress

ASSUMED_RATE = 100e6
"""Bytes a second, for a link or a disk that has not been measured."""
LIVE_SECONDS = 10
"""What a live move needs, besides the time to send everything three times."""
PROBE_SECONDS = 2
"""What it takes the host to ask its compiler for the macros, which each app does by itself."""
SAVE_SECONDS = 2 + PROBE_SECONDS
"""What a suspend needs, besides the time to write."""
SECONDS_PER_APP = 0.5
"""What each further app adds to that."""
READY_SECONDS = 2
"""The least that a destination gets to be ready, when a suspend might not fit either."""
STALL_SECONDS = 0.5
WINDOW, WINDOW_SECONDS = 4, 5
"""So many apps move at once. As many more are let in after each period, should those be stuck."""


class Budget(NamedTuple):
    """As things stand at one moment. Times are in seconds."""

    elapsed: float
    left: float
    size: int
    apps: int = 1
    total_size: int = 0
    """These two count all the apps that are still on the host, this one included."""
    ahead: int = 0

    @property
    def _transfer(self) -> float:
        return max(self.size, self.total_size) / ASSUMED_RATE

    @property
    def for_moving(self) -> float:
        """No move begins, or goes on without progress, once this has run out."""
        own = min(SAVE_SECONDS, (self.elapsed + self.left) / 2)
        return self.left - max(0, own) - SECONDS_PER_APP * (self.apps - 1)

    @property
    def for_preparing(self) -> float:
        return min(self.for_moving, max(self.for_moving - self._transfer, READY_SECONDS))

    @property
    def allows_live_move(self) -> bool:
        return self.for_moving + SAVE_SECONDS >= LIVE_SECONDS + 3 * self._transfer

    @property
    def allows_macro_probe(self) -> bool:
        """In a suspend. A few compilers fit the reserve, and many would starve the host."""
        if self.apps <= WINDOW:
            return self.left > PROBE_SECONDS
        return self.for_moving - self._transfer >= PROBE_SECONDS * self.apps

    @property
    def allows_waiting(self) -> bool:
        """For a Slurm allocation."""
        return self.for_moving > SAVE_SECONDS + 2 * self._transfer

    @property
    def allows_anothers_move(self) -> bool:
        """One that somebody else has begun gets up to half of the time."""
        return self.allows_live_move and self.elapsed < self.left

    @property
    def has_turn(self) -> bool:
        """If all moved at once, a busy machine would finish none."""
        return self.ahead < WINDOW * (1 + self.elapsed // WINDOW_SECONDS)

    def is_too_slow(self, progress: Progress, silence: float) -> bool:
        """Whether to give up a move for a suspend. `silence` is the age of the progress."""
        if self.for_moving > self._transfer:
            return False
        if self.for_moving > 0:
            if silence > max(READY_SECONDS, self.size / ASSUMED_RATE / 10):
                return True
        elif silence > STALL_SECONDS or not progress.rate:
            return True
        if not progress.rate:
            return False
        # The pause that follows a round may have as much to send again.
        to_send = progress.bytes_left + progress.bytes_in_round * (progress.phase == "copy")
        needed = to_send / progress.rate
        return needed > max(self.left - STALL_SECONDS, self.size / ASSUMED_RATE)
