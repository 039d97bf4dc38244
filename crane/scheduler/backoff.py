"""Devices that have failed to take an app. Each try starts a worker, so they get ever rarer."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from crane.scheduler.candidates import Candidate

FIRST_SECONDS, LAST_SECONDS = 5.0, 600.0


class _Setback(NamedTuple):
    at: float
    wait: float
    rejection: str
    unfit: bool
    was_optional: bool


class Backoff:
    def __init__(self) -> None:
        self._latest: dict[tuple[str, str, int], _Setback] = {}

    @staticmethod
    def _key(candidate: Candidate) -> tuple[str, str, int]:
        """A device that an app has come to or left gets a fresh chance."""
        return str(candidate.target), candidate.device, candidate.apps

    def note(self, candidate: Candidate, was_optional: bool) -> None:
        earlier = self._latest.get(self._key(candidate))
        is_repeated = earlier and earlier.was_optional == was_optional
        wait = min(2 * earlier.wait, LAST_SECONDS) if earlier and is_repeated else FIRST_SECONDS
        self._latest[self._key(candidate)] = _Setback(
            time.monotonic(), wait, candidate.rejection, candidate.unfit, was_optional
        )

    def recall(self, candidates: Sequence[Candidate], is_forced: bool) -> None:
        """A move that is forced has no limit on its pause, so it may work where another did not."""
        for candidate in candidates:
            setback = self._latest.get(self._key(candidate))
            if not setback or candidate.rejection or candidate.current:
                continue
            is_moot = is_forced and setback.was_optional and not setback.unfit
            if time.monotonic() < setback.at + setback.wait and not is_moot:
                candidate.rejection, candidate.unfit = setback.rejection, setback.unfit
