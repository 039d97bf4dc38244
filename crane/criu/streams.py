"""A checkpointable job's standard streams: pipes, for which a restore can substitute new ones."""

import errno
import os
import select
import threading
import time
from contextlib import suppress

_PIECE = 1 << 16


def _write_all(fd: int, data: bytes) -> None:
    while data:
        select.select([], [fd], [])
        with suppress(BlockingIOError):
            data = data[os.write(fd, data) :]


class Streams:
    def __init__(self) -> None:
        stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
        self.theirs = [stdin[0], stdout[1], stderr[1]]
        self._ours = [stdin[1], stdout[0], stderr[0]]
        self.names = [f"pipe:[{os.fstat(fd).st_ino}]" for fd in self._ours]
        self._over, self._end = os.pipe()
        self._relays: list[threading.Thread] = []

    def relay(self) -> None:
        """Once the job has its ends."""
        for fd in self.theirs:
            os.close(fd)
        threading.Thread(target=self._relay_input, daemon=True).start()
        for fd in (1, 2):
            self._relays.append(threading.Thread(target=self._relay_output, args=[fd], daemon=True))
            self._relays[-1].start()

    def _relay_input(self) -> None:
        while True:
            try:
                select.select([0], [], [])
                if not (data := os.read(0, _PIECE)):
                    break
                _write_all(self._ours[0], data)
            except OSError as error:
                # A terminal cannot be read from the background, but we may be brought back.
                if error.errno not in (errno.EIO, errno.EAGAIN):
                    break
                time.sleep(0.2)
        os.close(self._ours[0])

    def _relay_output(self, fd: int) -> None:
        """If ours is closed, so is the job's, which then gets the SIGPIPE that it would have."""
        pipe = self._ours[fd]
        with suppress(OSError):
            while ready := select.select([pipe, self._over], [], [])[0]:
                data = os.read(pipe, 1 << 20) if pipe in ready else b""
                _write_all(fd, data)
                if not data or self._over in ready:
                    break
        os.close(pipe)

    def finish(self) -> None:
        """Passes on what has been written, and does not wait for the job's stray children."""
        os.close(self._end)
        for relay in self._relays:
            relay.join()
