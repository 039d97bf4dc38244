"""The public Python interface."""

import inspect
import json
import os
import subprocess
from dataclasses import fields, is_dataclass

import pytest

import crane
from tests.drivers import INTEL, POCL_SMALL
from tests.harness import ROOT
from tests.harness.checkpoints import CHECKPOINTED, require_criu
from tests.harness.faults import switch_off

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


@pytest.fixture(autouse=True)
def in_the_lab(lab, monkeypatch):
    for name, value in lab.environment(env={"CRANE_TEST_STOPS": 1}).items():
        if os.environ.get(name) != value:
            monkeypatch.setenv(name, value)


class Impatient(Exception):
    pass


def test_an_app_is_launched_moved_suspended_and_drained(lab):
    source, destination = lab.serve(), lab.serve(INTEL)
    with crane.launch(lab.program("steady", 8), on=source.address, **PIPES) as job:
        job.wait_until_running()
        assert job.stdout.readline() == "ready\n"
        with pytest.raises(crane.CraneError, match="is running"):
            crane.launch(["true"], name=job.name)

        def give_up(now):
            if now.phase == "pause":
                raise Impatient

        with pytest.raises(Impatient):
            crane.migrate(job.name, destination.address, progress=give_up)
        [app] = crane.list_apps()
        assert (app.name, app.state, app.host) == (job.name, "running", source.address)

        seen = []
        report = crane.migrate(app.pid, destination.address, bandwidth=1e9, progress=seen.append)
        switch_off(lab, source)
        assert (report.source, report.destination) == (source.address, destination.address)
        assert list(dict.fromkeys(now.phase for now in seen)) == list(report.phases_ms)
        assert {now.app for now in seen} == {job.name}
        assert [device.apps for device in crane.list_devices(destination.address)] == [1]

        assert crane.suspend(job.name, file=lab.folder / "saved").destination.endswith("saved")
        with pytest.raises(crane.Unreachable):
            crane.resume(job.name, source.address)
        crane.resume(job.name)
        [fate] = crane.drain(destination.address, to=["local"], deadline=100).apps
        assert (fate.name, fate.fate, fate.to) == (job.name, "moved", "local")
        destination.kill()
        assert job.communicate()[0] == "ok\n"


def test_each_kind_of_failure_has_its_exception(lab):
    with crane.launch(lab.program("needs", "work_group"), **PIPES) as job:
        assert job.stdout.readline().startswith("stop")
        with pytest.raises(crane.DoesNotFit, match="work-groups"):
            crane.migrate(job.name, lab.serve(POCL_SMALL).address)
        with pytest.raises(crane.UsageError):
            crane.migrate(job.name, "local", max_pause=-1)
        job.communicate()
    assert job.returncode == 0
    with pytest.raises(crane.UsageError):
        crane.launch("./simulate input.dat")
    with crane.launch(["false"]) as job, pytest.raises(crane.CraneError, match="status 1"):
        job.wait_until_running()


def test_a_job_is_checkpointed_and_restored(lab):
    require_criu()
    with crane.launch(lab.program("whole_job"), checkpointable=True, **PIPES) as job:
        assert job.stdout.readline() == "ready\n"
        crane.checkpoint(job.name, lab.folder / "saved")
    assert job.returncode == CHECKPOINTED
    with pytest.raises(crane.CraneError, match="checkpoint"):
        crane.restore(lab.folder / "nowhere")
    host = lab.serve(INTEL)
    with crane.restore(lab.folder / "saved", on=host.address, **PIPES) as job:
        job.wait_until_running()
        assert [(app.name, app.host) for app in crane.list_apps()] == [(job.name, host.address)]
        assert job.communicate("\n")[0] == "sound 1\nok\n"


def surface():
    def parts(thing):
        if is_dataclass(thing):
            return [field.name for field in fields(thing)]
        return list(inspect.signature(thing).parameters) if inspect.isfunction(thing) else []

    return {name: parts(getattr(crane, name)) for name in crane.__all__}


def test_whatever_has_been_public_still_is():
    promised, now = json.loads((ROOT / "tests/fixtures/interface.json").read_text()), surface()
    for name, parts in promised.items():
        assert [part for part in now[name] if part in parts] == parts
