"""Unix sockets at paths of any length, for the user alone."""

import os
import socket
import struct
from collections.abc import Callable


def _open(path: str, action: Callable[[socket.socket, str], None]) -> socket.socket:
    # An address holds only 107 bytes, so the folder is named by a descriptor.
    folder = os.open(os.path.dirname(path), os.O_PATH)
    opened = socket.socket(socket.AF_UNIX)
    try:
        action(opened, f"/proc/self/fd/{folder}/{os.path.basename(path)}")
    except BaseException:
        opened.close()
        raise
    finally:
        os.close(folder)
    return opened


def listen(path: str) -> socket.socket:
    def bind(listener: socket.socket, address: str) -> None:
        os.fchmod(listener.fileno(), 0o600)
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)

    return _open(path, bind)


def connect(path: str, timeout: float | None = None) -> socket.socket:
    def dial(client: socket.socket, address: str) -> None:
        client.settimeout(timeout)
        client.connect(address)

    return _open(path, dial)


def is_served(path: str) -> bool:
    try:
        connect(path, 1).close()
    except (FileNotFoundError, ConnectionRefusedError):
        return False
    except BlockingIOError:  # Its owner is stopped, and the backlog is full.
        pass
    return True


def peer_pid(connection: socket.socket) -> int:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int(struct.unpack("3i", credentials)[0])


def receive_into(connection: socket.socket, buffer: memoryview) -> None:
    """Fills the buffer, from any kind of stream."""
    while buffer:
        count = connection.recv_into(buffer)
        if not count:
            raise ConnectionResetError("the other end hung up")
        buffer = buffer[count:]


def receive_packet(connection: socket.socket, limit: int) -> bytes:
    """The body of the next packet."""
    prefix = bytearray(4)
    receive_into(connection, memoryview(prefix))
    size = int.from_bytes(prefix, "little")
    if size > limit:
        raise ConnectionAbortedError(f"a message of {size} bytes is over the limit of {limit}")
    body = bytearray(size)
    receive_into(connection, memoryview(body))
    return bytes(body)


def frame(body: bytes) -> bytes:
    return len(body).to_bytes(4, "little") + body
