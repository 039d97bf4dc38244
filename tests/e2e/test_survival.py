"""Broken links, dead processes and long silences, while no move is under way or in spite of one."""

import os
import signal
import sys

import psutil
import pytest

from crane.migrator.faults import POINTS
from tests.drivers import INTEL, POCL
from tests.harness import MIB, ROOT, ROUTES, is_alive, memory, sampled, wait_until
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
    tenants,
    wait_for_state,
    within,
)
from tests.harness.namespaces import Network, SmallDisk
from tests.harness.process import sockets

WORKER_ROUTES = ["shm", "zmq", "tls"]
IMPATIENT = ["--orphan-timeout", "1s"]


def connections(process):
    established = (c for c in sockets(process) if c.status == psutil.CONN_ESTABLISHED)
    return {connection.laddr for connection in established}


def state_on(lab, host):
    [entry] = lab.ps(host)
    return entry["state"]


def wait_until_spilled(lab, host):
    wait_until(lambda: state_on(lab, host) == "spilled", "the host to give up waiting")


@pytest.mark.parametrize(
    "case",
    sampled(
        [
            f"{moment}-{address}"
            for moment in ("idle", "request_lost", "answer_lost")
            for address in ("same", "new")
        ],
        "answer_lost-new",
    ),
)
def test_each_command_runs_once_across_a_cut(lab, case):
    moment, address = case.split("-")
    with Network(lab) as network:
        host = network.serve()
        app = start_steady(lab, on=host, idle=True)
        program = app.program()
        before = connections(program)
        assert before

        (host.mute if moment == "answer_lost" else host.cut)()
        if moment != "idle":
            app.go_on()
        wait_until(lambda: not before & connections(program), "the connection to break")
        wait_for_state(app, "unreachable")
        assert "sound" not in app.stdout
        if address == "new":
            network.renumber()
        host.mend()

        if moment != "idle":
            app.expect_line("sound")
        check(app)
        app.finish()
        [line] = app.stderr.splitlines()
        assert "is unreachable" in line
        lab.expect_nothing_left()


@pytest.mark.long
def test_a_cut_in_the_middle_of_a_large_transfer(lab):
    with Network(lab) as network:
        host = network.serve()
        app = start_steady(lab, on=host, mib=256, idle=True)
        program = app.program()
        before, received = connections(program), network.bytes_received()
        app.go_on()
        wait_until(lambda: network.bytes_received() > received + MIB, "the read to begin")
        host.cut()
        wait_until(lambda: not before & connections(program), "the connection to break")
        assert "sound" not in app.stdout
        network.renumber()
        host.mend()
        app.expect_line("sound")
        app.finish()


@pytest.mark.parametrize(
    "case", sampled(["shm-killed", "shm-crashed", "zmq-killed", "zmq-crashed"], "shm-crashed")
)
def test_a_dead_worker_fails_the_calls_of_its_own_app_only(lab, case):
    route, cause = case.split("-")
    host = lab.serve()
    victim = start_steady(lab, *ROUTES[route], on=host, idle=True, name="victim")
    [worker] = tenants(lab, host)
    neighbour = start_steady(lab, *ROUTES[route], on=host, name="neighbour")

    if cause == "crashed":
        victim.write("!")
    else:
        # Stopped first, so that a call is waiting for it when it dies.
        worker.suspend()
        victim.go_on()
        check(neighbour)
        worker.kill()
    result = victim.wait()
    assert result.status == 1
    # On a busy machine, the worker may have been stopped for long enough to be reported.
    complaint, failure = (line for line in result.stderr.splitlines() if "unreachable" not in line)
    assert complaint.startswith("crane: this app's worker has ended")
    assert failure.endswith("gave -5, not 0")
    wait_until(lambda: "the worker of victim has died" in host.stderr, "the host to log it")

    expect_only_at(neighbour, host)
    neighbour.finish()
    lab.expect_nothing_left()


@pytest.mark.long
def test_an_app_whose_state_is_lost_says_so_and_cannot_move(lab):
    app = start_steady(lab, idle=True)
    [worker] = tenants(lab, app)
    worker.kill()
    wait_for_state(app, "lost")
    assert app.listing()["state"] == "lost"
    app.migrate(lab.serve()).failed(1, "state is lost")
    lab.crane("suspend", app.name).failed(1, "state is lost")


@pytest.mark.parametrize("route", sampled(list(ROUTES), "zmq"))
@pytest.mark.parametrize("moved", sampled([False, True], True))
def test_the_memory_of_a_killed_app_is_free_at_once(lab, route, moved):
    app = start_on_route(lab, route)
    if moved:
        app.migrate(host := lab.serve()).succeeded()
        expect_only_at(app, host)
    program = app.program()
    owners = tenants(lab, host if moved else app.host if route == "zmq" else app) or [program]
    with within(PROMISED_SECONDS):
        program.kill()
        wait_until(lambda: not any(map(is_alive, owners)), "its memory to be freed")
    app.wait()
    lab.expect_nothing_left()


@pytest.mark.parametrize("route", sampled(list(ROUTES), "shm"))
def test_an_app_outlives_its_supervisor(lab, route):
    app = start_on_route(lab, route)
    program = app.program()
    kill_alone(app)
    # Its output is read by hand, since the harness takes the supervisor's end for the app's.
    app.go_on()
    wait_until(lambda: app.stdout.endswith("sound\n"), "the app to check itself")
    lab.crane("suspend", app.name).succeeded()
    lab.crane("resume", app.name).succeeded()
    app.wait()
    wait_until(lambda: not is_alive(program), "the app to end")
    assert (app.stdout, app.stderr) == ("ready\nsound\nok\n", "")
    wait_until(lambda: not holders(lab), "its worker to end")


@pytest.mark.parametrize("route", sampled(WORKER_ROUTES, "zmq"))
@pytest.mark.parametrize("cause", sampled(["SIGKILL", "SIGINT"], "SIGKILL"))
def test_an_app_outlives_its_daemon(lab, route, cause):
    host = lab.serve()
    app = start_steady(lab, *ROUTES[route], on=host)
    if cause == "SIGINT":
        os.killpg(host.pid, signal.SIGINT)
    else:
        kill_alone(host)
    host.wait()
    check(app)

    successor = lab.serve(POCL, "--listen", host.address)
    app.migrate(successor).succeeded()
    expect_only_at(app, successor)
    app.finish()
    lab.expect_nothing_left()


@pytest.mark.parametrize("route", sampled(list(ROUTES), "shm"))
def test_a_handler_for_ctrl_c_can_read_its_buffers(lab, route):
    app = start_on_route(lab, route)
    os.killpg(app.pid, signal.SIGINT)
    app.expect_line("interrupted")
    result = app.wait()
    assert (result.status, result.stderr) == (130, "")
    lab.expect_nothing_left()


@pytest.mark.parametrize("route", sampled(WORKER_ROUTES, "shm"))
def test_a_stopped_app_gives_up_the_device_until_it_goes_on(lab, route):
    host = lab.serve(POCL, *IMPATIENT)
    app = start_steady(lab, *ROUTES[route], on=host, mib=64)
    program, [worker] = app.program(), tenants(lab, host)
    for _ in range(2):
        held = memory(worker, "RssAnon")
        program.suspend()
        wait_until(lambda held=held: memory(worker, "RssAnon") < held - 48 * MIB, "a spill")
        wait_until_spilled(lab, host)
        assert lab.ps(host)[0]["device_bytes"] == 0
        program.resume()
        check(app)
        assert state_on(lab, host) == "running"
    app.finish()
    assert list(lab.home.glob("state/*")) == []
    lab.expect_nothing_left()


@pytest.mark.long
@pytest.mark.parametrize("route", WORKER_ROUTES)
def test_an_app_that_is_stopped_in_a_large_read_gives_up_the_device_too(lab, route):
    host = lab.serve(POCL, *IMPATIENT)
    app = start_steady(lab, *ROUTES[route], on=host, mib=512, idle=True)
    program = app.program()
    before = memory(program, "RssAnon")
    app.go_on()
    wait_until(lambda: memory(program, "RssAnon") > before + 8 * MIB, "the read to begin")
    program.suspend()
    wait_until_spilled(lab, host)
    program.resume()
    app.expect_line("sound")
    app.finish()


@pytest.mark.long
@pytest.mark.parametrize("driver", [POCL, INTEL], ids=str)
@pytest.mark.parametrize(
    "name", ["sub_buffers", "images", "image_over_buffer", "mappings", "kernel_args", "lifetimes"]
)
def test_every_kind_of_memory_comes_back_from_a_spill(lab, name, driver):
    command = lab.program(name)
    expected = lab.native(command, driver)
    host = lab.serve(driver, "--orphan-timeout", "200ms")
    app = lab.start(command, on=host)
    for _ in app.each_stop():
        program = app.program()
        program.suspend()
        wait_until_spilled(lab, host)
        program.resume()
    assert app.finish() == expected


@pytest.mark.long
def test_an_app_that_is_cut_off_gives_up_the_device_until_it_is_back(lab):
    with Network(lab) as network:
        host = network.serve(POCL, *IMPATIENT)
        app = start_steady(lab, on=host, mib=64)
        [worker] = tenants(lab, host)
        held = memory(worker, "RssAnon")
        host.cut()
        wait_until(lambda: memory(worker, "RssAnon") < held - 48 * MIB, "a spill")
        network.renumber()
        host.mend()
        check(app)
        app.finish()
        lab.expect_nothing_left()


@pytest.mark.long
@pytest.mark.parametrize("route", WORKER_ROUTES)
def test_an_idle_app_keeps_the_device(lab, route):
    """The neighbour fell silent later, so its spill shows that the timeout has passed."""
    host = lab.serve(POCL, "--orphan-timeout", "2s")
    start_steady(lab, *ROUTES[route], on=host, idle=True, name="idle")
    start_steady(lab, *ROUTES[route], on=host, name="stopped").program().suspend()
    wait_until(lambda: lab.ps(host)[1]["state"] == "spilled", "the neighbour's spill")
    assert lab.ps(host)[0]["state"] == "running"


@pytest.mark.long
def test_a_spill_that_finds_the_disk_full_drops_nothing(lab):
    disk = SmallDisk(lab, lab.home / "state", "1m")
    host = disk.serve(*IMPATIENT)
    app = start_steady(lab, on=host, mib=4)
    program = app.program()
    program.suspend()
    wait_until(lambda: "keeps its device memory" in host.stderr, "the host to say so")
    assert state_on(lab, host) == "running"
    program.resume()
    check(app)
    app.finish()


def test_a_second_move_is_refused(lab):
    app, destination = start_steady(lab, mib=8, idle=True), lab.serve()
    slow = app.start_migration(destination, "--bandwidth", "10kB/s")
    wait_for_state(app, "moving")
    app.migrate(destination).failed(1, "already being moved")
    lab.crane("suspend", app.name).failed(1, "already being moved")
    assert slow.running
    slow.signal(signal.SIGINT)
    slow.wait()

    app.migrate(destination).succeeded()
    expect_only_at(app, destination)
    app.finish()
    lab.expect_nothing_left()


@pytest.mark.parametrize(
    "case",
    sampled(
        [
            *(f"shm-{point}-killed" for point in POINTS),
            *(f"zmq-{point}-killed" for point in POINTS),
            *(f"direct-{point}-killed" for point in ("copying", "paused", "committed")),
            *(f"{route}-{point}-exits" for route in ROUTES for point in ("copying", "paused")),
        ],
        "shm-copying-exits",
    ),
)
def test_an_app_that_ends_in_mid_move_leaves_nothing(lab, case):
    route, point, end = case.split("-")
    app, destination = start_on_route(lab, route), lab.serve()
    program = app.program()
    migrator = caught_at(lab, point, "migrate", app.name, "--to", destination)
    if end == "killed":
        program.kill()
        app.wait()
    else:
        app.finish()
    result = release(migrator)
    if point == "committed":
        result.succeeded()
    else:
        result.failed(1, "the app has ended")
    wait_until(lambda: not holders(lab), "both ends to let go")
    lab.expect_nothing_left()


@pytest.mark.long
@pytest.mark.timeout(600)
def test_a_short_soak(lab):
    INTEL.require()
    options = ["--moves", 8, "--fault-rate", 0.5, "--apps", 3, "--deaths", 20]
    with Network(lab):
        # So few moves are too few for new threads' arenas to have reached their full number.
        command = [sys.executable, ROOT / "scripts/soak", *options]
        result = lab.spawn(command, env={"MALLOC_ARENA_MAX": 1}).wait(patience=580)
    assert result.succeeded().stdout.endswith("no wrong byte, no hang and no leak\n")
