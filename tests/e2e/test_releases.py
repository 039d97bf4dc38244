"""What each release stored is used by the present code. The releases are built from the history."""

import os
import subprocess
import sys

import pytest

from tests.drivers import INTEL, POCL
from tests.harness import ROOT, exclusively, wait_until
from tests.harness.checkpoints import CHECKPOINTED, count, end, require_criu, restore
from tests.harness.faults import check, switch_off
from tests.harness.lab import App, Host
from tests.harness.pools import wait_until_at
from tests.harness.protection import OFTEN, order, start_replayed, survive, wait_for_restore_point
from tests.prerequisites import require

RELEASES = ["7a9224a"]
"""Add each new one."""

pytestmark = pytest.mark.long


class Release:
    def __init__(self, lab, folder):
        self._lab, self.command = lab, [folder / "python", "-m", "crane"]

    def crane(self, *arguments, env=None):
        return self._lab.spawn([*self.command, *arguments], env=env).wait().succeeded()

    def start(self, command, *options):
        command = [*self.command, "run", "--name", "app", *options, "--", *command]
        app = self._lab.spawn(command, kind=App)
        app.lab, app.name, app.host = self._lab, "app", "local"
        return app

    def serve(self, driver=POCL):
        command = [*self.command, "serve", "--listen", "tcp://127.0.0.1:0"]
        host = self._lab.spawn(command, driver, kind=Host)
        host.wait_until_listening()
        return host


def build(commit, folder):
    """Its own environment comes first, and takes the other packages from ours."""
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    require(not archive.returncode, f"this clone lacks the commit {commit}")
    source = folder / "source"
    source.mkdir(parents=True)
    subprocess.run(["tar", "x", "-C", source], input=archive.stdout, check=True)
    subprocess.run([sys.executable, "setup.py", "-q", "build_native"], cwd=source, check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    [site] = folder.glob("lib/*/site-packages")
    ours = [path for path in sys.path if path.endswith("site-packages")]
    (site / "release.pth").write_text("\n".join([str(source), *ours]))
    packages = [source / "crane" / name for name in ("", "proxy/", "migrator/")]
    subprocess.run([sys.executable, "-m", "compileall", "-q", *packages], check=True)


@pytest.fixture(params=RELEASES)
def release(request, lab, shared):
    folder = shared / f"release-{request.param}"
    with exclusively(folder):
        if not (folder / "bin/python").exists():
            build(request.param, folder)
    release = Release(lab, folder / "bin")
    where = lab.native([release.command[0], "-c", "import crane; print(crane.__file__)"])
    assert where.startswith(os.fspath(folder))
    return release


def test_its_keys_and_its_trust(lab, release):
    other = {"CRANE_HOME": lab.new_home()}
    key, others_key = (release.crane("key", env=env).stdout.strip() for env in (None, other))
    release.crane("trust", others_key, "--name", "a colleague")
    assert lab.crane("key").succeeded().stdout.strip() == key
    host = lab.serve()
    release.crane("trust", key, "--host", host, env=other)
    assert lab.crane("devices", host, "--json", env=other).json
    assert release.crane("devices", host, "--json", env=other).json


def test_its_program_binary(lab, release):
    command = lab.program("binary_cache", lab.folder / "binary")
    expected = release.start(command).finish()
    saved = (lab.folder / "binary").read_bytes()
    for driver in (POCL, INTEL):
        assert lab.start(command, driver=driver).tour([POCL]) == expected
    assert (lab.folder / "binary").read_bytes() == saved


def test_its_suspended_app(lab, release):
    app = release.start(lab.program("steady", 8))
    app.expect_line("ready")
    release.crane("suspend", "app")
    host = lab.serve(INTEL)
    lab.crane("resume", "app", "--to", host).succeeded()
    check(app)
    lab.crane("migrate", "app", "--to", "local").succeeded()
    switch_off(lab, host)
    check(app)
    app.finish()


def test_its_checkpoint(lab, release):
    require_criu()
    job = release.start(lab.program("whole_job"), "--checkpointable")
    job.expect_line("ready")
    count(job, 1)
    release.crane("checkpoint", "app", lab.folder / "saved")
    assert job.wait().status == CHECKPOINTED

    first, second = lab.serve(INTEL), lab.serve()
    job = restore(lab, lab.folder / "saved", "--on", first)
    count(job, 2)
    # Its shim is still the release's.
    lab.crane("drain", first, "--to", second).succeeded()
    switch_off(lab, first)
    count(job, 3)
    lab.crane("checkpoint", "app", lab.folder / "again").succeeded()
    job.wait()
    job = restore(lab, lab.folder / "again")
    count(job, 4)
    end(job, 4)


def test_its_daemon_and_its_supervisor_beside_the_present_ones(lab, release):
    old, new = release.serve(), lab.serve(INTEL)
    app = release.start(lab.program("steady", 8), "--on", new)
    app.expect_line("ready")
    lab.crane("drain", new, "--to", old).succeeded()
    switch_off(lab, new)
    check(app)
    lab.crane("migrate", "app", "--to", "local").succeeded()
    switch_off(lab, old)
    last = lab.serve()
    lab.crane("drain", "local", "--to", last).succeeded()
    wait_until_at(app, last)
    check(app)
    app.finish()


def test_an_app_on_its_host_is_protected_once_it_has_left(lab, release):
    standby = lab.serve(INTEL)
    app = start_replayed(lab, *OFTEN, "--standby", standby, on=release.serve())
    wait_until(lambda: lab.ps(standby), "the standby")
    assert "too old" in app.stderr and app.listing()["protected"] is False
    app.move(lab.serve())
    for _ in range(2):
        order(app, "s")
        wait_for_restore_point(app)
    assert survive(app) == standby.address
    app.finish()


def test_svm_is_denied_on_its_host_and_the_app_runs_on(lab, release):
    app = lab.start(lab.program("pointers", "none", 0))
    app.expect_line("ready")
    app.move(release.serve())
    assert "denied" in app.finish() and "has none" in app.stderr
