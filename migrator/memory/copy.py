"""The loop by which all memory leaves or reaches a device: in a move, a suspend or a spill.

A source is any iterable of extents. A worker, a snapshot file and the stream between two workers
can each be the source or the sink.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from crane.apps.session import Executor, Extent, Piece, Session
from crane.base.errors import CraneError
from crane.migrator.driver_errors import driver_failure
from crane.migrator.memory.chunks import Ranges, as_words, batches
from crane.migrator.snapshot import SnapshotReader, SnapshotWriter
from crane.wire.codec import CHUNK_SIZE, Message

PIECE_SIZE = 4 << 20


class Sink(Protocol):
    def write(self, extents: Iterable[Extent]) -> None:
        """Returns once all are stored. It is done with each before it takes the next."""


def copy(
    source: Iterable[Extent], sink: Sink, copied: Callable[[int], None] = lambda _: None
) -> int:
    """Returns the number of bytes. `copied` hears of each extent's, and may raise to give up."""
    total = 0

    def counted() -> Iterator[Extent]:
        nonlocal total
        for extent in source:
            yield extent
            total += len(extent.data)
            copied(len(extent.data))

    sink.write(counted())
    return total


def piece_size(piece: Piece) -> int:
    return sum(piece[1][1::2])


def all_pieces(sizes: Mapping[int, int]) -> list[Piece]:
    return [
        (memory, [at, min(PIECE_SIZE, size - at)])
        for memory, size in sizes.items()
        for at in range(0, size, PIECE_SIZE)
    ]


def pieces_of(memory: int, size: int, ranges: Ranges, limit: int = PIECE_SIZE) -> Iterator[Piece]:
    """Of these chunks of an allocation."""
    for batch in batches(ranges, max(1, limit // CHUNK_SIZE)):
        runs = [word * CHUNK_SIZE for word in as_words(batch)]
        runs[-1] = min(runs[-1], size - runs[-2])
        yield memory, runs


def clear(worker: Session, pieces: Iterable[Piece]) -> None:
    requests = [
        Message("clear", memory=memory, offset=offset, size=size)
        for memory, runs in pieces
        for offset, size in zip(runs[::2], runs[1::2], strict=True)
    ]
    for reply in worker.call_each(requests):
        if reply.status:
            raise driver_failure("clearing memory", reply.status)


def _refuse_unread(memory: int, status: int) -> None:
    raise CraneError(f"its driver failed with error {status} to read its memory.")


def from_worker(
    worker: Executor,
    pieces: Sequence[Piece],
    unread: Callable[[int, int], None] = _refuse_unread,
) -> Iterator[Extent]:
    """`unread` gets the allocation and the driver's status of each piece that is left out."""
    for (memory, runs), (status, data) in zip(pieces, worker.fetch_each(pieces), strict=True):
        if status:
            unread(memory, status)
        else:
            yield Extent(memory, runs, data)


def from_file(snapshot: SnapshotReader, sizes: Mapping[int, int]) -> Iterator[Extent]:
    """Of these allocations only. The sink must have been cleared."""
    for memory, offset, data in snapshot.extents():
        if memory in sizes:
            yield Extent(memory, (offset, len(data)), data)


class WorkerSink:
    def __init__(self, worker: Executor) -> None:
        self._worker = worker
        self.status = 0
        """The driver's, once a store has failed."""

    def write(self, extents: Iterable[Extent]) -> None:
        self.status = next(filter(None, self._worker.store_each(extents)), 0)
        if self.status:
            raise store_failure(self.status)


def store_failure(status: int) -> CraneError:
    return driver_failure("storing the app's memory", status)


class FileSink:
    def __init__(self, snapshot: SnapshotWriter) -> None:
        self._snapshot = snapshot

    def write(self, extents: Iterable[Extent]) -> None:
        for memory, runs, data in extents:
            rest = memoryview(data)
            for offset, size in zip(runs[::2], runs[1::2], strict=True):
                self._snapshot.write(memory, offset, rest[:size])
                rest = rest[size:]
