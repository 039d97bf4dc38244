"""What a daemon leaves for the next at its address: its apps, and the drains that are in force.

Only one daemon can listen at an address, so each file has one writer. Each worker has an entry,
and a socket on which it accepts a new daemon. It removes both when it ends.
"""

import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import psutil

from crane.base import paths
from crane.base.log import say
from crane.proxy.spawn import MODULE, WorkerHandle
from crane.wire.address import Host
from crane.wire.codec import pack, unpack
from crane.wire.transport import unix


def find_worker(name: str) -> psutil.Process | None:
    """Whoever made it. The process table is right even if the run-time folder has been lost."""
    for process in psutil.process_iter():
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            if process.uids().real == os.getuid() and (MODULE, name) in pairwise(process.cmdline()):
                return process
    return None


def _is_alive(process: psutil.Process) -> bool:
    """The first thread may be a zombie while the others still hold the device."""
    try:
        is_over = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
    except psutil.NoSuchProcess:
        return False
    return process.is_running() and not is_over


class InheritedWorker(WorkerHandle):
    """An earlier daemon's. It is not our child, so its end brings no signal and no status."""

    def __init__(self, name: str, process: psutil.Process, line_path: str) -> None:
        line = None
        with suppress(OSError):
            line = unix.connect(line_path, 1)
            line.settimeout(None)
        super().__init__(name, line)
        self.pid, self._process = process.pid, process
        self.state = "unknown"

    def poll(self) -> str | None:
        if _is_alive(self._process):
            return None
        has_cleaned_up = not os.path.exists(self.path)
        self._close()
        return "" if has_cleaned_up else "the cause is not known"


class Ledger:
    def __init__(self, address: Host) -> None:
        # The run-time folder may outlive a reboot, or be shared with another network namespace.
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        scope = f"{boot} {os.readlink('/proc/self/ns/net')} {address.name}"
        self._prefix = f"{address.port}-{zlib.crc32(scope.encode()):08x}"
        self._address = address
        paths.keep_runtime()

    def _path(self, name: str, kind: str) -> Path:
        return Path(paths.runtime("hosts"), f"{self._prefix}.{name}.{kind}")

    def files_of(self, worker: str) -> list[str]:
        """Its socket, and its entry."""
        return [str(self._path(worker, kind)) for kind in ("socket", "app")]

    def _write(self, path: Path, value: dict[str, Any]) -> None:
        """Only a process must be outlived, so nothing waits for the disk."""
        draft = path.with_suffix(".new")
        try:
            draft.touch(0o600)
            draft.write_bytes(pack(value))
            draft.replace(path)
        except OSError as error:
            say(f"warning: cannot write {path}, which a restart needs: {error.strerror}.")
            draft.unlink(missing_ok=True)

    @staticmethod
    def _read(path: Path) -> dict[str, Any] | None:
        try:
            entry: dict[str, Any] = unpack(path.read_bytes())
        except FileNotFoundError:
            return None
        except (OSError, ValueError) as error:
            say(f"warning: {path} is damaged, and is ignored: {error}.")
            return None
        return entry

    def add(self, worker: str, entry: dict[str, Any]) -> None:
        self._write(self._path(worker, "app"), entry)

    def remove(self, worker: str) -> None:
        for path in self.files_of(worker):
            paths.remove(path)

    def workers(self) -> Iterator[tuple[InheritedWorker, dict[str, Any] | None]]:
        """Those that earlier daemons have left running, each with its entry if it has one."""
        folder = Path(paths.runtime("hosts"))
        listed = {path.name.split(".")[1] for path in folder.glob(f"{self._prefix}.*.app")}
        for name in listed | set(self._unlisted(folder)):
            entry = self._read(self._path(name, "app"))
            if process := find_worker(name):
                yield InheritedWorker(name, process, self.files_of(name)[0]), entry
                continue
            self.remove(name)
            paths.remove(f"{paths.runtime('workers')}/{name}")

    def _unlisted(self, folder: Path) -> Iterator[str]:
        """The first release kept no ledger. Its workers listen where it did, and it made them."""
        for path in Path(paths.runtime("workers")).iterdir():
            if not path.name.isalnum() or any(folder.glob(f"*.{path.name}.app")):
                continue
            with suppress(OSError, psutil.Error):
                with unix.connect(str(path), 1) as connection:
                    maker = unix.peer_pid(connection)
                process = find_worker(path.name)
                if process and process.ppid() != maker and self._listens_here(process):
                    yield path.name

    def _listens_here(self, process: psutil.Process) -> bool:
        return any(
            each.status == psutil.CONN_LISTEN and each.laddr[0] == self._address.name
            for each in process.net_connections("tcp")
        )

    def drain(self, scope: str) -> dict[str, Any] | None:
        return self._read(self._path(scope, "drain"))

    def set_drain(self, scope: str, order: dict[str, Any] | None) -> None:
        if order:
            self._write(self._path(scope, "drain"), order)
        else:
            self._path(scope, "drain").unlink(missing_ok=True)
