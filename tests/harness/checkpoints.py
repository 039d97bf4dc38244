"""Jobs that CRIU saves and restores."""

import os
import shutil

from tests.drivers import POCL
from tests.harness.lab import CRANE, App
from tests.harness.process import wait_until
from tests.prerequisites import TOOLS, require, require_installed

CHECKPOINTED = 75


def require_criu():
    require_installed(shutil.which("criu", path=f"{TOOLS}/criu/bin:/usr/sbin"), "CRIU")
    require(os.geteuid() == 0, "CRIU takes root")


def start_job(lab, *options, program="whole_job", **where):
    require_criu()
    job = lab.start(lab.program(program), "--checkpointable", *options, **where)
    job.expect_line("ready")
    return job


def restore(lab, folder, *options, name="app", driver=POCL, env=None):
    job = lab.spawn([*CRANE, "restore", folder, "--name", name, *options], driver, env, App)
    job.lab, job.name = lab, name
    return job


def count(job, expected):
    """The job checks all of its state, and says how many times it has done so."""
    job.go_on()
    job.expect_line(f"sound {expected}")


def end(job, lines):
    result = job.wait()
    assert (result.status, result.stdout.splitlines()[-1]) == (lines, "ok"), result.stderr


def wait_until_running(job):
    wait_until(lambda: (job.listing() or {}).get("state") == "running", f"{job.name} to run")
