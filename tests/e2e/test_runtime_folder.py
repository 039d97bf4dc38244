"""With no CRANE_HOME, a job stays within reach as its user logs in and out."""

import fcntl
import os
import shutil
from pathlib import Path

import pytest

from tests.harness import sampled
from tests.harness.faults import check
from tests.harness.lab import App
from tests.harness.namespaces import SmallDisk


class Machine:
    """Its /tmp/crane-UID is the test's own."""

    def __init__(self, lab):
        self.disk = SmallDisk(lab, Path(f"/tmp/crane-{os.geteuid()}"), "16m")
        self.session = lab.home / "session"
        self._lab = lab
        self._env = {"CRANE_HOME": "", "XDG_RUNTIME_DIR": self.session, "CRANE_TEST_STOPS": 1}
        self._env |= {"XDG_CONFIG_HOME": lab.home, "XDG_STATE_HOME": lab.home}

    def start(self):
        command = ["run", "--name", "app", "--", *self._lab.program("steady", 1, "idle")]
        app = self.disk.spawn(*command, env=self._env, kind=App)
        app.expect_line("ready")
        return app

    def crane(self, *arguments):
        return self.disk.crane(*arguments, env=self._env)


@pytest.mark.parametrize("change", sampled(["login", "logout"], "login"))
def test_a_job_outlasts_a_change_of_session(lab, change):
    machine = Machine(lab)
    if change == "logout":
        machine.session.mkdir(0o700)
    app = machine.start()
    shutil.rmtree(machine.session) if change == "logout" else machine.session.mkdir(0o700)
    assert [each["name"] for each in machine.crane("ps", "--json").json] == ["app"]
    machine.crane("suspend", "app").succeeded()
    machine.crane("resume", "app").succeeded()
    check(app)
    app.finish()


@pytest.mark.long
def test_the_first_releases_folder_stays_in_use(lab):
    machine = Machine(lab)
    (machine.session / "crane").mkdir(0o700, parents=True)
    app = machine.start()
    assert (machine.session / "crane/apps/app").is_socket()
    app.finish()


@pytest.mark.long
def test_a_job_locks_its_folder_against_the_cleaning_of_tmp(lab):
    machine = Machine(lab)
    app = machine.start()
    folder = os.open(machine.disk.from_outside, os.O_RDONLY)
    try:
        with pytest.raises(BlockingIOError):
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
    finally:
        os.close(folder)
    app.finish()
