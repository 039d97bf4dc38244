"""Moves an app's memory off its device, and back. One thread must make all these calls."""

import os
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path

from crane.apps.session import Extent
from crane.base import paths
from crane.base.errors import CraneError
from crane.base.log import say
from crane.migrator import faults
from crane.migrator.compat.addresses import check_spill
from crane.migrator.driver_errors import driver_failure
from crane.migrator.memory.copy import (
    FileSink,
    WorkerSink,
    all_pieces,
    copy,
    from_file,
    from_worker,
)
from crane.migrator.snapshot import TOKEN_SIZE, Manifest, SnapshotReader, SnapshotWriter
from crane.proxy.embedded import EmbeddedExecutor
from crane.proxy.usage import Store
from crane.wire.codec import Message, unpack_words
from crane.wire.native import ffi


class _Wanted(Exception):
    """Somebody needs the memory, so there is no point in going on."""


class _HostMemory:
    """A sink, and then a source."""

    def __init__(self) -> None:
        self.extents: list[Extent] = []

    def write(self, extents: Iterable[Extent]) -> None:
        self.extents += (each._replace(data=bytes(each.data)) for each in extents)


class Spill:
    def __init__(self, executor: EmbeddedExecutor) -> None:
        self._executor, self._library = executor, executor.library
        self._saved: SnapshotReader | _HostMemory | None = None
        self._has_complained = False

    def _begin(self) -> dict[int, int] | None:
        sizes = ffi.new("struct buffer *")
        try:
            if not self._library.worker_begin_spill(self._executor.handle, sizes):
                return None
            words = unpack_words(ffi.buffer(sizes.data, sizes.size)[:])
        finally:
            self._library.worker_free(sizes)
        return dict(zip(words[::2], words[1::2], strict=True))

    def _write(
        self, sizes: dict[int, int], store: Store, gives_way: bool
    ) -> SnapshotReader | _HostMemory:
        def copied(_: int) -> None:
            faults.reach("spilling")
            state = self._executor.state()
            if state.abandoned or (gives_way and state.memory_wanted):
                raise _Wanted

        check_spill(self._executor, sizes)
        source = from_worker(self._executor, all_pieces(sizes))
        if store == Store.MEMORY:
            copy(source, memory := _HostMemory(), copied)
            return memory
        token = os.urandom(TOKEN_SIZE)
        path = Path(paths.state(), f".spill-{token.hex()}")
        with SnapshotWriter(path, Manifest("", token, sizes)) as snapshot:
            copy(source, FileSink(snapshot), copied)
            return snapshot.commit_unnamed()

    def save(self, store: Store, gives_way: bool) -> bool | None:
        """None while the app has work in progress. With `gives_way`, its next call ends this."""
        if (sizes := self._begin()) is None:
            return None
        try:
            self._saved = self._write(sizes, store, gives_way)
        except _Wanted:
            pass
        except (CraneError, OSError, MemoryError) as error:
            say(f"{'a silent' if gives_way else 'an'} app keeps its device memory: {error}")
        finally:
            finish = (
                self._library.worker_release_memory
                if self._saved
                else self._library.worker_end_spill
            )
            finish(self._executor.handle)
        faults.reach("spilled")
        return bool(self._saved)

    def _read(self, snapshot: SnapshotReader | _HostMemory) -> None:
        if not self._library.worker_allocate_memory(self._executor.handle):
            raise CraneError("the device has no room.")
        faults.reach("restoring")
        if isinstance(snapshot, _HostMemory):
            copy(snapshot.extents, WorkerSink(self._executor))
            return
        sizes = snapshot.manifest.allocations
        for memory, size in sizes.items():
            if status := self._executor.call(Message("clear", memory=memory, size=size)).status:
                raise driver_failure("clearing memory", status)
        copy(from_file(snapshot, sizes), WorkerSink(self._executor))

    def restore(self) -> None:
        """After a failure the app goes on waiting, and this can be tried again."""
        assert self._saved
        try:
            self._read(self._saved)
        except (CraneError, MemoryError) as error:
            self._library.worker_release_memory(self._executor.handle)
            if not self._has_complained:
                say(
                    f"an app is back, and waits for the device to have room for its memory: {error}"
                )
            self._has_complained = True
            return
        self._library.worker_end_spill(self._executor.handle)
        with self._saved if isinstance(self._saved, SnapshotReader) else nullcontext():
            self._saved, self._has_complained = None, False
