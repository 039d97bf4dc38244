"""The shim is a good guest, whatever the app does with its signals, descriptors and limits."""

import os
import subprocess

import pytest

from crane.apps.control import Control
from tests.harness import LOCAL, MIB, ROUTES, App, is_alive, memory, sampled, wait_until
from tests.harness.checkpoints import CHECKPOINTED, require_criu, restore, wait_until_running
from tests.harness.faults import switch_off, tenants
from tests.harness.pools import where, write_pool
from tests.harness.users import User
from tests.prerequisites import require

# The shim then has something to say, and must find the right place for it.
TALKATIVE = {"CRANE_DEBUG": 1}


def on_each_route(cases, *sample, routes=ROUTES):
    return [
        pytest.param(case, route, marks=[] if (case, route) in sample else pytest.mark.long)
        for case in cases
        for route in routes
    ]


@pytest.mark.parametrize(
    ("call", "route"),
    on_each_route(["finish", "user-event", "write"], ("finish", "shm"), ("write", "zmq")),
)
def test_exit_from_a_signal_handler_gets_the_results(lab, call, route):
    app = lab.start(lab.program("interrupted", call), *ROUTES[route])
    assert app.finish().startswith("at exit ")
    assert app.stderr == ""
    lab.expect_nothing_left()


@pytest.mark.parametrize("route", sampled(ROUTES, "shm"))
def test_a_handler_that_finds_a_call_halfway_gets_errors_and_can_exit(lab, route):
    app = lab.start(lab.program("interrupted", "fault"), *ROUTES[route])
    assert app.finish() == "ok\n"
    assert "clFinish fails with CL_OUT_OF_RESOURCES: it was called from a signal" in app.stderr


@pytest.mark.long
@pytest.mark.parametrize("route", ["shm", "zmq"])
def test_a_signal_gets_in_while_a_send_is_stuck(lab, route):
    host = lab.serve()
    app = lab.start(lab.program("interrupted", "stalled"), *ROUTES[route], on=host)
    app.next_stop()
    process, [worker] = app.program(), tenants(lab, host)
    worker.suspend()
    app.go_on()
    wait_until(lambda: not is_alive(process), "the app to exit")
    worker.resume()
    assert app.finish() == "ok\n"


@pytest.mark.parametrize("route", sampled(["shm", "zmq"], "shm"))
def test_calls_from_a_handler_are_right_or_refused_wherever_it_strikes(lab, route):
    assert lab.start(lab.program("interrupted", "anywhere"), *ROUTES[route]).finish() == "ok\n"


@pytest.mark.parametrize(
    ("deed", "route"),
    on_each_route(["closefrom", "dup2", "streams"], ("closefrom", "zmq")),
)
def test_an_app_that_takes_over_descriptors_computes_forks_and_moves(lab, deed, route):
    options = [*ROUTES[route], "--profile", lab.folder / "trace.json"]
    app = lab.start(lab.program("careless", deed), *options, env=TALKATIVE)
    app.next_stop()
    assert app.listing()["state"] == "running"
    app.move(lab.serve())
    app.go_on()
    app.next_stop()
    app.move(LOCAL)
    assert app.finish() == "ok\n"
    assert "clFinish" in (lab.folder / "trace.json").read_text()


@pytest.mark.long
def test_a_file_that_took_the_number_of_stderr_is_left_alone(lab):
    command = ["sh", "-c", 'exec "$@" 2>&-', "sh", *lab.program("careless", "stderr")]
    assert lab.start(command, env=TALKATIVE).finish() == "ok\n"


@pytest.mark.long
def test_a_broken_stderr_raises_no_signal(lab):
    reader, writer = os.pipe()
    os.close(reader)
    variables = lab.crane("env", "--json").json
    environment = lab.environment(env={**variables, **TALKATIVE})
    result = subprocess.run(
        lab.program("careless", "nothing"), env=environment, stdout=subprocess.PIPE, stderr=writer
    )
    os.close(writer)
    assert (result.returncode, result.stdout) == (0, b"ok\n")


@pytest.mark.parametrize("deed", sampled(["closefrom", "streams"], "streams"))
def test_an_app_under_crane_env_that_took_over_descriptors_hears_a_drain(lab, deed):
    host = lab.serve()
    write_pool(lab, {host: 1, "local": 2})
    variables = lab.crane("env", "--name", "app", "--pool", "spot", "--json").json
    command = lab.program("careless", deed)
    app = lab.spawn(command, env={**variables, "CRANE_TEST_STOPS": 1}, kind=App)
    app.lab, app.name = lab, "app"
    app.next_stop()
    lab.crane("drain", host, "--deadline", "100s").succeeded()
    switch_off(lab, host)
    assert where(app) == "local"
    assert app.finish() == "ok\n"


@pytest.mark.long
def test_an_app_that_took_over_descriptors_is_checkpointed_again_and_again(lab):
    require_criu()
    job = lab.start(lab.program("careless", "closefrom"), "--checkpointable", *ROUTES["zmq"])
    job.next_stop()
    descriptors = job.program().num_fds()
    for folder in (lab.folder / "first", lab.folder / "second"):
        lab.crane("checkpoint", "app", folder).succeeded()
        assert job.wait().status == CHECKPOINTED
        job = restore(lab, folder)
        wait_until_running(job)
        assert job.program().num_fds() == descriptors
    assert job.finish() == "ok\n"


@pytest.mark.long
@pytest.mark.parametrize("route", ROUTES)
def test_an_app_moves_where_the_kernel_has_no_private_table(lab, route):
    app = lab.start(lab.program("careless", "seccomp"), *ROUTES[route])
    app.next_stop()
    app.move(lab.serve())
    assert app.finish() == "ok\n"


@pytest.mark.long
def test_an_app_with_no_descriptor_to_spare_is_listed_and_moves(lab):
    app = lab.start(["prlimit", "--nofile=64", *lab.program("careless", "exhaust")])
    app.next_stop()
    app.move(lab.serve())
    assert app.finish() == "ok\n"


@pytest.mark.parametrize("route", sampled(ROUTES))
@pytest.mark.parametrize(
    "limit", ["--nofile=32", "--fsize=3000000", "--stack=131072", "--as=4000000000"]
)
def test_an_app_under_a_tight_limit_runs_and_moves(lab, limit, route):
    command = ["prlimit", limit, *lab.program("careless", "nothing")]
    assert lab.native(command) == "ok\n"
    app = lab.start(command, *ROUTES[route])
    app.next_stop()
    app.move(lab.serve())
    assert app.finish() == "ok\n"


@pytest.mark.parametrize(
    ("limit", "route", "remedy"),
    [
        pytest.param("--nofile=12", "zmq", "ulimit -n"),
        pytest.param("--nofile=5", "shm", "ulimit -n", marks=pytest.mark.long),
        pytest.param("--fsize=4096", "shm", "ulimit -f", marks=pytest.mark.long),
        pytest.param("--as=30000000", "shm", "ulimit -v", marks=pytest.mark.long),
    ],
)
def test_a_limit_that_is_too_tight_is_named(lab, limit, route, remedy):
    command = ["prlimit", limit, *lab.program("careless", "nothing")]
    result = lab.start(command, *ROUTES[route], on=lab.serve()).wait()
    assert result.status == 1, result.stderr
    assert "gets no OpenCL device" in result.stderr and remedy in result.stderr


def far_host(lab):
    """It has another home, so it is reached over TCP."""
    operator = User(lab)
    host = operator.serve()
    User(lab, lab.home).join(host, operator)
    return host


SHORTAGES = {
    "descriptors": ("nofile", "ulimit -n", lambda process: range(8, 40, 2)),
    "address-space": (
        "as",
        "ulimit -v",
        lambda process: (
            memory(process, "VmSize") + mib * MIB for mib in (0, 10, 20, 30, 70, 140, 280, 330, 600)
        ),
    ),
    "threads": (
        "nproc",
        "ulimit -u",
        lambda process: (process.num_threads() + spare for spare in range(20)),
    ),
}


@pytest.mark.long
def test_an_app_that_is_short_of_threads_does_not_hang_up(lab):
    """Each of two connections gets a thread, and none is left to read the second one's socket."""
    require(os.geteuid() == 0, "changing the user takes root")
    app = lab.start(lab.program("careless", "setuid"))
    app.next_stop()
    process = app.program()
    limit = process.num_threads() + 2
    command = ["prlimit", f"--pid={process.pid}", f"--nproc={limit}:"]
    subprocess.run(command, user=process.uids().real, check=True)
    path = str(lab.home / "run/apps" / app.name)
    with Control(path) as first:
        first.status()
        # Each races with the listener for the last reader, and need not lose.
        for _ in range(20):
            with Control(path) as second:
                assert second.status().state == first.status().state == "running"
            wait_until(lambda: process.num_threads() < limit, "its thread to end")
    assert app.finish() == "ok\n"


@pytest.mark.long
@pytest.mark.parametrize("shortage", SHORTAGES)
def test_a_move_over_tcp_is_refused_until_the_app_has_room_for_it(lab, shortage):
    resource, remedy, limits = SHORTAGES[shortage]
    as_other_user = shortage == "threads"
    require(not as_other_user or os.geteuid() == 0, "changing the user takes root")
    host = far_host(lab)
    app = lab.start(lab.program("careless", "setuid" if as_other_user else "nothing"))
    app.next_stop()
    process, refusals = app.program(), []
    for limit in limits(process):
        command = ["prlimit", f"--pid={process.pid}", f"--{resource}={limit}:"]
        subprocess.run(command, user=process.uids().real, check=True)
        result = app.migrate(host)
        if result.status == 0:
            break
        refusals.append(result.stderr)
    assert result.status == 0, result.stderr
    assert refusals and all(remedy in refusal for refusal in refusals), "".join(refusals)
    assert app.finish() == "ok\n"
