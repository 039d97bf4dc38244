"""Slurm's command line, which is the one interface that every cluster has."""

import os
import re
import select
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

from crane.base.errors import CraneError, printable
from crane.proxy.drivers import environment_without_shim

PATIENCE_SECONDS = 60

# A user's defaults that would hide jobs, ask for confirmation, block, or multiply the job.
_UNWELCOME = ("SQUEUE_", "SCANCEL_", "SBATCH_WAIT", "SBATCH_ARRAY", "SBATCH_SIGNAL")
_COLUMNS = ("JobID", "State", "NodeList", "StartTime", "EndTime", "PreemptTime", "Comment")


class Job(NamedTuple):
    id: str
    state: str
    node: str
    start: float | None
    end: float | None
    preempted: bool
    comment: str


def _environment() -> dict[str, str]:
    given = environment_without_shim().items()
    kept = {name: value for name, value in given if not name.startswith(_UNWELCOME)}
    return kept | {"SLURM_TIME_FORMAT": "%s"}


def run(*command: str, script: str = "") -> str:
    try:
        result = subprocess.run(
            command,
            input=script,
            env=_environment(),
            capture_output=True,
            errors="surrogateescape",
            timeout=PATIENCE_SECONDS,
            start_new_session=True,
        )
    except FileNotFoundError:
        raise CraneError(
            f"Slurm's {command[0]} is not on the PATH. Run Crane where you would submit a job."
        ) from None
    except subprocess.TimeoutExpired:
        raise CraneError(f"{command[0]} does not answer. Check Slurm with `sinfo`.") from None
    if result.returncode:
        raise CraneError(f"Slurm refused: {printable(' '.join(result.stderr.split()))}")
    return result.stdout


def _time(text: str) -> float | None:
    return float(text) if text.isdecimal() else None


def jobs(selection: str) -> list[Job]:
    """Those that are pending, running or on their way out."""
    layout = ",".join(f"{column}:|" for column in _COLUMNS)
    found = []
    for line in run("squeue", "--noheader", "--all", selection, f"--Format={layout}").splitlines():
        id, state, node, start, end, preempted, comment, *_ = map(str.strip, line.split("|"))
        found.append(
            Job(id, state, node, _time(start), _time(end), bool(_time(preempted)), comment)
        )
    return found


def submit(options: Sequence[str], script: str) -> str:
    return run("sbatch", "--parsable", *options, script=script).strip().partition(";")[0]


def start_idle_step() -> subprocess.Popen[bytes]:
    """Inside a job. Returns once the step can be signalled, or has failed. It ends with us."""
    step = subprocess.Popen(
        ["srun", "--overlap", "--gres=none", "--mpi=none", "sh", "-c", "echo; read -r _"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=_environment(),
    )
    assert step.stdout
    select.select([step.stdout], [], [], PATIENCE_SECONDS)
    return step


def cancel_all(name: str, *filters: str) -> None:
    run("scancel", f"--name={name}", f"--user={os.getuid()}", *filters)


def setting(name: str, *subject: str) -> str | None:
    """A value from `scontrol show`."""
    found = re.search(rf"\b{name}\s*=\s*(\S+)", run("scontrol", "show", *subject))
    return found and found[1]
