"""Everything that a benchmark found, and the machine that it found it on."""

import json
from dataclasses import asdict, dataclass, field

from crane.bench.comparison import Comparison
from crane.bench.counts import Counts
from crane.bench.devices import Device
from crane.bench.drain import Drain
from crane.bench.machine import Machine
from crane.bench.migration import Migration
from crane.bench.overheads import Overheads
from crane.bench.protection import Protection
from crane.bench.sharing import Sharing


@dataclass
class Results:
    device: Device
    runs: int
    scale: float | None = None
    machine: Machine = field(default_factory=Machine)
    comparisons: dict[str, Comparison] = field(default_factory=dict)
    floors: dict[str, list[float]] = field(default_factory=dict)
    counts: dict[str, Counts] = field(default_factory=dict)
    overheads: Overheads | None = None
    migration: Migration | None = None
    drain: Drain | None = None
    protection: Protection | None = None
    sharing: Sharing | None = None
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
