"""What the destination holds of each allocation, as fingerprints, and where the source differs.

The source's executor keeps a baseline next to its device, and replies with the differences alone.
The migrator keeps it instead if it is short, or if the executor is too old or has no room for it.
"""

import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from crane.api.messages import LIMITS
from crane.apps.session import Reply, Session
from crane.base.log import debug
from crane.migrator.memory.chunks import Ranges, as_words, batches, count_in, extend
from crane.migrator.memory.scanner import Scanner
from crane.wire.codec import Message, unpack_words

SHORT = 32
"""A baseline of fewer chunks is not worth a buffer on the device, and the messages that keep it."""
SLICE_SECONDS = 0.004
"""While the app runs, its writers wait for one comparison at a time. This is the aim for one."""

_PRINT = LIMITS["fingerprint_size"]
_INVALID_MEM_OBJECT = -38


@dataclass
class Delta:
    """The chunks of an allocation that differ: all of them, those with data, and those of zeros."""

    ranges: list[range] = field(default_factory=list)
    to_send: list[range] = field(default_factory=list)
    to_clear: list[range] = field(default_factory=list)
    prints: bytearray = field(default_factory=bytearray)
    """The source's fingerprints of `ranges`."""

    def prints_by_chunk(self) -> Iterator[tuple[int, bytes]]:
        prints = bytes(self.prints)
        for index, chunk in enumerate(chain(*self.ranges)):
            yield chunk, prints[index * _PRINT : (index + 1) * _PRINT]

    def unchanged_since(self, earlier: "Delta") -> "Delta":
        """The part that differs just as it did then."""
        if (self.ranges, self.prints) == (earlier.ranges, earlier.prints):
            return self
        before, zeros, part = dict(earlier.prints_by_chunk()), {*chain(*self.to_clear)}, Delta()
        for chunk, found in self.prints_by_chunk():
            if before.get(chunk) == found:
                part.add(range(chunk, chunk + 1), chunk in zeros)
                part.prints += found
        return part

    def add(self, chunks: range, are_zeros: bool) -> None:
        extend(self.ranges, chunks)
        extend(self.to_clear if are_zeros else self.to_send, chunks)


@dataclass
class _Baseline:
    chunks: int
    zeros: bytes
    """The fingerprints of a whole chunk of zeros, and of the last chunk, which may be shorter."""
    held: bytearray | None = None
    """None while the executor keeps it."""


def differing(ours: bytes, theirs: bytes | bytearray) -> Iterator[int]:
    stride = 64 * _PRINT
    for start in range(0, len(ours), stride):
        if ours[start : start + stride] != theirs[start : start + stride]:
            for at in range(start, min(start + stride, len(ours)), _PRINT):
                if ours[at : at + _PRINT] != theirs[at : at + _PRINT]:
                    yield at // _PRINT


def _compare_here(baseline: _Baseline, prints: bytes) -> Delta:
    assert baseline.held is not None
    delta, whole, last = Delta(), baseline.zeros[:_PRINT], baseline.zeros[_PRINT:]
    for chunk in differing(prints, baseline.held):
        found = prints[chunk * _PRINT : (chunk + 1) * _PRINT]
        zeros = last if chunk == baseline.chunks - 1 else whole
        delta.add(range(chunk, chunk + 1), found == zeros)
        delta.prints += found
    return delta


def _add_reply(delta: Delta, reply: Reply) -> None:
    split = len(reply.text) - reply.value * _PRINT
    words = unpack_words(reply.text[:split])
    for first, count, are_zeros in zip(words[::3], words[1::3], words[2::3], strict=True):
        delta.add(range(first, first + count), bool(are_zeros))
    delta.prints += reply.text[split:]


class Baselines:
    def __init__(self, session: Session, source: Scanner, destination: Scanner) -> None:
        """`session` is the source's."""
        self._session, self._source, self._destination = session, source, destination
        self._baselines: dict[int, _Baseline] = {}
        self._notes: list[Message] = []
        self._chunks_in_a_slice = 0

    def add(self, chunks: Mapping[int, int]) -> None:
        """For allocations of so many chunks, at least two, that the destination has cleared."""
        ends = [(memory, (range(1), range(count - 1, count))) for memory, count in chunks.items()]
        for memory, zeros in self._destination.scan_all(ends).items():
            baseline = self._baselines[memory] = _Baseline(chunks[memory], zeros)
            if baseline.chunks < SHORT or not self._source.compares:
                baseline.held = bytearray(zeros[:_PRINT] * (baseline.chunks - 1) + zeros[_PRINT:])

    def add_unknown(self, chunks: Mapping[int, int]) -> None:
        """For allocations that a replay has made. No chunk of theirs is taken for zeros."""
        for memory, count in chunks.items():
            self._baselines[memory] = _Baseline(count, os.urandom(2 * _PRINT))
        self._take_over(chunks)

    def reread(self, memories: Iterable[int]) -> None:
        """The destination has changed these by itself."""
        wanted = [(id, [range(self._baselines[id].chunks)]) for id in memories]
        for (memory, ranges), prints in zip(
            wanted, self._destination.scan_all(wanted).values(), strict=True
        ):
            self.note(memory, ranges, prints)

    def drop(self, memory: int) -> None:
        self._baselines.pop(memory, None)
        self._notes = [note for note in self._notes if note.memory != memory]

    def note(self, memory: int, ranges: Ranges, prints: bytes | bytearray) -> None:
        """The destination now holds chunks with these fingerprints."""
        held, rest = self._baselines[memory].held, memoryview(prints)
        if held is not None:
            for each in ranges:
                held[each.start * _PRINT : each.stop * _PRINT] = rest[: len(each) * _PRINT]
                rest = rest[len(each) * _PRINT :]
            return
        for batch in batches(ranges, LIMITS["max_differences"]):
            size = count_in(batch) * _PRINT
            self._notes.append(
                Message(
                    "note_stored", memory=memory, ranges=as_words(batch), fingerprints=rest[:size]
                )
            )
            rest = rest[size:]

    def flush(self) -> None:
        """Sends the notes to the executor, at the latest before the next comparison."""
        notes, self._notes = self._notes, []
        replies = zip(notes, self._session.call_each(notes), strict=True)
        self._take_over({note.memory for note, reply in replies if reply.status})

    def _take_over(self, memories: Iterable[int]) -> None:
        """The executor's copy is not to be trusted any more, and the destination knows."""
        wanted = [(id, [range(self._baselines[id].chunks)]) for id in memories]
        for memory, prints in self._destination.scan_all(wanted).items():
            debug(f"the migrator keeps the fingerprints of the allocation {memory}")
            self._baselines[memory].held = bytearray(prints)

    def compare(self, memories: Sequence[int], paused: bool) -> dict[int, Delta]:
        """An allocation that cannot be read is left out."""
        self.flush()
        baselines = self._baselines
        deltas = self._compare_there([id for id in memories if baselines[id].held is None], paused)
        here = [
            (id, [range(baselines[id].chunks)]) for id in memories if baselines[id].held is not None
        ]
        for memory, prints in self._source.scan(here).items():
            deltas[memory] = _compare_here(baselines[memory], prints)
        return deltas

    def _step(self, memory: int, paused: bool) -> int:
        method, least = self._source.method(memory), self._source.step(memory)
        if method == "read_back":
            return least
        most = self._baselines[memory].chunks if method == "kernel" else LIMITS["max_differences"]
        return most if paused else min(max(least, self._chunks_in_a_slice), most)

    def _requests(self, memory: int, chunks: range, step: int) -> list[Message]:
        limit, zeros = LIMITS["max_differences"], self._baselines[memory].zeros
        return [
            Message(
                "compare", memory=memory, first=at.start, count=len(at), limit=limit, zeros=zeros
            )
            for [at] in batches([chunks], step)
        ]

    def _ask(self, requests: list[Message]) -> Iterator[tuple[int, Reply]]:
        """A range with more differences than a reply holds is compared again, in parts."""
        for request, reply in zip(requests, list(self._session.call_each(requests)), strict=True):
            if reply.status or reply.value <= request.limit:
                yield request.memory, reply
                continue
            chunks = range(request.first, request.first + request.count)
            parts = self._requests(request.memory, chunks, request.limit)
            yield from ((request.memory, each) for each in self._session.call_each(parts))

    def _compare_there(self, memories: Sequence[int], paused: bool) -> dict[int, Delta]:
        requests = [
            request
            for id in memories
            for request in self._requests(
                id, range(self._baselines[id].chunks), self._step(id, paused)
            )
        ]
        deltas = {memory: Delta() for memory in memories}
        troubled = set()
        started = time.monotonic()
        for memory, reply in self._ask(requests):
            if reply.status:
                deltas.pop(memory, None)
                # It is no trouble that the app has freed it.
                if reply.status != _INVALID_MEM_OBJECT:
                    troubled.add(memory)
            elif memory in deltas:
                _add_reply(deltas[memory], reply)
        if requests:
            rate = sum(request.count for request in requests) / (time.monotonic() - started)
            self._chunks_in_a_slice = int(rate * SLICE_SECONDS)
        self._take_over(troubled)
        return deltas
