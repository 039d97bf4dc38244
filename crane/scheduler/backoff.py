"""Devices that have failed to take an app. Each try starts a worker, so they get ever rarer."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from crane.scheduler.candidates import Candidate

FIRST_SECONDS, LAST_SECONDS = 5.0, 600.0


class Failure(NamedTuple):
    at: float
    wait: float
    rejection: str
    unfit: bool
    was_optional: bool


Backoff = Mapping[tuple[str, str, int], Failure]


def _key(candidate: Candidate) -> tuple[str, str, int]:
    """A device that an app has come to or left gets a fresh chance."""
    return str(candidate.target), candidate.device, candidate.apps


def with_failure(backoff: Backoff, candidate: Candidate, was_optional: bool, now: float) -> Backoff:
    earlier = backoff.get(_key(candidate))
    is_repeated = earlier and earlier.was_optional == was_optional
    wait = min(2 * earlier.wait, LAST_SECONDS) if earlier and is_repeated else FIRST_SECONDS
    failure = Failure(now, wait, candidate.rejection, candidate.unfit, was_optional)
    return {**backoff, _key(candidate): failure}


def applied(backoff: Backoff, candidate: Candidate, is_forced: bool, now: float) -> Candidate:
    """A move that is forced has no limit on its pause, so it may work where another did not."""
    failure = backoff.get(_key(candidate))
    if not failure or candidate.rejection or candidate.current or now >= failure.at + failure.wait:
        return candidate
    if is_forced and failure.was_optional and not failure.unfit:
        return candidate
    return replace(candidate, rejection=failure.rejection, unfit=failure.unfit)
