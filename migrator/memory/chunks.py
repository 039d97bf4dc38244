"""Chunks of an allocation are named by ranges, so that a million in a row cost as much as one."""

from collections.abc import Iterator, Sequence

Ranges = Sequence[range]
"""They ascend, and none is empty."""


def count_in(ranges: Ranges) -> int:
    return sum(map(len, ranges))


def as_words(ranges: Ranges) -> list[int]:
    """As in a message: first chunks and counts by turns."""
    return [word for each in ranges for word in (each.start, len(each))]


def extend(ranges: list[range], more: range) -> None:
    if ranges and ranges[-1].stop == more.start:
        ranges[-1] = range(ranges[-1].start, more.stop)
    else:
        ranges.append(more)


def batches(ranges: Ranges, limit: int) -> Iterator[list[range]]:
    """The same chunks, `limit` at a time."""
    batch: list[range] = []
    room = limit
    for rest in ranges:
        while rest:
            batch.append(rest[:room])
            rest, room = rest[room:], room - len(batch[-1])
            if not room:
                yield batch
                batch, room = [], limit
    if batch:
        yield batch


def gaps(ranges: Ranges, count: int) -> list[range]:
    """The chunks below `count` that are in none of these."""
    starts, stops = [0, *(each.stop for each in ranges)], [*(each.start for each in ranges), count]
    return [gap for gap in map(range, starts, stops) if gap]
