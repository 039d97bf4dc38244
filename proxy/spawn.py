"""Worker processes, as the daemon or supervisor that makes them sees them."""

import os
import signal
import socket
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from crane.base import paths
from crane.base.errors import CraneError
from crane.proxy import drivers
from crane.proxy.settings import Settings
from crane.proxy.usage import Order, Usage
from crane.wire.transport import unix

ORPHAN_SECONDS = 3600.0
FREE_MEMORY_SECONDS = 3.0
MAX_UNANSWERED = 4
"""So that the socket to a worker that is stopped never fills."""

MODULE = "crane.proxy.worker"

# Terminals, systemd and Slurm signal whole groups. Signals are blocked rather than ignored, since
# drivers install handlers of their own. Those for a fault must still run.
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP}
_GROUP_SIGNALS = signal.valid_signals() - _FAULTS


def python_command(module: str, *arguments: str) -> list[str]:
    """Runs a module of this very Crane, whatever the working directory holds."""
    return [sys.executable, "-P", "-m", module, *arguments]


class WorkerHandle(ABC):
    """The line is a socket on which the worker takes notices, and says how it is."""

    pid: int

    def __init__(self, name: str, line: socket.socket | None) -> None:
        self.name = name
        self.path = f"{paths.runtime('workers')}/{name}"
        self.state, self.device_bytes = "arriving", 0
        self.outage, self.absent_seconds = "", 0.0
        """Whether its app is disconnected or unreachable, and for how long it has been."""
        self.usage = Usage()
        self.takes_orders = False
        self._line = line
        self._has_hung_up = False
        self._unanswered = 0

    def _read(self) -> Any:
        from crane.wire.codec import unpack

        assert self._line
        return unpack(unix.receive_packet(self._line, 1 << 20))

    @property
    def takes_notices(self) -> bool:
        return self._line is not None

    def _is_loading(self) -> bool:
        return False

    def _take_packet(self) -> None:
        self.state, self.device_bytes, *more = self._read()
        if more:
            self.outage, self.absent_seconds, *more = more
        if more:
            self.usage, self.takes_orders = Usage.of(more[0]), True
        self._unanswered -= not (more and self.usage.is_unasked)

    @property
    def descriptor(self) -> int | None:
        """It is readable when the worker has something to report."""
        return self._line.fileno() if self._line and not self._has_hung_up else None

    def give(self, order: Order) -> bool:
        from crane.wire.codec import pack

        return self.ask_state(pack({"order": order}))

    def ask_state(self, notice: bytes = b"") -> bool:
        """Never waits. The worker passes a notice on to its app."""
        if self._line and self._unanswered < MAX_UNANSWERED:
            try:
                self._line.sendall(unix.frame(notice))
            except OSError:
                return False
            self._unanswered += 1
            return True
        return False

    def _speaks_within(self, timeout: float) -> bool:
        import select

        assert self._line
        poller = select.poll()
        poller.register(self._line, select.POLLIN)
        return bool(poller.poll(timeout * 1000))

    def collect_state(self, timeout: float) -> None:
        """Updates `state` and `device_bytes`, unless it is slow to say, or still loading."""
        if not self._line:
            return
        try:
            while self._speaks_within(timeout * bool(self._unanswered and not self._is_loading())):
                self._take_packet()
        except (OSError, CraneError):
            self._has_hung_up = True

    @abstractmethod
    def poll(self) -> str | None:
        """None while it runs. Then what it died of, which is nothing if it ended by itself."""

    def _close(self) -> None:
        if self._line:
            self._line.close()
        self._line = None
        paths.remove(self.path)


class Worker(WorkerHandle):
    """It loads its drivers at once, and then waits to be granted. Until then it ends with us."""

    def __init__(
        self,
        libraries: list[str],
        restriction: str = "",
        memory_limit: int = 0,
        quiet: bool = False,
        settings: Settings | None = None,
    ) -> None:
        """Without an app's settings, it inherits ours."""
        ours, theirs = socket.socketpair()
        super().__init__(os.urandom(8).hex(), ours)
        self._devices: list[dict[str, Any]] | None = None
        arguments = self.name, "\n".join(libraries), restriction, str(memory_limit)
        # Anybody can read a command line, so the variables stay out of it.
        others = os.fsdecode(settings._replace(variables={}).encode()) if settings else ""
        with theirs:
            self.pid = os.posix_spawn(
                sys.executable,
                python_command(MODULE, *arguments, others),
                settings.environment() if settings else drivers.environment_without_shim(),
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, theirs.fileno(), 0),
                    (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
                    *([(os.POSIX_SPAWN_DUP2, 1, 2)] if quiet else []),
                ],
                setsigmask=_GROUP_SIGNALS,
            )

    def _is_loading(self) -> bool:
        return self._devices is None

    def _take_packet(self) -> None:
        if self._is_loading():
            self.devices()
        else:
            super()._take_packet()

    def devices(self) -> list[dict[str, Any]]:
        """Waits until it has loaded its drivers."""
        if self._devices is None:
            try:
                self._devices = self._read()
            except ConnectionError as error:
                raise CraneError(
                    "a worker ended while it was loading the OpenCL drivers. Check them with "
                    "clinfo, and leave out a broken one with OCL_ICD_VENDORS."
                ) from error
        return self._devices

    @property
    def has_loaded(self) -> bool:
        return not self._is_loading() or self._speaks_within(0)

    def free_memory(self) -> list[int | None]:
        """Before the grant: see free_memory.py. After an OSError, it is fit only to be killed."""
        if all(device["type"] == "CPU" for device in self.devices()):
            return [None] * len(self.devices())
        assert self._line
        self._line.sendall(b"?")
        if not self._speaks_within(FREE_MEMORY_SECONDS):
            raise TimeoutError("the driver does not say what memory is free")
        return list(self._read())

    def grant(
        self,
        listener: socket.socket | None = None,
        orphan_seconds: float = ORPHAN_SECONDS,
        ledger: Sequence[str] = (),
        **terms: Any,
    ) -> None:
        """Clients may connect as soon as this returns. It takes the listener, which is remote.

        `ledger` is the worker's files there. At the first, a later daemon may open a new line.
        """
        from crane.wire.codec import pack

        assert self._line
        grant = {"path": self.path, "orphan_seconds": orphan_seconds, "ledger": ledger}
        listeners = [unix.listen(self.path), *([listener] if listener else [])]
        try:
            listeners += map(unix.listen, ledger[:1])
            descriptors = [each.fileno() for each in listeners]
            socket.send_fds(self._line, [pack(grant | terms)], descriptors)
        except OSError as error:
            paths.remove(self.path)
            raise CraneError("a worker has ended before its time. Try again.") from error
        finally:
            for each in listeners:
                each.close()

    def reap(self, wait: bool = True) -> int | None:
        """Its exit code, as subprocess gives it, or None if it is still running."""
        pid, status = os.waitpid(self.pid, 0 if wait else os.WNOHANG)
        if not pid:
            return None
        self._close()
        return os.waitstatus_to_exitcode(status)

    def poll(self) -> str | None:
        if not (code := self.reap(wait=False)):
            return None if code is None else ""
        return signal.strsignal(-code) if code < 0 else f"exit status {code}"

    def kill(self) -> None:
        os.kill(self.pid, signal.SIGKILL)
        self.reap()


@contextmanager
def idle_worker(
    libraries: list[str], restriction: str = "", settings: bytes = b""
) -> Iterator[Worker]:
    """A worker that sees what an app with those settings would, so the caller loads no driver."""
    worker = Worker(
        libraries, restriction, settings=Settings.decode(settings) if settings else None
    )
    try:
        yield worker
    finally:
        worker.kill()


def local_devices(
    libraries: list[str], restriction: str = "", settings: bytes = b""
) -> list[dict[str, Any]]:
    with idle_worker(libraries, restriction, settings) as worker:
        return worker.devices()
