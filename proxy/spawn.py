"""Worker processes, as the daemon or keeper that makes them sees them."""

import os
import signal
import socket
import sys
from contextlib import suppress
from itertools import pairwise
from typing import Any

from crane.errors import CraneError
from crane.proxy import drivers
from crane.proxy.settings import Settings
from crane.wire import paths, unix

ORPHAN_SECONDS = 3600.0
MAX_UNANSWERED = 4
"""So that the socket to a worker that is stopped never fills."""

_MODULE = "crane.proxy.worker"

# Terminals, systemd and Slurm signal whole groups. Signals are blocked rather than ignored, since
# drivers install handlers of their own. Those for a fault must still run.
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP}
_GROUP_SIGNALS = signal.valid_signals() - _FAULTS


def python_command(module: str, *arguments: str) -> list[str]:
    """Runs a module of this very Crane, whatever the working directory holds."""
    return [sys.executable, "-P", "-m", module, *arguments]


def find_worker(name: str) -> int | None:
    """Its pid, whoever made it. The process table is right even if the run-time folder is lost."""
    import psutil

    for process in psutil.process_iter(["uids"]):
        with suppress(psutil.NoSuchProcess):
            is_ours = process.info["uids"] and process.info["uids"].real == os.getuid()
            if is_ours and (_MODULE, name) in pairwise(process.cmdline()):
                return process.pid
    return None


class Worker:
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
        self.name = os.urandom(8).hex()
        self.path = f"{paths.runtime('workers')}/{self.name}"
        self.line, theirs = socket.socketpair()
        self._devices: list[dict[str, Any]] | None = None
        self._unanswered = 0
        self.state, self.device_bytes = "arriving", 0
        arguments = self.name, "\n".join(libraries), restriction, str(memory_limit)
        # Anybody can read a command line, so the variables stay out of it.
        others = os.fsdecode(settings._replace(variables={}).encode()) if settings else ""
        with theirs:
            self.pid = os.posix_spawn(
                sys.executable,
                python_command(_MODULE, *arguments, others),
                settings.environment() if settings else drivers.environment_without_shim(),
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, theirs.fileno(), 0),
                    (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
                    *([(os.POSIX_SPAWN_DUP2, 1, 2)] if quiet else []),
                ],
                setsigmask=_GROUP_SIGNALS,
            )

    def _read(self) -> Any:
        from crane.wire.codec import unpack

        return unpack(unix.receive_packet(self.line, 1 << 20))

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

    def grant(
        self,
        listener: socket.socket | None = None,
        orphan_seconds: float = ORPHAN_SECONDS,
        **zmq_settings: Any,
    ) -> None:
        """Clients may connect as soon as this returns. It takes the listener, which is ZeroMQ's."""
        from crane.wire.codec import pack

        terms = {"path": self.path, "orphan_seconds": orphan_seconds, **zmq_settings}
        listeners = [unix.listen(self.path), *([listener] if listener else [])]
        try:
            socket.send_fds(self.line, [pack(terms)], [each.fileno() for each in listeners])
        except OSError as error:
            paths.remove(self.path)
            raise CraneError("a worker has ended before its time. Try again.") from error
        finally:
            for each in listeners:
                each.close()

    def ask_state(self, notice: bytes = b"") -> None:
        """Never waits. The worker passes a notice on to its app."""
        if self._unanswered < MAX_UNANSWERED:
            try:
                self.line.sendall(unix.frame(notice))
            except OSError:
                return
            self._unanswered += 1

    def collect_state(self, timeout: float) -> None:
        """Updates `state` and `device_bytes`, unless it is slow to say, or still loading."""
        import select

        poller = select.poll()
        poller.register(self.line, select.POLLIN)
        try:
            while self._unanswered and poller.poll(timeout * 1000 if self._devices else 0):
                if self._devices is None:
                    self.devices()
                    continue
                self.state, self.device_bytes = self._read()
                self._unanswered -= 1
        except (OSError, CraneError):
            return

    def reap(self, wait: bool = True) -> int | None:
        """Its exit code, as subprocess gives it, or None if it is still running."""
        pid, status = os.waitpid(self.pid, 0 if wait else os.WNOHANG)
        if not pid:
            return None
        self.line.close()
        paths.remove(self.path)
        return os.waitstatus_to_exitcode(status)

    def kill(self) -> None:
        os.kill(self.pid, signal.SIGKILL)
        self.reap()


def local_devices(
    libraries: list[str], restriction: str = "", settings: bytes = b""
) -> list[dict[str, Any]]:
    """As an app with those settings would see them. No driver is loaded in the caller."""
    worker = Worker(
        libraries, restriction, settings=Settings.decode(settings) if settings else None
    )
    try:
        return worker.devices()
    finally:
        worker.kill()
