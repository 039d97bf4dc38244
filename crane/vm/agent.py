"""The socket of a QEMU guest agent."""

import json
import random
import socket
from typing import Any, BinaryIO

from crane.base.errors import CraneError, Unreachable, printable
from crane.vm.hypervisor import ANSWER_SECONDS
from crane.vm.monitor import socket_address

_SENTINEL = b"\xff"


def _connect(address: str) -> socket.socket:
    where = socket_address(address)
    if isinstance(where, tuple):
        return socket.create_connection(where, ANSWER_SECONDS)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(ANSWER_SECONDS)
        connection.connect(where)
        return connection.dup()


def _request(command: str, arguments: dict[str, Any]) -> bytes:
    return json.dumps({"execute": command, "arguments": arguments}).encode() + b"\n"


def _line(stream: BinaryIO) -> bytes:
    if not (line := stream.readline(1 << 25)):
        raise ConnectionResetError("it hung up")
    return line


def _synchronise(connection: socket.socket, stream: BinaryIO) -> None:
    """A serial port has no connections, so either end may hold what an earlier client left."""
    token = random.getrandbits(48)
    connection.sendall(_SENTINEL + _request("guest-sync-delimited", {"id": token}))
    while str(token).encode() not in _line(stream).rpartition(_SENTINEL)[2]:
        pass


class Agent:
    """qemu.qmp is no use here: it cannot find its way back into the stream after a sentinel."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._link: tuple[socket.socket, BinaryIO] | None = None

    def close(self) -> None:
        for end in self._link or ():
            end.close()
        self._link = None

    def ask(self, command: str, arguments: dict[str, Any]) -> Any:
        try:
            reply = self._exchange(_request(command, arguments))
        except (OSError, ValueError) as error:
            raise Unreachable(
                f"cannot reach the guest agent at {self._address}: "
                f"{getattr(error, 'strerror', None) or error}. "
                "Check that qemu-ga runs in the guest, and that its socket has no other client."
            ) from error
        if "error" in reply:
            raise CraneError(
                f"the guest agent refused {command}: {printable(reply['error']['desc'])}."
            )
        return reply["return"]

    def _exchange(self, request: bytes) -> Any:
        try:
            if not self._link:
                connection = _connect(self._address)
                self._link = connection, connection.makefile("rb")
                _synchronise(*self._link)
            connection, stream = self._link
            connection.sendall(request)
            return json.loads(_line(stream))
        except BaseException:
            # Or the next request would get this one's reply.
            self.close()
            raise
