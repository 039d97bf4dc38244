"""A checkpointable job's processes: starting them or restoring them, and having them saved."""

import json
import os
import re
import shutil
import signal
import socket
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from crane import child
from crane.base import paths
from crane.base.errors import CraneError
from crane.criu import cpu, engine, trial
from crane.criu.manifest import Manifest
from crane.criu.streams import Streams
from crane.proxy.drivers import PRELOAD, SHIM
from crane.proxy.spawn import python_command

SUPERVISOR_LINK = "keeper"
"""The shims in released checkpoints look for this name."""


def _pid_of(pidfd: int) -> int:
    found = re.search(r"^Pid:\s*(-?\d+)", Path(f"/proc/self/fdinfo/{pidfd}").read_text(), re.M)
    os.close(pidfd)
    return int(found[1]) if found else -1


def _has_criu() -> bool:
    with suppress(CraneError):
        return bool(trial.require_criu())
    return False


class Tree:
    """The job knows its supervisor only by one folder, its mailbox, which a restore replaces."""

    def __init__(self, supervisor: str, restored: Manifest | None) -> None:
        self._folder = Path(paths.runtime("jobs"), os.urandom(8).hex())
        self.mailbox = Path(restored.mailbox) if restored else self._folder
        """As the job sees it."""
        self._real_mailbox = self._folder / self.mailbox.name if restored else self._folder
        self._real_mailbox.mkdir(0o700, parents=True)
        (self._real_mailbox / SUPERVISOR_LINK).symlink_to(supervisor)
        child.write_vendors(str(self._real_mailbox))
        os.mkfifo(self._real_mailbox / "wake", 0o600)
        self.libraries = restored.libraries if restored else os.path.dirname(paths.library(SHIM))
        self._wake: int | None = None
        self.streams = Streams()
        self.pid = self.own_pid = 0
        """The job's first process, as we number it and as it does."""
        self._init: int | None = None

    def start(
        self, command: Sequence[str], drivers: list[str], options: str, mask: set[int]
    ) -> int:
        """Returns the pid of a child that ends as the job does."""
        variables = child.environment(
            f"{self.mailbox}/{SUPERVISOR_LINK}", drivers, options, str(self.mailbox)
        )
        # Otherwise it has been warned that it cannot be saved.
        if os.geteuid() and _has_criu():
            return self._start_init({"command": command, "variables": variables, "mask": [*mask]})
        self.pid = self.own_pid = child.start(command, variables, mask, self.streams.theirs)
        self.streams.relay()
        return self.pid

    def restore(self, manifest: Manifest, images: Path) -> int:
        """The same. The shims are left detached."""
        order = {"criu": engine.find(), "images": str(images), "pid": manifest.pid}
        order |= {"cover": str(self._folder), "covered": str(self.mailbox.parent)}
        order |= {"libraries": self.libraries, "pipes": manifest.pipes}
        self.hold_shims()
        return self._start_init(order)

    def _start_init(self, order: dict[str, Any]) -> int:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with ours:
            with theirs, open(os.memfd_create("order"), "w") as file:
                json.dump(order, file)
                file.seek(0)
                # By way of high numbers, since ours may be among those that they are to get.
                given = [*self.streams.theirs, file.fileno()]
                moves = [(fd, 100 + n) for n, fd in enumerate(given)]
                moves += [(theirs.fileno(), 0), *((100 + n, 3 + n) for n in range(len(given)))]
                command = python_command("crane.criu.init")
                actions: list[tuple[int, ...]] = [(os.POSIX_SPAWN_DUP2, *move) for move in moves]
                actions += [(os.POSIX_SPAWN_CLOSE, 100 + n) for n in range(len(given))]
                pid = os.posix_spawn(
                    command[0], command, os.environ, file_actions=actions, setsid=True
                )
            packet, pidfds, *_ = socket.recv_fds(ours, 1 << 16, 2)
        news = json.loads(packet or "{}")
        if not pidfds:
            os.waitpid(pid, 0)
            error = CraneError(news.get("problem", "the job's first process ended without a word."))
            error.exit_status = news.get("status", 1)
            raise error
        self.pid, self._init = map(_pid_of, pidfds)
        self.own_pid = news["pid"]
        self.streams.relay()
        return pid

    def hold_shims(self) -> str:
        """Returns the FIFO on which detached shims wait. It ends when we let go of it, or die."""
        if self._wake is None:
            self._wake = os.open(self._real_mailbox / "wake", os.O_RDWR)
        return f"{self.mailbox}/wake"

    def release_shims(self) -> None:
        if self._wake is not None:
            os.close(self._wake)
        self._wake = None

    def dump(self, criu: str, images: Path, stop: bool) -> None:
        root = f"/proc/{self._init}/root" if self._init else ""
        for name in (SHIM, "libcrane-bridge.so"):
            shutil.copy(f"{root}{self.libraries}/{name}", images)
        with suppress(FileNotFoundError):  # A job from an earlier release has none.
            shutil.copy(f"{root}{self.libraries}/{PRELOAD}", images)
        cpu.record(images)
        engine.dump(criu, self.own_pid, images, stop, self._init)

    def _state(self) -> str:
        with suppress(psutil.NoSuchProcess):
            if self.pid > 0:
                return str(psutil.Process(self.pid).status())
        return psutil.STATUS_ZOMBIE

    def is_alive(self) -> bool:
        return self._state() != psutil.STATUS_ZOMBIE

    def is_stopped(self) -> bool:
        return self._state() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)

    def has(self, pid: int) -> bool:
        with suppress(psutil.NoSuchProcess):
            return self.pid in (pid, *(parent.pid for parent in psutil.Process(pid).parents()))
        return False

    def signal_all(self, number: signal.Signals) -> None:
        with suppress(psutil.NoSuchProcess, ValueError):
            root = psutil.Process(self.pid)
            for process in [*root.children(recursive=True), root]:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(number)

    def close(self) -> None:
        self.streams.finish()
        shutil.rmtree(self._folder, ignore_errors=True)
