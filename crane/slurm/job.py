"""`crane serve` as a Slurm job: it publishes its address, and drains before the job ends.

Depending on the cluster's settings, the signal that warns of a preemption goes to the batch process
or only to the job's steps. So the daemon keeps an idle step, and asks `squeue` when that ends.
Otherwise it asks only rarely, in case the time limit has changed: questions load the controller.
"""

import math
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

from crane.base.errors import CraneError
from crane.base.log import say
from crane.proxy.daemon.server import Daemon, Settings
from crane.slurm import commands
from crane.wire.address import Host

LEAD_SECONDS = 300
"""How long before the time limit the app is told to leave, or a third of the limit if less."""
ABANDONED_SECONDS = 300
"""With no app and no word from a supervisor for this long, the job gives its GPU back."""
POLLS_PER_LOOK = 12
"""While the idle step lives, `squeue` is asked once in this many of the pool's polls."""


class JobDaemon(Daemon):
    # Slurm would kill the workers of a daemon that had ended, so no signal may end it outright.
    DRAIN_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
    WORKERS_OUTLIVE_IT = False

    def __init__(self, poll: float) -> None:
        self._id, self._poll = os.environ["SLURM_JOB_ID"], poll
        self._ends_at: float | None = None
        node = os.environ["SLURMD_NODENAME"]
        address = commands.setting("NodeAddr", "node", node) or node
        kill_wait = float(commands.setting("KillWait", "config") or 30)
        super().__init__(Settings(Host(address, 0), drain_seconds=kill_wait))

    def announce(self) -> None:
        """In the job's comment, which shows at once, where a file on NFS may not."""
        super().announce()
        commands.run("scontrol", "update", f"JobId={self._id}", f"Comment={self.address}")
        threading.Thread(target=self._watch, daemon=True).start()

    def _look(self) -> float:
        """Returns the seconds until the app has to be told to leave."""
        for job in commands.jobs(f"--jobs={self._id}"):
            if job.state == "RUNNING" and job.start and job.end:
                left = job.end - time.time()
                spare = left - min(LEAD_SECONDS, (job.end - job.start) / 3)
                if not job.preempted and spare > 0:
                    return spare
                self._ends_at = time.monotonic() + left
        return math.inf

    def _watch(self) -> None:
        step = None
        with suppress(OSError):
            step = commands.start_idle_step()
        while True:
            # Before the look, so that a step that ends during it is followed by another at once.
            is_watched = step and step.poll() is None
            try:
                wait = min(self._look(), POLLS_PER_LOOK * self._poll)
            except CraneError:  # The controller may be restarting.
                wait = self._poll
            if step and is_watched:
                with suppress(subprocess.TimeoutExpired):
                    step.wait(wait)
            else:
                time.sleep(min(wait, self._poll))

    def tend(self) -> float:
        now = time.monotonic()
        if self._ends_at:
            self.wind_up(self._ends_at - now)
        elif not self.tenants and now > self.asked_at + ABANDONED_SECONDS:
            self.wind_up(0)
        return min(super().tend(), now + min(self._poll, 1))


def main() -> int:
    try:
        JobDaemon(float(sys.argv[1])).serve()
    except CraneError as error:
        say(error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
