"""Memory from one executor to another, over a stream that serves one move.

Either end may be the one that listens. Over TCP the stream is TLS 1.3, which is several times as
fast as CURVE. The certificate and the token are made for the move, and the migrator carries them.
"""

import hmac
import os
import socket
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import cycle
from typing import Any, TypeVar

from crane.apps.session import Executor
from crane.base import paths
from crane.base.errors import CraneError
from crane.base.log import report_bug
from crane.wire.address import listen_on
from crane.wire.codec import CHUNK_SIZE, pack_words, unpack_words
from crane.wire.transport import unix

PIECE_SIZE = 4 << 20
DIAL_SECONDS = 3
SILENCE_SECONDS = 15

Piece = tuple[int, Sequence[int]]
"""An allocation and runs in it, of at most PIECE_SIZE in all. Runs are offsets and sizes."""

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


def piece_size(piece: Piece) -> int:
    return sum(piece[1][1::2])


def _new_buffers() -> Iterator[memoryview]:
    """One is on the wire while the device has the other."""
    return cycle([memoryview(bytearray(PIECE_SIZE)) for _ in range(2)])


def _cork(stream: socket.socket, corked: bool) -> None:
    """Or each TLS record of 16 KiB would be a segment, and a wake-up, of its own."""
    if stream.family != socket.AF_UNIX:
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, corked)


def _compress(data: memoryview) -> memoryview:
    import zstandard

    compressor = zstandard.ZstdCompressor(level=1)
    sample = data[len(data) // 2 :][:CHUNK_SIZE]
    if len(compressor.compress(sample)) > 0.9 * len(sample):
        return data
    packed = compressor.compress(data)
    return memoryview(packed) if len(packed) < len(data) else data


def _expand(data: memoryview, size: int) -> memoryview:
    import zstandard

    return memoryview(zstandard.ZstdDecompressor().stream_reader(data).read(size))


class BulkEnd:
    """One end of the stream. Its public methods are what a migrator may ask of a worker."""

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
        self._buffers: Iterator[memoryview] | None = None

    def _submit(self, task: Callable[..., _T], *arguments: Any) -> Future[_T]:
        """Once the stream has broken, nobody asks for the results that were still to come."""

        def check(future: Future[_T]) -> None:
            if (error := future.exception()) and not isinstance(error, CraneError | OSError):
                report_bug(error)

        future = self._threads.submit(task, *arguments)
        future.add_done_callback(check)
        return future

    def listen(self, local: bool) -> dict[str, Any]:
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

    def dial(self, address: str, invitation: dict[str, Any]) -> None:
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

    def _connected(self) -> tuple[socket.socket, Iterator[memoryview]]:
        if not self._stream:
            raise CraneError("the stream for memory is not open.")
        stream = self._stream.result()
        if not self._buffers:
            self._buffers = _new_buffers()
            if stream.family != socket.AF_UNIX:
                stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                for option, value in _TCP_OPTIONS.items():
                    stream.setsockopt(socket.IPPROTO_TCP, option, value)
            stream.settimeout(self._timeout)
        return stream, self._buffers

    def push(self, pieces: list[Piece], compress: bool) -> dict[str, Any]:
        """Returns once all is stored. The app may have freed an allocation: those are `unread`."""
        stream, buffers = self._connected()
        sent, unread = 0, []

        def load(piece: Piece, buffer: memoryview) -> memoryview | None:
            data = buffer[: piece_size(piece)]
            if self._executor.fetch(*piece, data):
                return None
            return _compress(data) if compress else data

        _cork(stream, True)
        loading = self._submit(load, pieces[0], next(buffers))
        try:
            for index, (memory, runs) in enumerate(pieces, 1):
                data = loading.result()
                if index < len(pieces):
                    loading = self._submit(load, pieces[index], next(buffers))
                if data is None:
                    unread.append(memory)
                    continue
                stream.sendall(_HEADER.pack(memory, len(runs), len(data)) + pack_words(runs))
                stream.sendall(data)
                sent += len(data)
        finally:
            # The caller may go on to close the session that this is using.
            loading.exception()
        stream.sendall(_HEADER.pack(0, 0, 0))
        _cork(stream, False)
        status = bytearray(_STATUS.size)
        unix.receive_into(stream, memoryview(status))
        return {"sent": sent, "unread": unread, "status": _STATUS.unpack(status)[0]}

    def receive(self) -> None:
        """From now on, stores whatever the other end pushes."""
        self._receiver = self._submit(self._receive, *self._connected())

    def _receive(self, stream: socket.socket, buffers: Iterator[memoryview]) -> None:
        def store(memory: int, runs: Sequence[int], data: memoryview) -> int:
            size = piece_size((memory, runs))
            return self._executor.store(
                memory, runs, data if len(data) == size else _expand(data, min(size, PIECE_SIZE))
            )

        header = bytearray(_HEADER.size)
        storing: Future[int] | None = None
        status = 0
        with stream:
            while True:
                unix.receive_into(stream, memoryview(header))
                memory, words, size = _HEADER.unpack(header)
                if size > PIECE_SIZE or words > 2 * PIECE_SIZE // CHUNK_SIZE:
                    return
                runs, data = bytearray(8 * words), next(buffers)[:size]
                unix.receive_into(stream, memoryview(runs))
                unix.receive_into(stream, data)
                status = (storing.result() if storing else 0) or status
                if memory:
                    storing = self._submit(store, memory, unpack_words(bytes(runs)), data)
                else:
                    stream.sendall(_STATUS.pack(status))
                    storing, status = None, 0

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
        self._listener = self._stream = self._receiver = self._buffers = None
