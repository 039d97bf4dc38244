"""Transfers through pinned memory, and polling, on the GPUs that tests/gpus/ plays."""

from collections import defaultdict

import pytest

from tests.drivers import AMD_GPU, NVIDIA_GPU, POCL
from tests.harness import MIB, ROUTES, sampled, wait_until
from tests.harness.faults import caught_at, release, start_steady
from tests.harness.process import kill

BLOCK = 4 * MIB


@pytest.fixture
def env(lab):
    return {"DISCRETE_LOG": lab.folder / "driver.log", "DISCRETE_GATE": lab.folder / "gate"}


def logged(env):
    """The sizes of what the driver has done, by kind."""
    sizes = defaultdict(list)
    for line in env["DISCRETE_LOG"].read_text().splitlines():
        kind, size = line.split()
        sizes[kind].append(int(size))
    return sizes


def start(lab, env, mode, route="shm", driver=NVIDIA_GPU):
    return lab.start(lab.program("gpu_transfers", mode), *ROUTES[route], driver=driver, env=env)


@pytest.mark.parametrize("route", sampled(ROUTES, "shm"))
@pytest.mark.parametrize("gpu", sampled([NVIDIA_GPU, AMD_GPU], NVIDIA_GPU), ids=str)
def test_a_large_buffer_streams_through_a_few_pinned_blocks(lab, env, gpu, route):
    start(lab, env, "stream", route, gpu).finish()
    log = logged(env)
    assert sum(log["pinned"]) > 96 * MIB
    assert sum(log["pin"]) <= 3 * BLOCK
    assert not log["pageable"]


@pytest.mark.parametrize("route", sampled(ROUTES, "direct"))
def test_a_transfer_behind_a_kernel_holds_up_no_other_queue(lab, env, route):
    start(lab, env, "queued", route).finish()
    assert not logged(env)["pageable"]


@pytest.mark.parametrize("route", sampled(ROUTES, "direct"))
def test_a_transfer_follows_a_read_that_has_failed(lab, route):
    start(lab, {"DISCRETE_FAILS": lab.folder / "fails"}, "failed", route).finish()


@pytest.mark.long
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("pinning", [{}, {"DISCRETE_NO_PINNING": 1}], ids=["pinned", "pageable"])
def test_boxes_are_cut_into_parts(lab, env, pinning, route):
    command = lab.program("large_transfers")
    app = lab.start(command, *ROUTES[route], driver=NVIDIA_GPU, env=env | pinning)
    assert app.finish() == lab.native(command, POCL)
    assert not logged(env)["pinned" if pinning else "pageable"]


@pytest.mark.long
def test_a_driver_that_cannot_pin_is_not_asked_at_each_transfer(lab, env):
    start(lab, env | {"DISCRETE_NO_PINNING": 1}, "stream").finish()
    log = logged(env)
    assert 0 < len(log["denied"]) < len(log["pageable"]) / 4


@pytest.mark.long
def test_a_driver_that_blocks_does_not_hold_up_a_migrator(lab, env):
    app = start(lab, env | {"DISCRETE_NO_PINNING": 1}, "blocked")
    app.next_stop()
    wait_until(lambda: len(logged(env)["pageable"]) == 2, "the read to reach the driver")
    source = app.workers()
    migrator = caught_at(lab, "prepared", "migrate", app.name, "--to", lab.serve(POCL))
    env["DISCRETE_GATE"].unlink()
    release(migrator)
    migrator.wait().succeeded()
    kill(source)
    app.go_on()
    app.finish()


@pytest.mark.long
@pytest.mark.parametrize("how", ["move", "suspend"])
def test_memory_leaves_and_arrives_through_pinned_blocks(lab, env, how):
    app = start(lab, env, "stream")
    app.next_stop()
    env["DISCRETE_LOG"].unlink()
    if how == "move":
        app.move(lab.serve(NVIDIA_GPU, env=env))
    else:
        lab.crane("suspend", app.name).succeeded()
        lab.crane("resume", app.name, driver=NVIDIA_GPU, env=env).succeeded()
    log = logged(env)
    assert sum(log["pinned"]) >= 96 * MIB
    assert sum(log["pin"]) <= 10 * BLOCK
    assert sum(log["pageable"]) < MIB
    app.go_on()
    app.finish()


@pytest.mark.long
def test_an_app_that_is_stopped_in_a_large_read_is_spilled(lab, env):
    host = lab.serve(NVIDIA_GPU, "--orphan-timeout", "200ms", env=env)
    app = start_steady(lab, on=host, mib=128, idle=True)
    program, before = app.program(), len(logged(env)["pinned"])
    app.go_on()
    wait_until(lambda: len(logged(env)["pinned"]) > before, "the read to begin")
    program.suspend()
    wait_until(lambda: lab.ps(host)[0]["state"] == "spilled", "a spill")
    program.resume()
    app.expect_line("sound")
    app.finish()
    assert not logged(env)["pageable"]


@pytest.mark.parametrize("route", sampled(ROUTES, "shm"))
def test_polls_and_waits_need_no_callback(lab, env, route):
    app = start(lab, env | {"DISCRETE_NO_CALLBACKS": 1}, "polled", route)
    assert app.finish() == "printed\ncomplete\nok\n"
