"""One move or suspend of a steward's, and whether it still suits the drain."""

import time

from crane.migrator.context import Cancelled
from crane.migrator.report import Progress
from crane.scheduler.eviction import Eviction

_REPLANNED = "its host has changed its plans."


class Attempt:
    def __init__(self, eviction: Eviction | None, size: int, is_move: bool) -> None:
        self._eviction, self._size, self._is_move = eviction, size, is_move
        self._deadline = eviction.deadline if eviction else float("inf")
        self._progress, self._progress_at = Progress(), time.monotonic()
        self._rejection = ""

    def listen(self, progress: Progress) -> None:
        """On the migrator's thread."""
        self._progress, self._progress_at = progress, time.monotonic()
        if self._rejection:
            raise Cancelled(self._rejection)
        if self._eviction:
            self._eviction.follow(progress)

    def review(self, eviction: Eviction | None, is_dismissed: bool) -> str:
        """Why it must be called off, if it must. `eviction` is the one that holds now."""
        if is_dismissed or (self._eviction and (not eviction or eviction.is_withdrawn())):
            self._rejection = _REPLANNED
        elif eviction and self._is_move and not self._rejection:
            self._rejection = self._judge_move(eviction)
        return self._rejection

    def _judge_move(self, eviction: Eviction) -> str:
        progress, silence = self._progress, time.monotonic() - self._progress_at
        if progress.phase == "commit":
            return ""
        if progress.phase != "pause" and eviction.deadline < self._deadline - 2:
            return _REPLANNED
        if eviction.can_suspend and eviction.budget(self._size).is_too_slow(progress, silence):
            eviction.is_out_of_time = True
            return "it would miss the deadline."
        return ""
