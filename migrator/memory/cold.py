"""Tells cold memory from hot. To send a chunk that is about to change again would be in vain."""

import time
from collections.abc import Mapping

from crane.migrator.memory.precopy import SMALL, Difference, PreCopy

MOMENT_SECONDS = 0.3
"""A chunk is cold if it has stayed the same for this long, and for two of the app's steps."""
LONGEST_STEP_SECONDS = 2
NEGLIGIBLE_SHARE = 0.05


class ColdFilter:
    def __init__(self, precopy: PreCopy) -> None:
        """Made as early as can be, since it watches from then on."""
        self._precopy = precopy
        self._versions = precopy.versions()
        self._seen: dict[int, Difference] = {}
        self._seen_at = time.monotonic()
        self._moment = MOMENT_SECONDS

    def wait_a_moment(self) -> None:
        time.sleep(max(0, self._seen_at + self._moment - time.monotonic()))

    def watch(self, sizes: Mapping[int, int]) -> None:
        """Before the first comparison. A moment must outlast one of the app's steps, so this waits
        until what the app has written so far has been written again."""
        self.wait_a_moment()
        first, began = self._precopy.versions(), time.monotonic()
        awaited = [id for id in sizes if first.get(id) != self._versions.get(id)]
        negligible, step = NEGLIGIBLE_SHARE * sum(sizes.values()), 0.0
        while sum(sizes[id] for id in awaited) > negligible:
            if step > LONGEST_STEP_SECONDS:
                self._versions = first
                return
            time.sleep(max(0.02, step / 4))
            versions, step = self._precopy.versions(), time.monotonic() - began
            awaited = [id for id in awaited if versions.get(id) == first.get(id)]
        self._moment = max(MOMENT_SECONDS, 2 * step)

    def has_seen(self, differences: list[Difference]) -> bool:
        """Whether each was there to be compared the last time."""
        return all(
            each.allocation.id in self._seen
            or self._versions.get(each.allocation.id) == each.version
            for each in differences
        )

    def cold_part(self, differences: list[Difference]) -> list[Difference]:
        """Of the latest comparison: what is as it was at the one before."""
        versions, cold = self._precopy.versions(), []
        for each in differences:
            id, before = each.allocation.id, self._seen.get(each.allocation.id)
            if self._versions.get(id) == versions.get(id) or not each.delta.ranges:
                cold.append(each)
            elif before and each.allocation.size > SMALL:
                delta = each.delta.unchanged_since(before.delta)
                is_whole = delta.ranges == each.delta.ranges
                cold += [each if is_whole else Difference(each.allocation, None, delta)] * bool(
                    delta.ranges
                )
        self._versions, self._seen_at = versions, time.monotonic()
        self._seen = {each.allocation.id: each for each in differences}
        return cold
