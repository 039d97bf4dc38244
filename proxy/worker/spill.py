"""Moves a silent app's memory to a file, and back. One thread must make all these calls."""

import os
from pathlib import Path

from crane.base import paths
from crane.base.errors import CraneError
from crane.base.log import say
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
from crane.wire.codec import Message, unpack_words
from crane.wire.native import ffi


class _Wanted(Exception):
    """Somebody needs the memory, so there is no point in going on."""


class Spill:
    def __init__(self, executor: EmbeddedExecutor) -> None:
        self._executor, self._library = executor, executor.library
        self._snapshot: SnapshotReader | None = None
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

    def _write(self, sizes: dict[int, int]) -> SnapshotReader:
        def copied(_: int) -> None:
            if self._executor.state().memory_wanted:
                raise _Wanted

        token = os.urandom(TOKEN_SIZE)
        path = Path(paths.state(), f".spill-{token.hex()}")
        with SnapshotWriter(path, Manifest("", token, sizes)) as snapshot:
            copy(from_worker(self._executor, all_pieces(sizes)), FileSink(snapshot), copied)
            return snapshot.commit_unnamed()

    def save(self) -> bool:
        if (sizes := self._begin()) is None:
            return False
        try:
            self._snapshot = self._write(sizes)
        except _Wanted:
            pass
        except (CraneError, OSError, MemoryError) as error:
            say(f"a silent app keeps its device memory: {error}")
        finally:
            finish = (
                self._library.worker_release_memory
                if self._snapshot
                else self._library.worker_end_spill
            )
            finish(self._executor.handle)
        return bool(self._snapshot)

    def _read(self, snapshot: SnapshotReader) -> None:
        sizes = snapshot.manifest.allocations
        if not self._library.worker_allocate_memory(self._executor.handle):
            raise CraneError("the device has no room.")
        for memory, size in sizes.items():
            if status := self._executor.call(Message("clear", memory=memory, size=size)).status:
                raise driver_failure("clearing memory", status)
        copy(from_file(snapshot, sizes), WorkerSink(self._executor))

    def restore(self) -> None:
        """After a failure the app goes on waiting, and this can be tried again."""
        assert self._snapshot
        try:
            self._read(self._snapshot)
        except (CraneError, MemoryError) as error:
            self._library.worker_release_memory(self._executor.handle)
            if not self._has_complained:
                say(
                    f"an app is back, and waits for the device to have room for its memory: {error}"
                )
            self._has_complained = True
            return
        with self._snapshot:
            self._snapshot, self._has_complained = None, False
        self._library.worker_end_spill(self._executor.handle)
