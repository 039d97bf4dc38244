"""What Crane costs apart from a program's work: start-up, idling, memory and a distant link."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import psutil

from crane.bench.comparison import order_of_round
from crane.bench.devices import Device
from crane.bench.distance import serve_through_relays
from crane.bench.progress import Progress
from crane.bench.routes import Route, over_tcp
from crane.bench.sandbox import Sandbox, cpu_seconds
from crane.bench.statistics import Ratio, ratio
from crane.bench.subjects import calls_command, report_of

IDLE_SECONDS = 2
DELAY_SECONDS = 0.001


@dataclass(frozen=True)
class Footprint:
    start_up_seconds: float
    """The median time of running `true`."""
    idle_cpu_share: float
    """Of one core, for the app and all that serves it."""
    added_rss_bytes: int
    """What using OpenCL adds to the app: the driver where that is loaded, or else the shim."""


@dataclass(frozen=True)
class Latency:
    """100,000 small writes and launches over TCP, through a relay with and without a delay."""

    delay_each_way_seconds: float
    seconds_without: list[float]
    seconds_with: list[float]
    ratio: Ratio


@dataclass(frozen=True)
class Overheads:
    footprints: dict[str, Footprint]
    latency: Latency | None


def measure_overheads(
    sandbox: Sandbox, device: Device, routes: Sequence[Route], runs: int, progress: Progress
) -> Overheads:
    routes = [route for route in routes if route.name != "control"]
    remote = any(route.name == "tcp" for route in routes)
    progress.expect(len(routes) + 2 * runs * remote)
    with sandbox.start(calls_command("bare")) as bare:
        bare_rss = psutil.Process(int(bare.read_line())).memory_info().rss

    footprints = {}
    for route in routes:
        progress.begin(f"start-up and idling, {route.name}")
        start_up = median(_start_up(sandbox, route) for _ in range(3 * runs))
        cpu_share, rss = _idle(sandbox, route)
        footprints[route.name] = Footprint(start_up, cpu_share, rss - bare_rss)
    return Overheads(footprints, _latency(sandbox, device, runs, progress) if remote else None)


def _start_up(sandbox: Sandbox, route: Route) -> float:
    sandbox.settle()
    return sandbox.run([*route.prefix, "true"], route.environment).seconds


def _idle(sandbox: Sandbox, route: Route) -> tuple[float, int]:
    with sandbox.start([*route.prefix, *calls_command("idle")], route.environment) as app:
        rss = psutil.Process(int(app.read_line())).memory_info().rss
        sandbox.settle()
        involved = app.family() + (route.server.family() if route.server else [])
        before = cpu_seconds(involved)
        time.sleep(IDLE_SECONDS)
        used = max(0, cpu_seconds(involved) - before)
        app.close_input()
        app.wait()
    return used / IDLE_SECONDS, rss


def _latency(sandbox: Sandbox, device: Device, runs: int, progress: Progress) -> Latency:
    relays = {0.0: "127.0.0.2", DELAY_SECONDS: "127.0.0.3"}
    seconds: dict[float, list[float]] = {delay: [] for delay in relays}
    with serve_through_relays(sandbox, device, relays) as daemon:
        for run in range(runs):
            for delay in order_of_round(list(relays), run):
                progress.begin(f"a link with {delay * 1000:g} ms of delay")
                sandbox.settle()
                prefix = over_tcp(f"tcp://{relays[delay]}:{daemon.port}")
                report = report_of(sandbox.run([*prefix, *calls_command("stream")]))
                seconds[delay].append(report["seconds"]["stream"])
    without, delayed = seconds.values()
    return Latency(DELAY_SECONDS, without, delayed, ratio(list(zip(delayed, without, strict=True))))
