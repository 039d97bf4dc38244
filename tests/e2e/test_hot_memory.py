"""Moves of an app that rewrites all of its memory, which the destination catches up with."""

import json
import signal

import pytest

from tests.drivers import INTEL
from tests.harness import CRANE, MIB, ROUTES, sampled
from tests.harness.faults import caught_at, check, release, start_steady, status, switch_off
from tests.harness.pools import wait_until_at
from tests.harness.process import kill
from tests.harness.protection import order, workers_called

STATE = 32 * MIB
SLOW = ["--bandwidth", "32MB/s"]
UNDER_A_DEADLINE = """
import json, sys, time
from crane import CraneError
from crane.migrator import migration, options
from crane.wire.address import Target
asked = options.Options(bandwidth=32e6, deadline=time.monotonic() + float(sys.argv[3]))
try:
    print(json.dumps(migration.move(sys.argv[1], Target.parse(sys.argv[2]), asked).as_json()))
except CraneError as error:
    sys.exit(str(error))
"""


def start_hot(lab, *options, **where):
    app = lab.start(lab.program("replayed", "hot"), *options, **where)
    app.expect_line("ready")
    return app


def move_with_orders(app, orders, *options, to=None):
    """They are given after the restore point, so the destination has to replay them."""
    source, arguments = app.workers(), ["--to", to or app.lab.serve(), "--json", *SLOW, *options]
    migrator = caught_at(app.lab, "frozen", "migrate", app.name, *arguments)
    printed = order(app, orders)
    report = release(migrator).succeeded().json
    kill(source)
    return report, printed + order(app, "c")


@pytest.mark.parametrize("route", sampled(["shm", "zmq"], "zmq"))
def test_a_replay_that_agrees_sends_each_byte_once(lab, route):
    app = start_hot(lab, *ROUTES[route])
    report, printed = move_with_orders(app, "sznpw" if route == "zmq" else "wnnspz")
    assert report["method"] == "replay"
    assert STATE <= report["bytes_sent"] <= 1.15 * STATE
    assert len(printed) == 64, "what a kernel prints must come once"
    assert report["work_lost_ms"] >= report["pause_ms"] > 0
    app.finish()


def test_one_bit_that_differs_is_put_right_in_the_pause(lab):
    app = start_hot(lab)
    report, _ = move_with_orders(app, "b")
    assert report["method"] == "replay"
    assert report["bytes_sent"] <= 1.15 * STATE
    app.finish()


@pytest.mark.long
def test_a_replay_that_differs_from_the_start_is_dropped(lab):
    app = start_hot(lab)
    report, _ = move_with_orders(app, "a")
    assert report["method"] == "replay-dropped"
    app.finish()


@pytest.mark.long
def test_the_source_decides_a_race_on_atomics(lab):
    app = start_hot(lab)
    move_with_orders(app, "xx")
    app.finish()


@pytest.mark.long
def test_another_driver_replays_only_to_keep_a_limit(lab):
    app = start_hot(lab)
    report = app.move(lab.serve(INTEL), *SLOW).json
    assert report["method"] == "pause"
    assert report["bytes_sent"] <= 1.15 * STATE
    # This app is in a call for much of its time, and comes back to one within 30 ms.
    assert report["longest_stall_ms"] > report["pause_ms"] / 2
    report, _ = move_with_orders(app, "s", "--max-pause", "400ms")
    assert report["method"] == "replay"
    app.finish()


@pytest.mark.long
def test_a_protected_app_stays_protected_across_a_replay(lab):
    app = start_steady(lab, "--protect", mib=8, hot=True)
    assert app.move(lab.serve(), "--bandwidth", "16MB/s").json["method"] == "replay"
    kill(workers_called(lab, status(app).location.worker))
    check(app)
    app.finish()


def caught_under_a_deadline(app, destination, seconds, preamble=""):
    command = [CRANE[0], "-c", preamble + UNDER_A_DEADLINE, app.name, destination, seconds]
    migrator = app.lab.spawn(command, env={"CRANE_STOP_AT": "following"})
    assert migrator.stops(), migrator.stdout + migrator.stderr
    return migrator


@pytest.mark.parametrize("loss", sampled(["worker", "host", "silence"], "worker"))
def test_under_a_deadline_the_source_may_go_once_the_restore_point_has_left(lab, loss):
    source, destination = lab.serve(), lab.serve()
    app = start_hot(lab, *ROUTES["shm" if loss == "worker" else "zmq"], on=source)
    migrator = caught_under_a_deadline(app, destination, 15 if loss != "worker" else 60)
    printed = order(app, "pn")
    workers = workers_called(lab, status(app).location.worker)
    if loss == "host":
        switch_off(lab, source)
    for worker in workers * (loss != "host"):
        worker.send_signal(signal.SIGKILL if loss == "worker" else signal.SIGSTOP)
    report = json.loads(release(migrator).succeeded().stdout)
    kill(workers)
    assert "was lost before the pause" in report["warnings"][0]
    assert status(app).location.host == destination.address
    assert len(printed + order(app, "pc")) == 2 * 64
    app.finish()


@pytest.mark.long
def test_a_replay_that_differs_never_takes_the_place_of_the_source(lab):
    app = start_hot(lab)
    migrator = caught_under_a_deadline(app, lab.serve(), 60)
    order(app, "a")
    kill(workers_called(lab, status(app).location.worker))
    assert "a read gives other bytes" in release(migrator).stderr
    assert app.wait().status
    assert "its OpenCL state is lost" in app.stderr


@pytest.mark.long
def test_half_of_a_restore_point_never_takes_the_place_of_the_source(lab):
    forgetful = (
        "from crane.migrator.memory.precopy import PreCopy\n"
        "send = PreCopy.send_frozen\n"
        "PreCopy.send_frozen = lambda self, differences, *rest: send(self, differences[1:], *rest)"
    )
    app = start_hot(lab)
    migrator = caught_under_a_deadline(app, lab.serve(), 60, forgetful)
    kill(workers_called(lab, status(app).location.worker))
    assert release(migrator).status
    assert app.wait().status
    assert "its OpenCL state is lost" in app.stderr


@pytest.mark.long
def test_a_drained_host_may_be_switched_off_during_the_replay(lab):
    (lab.folder / "sitecustomize.py").write_text(
        "from crane.migrator import rounds\n"
        "rounds.DEFAULT_BUDGET = 0\n"
        "rounds.Rounds._can_replay = lambda *_: True\n"
    )
    source, destination = lab.serve(), lab.serve()
    env = {"PYTHONPATH": lab.folder, "CRANE_STOP_AT": "following"}
    app = start_hot(lab, *ROUTES["zmq"], on=source, env=env)
    lab.spawn([*CRANE, "drain", source, "--to", destination, "--deadline", "25s"])
    assert app.stops(), app.stderr
    switch_off(lab, source)
    app.signal(signal.SIGCONT)
    order(app, "c")
    wait_until_at(app, destination)
    app.finish()
