"""Saving a whole job."""

import os
from dataclasses import dataclass, field

from crane.apps import registry
from crane.apps.supervisor import supervisor_at
from crane.base.errors import CraneError
from crane.criu import trial


@dataclass(frozen=True)
class CheckpointReport:
    folder: str
    bytes: int
    total_ms: float
    running: bool
    warnings: list[str] = field(default_factory=list)


def _supervisor_of(app: str) -> str:
    """A job can be saved before its first OpenCL call too."""
    if supervisor := registry.supervisor_called(app):
        return supervisor
    status = registry.require(registry.find_apps(app)[0].name).status
    assert status
    return status.config.supervisor


def checkpoint(
    app: str | int, folder: str | os.PathLike[str], *, leave_running: bool = False
) -> CheckpointReport:
    """Saves a job that was started as checkpointable, and ends it. If this raises, it runs on."""
    supervisor, where = _supervisor_of(str(app)), os.path.abspath(folder)
    criu = trial.require_criu()
    try:
        report = supervisor_at(supervisor, None).checkpoint(
            folder=where, criu=criu, leave_running=leave_running
        )
    except OSError as error:
        raise CraneError(
            f"cannot checkpoint {app}: its `crane run` is gone. If `crane ps` shows it as "
            "suspended, run `crane resume`."
        ) from error
    return CheckpointReport(**report, running=leave_running)
