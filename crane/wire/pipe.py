"""A channel as a plain stream of bytes between two processes that a third has introduced.

Over a network it is TLS, on a key that is made for it, and it outlasts a dropped connection.
"""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from crane.base import paths
from crane.wire.address import Host, listen_on
from crane.wire.native import ffi, load
from crane.wire.transport import unix

DIAL_SECONDS = 3
FOR_EVER = 1e9
_KEY_SIZE = 32
_GREETING = b"\1"


class Pipe:
    """One thread may read while another writes, and any may close it."""

    def __init__(self, channel: Any, listener: socket.socket | None = None) -> None:
        if not channel:
            raise ConnectionError("there is no room for a connection")
        self._wire, self._channel, self._listener = load("wire"), channel, listener
        self._changed = threading.Condition()
        self._users = 0

    @contextmanager
    def _use(self) -> Iterator[Any]:
        with self._changed:
            if not (channel := self._channel):
                raise ConnectionAbortedError("the stream has been closed")
            self._users += 1
        try:
            yield channel
        finally:
            with self._changed:
                self._users -= 1
                self._changed.notify_all()

    def write(self, data: bytes | memoryview, more_follows: bool = False) -> None:
        with self._use() as channel:
            if not self._wire.blocking_send(
                channel, ffi.from_buffer(data), len(data), more_follows
            ):
                raise ConnectionResetError("the other end has gone")

    def read_into(self, buffer: bytearray | memoryview, patience: float = FOR_EVER) -> None:
        with self._use() as channel:
            target = ffi.from_buffer(buffer, require_writable=True)
            if not self._wire.blocking_read(channel, target, len(buffer), patience):
                raise ConnectionResetError("the other end has gone")

    def close(self) -> None:
        with self._changed:
            channel, self._channel = self._channel, None
            if channel and self._users:
                self._wire.blocking_break(channel)
            self._changed.wait_for(lambda: not self._users)
        if channel:
            self._wire.channel_close(channel)
        if channel and self._listener:
            self._listener.close()


class Invitation:
    """The end that listens. `details` are what the other needs to dial."""

    def __init__(self, address: str | None, ports: range) -> None:
        """With no address, it is for a process on this machine."""
        self._pipe: Pipe | None = None
        self.details: dict[str, Any]
        if address is None:
            self.details = {"path": f"{paths.runtime('workers')}/bulk-{os.urandom(8).hex()}"}
            self._listener = unix.listen(self.details["path"])
            return
        self._listener, key = listen_on(address, ports), os.urandom(_KEY_SIZE)
        self._listener.setblocking(False)
        self.details = {"port": self._listener.getsockname()[1], "key": key}
        channel = load("bridge").bridge_await_tls(self._listener.fileno(), key)
        self._pipe = Pipe(channel, self._listener)
        self._pipe.write(_GREETING)

    def accept(self) -> Pipe:
        """Once the other end has dialled."""
        if not self._pipe:
            self._listener.settimeout(DIAL_SECONDS)
            connection = self._listener.accept()[0]
            paths.remove(self.details["path"])
            self._pipe = Pipe(
                load("wire").local_channel_accept(connection.detach()), self._listener
            )
        return self._pipe

    def close(self) -> None:
        if self._pipe:
            self._pipe.close()
        self._listener.close()
        paths.remove(self.details.get("path", ""))


def dial(address: str, details: dict[str, Any]) -> Pipe:
    if "path" in details:
        return Pipe(load("wire").local_channel_connect(os.fsencode(details["path"])))
    # The channel would try for long, and not say why.
    with socket.create_connection((address, details["port"]), DIAL_SECONDS) as probe:
        endpoint = str(Host(*probe.getpeername()[:2]))
    if len(details["key"]) != _KEY_SIZE:
        raise ConnectionError("the invitation has no key")
    pipe = Pipe(load("bridge").bridge_connect_tls(endpoint.encode(), details["key"], True))
    try:
        pipe.read_into(bytearray(len(_GREETING)), DIAL_SECONDS)
    except BaseException:
        pipe.close()
        raise
    return pipe
