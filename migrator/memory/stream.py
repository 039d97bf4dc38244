"""Memory from one executor to another, over a stream that serves one move.

Either end may be the one that listens. The migrator carries the invitation.
"""

import struct
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import cycle
from typing import Any, TypeVar

from crane.api.messages import LIMITS
from crane.apps.session import Data, Executor, Extent, Piece
from crane.base.errors import CraneError
from crane.base.log import report_bug
from crane.migrator.memory.copy import PIECE_SIZE, WorkerSink, copy, from_worker
from crane.wire import pipe
from crane.wire.codec import CHUNK_SIZE, pack_words, unpack_words

_T = TypeVar("_T")
_HEADER = struct.Struct("<QII")  # allocation, or zero to end a batch; words of runs; bytes to come
_STATUS = struct.Struct("<q")


def _compress(extent: Extent) -> Extent:
    import zstandard

    compressor = zstandard.ZstdCompressor(level=1)
    data = extent.data
    sample = data[len(data) // 2 :][:CHUNK_SIZE]
    if len(compressor.compress(sample)) > 0.9 * len(sample):
        return extent
    packed = compressor.compress(data)
    return extent._replace(data=packed) if len(packed) < len(data) else extent


def _expand(extent: Extent) -> Extent:
    if (size := sum(extent.runs[1::2])) == len(extent.data):
        return extent
    import zstandard

    data: Data = zstandard.ZstdDecompressor().stream_reader(extent.data).read(min(size, PIECE_SIZE))
    return extent._replace(data=data)


def _from_stream(stream: pipe.Pipe, buffers: Iterator[memoryview]) -> Iterator[Extent]:
    """One batch."""
    header = bytearray(_HEADER.size)
    while True:
        stream.read_into(header)
        memory, words, size = _HEADER.unpack(header)
        if not memory:
            return
        if size > PIECE_SIZE or words > 2 * LIMITS["max_bundle"]:
            raise ConnectionResetError("a piece is over the limit of its size")
        runs, data = bytearray(8 * words), next(buffers)[:size]
        stream.read_into(runs)
        stream.read_into(data)
        yield Extent(memory, unpack_words(bytes(runs)), data)


class _StreamSink:
    def __init__(self, stream: pipe.Pipe, patience: float) -> None:
        self._stream, self._patience = stream, patience
        self.status = 0
        """The other end's driver's."""

    def write(self, extents: Iterable[Extent]) -> None:
        stream, status = self._stream, bytearray(_STATUS.size)
        for memory, runs, data in extents:
            stream.write(_HEADER.pack(memory, len(runs), len(data)) + pack_words(runs), True)
            stream.write(data)
        stream.write(_HEADER.pack(0, 0, 0))
        stream.read_into(status, self._patience)
        (self.status,) = _STATUS.unpack(status)


class StreamEnd:
    """A worker's StreamInterface, or the migrator's on behalf of an executor inside an app."""

    def __init__(
        self,
        executor: Executor,
        address: str = "",
        ports: range = range(1),
        timeout: float = pipe.FOR_EVER,
    ) -> None:
        """A worker needs no timeout: it is being watched."""
        self._timeout = timeout
        self._executor = executor
        self._address, self._ports = address, ports
        self._threads = ThreadPoolExecutor(2)
        self._end: pipe.Invitation | pipe.Pipe | None = None
        self._receiver: Future[None] | None = None

    def _submit(self, task: Callable[..., _T], *arguments: Any) -> Future[_T]:
        """Once the stream has broken, nobody asks for the results that were still to come."""

        def check(future: Future[_T]) -> None:
            if (error := future.exception()) and not isinstance(error, CraneError | OSError):
                report_bug(error)

        future = self._threads.submit(task, *arguments)
        future.add_done_callback(check)
        return future

    def invite(self, *, local: bool) -> dict[str, Any]:
        self.close()
        self._end = invitation = pipe.Invitation(None if local else self._address, self._ports)
        return invitation.details

    def join(self, *, address: str, invitation: dict[str, Any]) -> None:
        self.close()
        self._end = pipe.dial(address, invitation)

    def _connected(self) -> pipe.Pipe:
        if not (end := self._end):
            raise CraneError("the stream for memory is not open.")
        return end.accept() if isinstance(end, pipe.Invitation) else end

    def _read_ahead(self, source: Iterator[Extent]) -> Generator[Extent, None, None]:
        """One extent is on the wire while the device has the other."""
        reading = self._submit(next, source, None)
        try:
            while extent := reading.result():
                reading = self._submit(next, source, None)
                yield extent
        finally:
            # The caller may go on to close the session that this is using.
            reading.exception()

    def push(self, *, pieces: list[Piece], compress: bool, frozen: bool = False) -> dict[str, Any]:
        assert not frozen, "an executor inside an app has no journal"
        return self.push_from(self._executor, pieces, compress)

    def push_from(self, executor: Executor, pieces: list[Piece], compress: bool) -> dict[str, Any]:
        """Returns once all is stored. The app may have freed an allocation: those are `unread`."""
        sink = _StreamSink(self._connected(), self._timeout)
        unread: list[int] = []
        source = from_worker(executor, pieces, lambda memory, _: unread.append(memory))
        with closing(self._read_ahead(map(_compress, source) if compress else source)) as extents:
            sent = copy(extents, sink)
        return {"sent": sent, "unread": unread, "status": sink.status}

    def receive(self) -> None:
        """From now on, stores whatever the other end pushes."""
        self._receiver = self._submit(self._receive, self._connected())

    def _receive(self, stream: pipe.Pipe) -> None:
        buffers = cycle([memoryview(bytearray(PIECE_SIZE)) for _ in range(2)])
        sink = WorkerSink(self._executor)
        with closing(stream):
            while True:
                with closing(self._read_ahead(_from_stream(stream, buffers))) as extents:
                    with suppress(CraneError):
                        copy(map(_expand, extents), sink)
                    # After a failure, the sender reads the status only at the end of its batch.
                    deque(extents, maxlen=0)
                stream.write(_STATUS.pack(sink.status))

    def close(self) -> None:
        """Also ends a push that is under way."""
        end, receiver = self._end, self._receiver
        self._end = self._receiver = None
        if end:
            end.close()
        if receiver:
            receiver.exception()
