"""Memory from one executor to another, over a stream that serves one move.

Either end may be the one that listens. Over TCP the stream is TLS 1.3, which is several times as
fast as CURVE. The certificate and the token are made for the move, and the migrator carries them.
"""

import hmac
import os
import socket
import struct
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import cycle
from typing import Any, TypeVar

from crane.api.messages import LIMITS
from crane.apps.session import Data, Executor, Extent, Piece
from crane.base import paths
from crane.base.errors import CraneError
from crane.base.log import report_bug
from crane.migrator.memory.copy import PIECE_SIZE, WorkerSink, copy, from_worker
from crane.wire.address import listen_on
from crane.wire.codec import CHUNK_SIZE, pack_words, unpack_words
from crane.wire.transport import unix

DIAL_SECONDS = 3
SILENCE_SECONDS = 15

_T = TypeVar("_T")
_HEADER = struct.Struct("<QII")  # allocation, or zero to end a batch; words of runs; bytes to come
_STATUS = struct.Struct("<q")
_TOKEN_SIZE = 32
_TCP_OPTIONS = {
    socket.TCP_NODELAY: 1,
    socket.TCP_KEEPIDLE: 3,
    socket.TCP_KEEPINTVL: 3,
    socket.TCP_USER_TIMEOUT: SILENCE_SECONDS * 1000,
}


def _cork(stream: socket.socket, corked: bool) -> None:
    """Or each TLS record of 16 KiB would be a segment, and a wake-up, of its own."""
    if stream.family != socket.AF_UNIX:
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, corked)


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


def _from_stream(stream: socket.socket, buffers: Iterator[memoryview]) -> Iterator[Extent]:
    """One batch."""
    header = bytearray(_HEADER.size)
    while True:
        unix.receive_into(stream, memoryview(header))
        memory, words, size = _HEADER.unpack(header)
        if not memory:
            return
        if size > PIECE_SIZE or words > 2 * LIMITS["max_bundle"]:
            raise ConnectionResetError("a piece is over the limit of its size")
        runs, data = bytearray(8 * words), next(buffers)[:size]
        unix.receive_into(stream, memoryview(runs))
        unix.receive_into(stream, data)
        yield Extent(memory, unpack_words(bytes(runs)), data)


class _StreamSink:
    def __init__(self, stream: socket.socket) -> None:
        self._stream = stream
        self.status = 0
        """The other end's driver's."""

    def write(self, extents: Iterable[Extent]) -> None:
        stream, status = self._stream, bytearray(_STATUS.size)
        _cork(stream, True)
        for memory, runs, data in extents:
            stream.sendall(_HEADER.pack(memory, len(runs), len(data)) + pack_words(runs))
            stream.sendall(data)
        stream.sendall(_HEADER.pack(0, 0, 0))
        _cork(stream, False)
        unix.receive_into(stream, memoryview(status))
        (self.status,) = _STATUS.unpack(status)


class StreamEnd:
    """A worker's StreamInterface, or the migrator's on behalf of an executor inside an app."""

    def __init__(
        self,
        executor: Executor,
        address: str = "",
        ports: range = range(1),
        timeout: float | None = None,
    ) -> None:
        """A timeout costs a poll for each TLS record. A worker needs none: it is being watched."""
        self._timeout = timeout
        self._executor = executor
        self._address, self._ports = address, ports
        self._threads = ThreadPoolExecutor(2)
        self._listener: socket.socket | None = None
        self._stream: Future[socket.socket] | None = None
        self._receiver: Future[None] | None = None

    def _submit(self, task: Callable[..., _T], *arguments: Any) -> Future[_T]:
        """Once the stream has broken, nobody asks for the results that were still to come."""

        def check(future: Future[_T]) -> None:
            if (error := future.exception()) and not isinstance(error, CraneError | OSError):
                report_bug(error)

        future = self._threads.submit(task, *arguments)
        future.add_done_callback(check)
        return future

    def listen(self, *, local: bool) -> dict[str, Any]:
        """Returns what the other end needs to dial."""
        self.close()
        invitation: dict[str, Any] = {"token": os.urandom(_TOKEN_SIZE)}
        context = None
        if local:
            invitation["path"] = f"{paths.runtime('workers')}/bulk-{os.urandom(8).hex()}"
            self._listener = unix.listen(invitation["path"])
        else:
            from crane.wire.transport import tls

            context, invitation["certificate"] = tls.server_context()
            self._listener = listen_on(self._address, self._ports)
            invitation["port"] = self._listener.getsockname()[1]
        self._stream = self._submit(self._accept, self._listener, context, invitation)
        return invitation

    @staticmethod
    def _accept(listener: socket.socket, context: Any, invitation: dict[str, Any]) -> socket.socket:
        deadline = time.monotonic() + SILENCE_SECONDS
        token = bytearray(_TOKEN_SIZE)
        try:
            while (left := deadline - time.monotonic()) > 0:
                listener.settimeout(left)
                stream = listener.accept()[0]
                try:
                    stream.settimeout(DIAL_SECONDS)
                    stream = context.wrap_socket(stream, server_side=True) if context else stream
                    unix.receive_into(stream, memoryview(token))
                    if hmac.compare_digest(token, invitation["token"]):
                        stream.sendall(_STATUS.pack(0))
                        return stream
                except OSError:
                    pass
                stream.close()
            raise TimeoutError("nobody came")
        finally:
            listener.close()
            paths.remove(invitation.get("path", ""))

    def dial(self, *, address: str, invitation: dict[str, Any]) -> None:
        self.close()
        if "path" in invitation:
            stream = unix.connect(invitation["path"], DIAL_SECONDS)
        else:
            from crane.wire.transport import tls

            stream = socket.create_connection((address, invitation["port"]), DIAL_SECONDS)
            stream = tls.client_context(invitation["certificate"]).wrap_socket(stream)
        stream.sendall(invitation["token"])
        unix.receive_into(stream, memoryview(bytearray(_STATUS.size)))
        self._stream = Future()
        self._stream.set_result(stream)

    def _connected(self) -> socket.socket:
        if not self._stream:
            raise CraneError("the stream for memory is not open.")
        stream = self._stream.result()
        if stream.family != socket.AF_UNIX:
            stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option, value in _TCP_OPTIONS.items():
                stream.setsockopt(socket.IPPROTO_TCP, option, value)
        stream.settimeout(self._timeout)
        return stream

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
        sink = _StreamSink(self._connected())
        unread: list[int] = []
        source = from_worker(executor, pieces, lambda memory, _: unread.append(memory))
        with closing(self._read_ahead(map(_compress, source) if compress else source)) as extents:
            sent = copy(extents, sink)
        return {"sent": sent, "unread": unread, "status": sink.status}

    def receive(self) -> None:
        """From now on, stores whatever the other end pushes."""
        self._receiver = self._submit(self._receive, self._connected())

    def _receive(self, stream: socket.socket) -> None:
        buffers = cycle([memoryview(bytearray(PIECE_SIZE)) for _ in range(2)])
        sink = WorkerSink(self._executor)
        with stream:
            while True:
                with closing(self._read_ahead(_from_stream(stream, buffers))) as extents:
                    with suppress(CraneError):
                        copy(map(_expand, extents), sink)
                    # After a failure, the sender reads the status only at the end of its batch.
                    deque(extents, maxlen=0)
                stream.sendall(_STATUS.pack(sink.status))

    def close(self) -> None:
        """Also ends a push that is under way."""
        stream = self._stream
        opened = stream.result() if stream and stream.done() and not stream.exception() else None
        for each in filter(None, (self._listener, opened)):
            try:
                # Not SSLSocket's own, which would go on in the clear.
                socket.socket.shutdown(each, socket.SHUT_RDWR)
            except OSError:
                continue
        if self._receiver:
            self._receiver.exception()
        self._listener = self._stream = self._receiver = None
