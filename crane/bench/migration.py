"""Moving an app between two daemons over TCP, and what the app notices of it."""

import json
import tempfile
import time
from bisect import bisect
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median
from typing import Any

import psutil

from crane.base.errors import CraneError
from crane.base.units import format_size
from crane.bench.devices import Device
from crane.bench.distance import serve_through_relays
from crane.bench.progress import Progress
from crane.bench.routes import over_tcp
from crane.bench.sandbox import Daemon, Sandbox, module_command
from crane.bench.statistics import longest_gap

MARGIN_SECONDS = 0.5
"""How long the app is watched before a move and after it."""
TIMELINE_POINTS = 80
SLOW_LINK = 100e6
SMALL_BUFFER = 4096
DISTANCE = 0.02
_CACHE_VARIABLES = ("XDG_CACHE_HOME", "POCL_CACHE_DIR", "MESA_SHADER_CACHE_DIR", "CUDA_CACHE_PATH")


@dataclass(frozen=True)
class Plan:
    case: str
    pattern: str
    """See holder.py."""
    state_bytes: int
    source: Device
    destination: Device
    live: bool
    bandwidth: float = 0
    """The cap on the copy, in bytes a second."""
    delay_seconds: float = 0
    """Each way, between the app and its source."""

    @property
    def way(self) -> str:
        if self.source != self.destination and self.source.driver == self.destination.driver:
            return f"device {self.source.number} → device {self.destination.number}"
        return f"{self.source.driver} → {self.destination.driver}"

    def __str__(self) -> str:
        mode = "live" if self.live else "stop-and-copy"
        return f"{self.case}, {format_size(self.state_bytes)}, {self.way}, {mode}"


@dataclass(frozen=True)
class Experience:
    """A move as the app saw it."""

    longest_gap_seconds: float
    usual_gap_seconds: float
    """The median iteration before the move."""
    move_seconds: float
    throughput: list[tuple[float, float]]
    """Iterations a second, against seconds since `crane migrate` was started."""
    work_lost_seconds: float
    """How far it has fallen behind its earlier pace by the move's end, whatever the cause."""


@dataclass(frozen=True)
class Move:
    plan: Plan
    report: dict[str, Any]
    """What `crane migrate --json` printed."""
    sent_per_state: float
    state_bytes_per_second: float
    """Over the whole move, preparation included."""
    app: Experience | None
    """An idle app sees nothing."""


@dataclass(frozen=True)
class Migration:
    moves: list[Move]
    failures: dict[str, str]
    skipped: dict[str, str]


def plan_moves(first: Device, second: Device, cases: Collection[str], full: bool) -> list[Plan]:
    size = 1 << 30 if full else 64 << 20
    table = [
        *([("hot", "hot", size // 4)] if full else []),  # A third point for the chart.
        ("hot", "hot", size),
        ("hot-large", "hot", 4 * size),
        ("scattered", "scattered", size),
        ("everything", "everything", size),
        ("idle", "idle", max(size, 256 << 20)),  # Less would measure only the preparation.
    ]
    ways = [(first, second), (second, first)] if full and first != second else [(first, second)]
    plans = [
        Plan(case, pattern, state_bytes, source, destination, True)
        for case, pattern, state_bytes in table
        for source, destination in ways
    ]
    buffers = 10_000 if full else 1000
    plans += [
        # Only the same model replays, and another would hide a stall in its own speed of launches.
        Plan("slow-link", "everything", size, first, first, True, bandwidth=SLOW_LINK),
        Plan("many", "many", buffers * SMALL_BUFFER, first, first, True),
        Plan("many-idle", "many-idle", 10 * buffers * SMALL_BUFFER, first, first, True),
        Plan("far", "hot", max(size // 4, 64 << 20), first, second, True, delay_seconds=DISTANCE),
    ]
    return [
        replace(plan, live=live)
        for plan in plans
        if plan.case in cases
        for live in ([True] if plan.pattern == "idle" else [True, False])
    ]


def measure_moves(sandbox: Sandbox, plans: Sequence[Plan], progress: Progress) -> Migration:
    result = Migration([], {}, {})
    progress.expect(len(plans))
    for plan in plans:
        progress.begin(str(plan))
        if reason := _lack_of_room(plan):
            result.skipped[str(plan)] = reason
            continue
        # The idle case is there for the copy's rate, which a cold compile would only blur.
        cache = tempfile.mkdtemp(prefix="cache-", dir=sandbox.folder)
        cold = dict.fromkeys(_CACHE_VARIABLES, cache) if plan.pattern != "idle" else None
        try:
            with _serve_source(sandbox, plan) as source:
                destination = sandbox.serve(plan.destination, environment=cold)
                with destination.process:
                    result.moves.append(measure_move(sandbox, plan, source, destination))
        except CraneError as error:
            result.failures[str(plan)] = str(error)
    return result


@contextmanager
def _serve_source(sandbox: Sandbox, plan: Plan) -> Iterator[Daemon]:
    if plan.delay_seconds:
        relay = "127.0.0.2"
        with serve_through_relays(sandbox, plan.source, {plan.delay_seconds: relay}) as daemon:
            yield replace(daemon, host=relay)
    else:
        daemon = sandbox.serve(plan.source)
        with daemon.process:
            yield daemon


def _lack_of_room(plan: Plan) -> str | None:
    ends = plan.source, plan.destination
    for device in ends:
        room = device.largest_allocation if plan.pattern == "scattered" else device.memory_bytes
        # Two daemons on one device hold a copy each.
        if plan.state_bytes > min(room, device.memory_bytes // ends.count(device)):
            return f"{device.name} has no room for it"
    copies_in_ram = sum("cpu" in device.type.lower() for device in ends)
    if copies_in_ram * plan.state_bytes * 1.2 > psutil.virtual_memory().available:
        return "this machine has too little free memory"
    return None


def measure_move(sandbox: Sandbox, plan: Plan, source: Daemon, destination: Daemon) -> Move:
    """Start the app, move it, kill the source, and have the app check its state."""
    name = f"bench-{source.process.pid}"
    holder = module_command("crane.bench.holder", plan.pattern, plan.state_bytes)
    options = [] if plan.live else ["--stop-and-copy"]
    options += ["--bandwidth", f"{plan.bandwidth:.0f}B/s"] if plan.bandwidth else []
    with sandbox.start([*over_tcp(source.address, "--name", name), *holder]) as app:
        while app.read_line() != "ready":
            pass
        # The longer lead lets the source finish readying its next worker.
        time.sleep(2 * MARGIN_SECONDS)
        started = time.monotonic()
        report = sandbox.migrate(name, destination, options)
        ended = time.monotonic()
        time.sleep(MARGIN_SECONDS)
        source.process.kill()
        app.close_input()
        moments = json.loads(app.read_line())
        app.wait()
    return Move(
        plan,
        report,
        report["bytes_sent"] / plan.state_bytes,
        plan.state_bytes / (report["total_ms"] / 1000),
        None if plan.pattern == "idle" else _experience(moments, started, ended),
    )


def _experience(moments: Sequence[float], started: float, ended: float) -> Experience:
    first, last = started - MARGIN_SECONDS, ended + MARGIN_SECONDS
    before = moments[: max(2, bisect(moments, started))]
    usual = median(b - a for a, b in pairwise(before))

    # Averaging over whole iterations, not fixed windows, draws a stall at its true length.
    window = (last - first) / TIMELINE_POINTS
    throughput = []
    opened = max(0, bisect(moments, first) - 1)
    for index in range(opened + 1, min(len(moments), bisect(moments, last) + 1)):
        if moments[index] - moments[index - 1] >= window and index - 1 > opened:
            throughput.append(_point(moments, opened, index - 1, started))
            opened = index - 1
        if moments[index] - moments[opened] >= window:
            throughput.append(_point(moments, opened, index, started))
            opened = index
    during = moments[len(before) - 1 : bisect(moments, ended) + 1]
    lost = max(0, during[-1] - during[0] - usual * (len(during) - 1))
    return Experience(longest_gap(moments, started, last), usual, ended - started, throughput, lost)


def _point(moments: Sequence[float], opened: int, closed: int, zero: float) -> tuple[float, float]:
    return moments[closed] - zero, (closed - opened) / (moments[closed] - moments[opened])
