"""Emptying a host of four busy apps of different sizes, onto two others."""

import json
import time
from contextlib import ExitStack
from dataclasses import dataclass

from crane.base.errors import CraneError
from crane.bench.devices import Device
from crane.bench.progress import Progress
from crane.bench.routes import over_tcp
from crane.bench.sandbox import CRANE, Sandbox, module_command
from crane.bench.statistics import longest_gap

SHARES = {"large": 8, "medium": 4, "small": 2, "tiny": 1}


@dataclass(frozen=True)
class Drained:
    name: str
    state_bytes: int
    longest_gap_seconds: float
    pause_ms: float


@dataclass(frozen=True)
class Drain:
    seconds: float
    """From the order until the last worker has ended."""
    apps: list[Drained]


def measure_drain(
    sandbox: Sandbox, first: Device, second: Device, full: bool, progress: Progress
) -> Drain:
    """Each app rewrites 8 MiB without a break, and checks its state once the source is killed."""
    progress.expect(1)
    progress.begin("four apps")
    sizes = {name: share * (64 << 20 if full else 16 << 20) for name, share in SHARES.items()}
    with ExitStack() as cleanup:
        source, *others = hosts = [sandbox.serve(device) for device in (first, second, first)]
        for host in hosts:
            cleanup.enter_context(host.process)
        apps = {}
        for name, size in sizes.items():
            holder = module_command("crane.bench.holder", "hot", size)
            command = [*over_tcp(source.address, "--name", name), *holder]
            apps[name] = app = cleanup.enter_context(sandbox.start(command))
            while app.read_line() != "ready":
                pass
        started = time.monotonic()
        order = ["--to", ",".join(host.address for host in others), "--deadline", "5min", "--json"]
        report = json.loads(sandbox.run([*CRANE, "drain", source.address, *order]).stdout)
        ended = time.monotonic()
        source.process.kill()
        if unmoved := [fate for fate in report["apps"] if fate["fate"] != "moved"]:
            raise CraneError(f"{unmoved[0]['name']} did not move: {unmoved[0]['detail']}.")
        for app in apps.values():
            app.close_input()
        gaps = {
            name: longest_gap(json.loads(app.read_line()), started, ended)
            for name, app in apps.items()
        }
        for app in apps.values():
            app.wait()
    return Drain(
        report["total_ms"] / 1000,
        [
            Drained(a["name"], sizes[a["name"]], gaps[a["name"]], a["pause_ms"])
            for a in report["apps"]
        ],
    )
