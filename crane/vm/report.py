"""What the move of a VM tells of itself, while it runs and afterwards."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from crane.vm.protocol import GuestApp


class News(NamedTuple):
    step: int
    """1 to 3, or 0 outside them."""
    activity: str
    size: int = 0
    left: int = 0
    rate: float = 0.0
    expected_pause: float | None = None


Listener = Callable[[News], None]


@dataclass
class Step:
    """For the apps' steps: the longest pause of any, and the sum of their bytes."""

    number: int
    destination: str
    pause_ms: float | None = 0.0
    total_ms: float = 0.0
    bytes_sent: int = 0
    apps: list[dict[str, Any]] = field(default_factory=list)

    def include(self, app: GuestApp, report: dict[str, Any]) -> None:
        self.apps.append({"name": app.name, "user": app.user, **report})
        self.pause_ms = max(self.pause_ms or 0.0, report["pause_ms"])
        self.bytes_sent += report["bytes_sent"]

    def as_json(self) -> dict[str, Any]:
        fields = dict(vars(self))
        return {"step": fields.pop("number"), "to": fields.pop("destination"), **fields}


@dataclass
class Report:
    source: str
    destination: str
    total_ms: float = 0.0
    steps: list[Step] = field(default_factory=list)
    """Without those that an earlier try had completed."""
    left_alone: list[GuestApp] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        return {
            "from": self.source,
            "to": self.destination,
            "total_ms": self.total_ms,
            "steps": [step.as_json() for step in self.steps],
            "left_alone": [
                {"name": app.name, "user": app.user, "where": app.where, "host": app.host}
                for app in self.left_alone
            ],
        }
