"""An app's GPU state goes to a file and comes back, whatever happens to either on the way."""

import re
import shutil
import stat

import pytest

from crane.migrator.faults import POINTS
from tests.drivers import INTEL, POCL
from tests.harness import LOCAL, MIB, ROUTES, memory, sampled, wait_until
from tests.harness.faults import (
    PROMISED_SECONDS,
    caught_at,
    check,
    expect_only_at,
    holders,
    kill_alone,
    release,
    start_on_route,
    start_steady,
    status,
    switch_off,
    wait_for_state,
    within,
)
from tests.harness.namespaces import SmallDisk

CASES = [f"{route}-{point}" for route in ROUTES for point in POINTS]


def snapshots(lab):
    return list(lab.home.glob("state/*"))


def suspend(app, *options):
    """Gives the file."""
    report = app.lab.crane("suspend", app.name, "--json", *options).json
    return app.lab.folder / report["to"]


def expect_suspended(app):
    wait_for_state(app, "suspended")
    wait_until(lambda: not holders(app.lab), "every device to be given back")


def resume_and_finish(app, *options):
    app.lab.crane("resume", app.name, *options).succeeded()
    expect_only_at(app, app.host)
    app.finish()
    assert app.stderr == ""
    app.lab.expect_nothing_left()


@pytest.mark.parametrize("route", sampled(list(ROUTES), "zmq"))
def test_an_app_waits_and_goes_on_elsewhere_with_the_source_gone(lab, route):
    app = start_on_route(lab, route, mib=4)
    file = suspend(app)
    assert snapshots(lab) == [file]
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    expect_suspended(app)
    entry = app.listing()
    assert (entry["state"], entry["host"], entry["device_bytes"]) == ("suspended", None, 0)

    app.go_on()
    if app.host != LOCAL:
        assert lab.ps(app.host) == []
        app.host.kill()
    app.host = lab.serve(INTEL)
    assert "sound" not in app.stdout
    lab.crane("resume", app.name, "--to", app.host).succeeded()
    app.expect_line("sound")
    expect_only_at(app, app.host)
    assert snapshots(lab) == []
    app.finish()
    lab.expect_nothing_left()


@pytest.mark.long
@pytest.mark.parametrize("route", ROUTES)
def test_the_device_s_memory_is_given_back_and_copied_in_bounded_memory(lab, route):
    app = lab.start(lab.program("hold", "noise", 512), *ROUTES[route])
    app.expect_line("ready")
    for command in ("suspend", "resume"):
        migrator = caught_at(lab, "committed", command, app.name)
        assert memory(migrator, "VmHWM") < 128 * MIB
        release(migrator).succeeded()
        if command == "suspend":
            expect_suspended(app)
            wait_until(lambda: not app.workers(), "the worker to end")
            assert memory(app.program(), "RssAnon") < 256 * MIB
    app.finish()


@pytest.mark.long
@pytest.mark.parametrize(
    "name",
    ["images", "mappings", "link", "user_events", "callbacks", "destructors", "profiling"],
)
def test_every_kind_of_state_comes_back_on_another_driver(lab, name):
    command = lab.program(name)
    app, hosts = lab.start(command), [lab.serve(INTEL), lab.serve(POCL)]
    for turn, _ in enumerate(app.each_stop()):
        suspend(app)
        lab.crane("resume", app.name, "--to", hosts[turn % 2]).succeeded()
    assert app.finish() == lab.native(command)


def test_a_full_disk_leaves_the_app_running(lab):
    disk = SmallDisk(lab, lab.folder / "disk", "8m")
    file, ballast = lab.folder / "disk/app.snapshot", disk.from_outside / "ballast"
    ballast.write_bytes(bytes(6 * MIB))
    app = start_steady(lab, mib=4)

    disk.crane("suspend", app.name, "--file", file).failed(
        1, re.escape(str(file)), "disk is full", "still running on local"
    )
    assert list(disk.from_outside.iterdir()) == [ballast]
    expect_only_at(app, LOCAL)

    ballast.unlink()
    disk.crane("suspend", app.name, "--file", file).succeeded()
    expect_suspended(app)
    disk.crane("resume", app.name).succeeded()
    app.finish()


def test_a_bad_file_is_refused_by_name_and_a_good_one_still_works(lab):
    app = start_steady(lab)
    earlier = suspend(app).read_bytes()
    lab.crane("resume", app.name).succeeded()
    file = suspend(app)
    good = file.read_bytes()
    middle = len(good) // 2

    def expect_refusal(cause):
        result = lab.crane("resume", app.name)
        result.failed(1, re.escape(str(file)), cause, "still suspended")
        expect_suspended(app)

    for cause, contents in {
        "truncated": good[:-1],
        "altered": good[:middle] + bytes([good[middle] ^ 1]) + good[middle + 1 :],
        "another suspend": earlier,
        "not a Crane snapshot": b"something else entirely",
    }.items():
        file.write_bytes(contents)
        expect_refusal(cause)
    file.unlink()
    expect_refusal("no such file")

    elsewhere = lab.folder / "elsewhere"
    elsewhere.write_bytes(good)
    resume_and_finish(app, "--file", elsewhere)


@pytest.mark.long
def test_the_file_of_another_app_is_refused_and_kept(lab):
    one, other = start_steady(lab, name="one"), start_steady(lab, name="other")
    suspend(one)
    file = suspend(other)
    lab.crane("resume", "one", "--file", file).failed(1, "snapshot of 'other'", "still suspended")
    for app in (one, other):
        lab.crane("resume", app.name).succeeded()
        app.finish()


@pytest.mark.long
def test_a_file_that_exists_is_never_replaced(lab):
    one, other = start_steady(lab, name="one"), start_steady(lab, name="other")
    file = suspend(one, "--file", "taken")
    lab.crane("suspend", "other", "--file", file).failed(1, "exists", "still running")
    other.finish()
    resume_and_finish(one)


def test_a_destination_without_room_leaves_the_app_suspended(lab):
    app, small = start_steady(lab, mib=8), lab.serve(POCL, "--max-app-memory", "4MiB")
    suspend(app)
    lab.crane("resume", app.name, "--to", small).failed(3, str(small), "memory", "still suspended")
    expect_suspended(app)
    resume_and_finish(app)


@pytest.mark.long
def test_a_command_for_the_other_state_is_refused(lab):
    app = start_steady(lab)
    lab.crane("resume", app.name).failed(1, "not suspended")
    suspend(app)
    lab.crane("suspend", app.name).failed(1, "is suspended", "crane resume")
    app.migrate(LOCAL).failed(1, "is suspended", "crane resume")
    resume_and_finish(app)


@pytest.mark.long
def test_the_file_goes_with_an_app_that_is_killed(lab):
    app = start_steady(lab)
    copy = shutil.copy(suspend(app), lab.folder / "copy")
    app.program().kill()
    app.wait()
    assert snapshots(lab) == []
    lab.crane("resume", app.name, "--file", copy).failed(1, "no app")
    lab.expect_nothing_left()


@pytest.mark.parametrize("case", sampled(CASES, "shm-copied"))
def test_a_suspend_is_killed(lab, case):
    route, point = case.split("-")
    app = start_on_route(lab, route)
    migrator = caught_at(lab, point, "suspend", app.name)
    if point == "committed":
        kill_alone(migrator)
    else:
        with within(PROMISED_SECONDS):
            kill_alone(migrator)
            check(app)
        expect_only_at(app, app.host)
        suspend(app)
    expect_suspended(app)
    resume_and_finish(app)
    assert snapshots(lab) == []


@pytest.mark.long
@pytest.mark.parametrize("point", ["paused", "copying", "copied"])
def test_a_suspend_that_outlasts_its_lease_is_void(lab, point):
    app = start_steady(lab)
    migrator = caught_at(lab, point, "suspend", app.name)
    with within(PROMISED_SECONDS):
        check(app)
    release(migrator).failed(1, "still running on local")
    assert snapshots(lab) == []
    suspend(app)
    resume_and_finish(app)


@pytest.mark.parametrize("case", sampled(CASES))
def test_a_resume_is_killed(lab, case):
    route, point = case.split("-")
    app = start_on_route(lab, route)
    suspend(app)
    kill_alone(caught_at(lab, point, "resume", app.name))
    if point == "committed":
        expect_only_at(app, app.host)
        app.finish()
    else:
        expect_suspended(app)
        resume_and_finish(app)
    assert snapshots(lab) == []


@pytest.mark.long
@pytest.mark.parametrize("point", POINTS[:-1])
def test_the_destination_of_a_resume_is_killed(lab, point):
    app, destination = start_steady(lab), lab.serve()
    suspend(app)
    migrator = caught_at(lab, point, "resume", app.name, "--to", destination)
    switch_off(lab, destination)
    release(migrator).failed(1, "still suspended")
    assert status(app).state == "suspended"
    resume_and_finish(app)
