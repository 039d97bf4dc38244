"""A temporary Crane home, and the daemons and programs that run in it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import psutil

from crane import loader
from crane.base.errors import CraneError
from crane.bench.devices import INDEX_VARIABLE, PLATFORM_VARIABLE, Device
from crane.bench.process import TIME_LIMIT, Process

CRANE = (sys.executable, "-m", "crane")


def module_command(name: str, *arguments: object) -> list[str]:
    return [sys.executable, "-m", name, *map(str, arguments)]


def cpu_seconds(processes: Sequence[psutil.Process]) -> float:
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total += times.user + times.system
    return total


def _exit_on_signal(number: int, _frame: object) -> NoReturn:
    raise SystemExit(128 + number)


@dataclass(frozen=True)
class Finished:
    seconds: float
    stdout: str


@dataclass(frozen=True)
class Daemon:
    process: Process
    port: int
    host: str

    @property
    def address(self) -> str:
        return f"tcp://{self.host}:{self.port}"


class Sandbox:
    """Leaving the `with` block, also on TERM or HUP, ends what was started and removes the home."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self._cleanup = ExitStack()
        self._started: list[Process] = []
        self.folder = Path(
            self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="crane-"))
        )
        self.environment = {
            # Mesa hides this device unless asked, and it is often the only second driver.
            "RUSTICL_ENABLE": "llvmpipe",
            # numpy's idle BLAS threads spin at start-up, on cores that a CPU device needs.
            "OPENBLAS_NUM_THREADS": "1",
            **{k: v for k, v in os.environ.items() if k not in (PLATFORM_VARIABLE, INDEX_VARIABLE)},
            **loader.variables(),
            **(environment or {}),
            "CRANE_HOME": str(self.folder / "home"),
        }

    def __enter__(self) -> "Sandbox":
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) == signal.SIG_DFL:
                    signal.signal(number, _exit_on_signal)
                    self._cleanup.callback(signal.signal, number, signal.SIG_DFL)
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def start(
        self,
        command: Sequence[str],
        environment: Mapping[str, str] | None = None,
        stdout: int = subprocess.PIPE,
    ) -> Process:
        """Start something that runs in the background until it ends or is killed."""
        if shutil.which("setpriv"):  # Then it ends even if we get no chance to clean up.
            command = ["setpriv", "--pdeathsig", "KILL", *command]
        process = Process(command, {**self.environment, **(environment or {})}, stdout=stdout)
        self._started.append(self._cleanup.enter_context(process))
        return process

    def run(
        self,
        command: Sequence[str],
        environment: Mapping[str, str] | None = None,
        time_limit: float = TIME_LIMIT,
        stdin: int = subprocess.DEVNULL,
    ) -> Finished:
        """Run a command to its end, which must be a good one, and time it."""
        environment = {**self.environment, **(environment or {})}
        # A pipe would stay open, and the clock running, for as long as any descendant held it.
        with tempfile.TemporaryFile("w+", errors="replace") as stdout:
            started = time.perf_counter()
            with Process(command, environment, stdin, stdout) as process:
                process.wait(time_limit)
                seconds = time.perf_counter() - started
            stdout.seek(0)
            return Finished(seconds, stdout.read())

    def serve(
        self,
        device: Device | None,
        options: Sequence[str] = (),
        host: str = "127.0.0.1",
        prefix: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
    ) -> Daemon:
        where = ["--listen", f"tcp://{host}:0", "--device", str(device.number) if device else "0"]
        process = self.start([*prefix, *CRANE, "serve", *where, *options], environment)
        while not (line := process.read_line(60)).startswith("listening on "):
            pass
        return Daemon(process, int(line.rpartition(":")[2]), host)

    def migrate(self, app: str, to: Daemon, options: Sequence[str] = ()) -> dict[str, Any]:
        command = [*CRANE, "migrate", app, "--to", to.address, "--json", *options]
        report: dict[str, Any] = json.loads(self.run(command).stdout)
        return report

    def devices(self) -> list[Device]:
        """Crane's devices, each matched with the same one as a native program sees it."""
        listed = json.loads(self.run([*CRANE, "devices", "--json"]).stdout)
        unmatched = (
            json.loads(self.run(module_command("crane.bench.probe")).stdout) if listed else []
        )
        devices = []
        for entry in listed:
            identity = entry["platform"].strip(), entry["name"].strip()
            native = next((n for n in unmatched if (n["platform"], n["name"]) == identity), None)
            if native:
                unmatched.remove(native)
                fields = {key: entry[key] for key in ("number", "type", "memory_bytes")}
                devices.append(Device(**fields, **native))
        if listed and not devices:
            raise CraneError("pyopencl finds none of the devices that `crane devices` lists.")
        return devices

    def settle(self) -> None:
        """Give the background a moment to go quiet.

        A daemon readies its next worker after a run, and the following run must not pay for that.
        """
        for _ in range(50):
            background = [member for process in self._started for member in process.family()]
            before = cpu_seconds(background)
            time.sleep(0.04)
            if cpu_seconds(background) == before:
                return
