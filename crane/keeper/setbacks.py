"""Devices that have failed to take an app. Each try starts a worker, so they get ever rarer."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from crane.migrator.pools.market import Offer

FIRST_SECONDS, LAST_SECONDS = 5.0, 600.0


class _Setback(NamedTuple):
    at: float
    wait: float
    objection: str
    unfit: bool
    was_optional: bool


class Setbacks:
    def __init__(self) -> None:
        self._latest: dict[tuple[str, str, int], _Setback] = {}

    @staticmethod
    def _key(offer: Offer) -> tuple[str, str, int]:
        """A device that an app has come to or left gets a fresh chance."""
        return str(offer.target), offer.device, offer.apps

    def note(self, offer: Offer, was_optional: bool) -> None:
        earlier = self._latest.get(self._key(offer))
        is_repeated = earlier and earlier.was_optional == was_optional
        wait = min(2 * earlier.wait, LAST_SECONDS) if earlier and is_repeated else FIRST_SECONDS
        self._latest[self._key(offer)] = _Setback(
            time.monotonic(), wait, offer.objection, offer.unfit, was_optional
        )

    def recall(self, offers: Sequence[Offer], is_forced: bool) -> None:
        """A move that is forced has no limit on its pause, so it may work where another did not."""
        for offer in offers:
            setback = self._latest.get(self._key(offer))
            if not setback or offer.objection or offer.current:
                continue
            is_moot = is_forced and setback.was_optional and not setback.unfit
            if time.monotonic() < setback.at + setback.wait and not is_moot:
                offer.objection, offer.unfit = setback.objection, setback.unfit
