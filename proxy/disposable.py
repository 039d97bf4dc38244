"""Runs messages on a device in a process that holds nobody's state, and so is free to die.

A driver's compiler ends its process when the disk is full or an allocation fails. So whatever
Crane compiles for its own purposes beside a running app, it compiles here.
"""

import os
import select
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from crane.proxy.spawn import python_command
from crane.wire.codec import Message, decode_all, pack, unpack
from crane.wire.transport import unix

CONTEXT = 1
"""The messages find this context made, and the device as their only one."""
PATIENCE_SECONDS = 120

_MAX_PACKET = 1 << 30
_MEMORY_FOLDER = "/dev/shm"
_FOLDER_VARIABLES = ("XDG_CACHE_HOME", "TMPDIR", "POCL_CACHE_DIR", "CUDA_CACHE_PATH")


class Drivers(NamedTuple):
    """As an executor has loaded them."""

    libraries: str
    restriction: str = ""
    environment: Mapping[str, str] = os.environ
    while_waiting: Callable[[], object] = lambda: None
    """Is called a few times a second, and may raise to give up."""

    def run(
        self, device: int, packets: bytes, seconds: float = PATIENCE_SECONDS, **variables: str
    ) -> list[Any] | None:
        """The fields of each reply, or None if the process did not live to give them."""
        deadline = time.monotonic() + seconds
        opening = [
            Message("select_devices", selector=str(device)),
            Message("create_context", id=CONTEXT, devices=[0]),
        ]
        try:
            line, theirs = socket.socketpair()
            with line, theirs, self._start(theirs, variables) as process:
                try:
                    theirs.close()
                    line.settimeout(seconds)
                    line.sendall(unix.frame(b"".join(map(Message.encode, opening)) + packets))
                    self._await(line, deadline)
                    replies: list[Any] = unpack(unix.receive_packet(line, _MAX_PACKET))
                finally:
                    process.kill()
        except OSError:
            return None
        opened, answered = replies[: len(opening)], replies[len(opening) :]
        return None if any(status for status, *_ in opened) else answered

    def preflight(
        self, device: int, packets: bytes, anywhere: bool, seconds: float = PATIENCE_SECONDS
    ) -> list[Any] | None:
        """With `anywhere`, only the replies count, so a second try keeps its files off the disk."""
        import tempfile

        replies = self.run(device, packets, seconds)
        if not anywhere or (replies and not any(reply[0] for reply in replies)):
            return replies
        try:
            with tempfile.TemporaryDirectory(prefix="crane-", dir=_MEMORY_FOLDER) as folder:
                variables = dict.fromkeys(_FOLDER_VARIABLES, folder)
                return self.run(device, packets, seconds, **variables) or replies
        except OSError:
            return replies

    def _await(self, line: socket.socket, deadline: float) -> None:
        poller = select.poll()
        poller.register(line, select.POLLIN)
        while not poller.poll(250):
            if time.monotonic() > deadline:
                raise TimeoutError
            self.while_waiting()

    def _start(self, line: socket.socket, variables: dict[str, str]) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            python_command("crane.proxy.disposable", self.libraries, self.restriction),
            stdin=line.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={**self.environment, **variables},
        )


def main(libraries: str, restriction: str) -> None:
    import resource
    import threading

    from crane.proxy.embedded import EmbeddedExecutor

    def end_with_parent() -> None:
        try:
            line.recv(1)
        finally:
            os._exit(1)

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    line = socket.socket(fileno=0)
    packets = unix.receive_packet(line, _MAX_PACKET)
    threading.Thread(target=end_with_parent, daemon=True).start()
    executor = EmbeddedExecutor("", libraries, restriction)
    replies = map(executor.call, decode_all(packets))
    # Only strings can be the keys of a packed map.
    line.sendall(unix.frame(pack([(*reply[:3], list(reply.answers.items())) for reply in replies])))
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
