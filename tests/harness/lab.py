"""One test's hosts and apps, with a CRANE_HOME of their own."""

import contextlib
import itertools
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.drivers import POCL
from tests.harness.process import (
    PATIENCE,
    Process,
    adopt_orphans,
    command_line,
    is_alive,
    kill,
    reap,
    wait_until,
)
from tests.harness.programs import command_for
from tests.prerequisites import TOOLS

CRANE = [sys.executable, "-m", "crane"]
LOCAL = "local"
ROUTES = {
    "shm": [],
    "zmq": ["--transport", "zmq"],
    "direct": ["--direct"],
    "tls": ["--transport", "tls"],
}
"""The options of `crane run` that choose each route."""

_SKIPPED = 77


class Host(Process):
    """A `crane serve`. As an argument of a command it stands for its address."""

    address = None

    def __str__(self):
        return self.address or super().__str__()

    def wait_until_listening(self):
        line = self.read_line()
        assert line and line.startswith("listening on tcp://127.0.0.1:"), self.stderr
        self.address = line.split()[-1]

    def wait_until_idle(self):
        wait_until(lambda: len(self.workers()) <= 1, f"{self} to keep only its spare worker")

    def shut_down(self):
        self.signal(signal.SIGTERM)
        return self.wait()


class App(Process):
    """A `crane run`, so its own pid is the supervisor's. Lab.start() sets the attributes."""

    lab = name = host = None

    def next_stop(self):
        """Waits for the program's next stop and gives its label, or None if it has ended."""
        while (line := self.read_line()) is not None:
            if line.startswith("stop "):
                return line.removeprefix("stop ")
        return None

    def each_stop(self):
        while label := self.next_stop():
            yield label
            self.go_on()

    def go_on(self):
        self.write("\n")

    def listing(self):
        """Its line of `crane ps`, or None."""
        return next((entry for entry in self.lab.ps() if entry["name"] == self.name), None)

    def program(self):
        """The process that uses OpenCL."""
        return psutil.Process(self.listing()["pid"])

    def start_migration(self, to, *options, env=None):
        return self.lab.spawn([*CRANE, "migrate", self.name, "--to", to, *options], env=env)

    def migrate(self, to, *options, env=None):
        """Only runs the command, which may fail."""
        return self.start_migration(to, *options, env=env).wait()

    def move(self, to, *options):
        """Migrates, and kills the source. The report is the result's `json`."""
        local_workers = self.workers()
        result = self.migrate(to, "--json", *options).succeeded()
        if self.host == LOCAL:
            kill(local_workers)
        elif self.host is not to:
            self.host.kill()
        self.host = to
        return result

    def tour(self, drivers, env=None):
        """At each stop, moves to a new host with the next of `drivers`. Gives the output."""
        start, upcoming = self.host, itertools.cycle(drivers)
        for _ in self.each_stop():
            self.move(self.lab.serve(next(upcoming), env=env))
        output = self.finish()
        assert self.host is not start, "the program never stopped"
        self.host.kill()
        return output

    def finish(self, patience=PATIENCE):
        """Runs to a good end, and gives the output without the stops."""
        lines = self.wait(patience).succeeded().stdout.splitlines(keepends=True)
        return "".join(line for line in lines if not line.startswith("stop "))


class Lab:
    def __init__(self, folder, shared):
        adopt_orphans(True)
        self.folder = folder
        self._shared = self._caches = shared
        self._strangers = set(psutil.Process().children(recursive=True))
        self._started = []
        # Not under `folder`, whose path may be longer than a socket's can be.
        self._homes = Path(tempfile.mkdtemp(prefix="crane-"))
        self.home = self.new_home()
        self.as_user = []
        """The words that precede each `crane`, to run it as somebody else."""

    def new_home(self):
        """A CRANE_HOME for another user or machine."""
        return Path(tempfile.mkdtemp(dir=self._homes))

    def use_cold_caches(self):
        self._caches = self.folder

    def environment(self, driver=POCL, env=None):
        return {
            **os.environ,
            **driver.environment(self.folder, cache=self._caches / f"cache-{driver}"),
            "CRANE_HOME": str(self.home),
            "PATH": f"{TOOLS}/criu/bin:{os.environ['PATH']}",
            **{name: str(value) for name, value in (env or {}).items()},
        }

    def program(self, name, *arguments, cflags=()):
        """The command for tests/programs/NAME.c, or for a NAME that ends in .py."""
        return [*command_for(name, cflags, self._shared), *map(str, arguments)]

    def spawn(self, command, driver=POCL, env=None, kind=Process):
        command = [*self.as_user, *command] if command[: len(CRANE)] == CRANE else command
        log = self.folder / f"process-{len(self._started)}"
        self._started.append(kind(command, self.environment(driver, env), log))
        return self._started[-1]

    def native(self, command, driver=POCL, env=None):
        """The output without Crane. Skips the test if the driver lacks what the program needs."""
        result = self.spawn(command, driver, env).wait()
        if result.status == _SKIPPED:
            pytest.skip(f"{driver}: {result.stderr.strip()}")
        return result.succeeded().stdout

    def crane(self, *arguments, driver=POCL, env=None):
        return self.spawn([*CRANE, *arguments], driver, env).wait()

    def ps(self, *host):
        return self.crane("ps", *host, "--json").json

    def serve(self, driver=POCL, *options, env=None):
        command = [*CRANE, "serve", "--listen", "tcp://127.0.0.1:0", *options]
        host = self.spawn(command, driver, env, Host)
        host.wait_until_listening()
        return host

    def start(self, command, *options, on=LOCAL, driver=POCL, name="app", env=None):
        """Runs a program under Crane, with its stops on. `driver` is what `local` has."""
        place = [] if on == LOCAL else ["--on", on]
        command = [*CRANE, "run", "--name", name, *place, *options, "--", *command]
        app = self.spawn(command, driver, {"CRANE_TEST_STOPS": 1, **(env or {})}, App)
        app.lab, app.name, app.host = self, name, on
        return app

    def processes(self):
        """Whatever this test has started that is still alive, orphans included."""
        descendants = set(psutil.Process().children(recursive=True)) - self._strangers
        return list(filter(is_alive, descendants))

    def run_time_files(self):
        return [
            path
            for kind in ("apps", "keepers", "workers", "jobs")
            for path in self.home.glob(f"run/{kind}/*")
        ]

    def expect_nothing_left(self):
        """For tests in which everything ended normally. Shuts down the hosts."""
        for process in self._started:
            if isinstance(process, Host):
                process.shut_down()
        self._expect_no_processes()
        assert self.run_time_files() == []

    def close(self):
        """Ends what the test left running. Whatever outlives its parent by itself is a leak."""
        try:
            for process in self._started:
                process.kill()
                # pytest shows this only when the test has failed.
                print(f"$ {' '.join(process.command)}\n{process.stderr[-4000:]}", end="")
            self._expect_no_processes()
        finally:
            kill(self.processes())
            reap(set(psutil.Process().children()) - self._strangers)
            adopt_orphans(False)
            shutil.rmtree(self._homes)
        assert not any("Traceback" in process.stderr for process in self._started)

    def _expect_no_processes(self):
        with contextlib.suppress(AssertionError):
            wait_until(lambda: not self.processes(), "orphans to end", patience=20)
        assert [command_line(process) for process in self.processes()] == []
