"""What an app notices of a restore point and of a recovery, and what its journal holds."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

import psutil

from crane.apps.control import Control, Status
from crane.base.errors import CraneError
from crane.bench.devices import Device
from crane.bench.holder import HOT_BYTES
from crane.bench.process import TIME_LIMIT, Process
from crane.bench.sandbox import CRANE, Sandbox, module_command
from crane.bench.statistics import longest_gap

NAME = "bench-protected"
POINTS = 5
POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Stall:
    rewritten_bytes: int
    usual_gap_seconds: float
    longest_gap_seconds: list[float]
    """Between two iterations, for each restore point after the first."""
    copy_seconds: float
    """Natively, of the rewritten bytes into new buffers on the device."""


@dataclass(frozen=True)
class Recovery:
    stall_seconds: float
    replayed_seconds: float
    """From the restore point until the death. The app computes without a break."""


@dataclass(frozen=True)
class Protection:
    state_bytes: int
    stalls: list[Stall]
    recovery: Recovery
    added_rss_bytes: int


def _start(sandbox: Sandbox, pattern: str, size: int, *options: str) -> Process:
    holder = module_command("crane.bench.holder", pattern, size)
    app = sandbox.start([*CRANE, "run", "--name", NAME, *options, "--", *holder])
    while app.read_line() != "ready":
        pass
    return app


def _finish(app: Process) -> list[float]:
    app.close_input()
    moments: list[float] = json.loads(app.read_line())
    app.wait()
    return moments


def _status(sandbox: Sandbox) -> Status:
    with Control(f"{sandbox.environment['CRANE_HOME']}/run/apps/{NAME}") as control:
        return control.status()


def _await_restore_point(sandbox: Sandbox) -> tuple[float, float]:
    """When the next one was marked, and when it had been saved."""
    before, deadline = _status(sandbox).journal, time.monotonic() + TIME_LIMIT
    while before and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
        if (now := _status(sandbox).journal) and now.restore_point != before.restore_point:
            return time.monotonic() - now.age, time.monotonic()
    raise CraneError("the app gets no restore point. Free some space for temporary files.")


def _stall(sandbox: Sandbox, device: Device, pattern: str, size: int) -> Stall:
    options = "--device", str(device.number), "--protect-every", "1s" if pattern == "hot" else "8s"
    with _start(sandbox, pattern, size, *options) as app:
        _await_restore_point(sandbox)
        spans = [_await_restore_point(sandbox) for _ in range(POINTS)]
        moments = _finish(app)
    rewritten = HOT_BYTES if pattern == "hot" else size
    copy = module_command("crane.bench.device_copy", rewritten)
    return Stall(
        rewritten,
        median(b - a for a, b in pairwise(moments)),
        [longest_gap(moments, marked - POLL_SECONDS, saved) for marked, saved in spans],
        float(sandbox.run(copy, device.native_environment).stdout.split()[-1]),
    )


def _recovery(sandbox: Sandbox, device: Device, size: int) -> Recovery:
    """The source shares memory with the app, which therefore knows of its death at once."""
    source, standby = sandbox.serve(device), sandbox.serve(device)
    options = "--on", source.address, "--standby", standby.address, "--protect-every", "4s"
    with source.process, standby.process, _start(sandbox, "hot", size, *options) as app:
        for _ in range(3):
            marked, _ = _await_restore_point(sandbox)
        time.sleep(max(0, marked + 2 - time.monotonic()))
        killed = time.monotonic()
        source.process.kill()
        while (now := _status(sandbox)).location.host == source.address:
            if now.state in ("lost", "waiting"):
                raise CraneError(f"after its worker's death, the app is {now.state}.")
            time.sleep(POLL_SECONDS)
        time.sleep(0.5)
        if now.location.host != standby.address:
            raise CraneError("the app has not recovered on its standby.")
        return Recovery(longest_gap(_finish(app), killed, time.monotonic()), killed - marked)


def _peak_memory(sandbox: Sandbox, device: Device, *options: str) -> int:
    """Of a workload that writes several times what the journal keeps in memory."""
    workload = module_command("crane.bench.workloads", "transfer", "--scale", 0.25)
    command = [*CRANE, "run", "--device", str(device.number), *options, "--", *workload]
    peak = 0
    with sandbox.start(command) as run:
        while (family := run.family())[0].status() != psutil.STATUS_ZOMBIE:
            for member in family:
                with suppress(psutil.Error):
                    if member.cmdline() == workload:
                        peak = max(peak, member.memory_info().rss)
            time.sleep(POLL_SECONDS)
        run.wait()
    return peak


def measure_protection(sandbox: Sandbox, device: Device, full: bool) -> Protection:
    size = 1 << 30 if full else 128 << 20
    return Protection(
        size,
        [_stall(sandbox, device, pattern, size) for pattern in ("hot", "everything")],
        _recovery(sandbox, device, size),
        _peak_memory(sandbox, device, "--protect-every", "1d") - _peak_memory(sandbox, device),
    )
