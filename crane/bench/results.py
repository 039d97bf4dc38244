"""Everything that a benchmark found, and the machine that it found it on."""

import json
import os
import platform
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import psutil

from crane import __version__
from crane.bench.comparison import Comparison
from crane.bench.devices import Device
from crane.bench.drain import Drain
from crane.bench.migration import Migration
from crane.bench.overheads import Overheads


def _processor() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


@dataclass(frozen=True)
class Machine:
    processor: str = field(default_factory=_processor)
    cores: int = field(default_factory=lambda: len(os.sched_getaffinity(0)))
    memory_bytes: int = field(default_factory=lambda: psutil.virtual_memory().total)
    load_at_start: float = field(default_factory=lambda: os.getloadavg()[0])
    system: str = field(default_factory=platform.platform)
    python: str = field(default_factory=platform.python_version)
    crane: str = __version__
    date: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))


@dataclass
class Results:
    device: Device
    runs: int
    scale: float | None = None
    machine: Machine = field(default_factory=Machine)
    comparisons: dict[str, Comparison] = field(default_factory=dict)
    overheads: Overheads | None = None
    migration: Migration | None = None
    drain: Drain | None = None
    failed_parts: dict[str, str] = field(default_factory=dict)

    def failures(self) -> dict[str, str]:
        of_routes = {
            f"{subject}, {route}": reason
            for comparison in self.comparisons.values()
            for subject, reasons in comparison.failures.items()
            for route, reason in reasons.items()
        }
        return self.failed_parts | of_routes | (self.migration.failures if self.migration else {})

    def to_json(self) -> str:
        return json.dumps(asdict(self))
