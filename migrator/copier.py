"""Finds where the two ends' memory differs, and makes it the same.

An allocation whose version at the source is the one that was last copied is clean. Within the
others, fingerprints of each chunk are compared. The destination's are its own, taken from what it
stored, so the comparison also checks the transfer.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from crane.api.messages import LIMITS
from crane.errors import CraneError
from crane.migrator.carrier import Carrier
from crane.migrator.fit import driver_failure
from crane.migrator.records import Changes, Records, allocation_size
from crane.migrator.rehearsal import Rehearsal
from crane.migrator.scanner import Scanner
from crane.wire.codec import CHUNK_SIZE, Message, unpack_words

SMALL = CHUNK_SIZE
"""An allocation of up to this size is quicker to send than to scan."""
STREAM_WORTHY = 1 << 20

_USE_HOST_PTR = 1 << 3
_PRINT = LIMITS["fingerprint_size"]


@dataclass
class Allocation:
    id: int
    size: int
    shared: bool
    """The app's threads can write it while it is mapped, even in a pause. The unmap sends that."""
    version: int | None = None
    """The source's, when both ends were last known to be the same."""
    zeros: bytes = b""
    held: bytearray = field(default_factory=bytearray)
    """The fingerprints of its chunks when cleared, and now, at the destination."""

    @property
    def chunks(self) -> range:
        return range(-(-self.size // CHUNK_SIZE))

    def size_of(self, chunks: Sequence[int]) -> int:
        short = -self.size % CHUNK_SIZE if chunks and chunks[-1] == self.chunks[-1] else 0
        return len(chunks) * CHUNK_SIZE - short


@dataclass(frozen=True)
class Difference:
    allocation: Allocation
    version: int
    prints: bytes
    to_send: list[int]
    to_clear: list[int]


def size_of(differences: Iterable[Difference]) -> int:
    return sum(each.allocation.size_of(each.to_send) for each in differences)


def differing(ours: bytes, theirs: bytes | bytearray) -> Iterator[int]:
    """The chunks whose fingerprints differ."""
    stride = 64 * _PRINT
    for start in range(0, len(ours), stride):
        if ours[start : start + stride] != theirs[start : start + stride]:
            for at in range(start, min(start + stride, len(ours)), _PRINT):
                if ours[at : at + _PRINT] != theirs[at : at + _PRINT]:
                    yield at // _PRINT


def _span(chunk: int) -> slice:
    return slice(chunk * _PRINT, (chunk + 1) * _PRINT)


class Copier:
    def __init__(
        self, records: Records, source: Rehearsal, destination: Rehearsal, carrier: Carrier
    ) -> None:
        self._source, self._destination = source.session, destination.session
        self._source_has_room = source.has_room
        self._carrier = carrier
        key = os.urandom(LIMITS["scan_key_size"])
        self._source_scanner = Scanner(records, source, key, is_source=True)
        self._destination_scanner = Scanner(records, destination, key, is_source=False)
        self._scanned_contexts: set[int] = set()
        self._allocations: dict[int, Allocation] = {}

    def contexts_to_prepare(self, changes: Changes) -> set[int]:
        """Following these changes may compile the fingerprint kernel for them."""
        contexts = {record.context for record in changes.made if allocation_size(record) > SMALL}
        return contexts - self._scanned_contexts

    def follow(self, changes: Changes, paused: bool) -> None:
        """After the replica has."""
        for context in self.contexts_to_prepare(changes):
            self._prepare_context(context, paused)
        for id in changes.freed:
            self._allocations.pop(id, None)
        direct = self._source.place.route == "direct"
        new = [
            Allocation(record.id, size, shared=direct and bool(record.flags & _USE_HOST_PTR))
            for record in changes.made
            if (size := allocation_size(record))
        ]
        self._allocations.update((allocation.id, allocation) for allocation in new)

        # All whole chunks of zeros have one fingerprint. Only the last may be shorter.
        large = [allocation for allocation in new if allocation.size > SMALL]
        ends = self._scan_destination([(each.id, (0, each.chunks[-1])) for each in large])
        for each in large:
            whole, last = ends[each.id][:_PRINT], ends[each.id][_PRINT:]
            each.zeros = whole * each.chunks[-1] + last
            each.held = bytearray(each.zeros)
        if new and not paused and sum(a.size for a in self._allocations.values()) > STREAM_WORTHY:
            self._carrier.open_stream(self._source_has_room)

    def _prepare_context(self, context: int, paused: bool) -> None:
        # If the source fails, the context has been freed, or the pause will find that out.
        self._source_scanner.prepare(context, paused)
        if status := self._destination_scanner.prepare(context, paused):
            raise driver_failure("preparing to scan memory", status)
        self._scanned_contexts.add(context)

    def _scan_destination(self, wanted: list[tuple[int, Sequence[int]]]) -> dict[int, bytes]:
        prints = self._destination_scanner.scan(wanted)
        if len(prints) < len(wanted):
            raise CraneError("the destination's driver cannot read back the app's memory.")
        return prints

    def _dirty(self) -> list[tuple[Allocation, int | None]]:
        """With its version, or None if the source does not have it yet, or any more."""
        words = unpack_words(self._source.call(Message("versions")).text)
        versions = dict(zip(words[::2], words[1::2], strict=True))
        return [
            (allocation, version)
            for allocation in self._allocations.values()
            if (version := versions.get(allocation.id)) is None or version != allocation.version
        ]

    def compare(self) -> list[Difference]:
        dirty = [(each, version) for each, version in self._dirty() if version is not None]
        found = self._source_scanner.scan([(a.id, a.chunks) for a, _ in dirty if a.size > SMALL])
        differences = []
        for allocation, version in dirty:
            if allocation.size <= SMALL:
                differences.append(Difference(allocation, version, b"", [0], []))
            elif prints := found.get(allocation.id):
                difference = Difference(allocation, version, prints, [], [])
                for chunk in differing(prints, allocation.held):
                    is_zero = prints[_span(chunk)] == allocation.zeros[_span(chunk)]
                    (difference.to_clear if is_zero else difference.to_send).append(chunk)
                differences.append(difference)
        return differences

    def send(
        self, differences: list[Difference], carried: Callable[[int], None], paused: bool
    ) -> None:
        self._clear(differences)
        pieces = (
            piece
            for each in differences
            for piece in self._carrier.pieces(
                each.allocation.id, each.allocation.size, each.to_send
            )
        )
        unread = self._carrier.carry(pieces, carried)

        # What was sent may be newer than what was scanned, so only the destination knows.
        touched = {d.allocation.id: sorted(d.to_send + d.to_clear) for d in differences if d.prints}
        stored = self._scan_destination(list(touched.items()))
        for difference in differences:
            allocation = difference.allocation
            for index, chunk in enumerate(touched.get(allocation.id, ())):
                allocation.held[_span(chunk)] = stored[allocation.id][_span(index)]
            same = allocation.held == difference.prints or (paused and allocation.shared)
            allocation.version = (
                difference.version if same and allocation.id not in unread else None
            )

    def _clear(self, differences: list[Difference]) -> None:
        requests = [
            Message("clear", memory=memory, offset=offset, size=size)
            for each in differences
            for memory, runs in self._carrier.pieces(
                each.allocation.id, each.allocation.size, each.to_clear
            )
            for offset, size in zip(runs[::2], runs[1::2], strict=True)
        ]
        for reply in self._destination.call_each(requests):
            if reply.status:
                raise driver_failure("clearing memory", reply.status)

    def require_clean(self) -> None:
        """For the pause, when nothing can have changed since it was sent."""
        if dirty := self._dirty():
            raise CraneError(
                f"{len(dirty)} of its allocations could not be read, or did not arrive as they "
                "were sent. One of the two drivers is at fault: choose another device."
            )
