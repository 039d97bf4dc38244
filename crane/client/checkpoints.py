"""Saving a whole job."""

import os
from dataclasses import dataclass, field

from crane.criu import engine
from crane.errors import CraneError
from crane.migrator import apps
from crane.migrator.workers import ask_keeper


@dataclass(frozen=True)
class CheckpointReport:
    folder: str
    bytes: int
    total_ms: float
    running: bool
    warnings: list[str] = field(default_factory=list)


def _keeper_of(app: str) -> str:
    """A job can be saved before its first OpenCL call too."""
    if keeper := apps.keeper_called(app):
        return keeper
    status = apps.require(apps.find_apps(app)[0].name).status
    assert status
    return status.origin.keeper


def checkpoint(
    app: str | int, folder: str | os.PathLike[str], *, leave_running: bool = False
) -> CheckpointReport:
    """Saves a job that was started as checkpointable, and ends it. If this raises, it runs on."""
    keeper, where = _keeper_of(str(app)), os.path.abspath(folder)
    order = {"folder": where, "criu": engine.find(), "leave_running": leave_running}
    try:
        report = ask_keeper(keeper, "checkpoint", None, **order)
    except OSError as error:
        raise CraneError(
            f"cannot checkpoint {app}: its `crane run` is gone. If `crane ps` shows it as "
            "suspended, run `crane resume`."
        ) from error
    return CheckpointReport(**report, running=leave_running)
