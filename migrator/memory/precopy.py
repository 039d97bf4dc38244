"""Finds where the two ends' memory differs, and makes it the same.

An allocation whose version at the source is the one that was last copied is clean. Within the
others, fingerprints of each chunk are compared. The destination's are its own, taken from what it
stored, so the comparison also checks the transfer.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from crane.api.messages import LIMITS
from crane.apps.location import Route
from crane.apps.session import BUNDLE, Piece, Session
from crane.base.errors import CraneError
from crane.migrator.driver_errors import (
    driver_failure,
)
from crane.migrator.memory.baselines import Baselines, Delta, differing
from crane.migrator.memory.chunks import Ranges, count_in, gaps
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


@dataclass(slots=True)
class Allocation:
    id: int
    size: int
    context: int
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


class Difference(NamedTuple):
    allocation: Allocation
    version: int | None
    """None if the delta is only a part of what differs."""
    delta: Delta

    @property
    def size(self) -> int:
        if self.delta is _ALL_OF_A_SMALL_ONE:
            return self.allocation.size
        return self.allocation.size_of(self.delta.to_send)


def size_of(differences: Iterable[Difference]) -> int:
    return sum(each.size for each in differences)


_ALL_OF_A_SMALL_ONE = Delta([range(1)], [range(1)])


def versions_at(worker: Session) -> dict[int, int]:
    words = unpack_words(worker.call(Message("versions")).text)
    return dict(zip(words[::2], words[1::2], strict=True))


class PreCopy:
    def __init__(
        self, records: Records, source: Preflight, destination: Preflight, transfer: Transfer
    ) -> None:
        self._source, self._destination = source.session, destination.session
        self._source_has_room = source.has_room
        self._transfer = transfer
        self._bundles = all(end.devices[0].raw("FREEZES") for end in (source, destination))
        key = os.urandom(LIMITS["scan_key_size"])
        self._source_scanner = Scanner(records, source, key, is_source=True)
        self._destination_scanner = Scanner(records, destination, key, is_source=False)
        self._baselines = Baselines(source.session, self._source_scanner, self._destination_scanner)
        self._scanned_contexts: set[int] = set()
        self._allocations: dict[int, Allocation] = {}
        self._uncleared: set[int] = set()
        """Their baselines say that they are zeros, which they will be by the end of a send."""
        self._frozen_prints: dict[int, bytes | None] = {}
        """Of allocations that were sent from a freeze, and not noted in their baselines."""

    def contexts_to_prepare(self, changes: Changes) -> set[int]:
        """Following these changes may compile the fingerprint kernel for them."""
        contexts = {record.context for record in changes.made if allocation_size(record) > SMALL}
        return contexts - self._scanned_contexts

    def follow(
        self,
        changes: Changes,
        paused: bool,
        replayed: Collection[int] = (),
        are_cleared: bool = True,
    ) -> None:
        """After the replica has. Those that are `replayed` have contents already.

        Unless the others `are_cleared`, the first round clears what it does not overwrite.
        """
        for context in self.contexts_to_prepare(changes):
            self._prepare_context(context, paused)
        for id in changes.freed:
            self._allocations.pop(id, None)
            self._baselines.drop(id)
        direct = self._source.location.route == Route.DIRECT
        new = [
            Allocation(
                record.id, size, record.context, direct and bool(record.flags & _USE_HOST_PTR)
            )
            for record in changes.made
            if (size := allocation_size(record))
        ]
        self._allocations.update((allocation.id, allocation) for allocation in new)
        large = {each.id: each.chunks for each in new if each.size > SMALL}
        if not are_cleared:
            self._uncleared |= large.keys()
            # These show the fingerprints of zeros, and whether a lazy driver has room.
            self._clear((id, [range(1), range(count - 1, count)]) for id, count in large.items())
        self._baselines.add({id: large[id] for id in large if id not in replayed})
        self._baselines.add_unknown({id: large[id] for id in large if id in replayed})
        if new and not paused and sum(a.size for a in self._allocations.values()) > STREAM_WORTHY:
            self._transfer.open_stream(self._source_has_room)

    def _prepare_context(self, context: int, paused: bool) -> None:
        # If the source fails, the context has been freed, or the pause will find that out.
        self._source_scanner.prepare(context, paused)
        if status := self._destination_scanner.prepare(context, paused):
            raise driver_failure("preparing to scan memory", status)
        self._scanned_contexts.add(context)

    def versions(self) -> dict[int, int]:
        return versions_at(self._source)

    def _dirty(self) -> list[tuple[Allocation, int | None]]:
        """With its version, or None if the source does not have it yet, or any more."""
        versions = self.versions()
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

    def _pieces(self, differences: list[Difference]) -> Iterator[Piece]:
        small: dict[int, dict[int, int]] = defaultdict(dict)
        for allocation, _, delta in differences:
            if allocation.size <= SMALL and self._bundles:
                small[allocation.context][allocation.id] = allocation.size
            else:
                yield from self._transfer.pieces(allocation.id, allocation.size, delta.to_send)
        for sizes in small.values():
            yield from self._transfer.bundles(sizes)

    def scanner_for(self, visitor: Preflight) -> Scanner:
        """For another session of the source's."""
        return self._source_scanner.for_visitor(visitor, self._scanned_contexts)

    def compare_frozen(self, scanner: Scanner) -> list[Difference]:
        """With what the scanner's session has had frozen. All else is clean since before that."""
        scanner.prepare_each(self._scanned_contexts)
        dirty = [allocation for allocation, _ in self._dirty()]
        large = [(each.id, [range(each.chunks)]) for each in dirty if each.size > SMALL]
        theirs, ours = scanner.scan(large), self._destination_scanner.scan_all(large)
        differences = []
        for each in dirty:
            each.version, delta = None, Delta() if each.size > SMALL else _ALL_OF_A_SMALL_ONE
            for chunk in differing(theirs.get(each.id, b""), ours.get(each.id, b"")):
                delta.add(range(chunk, chunk + 1), are_zeros=False)
            differences.append(Difference(each, None, delta))
        self._frozen_prints = {memory: theirs.get(memory) for memory, _ in large}
        return differences

    def send_frozen(
        self, differences: list[Difference], sent: Callable[[int], None], frozen: Session
    ) -> bool:
        """Returns whether all could be read."""
        return not self._transfer.send(self._pieces(differences), sent, frozen)

    def holds_frozen(self) -> bool:
        """Whether the destination's fingerprints are those of the freeze."""
        large = [(id, [range(self._allocations[id].chunks)]) for id in self._frozen_prints]
        return self._destination_scanner.scan_all(large) == self._frozen_prints

    def note_replay(self) -> None:
        """It has ended. Whatever it may have written at the destination is compared again."""
        changed = [
            self._allocations[id]
            for id, version in versions_at(self._destination).items()
            if id in self._allocations and (version or id in self._frozen_prints)
        ]
        self._frozen_prints = {}
        for allocation in changed:
            allocation.version = None
        self._baselines.reread([each.id for each in changed if each.size > SMALL])

    def send(
        self, differences: list[Difference], sent: Callable[[int], None], paused: bool
    ) -> None:
        self.finish_clearing(differences)
        self._clear((d.allocation.id, d.delta.to_clear) for d in differences if d.delta.to_clear)
        unread = self._transfer.send(self._pieces(differences), sent)
        if BUNDLE in unread:
            unread |= {each.allocation.id for each in differences if each.allocation.size <= SMALL}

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

    def _clear(self, chunks: Iterable[tuple[int, Ranges]]) -> None:
        live = self._allocations
        clear(self._destination, (p for id, at in chunks for p in pieces_of(id, live[id].size, at)))

    def finish_clearing(self, about_to_send: Iterable[Difference] = ()) -> None:
        if uncleared := self._uncleared & self._allocations.keys():
            coming = {each.allocation.id: each.delta.to_send for each in about_to_send}
            self._clear(
                (id, gaps(coming.get(id, []), self._allocations[id].chunks)) for id in uncleared
            )
        self._uncleared = set()

    def fault_in(self) -> None:
        """Small allocations that have yet to be sent. A pause should not wait for their pages."""
        unsent = [a for a in self._allocations.values() if a.size <= SMALL and a.version is None]
        if self._bundles and sum(each.size for each in unsent) > STREAM_WORTHY:
            self._destination.stream([Message("clear", memory=a.id, size=a.size) for a in unsent])

    def require_clean(self) -> None:
        """For the pause, when nothing can have changed since it was sent."""
        if dirty := self._dirty():
            raise CraneError(
                f"{len(dirty)} of its allocations could not be read, or did not arrive as they "
                "were sent. One of the two drivers is at fault: choose another device."
            )
