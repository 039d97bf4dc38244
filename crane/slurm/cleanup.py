"""Cancels a killed supervisor's jobs: pending ones now, the rest when the app ends."""

import os
import re
import select
import sys
from contextlib import suppress

from crane.base import paths
from crane.base.errors import CraneError
from crane.slurm import commands
from crane.wire.transport import unix


def _processes(run: str) -> list[int]:
    """As pidfds. A process that is stopped still has its socket."""
    folder, found = paths.runtime("apps"), []
    for name in os.listdir(folder):
        if re.fullmatch(rf"{re.escape(run)}(\.\d+)?", name):
            with suppress(OSError), unix.connect(f"{folder}/{name}", 1) as control:
                found.append(os.pidfd_open(unix.peer_pid(control)))
    return found


def main(job_name: str, run: str) -> None:
    processes = _processes(run)
    with suppress(CraneError):
        commands.cancel_all(job_name, "--state=PENDING")
    for process in processes:
        select.select([process], [], [])
    with suppress(CraneError):
        commands.cancel_all(job_name)


if __name__ == "__main__":
    main(*sys.argv[1:])
