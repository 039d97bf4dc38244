"""A host that is going away is emptied, and no job is lost."""

import json
import os
import signal

import pytest

from tests.drivers import INTEL, POCL, POCL_SMALL
from tests.harness import CRANE, LOCAL, MIB, is_alive, sampled, wait_until
from tests.harness.faults import check, holders, kill_alone, start_steady, status, switch_off
from tests.harness.pools import wait_until_at, where, write_pool
from tests.harness.users import User

UNHURRIED = ["--deadline", "100s"]


def drain(lab, host, *options):
    report = lab.crane("drain", host, "--json", *UNHURRIED, *options).json
    assert report["empty"]
    return {app["name"]: app for app in report["apps"]}


@pytest.mark.long
def test_four_apps_each_land_where_they_fit(lab):
    """Only one way fits them all, and the small apps would rather have the large device."""
    source = lab.serve()
    large = lab.serve(POCL, "--offer-memory", "100MiB")
    small = lab.serve(POCL_SMALL, "--offer-memory", "32MiB")
    write_pool(lab, {source: 0, large: 1, small: 2})
    sizes = {"tiny": 9, "small": 20, "medium": 35, "large": 60}
    apps = [start_steady(lab, "--pool", "spot", mib=mib, name=name) for name, mib in sizes.items()]
    assert {where(app) for app in apps} == {source.address}

    fates = drain(lab, source)
    assert lab.ps(source) == []
    switch_off(lab, source)
    expected = {"tiny": small, "small": small, "medium": large, "large": large}
    for app in apps:
        fate = fates[app.name]
        assert (fate["fate"], fate["to"]) == ("moved", expected[app.name].address)
        assert fate["pause_ms"] > 0
        assert where(app) == fate["to"]
    [device] = lab.crane("devices", large, "--json").json
    assert (device["apps"], device["price"], device["free_bytes"] // MIB) == (2, 1, 4)
    for app in apps:
        check(app)
        app.finish()
        assert app.stderr == ""
    lab.expect_nothing_left()


@pytest.mark.long
def test_a_device_is_not_filled_beyond_what_it_has(lab):
    source, small = lab.serve(), lab.serve(POCL_SMALL)
    apps = [start_steady(lab, on=source, mib=240, idle=True, name=f"app{n}") for n in range(5)]
    fates = drain(lab, source, "--to", small)
    assert sorted(each["fate"] for each in fates.values()) == ["moved"] * 4 + ["suspended"]
    switch_off(lab, source)
    for app in sorted(apps, key=lambda app: fates[app.name]["fate"]):
        app.finish()


@pytest.mark.parametrize("route", sampled(["shm", "zmq"], "zmq"))
def test_sigterm_to_the_whole_group_is_a_drain(lab, route):
    target = lab.serve(INTEL)
    source = lab.serve(POCL, "--drain-to", target, "--drain-deadline", "100s")
    app = start_steady(lab, "--transport", route, on=source)
    workers = source.workers()
    os.killpg(source.pid, signal.SIGTERM)
    log = source.wait().succeeded().stderr
    assert not any(map(is_alive, workers))
    assert where(app) == target.address
    assert f"moved to {target}" in log
    assert [log.count(text) for text in ("is arriving", "has left")] == [1, 1]
    check(app)
    app.finish()
    lab.expect_nothing_left()


def test_an_app_with_nowhere_to_go_is_suspended_until_the_drain_is_undone(lab):
    host, cramped = lab.serve(), lab.serve(POCL, "--offer-memory", "1MiB")
    app = start_steady(lab, on=host, mib=4)
    fate = drain(lab, host, "--to", cramped)["app"]
    assert fate["fate"] == "suspended"
    assert os.path.getsize(fate["to"]) > 4 * MIB
    assert "1 MiB is free" in fate["detail"]
    assert not holders(lab)

    lab.crane("run", "--on", host, "--", "true").failed(1, "being drained")
    other = start_steady(lab, name="other")
    other.migrate(host).failed(1, "being drained", "still running on local")
    assert "refused other" in host.stderr

    lab.crane("drain", host, "--undo").succeeded()
    wait_until_at(app, host)
    check(app)
    assert "is suspended until" in app.stderr
    assert not os.path.exists(fate["to"])
    app.finish()
    other.finish()
    lab.expect_nothing_left()


def test_an_app_with_no_supervisor_is_suspended(lab):
    host = lab.serve()
    app = start_steady(lab, "--transport", "zmq", on=host)
    program = app.program()
    kill_alone(app)
    fate = drain(lab, host)["app"]
    assert fate["fate"] == "suspended"
    assert program.children() == []
    switch_off(lab, host)

    lab.crane("resume", "app", "--to", lab.serve(INTEL)).succeeded()
    app.wait()
    wait_until(lambda: not is_alive(program), "the app to end")
    assert app.stdout == "ready\nok\n"


@pytest.mark.long
def test_an_app_whose_kernel_outlasts_the_deadline_is_reported_and_leaves_later(lab):
    host, target = lab.serve(), lab.serve()
    app = start_steady(lab, on=host, idle=True)
    app.write("~")
    app.expect_line("spinning")

    def is_held_up_by_the_kernel():
        """On a busy machine, the first deadline may pass before the move has come that far."""
        result = lab.crane("drain", host, "--to", target, "--deadline", "2s", "--json")
        result.failed(1, "not empty at the deadline", "app")
        [fate] = json.loads(result.stdout)["apps"]
        assert fate["fate"] == "running"
        return fate["detail"] == "a kernel of its is still running"

    wait_until(is_held_up_by_the_kernel, "the kernel to be named as the cause")
    assert status(app).location.host == host.address

    app.expect_line("sound")
    wait_until_at(app, target)
    host.kill()
    app.finish()


def test_undoing_a_drain_calls_off_a_move(lab):
    host, target = lab.serve(), lab.serve()
    app = start_steady(lab, on=host)
    [spare] = target.workers()
    spare.suspend()
    draining = lab.spawn([*CRANE, "drain", host, "--to", target, *UNHURRIED])
    wait_until(lambda: "is arriving" in target.stderr, "the move to begin")
    lab.crane("drain", host, "--undo").succeeded()
    draining.wait().failed(1, "undone")
    spare.resume()
    wait_until(lambda: "has left" in target.stderr, "the move to be given up")
    wait_until_at(app, host)
    target.kill()
    app.finish()


@pytest.mark.parametrize("case", sampled(["live", "hurried", "stuck"], "hurried"))
def test_the_time_left_decides_how_an_app_leaves(lab, case):
    host, target = lab.serve(), lab.serve()
    app = start_steady(lab, on=host, mib=128, env={"CRANE_DEBUG": 1})
    [spare] = target.workers()
    if case == "stuck":
        spare.suspend()
    deadline = "100s" if case == "live" else "13s"
    fate = drain(lab, host, "--to", target, "--deadline", deadline)["app"]
    switch_off(lab, host)
    assert fate["fate"] == ("suspended" if case == "stuck" else "moved")
    spare.resume()
    wait_until_at(app, target)
    assert (", in 1 round" in app.stderr) == (case != "live")
    app.finish()


def test_only_the_operator_drains_and_that_covers_everyones_apps(lab):
    operator, user = User(lab), User(lab)
    host = operator.serve()
    user.join(host, operator)
    app = start_steady(lab, on=host, env=user.env)
    user.crane("drain", host).failed(1, "only the key that runs it")
    [fate] = operator.crane("drain", host, "--json", *UNHURRIED).json["apps"]
    assert fate["fate"] == "suspended"
    assert fate["to"].startswith(str(user.home))
    host.kill()
    user.crane("resume", "app", "--to", "local").succeeded()
    app.finish()


def test_the_local_devices_can_be_drained_too(lab):
    target = lab.serve(INTEL)
    app = start_steady(lab)
    assert drain(lab, LOCAL, "--to", target)["app"]["to"] == target.address
    late = start_steady(lab, name="late")
    assert where(late) == target.address
    wait_until(lambda: not app.workers() + late.workers(), "no driver to be left here")
    app.migrate(LOCAL).failed(1, "--undo")
    lab.crane("drain", LOCAL, "--undo").succeeded()
    app.migrate(LOCAL).succeeded()
    app.finish()
    late.finish()
    lab.expect_nothing_left()


@pytest.mark.long
@pytest.mark.parametrize("where_it_is", ["local", "host"])
def test_an_app_that_is_stopped_is_reported_and_leaves_once_it_goes_on(lab, where_it_is):
    target, source = lab.serve(), LOCAL if where_it_is == "local" else lab.serve()
    app = start_steady(lab, on=source)
    program = app.program()
    program.suspend()
    result = lab.crane("drain", source, "--to", target, "--deadline", "3s")
    result.failed(1, "still runs app")
    assert "it may be stopped" in result.stdout
    program.resume()
    wait_until_at(app, target)
    app.finish()


def test_bad_drains_are_refused_at_once(lab):
    host = lab.serve()
    lab.crane("drain", host, "--to", host).failed(2, "Offer another")
    lab.crane("drain", host, "--deadline", "30").failed(2, "not a duration")
    assert not lab.crane("devices", host, "--json").json[0]["draining"]
    assert "is empty" in lab.crane("drain", host).succeeded().stdout
    host.shut_down().succeeded()
    lab.crane("drain", host).failed(1, "cannot reach")
