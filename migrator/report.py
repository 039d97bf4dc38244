"""What a move tells of itself, while it runs and afterwards."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

from crane.base.log import debug


@dataclass
class Progress:
    phase: str = "check"
    round: int = 0
    bytes_in_round: int = 0
    bytes_left: int = 0
    rate: float = 0.0
    expected_pause: float | None = None
    throttle: int = 0
    destination: str = ""
    """Set once that host has granted a worker."""
    app: str = ""
    waiting_for: str = ""
    """In a suspend, what keeps the app from pausing: `kernels` or a `build`."""
    needs_source: bool = True
    """False while a replay could finish the move without it. To cancel could then lose the app."""


Listener = Callable[[Progress], None]

OBSTACLES = {
    "kernels": "a kernel of its is still running",
    "build": "it is building a program, which cannot be interrupted",
}
"""Each value of `Progress.waiting_for`, as a drain reports it."""

FORCED = "forced: "
"""Begins the warning that takes the place of a refusal."""


@dataclass(frozen=True)
class Choice:
    """A device of the pool, and why the app was put there or was not."""

    host: str
    device: str | None
    price: float | None
    speed: float | None
    free_bytes: int | None
    chosen: bool
    reason: str


@dataclass
class Report:
    source: str
    destination: str
    device: str = ""
    pause_ms: float = 0.0
    total_ms: float = 0.0
    bytes_sent: int = 0
    rounds: int = 0
    phases_ms: dict[str, float] = field(default_factory=dict)
    path: str = "relayed"
    compressed: bool = False
    throttle: int = 0
    dry_run: bool = False
    warnings: list[str] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)
    method: str = ""
    """How a move sent the hot memory: `pause`, `replay`, or `replay-dropped`."""
    longest_stall_ms: float | None = None
    work_lost_ms: float | None = None

    def as_json(self) -> dict[str, Any]:
        fields = asdict(self)
        return {"from": fields.pop("source"), "to": fields.pop("destination"), **fields}

    def include(self, other: "Report") -> None:
        """Adds the move of another process of the same app."""
        if self.source == self.destination:
            self.source = other.source
        self.pause_ms = max(self.pause_ms, other.pause_ms)
        if other.longest_stall_ms is not None and other.work_lost_ms is not None:
            self.longest_stall_ms = max(self.longest_stall_ms or 0, other.longest_stall_ms)
            self.work_lost_ms = max(self.work_lost_ms or 0, other.work_lost_ms)
        self.method = max(self.method, other.method)
        self.total_ms += other.total_ms
        self.bytes_sent += other.bytes_sent
        self.rounds = max(self.rounds, other.rounds)
        self.throttle = max(self.throttle, other.throttle)
        self.choices += other.choices
        self.compressed |= other.compressed
        self.warnings = list(dict.fromkeys(self.warnings + other.warnings))
        for phase, spent in other.phases_ms.items():
            self.phases_ms[phase] = self.phases_ms.get(phase, 0) + spent


class Meter:
    """Times the phases, and keeps a listener informed."""

    def __init__(self, listener: Listener | None, app: str = "") -> None:
        self.progress = Progress(app=app)
        self._listener = listener
        self._started = time.monotonic()
        self._nanoseconds: Counter[str] = Counter()

    def update(self, **changes: Any) -> None:
        for name, value in changes.items():
            setattr(self.progress, name, value)
        if self._listener:
            self._listener(self.progress)

    def begin_round(self, size: int) -> None:
        self.update(round=self.progress.round + 1, bytes_in_round=size, bytes_left=size)

    def announce(self, phase: str) -> None:
        self.update(phase=phase)
        debug(f"a move is in its {phase} phase, after {self.progress.round} rounds")

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        self.announce(name)
        with self.timed(name):
            yield

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        """Counts towards a phase, and tells the listener nothing."""
        started = time.monotonic_ns()
        try:
            yield
        finally:
            self._nanoseconds[name] += time.monotonic_ns() - started

    def complete(self, report: Report, pause: float) -> Report:
        report.pause_ms = round(pause * 1e3, 3)
        report.total_ms = round((time.monotonic() - self._started) * 1e3, 3)
        report.rounds = self.progress.round
        report.phases_ms = {
            name: round(spent / 1e6, 3) for name, spent in self._nanoseconds.items()
        }
        return report
