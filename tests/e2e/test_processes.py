"""An app of several processes moves whole, or not at all."""

import shlex

import pytest

from tests.drivers import POCL, POCL_SMALL
from tests.harness import LOCAL, sampled
from tests.harness.faults import caught_at, release, tenants
from tests.harness.process import kill, wait_until


def start_pair(lab):
    app = lab.start(lab.program("processes"), name="job")
    assert app.next_stop() == "both running"
    return app


def start_twice(lab, command, ready):
    """Both read the app's stdin, and so end with it."""
    one = shlex.join(command)
    app = lab.start(["sh", "-c", f"exec 3<&0; {one} <&3 & {one} && wait $!"], name="job")
    for _ in range(2):
        app.expect_line(ready)
    return app


def hosts(lab):
    return {entry["name"]: entry["host"] for entry in lab.ps()}


def expect_whole_at_home(lab, app, destination):
    destination.wait_until_idle()
    destination.kill()
    assert hosts(lab) == {"job": LOCAL, "job.2": LOCAL}
    app.finish()


@pytest.mark.long
def test_a_host_with_room_for_one_process_gets_none(lab):
    app, small = start_pair(lab), lab.serve(POCL, "--max-apps", "1")
    for options in (["--dry-run"], []):
        app.migrate(small, *options).failed(1, "job.2", "--max-apps", "still running on local")
        wait_until(lambda: not lab.ps(small), "the host to be empty")
    assert set(hosts(lab).values()) == {LOCAL}

    app.move(lab.serve())
    assert set(hosts(lab).values()) == {app.host.address}
    app.finish()


@pytest.mark.parametrize("victim", sampled(["job", "job.2"], "job.2"))
def test_a_worker_that_dies_before_the_commit_keeps_both_at_home(lab, victim):
    app, destination = start_pair(lab), lab.serve()
    migrator = caught_at(lab, "copied", "migrate", app.name, "--to", destination)
    workers = sorted(tenants(lab, destination), key=lambda each: (each.create_time(), each.pid))
    workers[["job", "job.2"].index(victim)].kill()
    release(migrator).failed(1, "The app is still running on local")
    expect_whole_at_home(lab, app, destination)


@pytest.mark.long
def test_their_memory_is_judged_together(lab):
    app = start_twice(lab, lab.program("needs", "total_memory", 768), "stop in use")
    small = lab.serve(POCL_SMALL)
    for options in (["--dry-run"], []):
        app.migrate(small, *options).failed(3, "2 processes", "together", "still running on local")
    expect_whole_at_home(lab, app, small)


@pytest.mark.long
@pytest.mark.parametrize("options", [[], ["--stop-and-copy"], ["--max-pause", "5s"]], ids=str)
def test_processes_that_compute_lose_nothing(lab, options):
    app = start_twice(lab, lab.program("hold", "noise", 8, 1, 64), "ready")
    report = app.move(lab.serve(), "--bandwidth", "32MB/s", *options).json
    assert report["bytes_sent"] >= 16 << 20
    assert set(hosts(lab).values()) == {app.host.address}
    app.finish()


@pytest.mark.long
def test_a_process_that_ends_is_no_failure_of_the_others(lab):
    app, destination = start_pair(lab), lab.serve()
    source = app.workers()
    migrator = caught_at(lab, "prepared", "migrate", app.name, "--to", destination)
    app.go_on()
    assert app.next_stop() == "child gone"
    release(migrator).succeeded()
    kill(source)
    assert hosts(lab) == {"job": destination.address}
    app.finish()


@pytest.mark.long
def test_an_error_says_where_each_process_of_a_split_app_is(lab):
    app, host = start_pair(lab), lab.serve()
    lab.crane("migrate", "job.2", "--to", host).succeeded()
    result = app.migrate(lab.serve(), "--device", "nonesuch")
    result.failed(1, f"job is running on local; job.2 is running on {host}")
    app.finish()
