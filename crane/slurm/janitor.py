"""Cancels the jobs of a keeper that was killed: pending ones now, the rest when the app ends."""

import os
import sys
import time
from contextlib import suppress

from crane.errors import CraneError
from crane.migrator import apps
from crane.slurm import commands
from crane.wire import paths, unix


def main(job_name: str, run: str) -> None:
    with suppress(CraneError):
        commands.cancel_all(job_name, "--state=PENDING")
    with suppress(CraneError):
        sockets = [app.path for app in apps.find_apps(run)]
        # Another `crane run` may take the name once this app has gone.
        keeper = os.path.join(paths.runtime("keepers"), run)
        while any(map(unix.is_served, sockets)) and not unix.is_served(keeper):
            time.sleep(1)
    with suppress(CraneError):
        commands.cancel_all(job_name)


if __name__ == "__main__":
    main(*sys.argv[1:])
