"""Takes a restore point: has the app's memory frozen, and saves the chunks that have changed."""

import itertools
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from crane.apps.control import Refusal, Status
from crane.base import paths
from crane.base.errors import CraneError, DoesNotFit
from crane.migrator import faults
from crane.migrator.compat.addresses import Counts, has_allocations
from crane.migrator.memory.baselines import differing
from crane.migrator.memory.chunks import Ranges, extend
from crane.migrator.memory.copy import FileSink, copy, from_worker, pieces_of
from crane.migrator.memory.precopy import SMALL, versions_at
from crane.migrator.memory.scanner import Scanner
from crane.migrator.preflight import Preflight
from crane.migrator.protection.restore_point import Contents, RestorePoint
from crane.migrator.records import Records, allocation_size
from crane.migrator.snapshot import TOKEN_SIZE, Manifest, SnapshotWriter
from crane.wire.codec import CHUNK_SIZE, Message

BUILDING_SECONDS = 1
GROUP_SIZE, GROUP_COUNT = 64 << 20, 1024
"""Allocations are thawed in groups, since each costs the app a copy for as long as it is frozen."""


class Abandoned(CraneError):
    """This try has come to nothing, through no lasting fault."""


def _groups(sizes: Mapping[int, int]) -> Iterator[list[int]]:
    group: list[int] = []
    total = 0
    for memory, size in sizes.items():
        if group and (total + size > GROUP_SIZE or len(group) == GROUP_COUNT):
            yield group
            group, total = [], 0
        group.append(memory)
        total += size
    if group:
        yield group


def _chunks(size: int) -> range:
    return range(-(-size // CHUNK_SIZE))


def _abandon(memory: int, status: int = 0) -> None:
    raise Abandoned(f"the frozen allocation {memory} cannot be read (error {status}).")


class Capture:
    def __init__(
        self, records: Records, source: Preflight, scanner: Scanner, previous: RestorePoint
    ) -> None:
        self._records, self._source, self._scanner = records, source, scanner
        self._previous = previous
        self._base = RestorePoint() if previous.is_wasteful else previous
        self._file = next(key for key in itertools.count() if key not in previous.files)
        self._prepared: set[int] = set()
        self._allocations: dict[int, Contents] = {}
        self._changed: dict[int, Ranges] = {}

    def _prepare_scans(self, is_frozen: bool) -> None:
        self._records.refresh()
        live = self._records.live.values()
        for context in {r.context for r in live if allocation_size(r) > SMALL} - self._prepared:
            self._scanner.prepare(context, paused=is_frozen)
            self._prepared.add(context)

    def freeze(self, status: Status, quiesce_seconds: float) -> Message:
        """Returns the shim's `marked`."""
        self._prepare_scans(is_frozen=False)
        session = self._source.session
        base = self._base if self._base.worker == status.location.worker else RestorePoint()
        room = session.worker.spare_memory() // 2 if self._source.has_room() else 0
        session.call(
            Message("prepare_freeze", version=base.version, last_id=base.last_id, host_room=room)
        )
        self._reserve_copies(base.version)
        marked = self._mark(status, quiesce_seconds)
        self._prepare_scans(is_frozen=True)
        return marked

    def _reserve_copies(self, version: int) -> None:
        """For those that the app is likely to write again while they are frozen."""
        session = self._source.session
        for memory, written in versions_at(session).items():
            changed = self._previous.changed.get(memory)
            if changed and written > version and self._previous.allocations[memory].size > SMALL:
                session.call(Message("reserve_copy", memory=memory))

    def _mark(self, status: Status, quiesce_seconds: float) -> Message:
        """An app may build one program after another, with only moments between them."""
        deadline = time.monotonic() + BUILDING_SECONDS
        while True:
            try:
                return self._records.control.mark(status.location, quiesce_seconds)
            except Refusal as refusal:
                if refusal.reason != "building" or time.monotonic() > deadline:
                    raise
            time.sleep(0.01)

    def save(self, name: str, marked: Message) -> RestorePoint:
        live = self._records.live
        self._allocations = {id: c for id, c in self._base.allocations.items() if id in live}
        # The worker may not have heard yet that the app has freed one.
        self._thaw([id for id in marked.frozen if id not in live])
        sizes = {id: allocation_size(live[id]) for id in marked.frozen if id in live}
        path = Path(paths.state(), f"{name}.restore-point")
        strays = self._count_strays()
        with SnapshotWriter(path, Manifest(name, os.urandom(TOKEN_SIZE), sizes)) as snapshot:
            for group in _groups(sizes):
                self._save_group({id: sizes[id] for id in group}, FileSink(snapshot))
                self._thaw(group)
            if self._count_strays() > strays:
                raise DoesNotFit("its memory holds an SVM or USM address that only its device has.")
            newest = snapshot.commit_unnamed()
        in_use = set().union(*(contents.files for contents in self._allocations.values()))
        if self._file not in in_use:
            newest.close()
        files = {**self._base.files, self._file: newest}
        return RestorePoint(
            marked.number,
            marked.last_id,
            self._source.session.location.worker,
            marked.version,
            self._allocations,
            {key: files[key] for key in in_use},
            self._previous.number,
            self._changed,
            self._file,
        )

    def _count_strays(self) -> int:
        return Counts.at(self._source.session).strays if has_allocations(self._records) else 0

    def _thaw(self, memories: list[int]) -> None:
        if memories and self._source.session.call(Message("thaw", ids=memories)).status:
            _abandon(memories[0])

    def _save_group(self, sizes: Mapping[int, int], sink: FileSink) -> None:
        large = [(id, [_chunks(size)]) for id, size in sizes.items() if size > SMALL]
        prints = self._scanner.scan(large)
        for memory, size in sizes.items():
            if size > SMALL and memory not in prints:
                _abandon(memory)
            self._note(memory, size, prints.get(memory, b""))
        pieces = [piece for id in sizes for piece in pieces_of(id, sizes[id], self._changed[id])]
        extents = from_worker(self._source.session, pieces, _abandon)
        copy(extents, sink, lambda _: faults.reach("saving"))

    def _note(self, memory: int, size: int, prints: bytes) -> None:
        before = self._allocations.get(memory)
        changed: list[range] = []
        if before and prints:
            for chunk in differing(prints, before.prints):
                extend(changed, range(chunk, chunk + 1))
        else:
            changed.append(_chunks(size))
        files = bytearray(before.files if before else len(_chunks(size)))
        for each in changed:
            files[each.start : each.stop] = bytes([self._file]) * len(each)
        self._allocations[memory] = Contents(size, prints, bytes(files))
        self._changed[memory] = changed
