"""The bundled programs, as subjects of a comparison."""

import json
from pathlib import Path
from typing import Any

from crane.base.errors import CraneError
from crane.bench.comparison import Reading, Subject
from crane.bench.sandbox import Finished, module_command

CALLS_PROGRAM = Path(__file__).parent.parent / "lib" / "crane-calls"


def calls_command(mode: str) -> list[str]:
    if not CALLS_PROGRAM.exists():
        raise CraneError(f"{CALLS_PROGRAM} is missing. Install Crane again to build it.")
    return [str(CALLS_PROGRAM), mode]


def report_of(finished: Finished) -> dict[str, Any]:
    """The JSON on the last line. Some drivers print things of their own before it."""
    try:
        report: dict[str, Any] = json.loads(finished.stdout.splitlines()[-1])
    except (IndexError, ValueError):
        raise CraneError(f"a program printed {finished.stdout[-200:]!r}, not its report") from None
    return report


def calls_subject(mode: str) -> Subject:
    """A mode of calls.c, which takes its own times. The answer is the device that it ran on."""

    def read(finished: Finished) -> Reading:
        report = report_of(finished)
        return Reading(report["seconds"], report["device"])

    return Subject(mode, calls_command(mode), read)


def workload_subject(name: str, scale: float) -> Subject:
    """A workload, timed from outside so that start-up and exit count."""

    def read(finished: Finished) -> Reading:
        report = report_of(finished)
        return Reading({name: finished.seconds}, report["device"], report["notes"])

    command = module_command("crane.bench.workloads", name, "--scale")
    return Subject(name, [*command, str(scale)], read, warm_up=[*command, "0"])
