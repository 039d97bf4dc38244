"""A worker's line to its maker, and then to each daemon that takes the place of that one."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from crane.wire.codec import pack
from crane.wire.transport import unix


class Line:
    def __init__(
        self,
        describe: Callable[[bool], list[Any]],
        take: Callable[[bytes], None],
        lose: Callable[[], None],
    ) -> None:
        """`describe` is told whether the report is one that nobody has asked for."""
        self._describe, self._take, self._lose = describe, take, lose
        self._socket: socket.socket | None = None
        self._sending = threading.Lock()

    @property
    def is_open(self) -> bool:
        return self._socket is not None

    def serve(self, line: socket.socket, successors: int | None = None) -> None:
        self._answer(line)
        if successors is None:
            return
        listener = socket.socket(fileno=successors)
        while True:
            with listener.accept()[0] as line:
                self._answer(line)

    def _answer(self, line: socket.socket) -> None:
        """Each packet asks for the state. What it holds is a notice or an order."""
        self._socket = line
        with suppress(ConnectionError):
            while True:
                if packet := unix.receive_packet(line, 1 << 20):
                    self._take(packet)
                with self._sending:
                    line.sendall(unix.frame(pack(self._describe(False))))
        with self._sending:
            self._socket = None
        self._lose()

    def report(self) -> bool:
        """Never waits for a daemon that is stopped. So short a packet goes whole, or not at all."""
        if not self._sending.acquire(timeout=0.1):
            return False
        try:
            if self._socket:
                self._socket.send(unix.frame(pack(self._describe(True))), socket.MSG_DONTWAIT)
        except OSError:
            return False
        finally:
            self._sending.release()
        return True
