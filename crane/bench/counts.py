"""What a call costs in things that can be counted, and that a noisy machine does not change."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from crane.base.paths import library
from crane.bench.progress import Progress
from crane.bench.routes import TRANSPORTS, Route, simulated_environment, simulated_routes
from crane.bench.sandbox import CRANE, Sandbox
from crane.bench.subjects import calls_command

CALLS = 1000
TRANSFERS, TRANSFER_SIZE = 8, 16 << 20


@dataclass(frozen=True)
class Counts:
    """For the app and all that serves it, on the simulated device and with no spinning."""

    wake_ups: float
    system_calls: float | None
    """These two are for a blocking read of 4 bytes. System calls need strace."""
    copies: float
    """Of each byte that is written or read. The driver makes one, and the kernel's are left out."""


def _increase(
    sandbox: Sandbox,
    route: Route,
    what: str,
    count: int,
    read: Callable[[Sequence[psutil.Process]], int],
) -> int:
    command = [*route.prefix, *calls_command("repeat"), what, str(count)]
    with sandbox.start(command, route.environment) as app:
        app.read_line()
        sandbox.settle()
        involved = app.family() + (route.server.family() if route.server else [])
        before = read(involved)
        app.write_line()
        app.read_line()
        increase = read(involved) - before
        app.close_input()
        app.wait()
    return increase


def _sleeps(processes: Sequence[psutil.Process]) -> int:
    return sum(
        int(status.read_text().partition("\nvoluntary_ctxt_switches:")[2].split()[0])
        for process in processes
        for status in Path(f"/proc/{process.pid}/task").glob("*/status")
    )


def _system_calls(sandbox: Sandbox, route: Route) -> float | None:
    """strace follows only its own descendants, so the worker is a local one on every route."""
    if not shutil.which("strace"):
        return None
    if transport := TRANSPORTS.get(route.name):
        route = replace(route, prefix=[*CRANE, "run", "--transport", transport, "--"])
    summary, totals = sandbox.folder / "strace", []
    for count in (0, CALLS):
        tracer = ["strace", "--follow-forks", "-c", "--summary-columns=calls", "-o", str(summary)]
        command = [*tracer, *route.prefix, *calls_command("repeat"), "read", str(count)]
        sandbox.run(command, route.environment)
        totals.append(int(summary.read_text().split()[-2]))
    return max(0, totals[1] - totals[0]) / CALLS


def measure_counts(sandbox: Sandbox, names: Sequence[str], progress: Progress) -> dict[str, Counts]:
    total = sandbox.folder / "copies"
    total.write_bytes(bytes(8))
    environment = simulated_environment(sandbox) | {
        "CRANE_DISABLE": "spin",
        "CRANE_BENCH_COPIES": str(total),
        "LD_PRELOAD": library("libcrane-copies.so"),
    }
    routes = simulated_routes(sandbox, [name for name in names if name != "control"], environment)
    progress.expect(len(routes))

    def copied(_: object) -> int:
        return int.from_bytes(total.read_bytes(), "little")

    counts = {}
    for route in routes:
        progress.begin(route.name)
        counts[route.name] = Counts(
            _increase(sandbox, route, "read", CALLS, _sleeps) / CALLS,
            _system_calls(sandbox, route),
            _increase(sandbox, route, "transfer", TRANSFERS, copied)
            / (2 * TRANSFERS * TRANSFER_SIZE),
        )
    return counts
