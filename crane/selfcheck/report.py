"""What a self-test found."""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum

from crane.bench.devices import Device
from crane.bench.machine import Machine


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    DRIVER = "driver"
    """It fails without Crane too."""
    REFUSED = "refused"
    """Crane declined a move for a reason that it named, and the program still ended well."""
    SKIPPED = "skipped"
    """The device lacks what the program is about."""
    UNTRIED = "untried"
    """Time ran out first."""


@dataclass(frozen=True)
class Case:
    check: str
    program: str
    outcome: Outcome
    detail: str = ""
    seconds: float = 0


@dataclass(frozen=True)
class SelftestReport:
    passed: bool
    """No case failed under Crane, and some passed."""
    device: Device
    other_devices: list[Device]
    machine: Machine
    seconds: float
    cases: list[Case]


def describe(report: SelftestReport) -> str:
    device, width = report.device, max(len(case.check) for case in report.cases)
    lines = [f"{device.name} ({device.driver} {device.driver_version})"]
    lines += [f"device {other.number} is {other.name}" for other in report.other_devices]
    lines += ["", "CHECK".ljust(width) + "".join(f"{kind.upper():>9}" for kind in Outcome)]
    for check in dict.fromkeys(case.check for case in report.cases):
        counts = Counter(case.outcome for case in report.cases if case.check == check)
        lines.append(check.ljust(width) + "".join(f"{counts[kind] or '-':>9}" for kind in Outcome))

    notes = [
        f"{case.program} fails without Crane too: {case.detail}"
        for case in report.cases
        if case.outcome == Outcome.DRIVER and case.detail
    ]
    notes += [
        f"{case.program} FAILED ({case.check}): {case.detail}"
        for case in report.cases
        if case.outcome == Outcome.FAILED
    ]
    if any(case.outcome == Outcome.REFUSED for case in report.cases):
        notes.append("--json gives the reason for each refusal.")
    if any(case.outcome == Outcome.UNTRIED for case in report.cases):
        notes.append("To try every case, allow more time, as with --time 2h.")
    return "\n".join([*lines, *[""] * bool(notes), *notes])
