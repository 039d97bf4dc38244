"""Protected apps, and the deaths of their workers."""

import re

from tests.drivers import POCL
from tests.harness.faults import status
from tests.harness.lab import App
from tests.harness.process import command_line, kill, wait_until

RECOVERED = r"(?m)^crane: \S+ lost its worker on .*, and has recovered on .*"
NEVER = ["--protect-every", "1d"]
OFTEN = ["--protect-every", "0.1s"]


def recoveries(app):
    return re.findall(RECOVERED, app.stderr)


def start_replayed(lab, *options, **where):
    app = lab.start(lab.program("replayed"), *options, **where)
    app.expect_line("ready")
    return app


def order(app, orders):
    """Gives what its kernels have printed."""
    lines = []
    for each in orders:
        app.write(each)
        while (line := app.read_line()) != "done":
            assert line is not None, app.stderr
            lines.append(line)
    return lines


def workers_called(lab, name):
    return [process for process in lab.processes() if name in command_line(process).split()]


def kill_worker(app):
    """Gives its name."""
    name = status(app).location.worker
    workers = workers_called(app.lab, name)
    assert workers
    kill(workers)
    return name


def wait_until_recovered(app, worker):
    """Gives the new host."""

    def new_host():
        assert app.running, app.stderr
        now = status(app)
        return now.state == "running" and now.location.worker != worker and now.location.host

    return wait_until(new_host, f"{app.name} to recover")


def survive(app):
    return wait_until_recovered(app, kill_worker(app))


def wait_for_restore_point(app):
    """One that holds all that an idle app has done."""
    wait_until(lambda: (now := status(app).journal) and not now.size, "a restore point")


def start_with_deaths(lab, command, every, model, points, pool, driver=POCL, env=None):
    """Its worker is killed after every so many calls. See tests/programs/kill_workers.py."""
    options = ["--protect", "--pool", ",".join(map(str, pool)), "--migrate-every", every]
    killer = lab.program("kill_workers.py", model, points, "run", "--name", "app", *options)
    app = lab.spawn([*killer, "--", *command], driver, env, App)
    app.lab, app.name = lab, "app"
    return app
