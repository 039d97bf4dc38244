"""Finds where the two ends' memory differs, and makes it the same.

An allocation whose version at the source is the one that was last copied is clean. Within the
others, fingerprints of each chunk are compared. The destination's are its own, taken from what it
stored, so the comparison also checks the transfer.
"""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from crane.api.messages import LIMITS
from crane.apps.location import Route
from crane.base.errors import CraneError
from crane.migrator.driver_errors import (
    driver_failure,
)
from crane.migrator.memory.baselines import Baselines, Delta
from crane.migrator.memory.chunks import Ranges, count_in
from crane.migrator.memory.copy import clear, pieces_of
from crane.migrator.memory.scanner import Scanner
from crane.migrator.memory.transfer import Transfer
from crane.migrator.preflight import Preflight
from crane.migrator.records import Changes, Records, allocation_size
from crane.wire.codec import CHUNK_SIZE, Message, unpack_words

SMALL = CHUNK_SIZE
"""An allocation of up to this size is quicker to send than to scan."""
STREAM_WORTHY = 1 << 20

_USE_HOST_PTR = 1 << 3


@dataclass
class Allocation:
    id: int
    size: int
    shared: bool
    """The app's threads can write it while it is mapped, even in a pause. The unmap sends that."""
    version: int | None = None
    """The source's, when both ends were last known to be the same."""

    @property
    def chunks(self) -> int:
        return -(-self.size // CHUNK_SIZE)

    def size_of(self, ranges: Ranges) -> int:
        short = -self.size % CHUNK_SIZE if ranges and ranges[-1].stop == self.chunks else 0
        return count_in(ranges) * CHUNK_SIZE - short


@dataclass(frozen=True)
class Difference:
    allocation: Allocation
    version: int
    delta: Delta


def size_of(differences: Iterable[Difference]) -> int:
    return sum(each.allocation.size_of(each.delta.to_send) for each in differences)


_ALL_OF_A_SMALL_ONE = Delta([range(1)], [range(1)])


class PreCopy:
    def __init__(
        self, records: Records, source: Preflight, destination: Preflight, transfer: Transfer
    ) -> None:
        self._source, self._destination = source.session, destination.session
        self._source_has_room = source.has_room
        self._transfer = transfer
        key = os.urandom(LIMITS["scan_key_size"])
        self._source_scanner = Scanner(records, source, key, is_source=True)
        self._destination_scanner = Scanner(records, destination, key, is_source=False)
        self._baselines = Baselines(source.session, self._source_scanner, self._destination_scanner)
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
            self._baselines.drop(id)
        direct = self._source.location.route == Route.DIRECT
        new = [
            Allocation(record.id, size, shared=direct and bool(record.flags & _USE_HOST_PTR))
            for record in changes.made
            if (size := allocation_size(record))
        ]
        self._allocations.update((allocation.id, allocation) for allocation in new)
        self._baselines.add({each.id: each.chunks for each in new if each.size > SMALL})
        if new and not paused and sum(a.size for a in self._allocations.values()) > STREAM_WORTHY:
            self._transfer.open_stream(self._source_has_room)

    def _prepare_context(self, context: int, paused: bool) -> None:
        # If the source fails, the context has been freed, or the pause will find that out.
        self._source_scanner.prepare(context, paused)
        if status := self._destination_scanner.prepare(context, paused):
            raise driver_failure("preparing to scan memory", status)
        self._scanned_contexts.add(context)

    def _dirty(self) -> list[tuple[Allocation, int | None]]:
        """With its version, or None if the source does not have it yet, or any more."""
        words = unpack_words(self._source.call(Message("versions")).text)
        versions = dict(zip(words[::2], words[1::2], strict=True))
        return [
            (allocation, version)
            for allocation in self._allocations.values()
            if (version := versions.get(allocation.id)) is None or version != allocation.version
        ]

    def compare(self, paused: bool = False) -> list[Difference]:
        dirty = [(each, version) for each, version in self._dirty() if version is not None]
        found = self._baselines.compare([each.id for each, _ in dirty if each.size > SMALL], paused)
        return [
            Difference(each, version, delta)
            for each, version in dirty
            if (delta := found.get(each.id) if each.size > SMALL else _ALL_OF_A_SMALL_ONE)
        ]

    def assume_sent(self, differences: list[Difference]) -> None:
        """For a dry run. The next comparison finds what the app has changed since."""
        for each in differences:
            each.allocation.version = each.version
            if each.delta.prints:
                self._baselines.note(each.allocation.id, each.delta.ranges, each.delta.prints)
        self._baselines.flush()

    def send(
        self, differences: list[Difference], sent: Callable[[int], None], paused: bool
    ) -> None:
        self._clear(differences)
        pieces = (
            piece
            for each in differences
            for piece in self._transfer.pieces(
                each.allocation.id, each.allocation.size, each.delta.to_send
            )
        )
        unread = self._transfer.send(pieces, sent)

        # What was sent may be newer than what was scanned, so only the destination knows.
        touched = [(d.allocation.id, d.delta.ranges) for d in differences if d.delta.prints]
        stored = self._destination_scanner.scan_all(touched)
        for memory, ranges in touched:
            self._baselines.note(memory, ranges, stored[memory])
        # A pause that ends in a commit has no use for the notes.
        if not paused:
            self._baselines.flush()
        for difference in differences:
            allocation = difference.allocation
            arrived = stored.get(allocation.id, b"") == difference.delta.prints
            same = arrived or (paused and allocation.shared)
            allocation.version = (
                difference.version if same and allocation.id not in unread else None
            )

    def _clear(self, differences: list[Difference]) -> None:
        pieces = (
            piece
            for each in differences
            for piece in pieces_of(each.allocation.id, each.allocation.size, each.delta.to_clear)
        )
        clear(self._destination, pieces)

    def require_clean(self) -> None:
        """For the pause, when nothing can have changed since it was sent."""
        if dirty := self._dirty():
            raise CraneError(
                f"{len(dirty)} of its allocations could not be read, or did not arrive as they "
                "were sent. One of the two drivers is at fault: choose another device."
            )
