"""What a discrete GPU's driver may do and no CPU driver does, as played by discrete.c."""

import pytest

from tests.drivers import DISCRETE, DISCRETE_OLD, INTEL, INTEL_OLD, POCL
from tests.harness import PROGRAMS, ROUTES, sampled

# "queries" prints what the device says of itself, which the wrapper changes.
PLAIN = [name for name, drivers in PROGRAMS.items() if POCL in drivers and name != "queries"]


@pytest.mark.parametrize("name", sampled(PLAIN, "callbacks", "out_of_order", "nonblocking"))
def test_nothing_waits_for_a_command_that_was_never_flushed(lab, name):
    command = lab.program(name)
    assert lab.start(command, driver=DISCRETE).finish() == lab.native(command, POCL)


@pytest.mark.long
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", PLAIN)
def test_a_move_at_every_stop(lab, name, route):
    command = lab.program(name)
    app = lab.start(command, *ROUTES[route], driver=DISCRETE)
    assert app.tour([DISCRETE]) == lab.native(command, POCL)


@pytest.mark.parametrize("mode", sampled(["queued", "image", "mapping", "threads"], "queued"))
def test_a_live_move_to_a_cpu(lab, mode):
    """The two ends scan with different numbers of lanes, and must get the same fingerprints."""
    app = lab.start(lab.program("live", mode), driver=DISCRETE)
    app.expect_line("ready")
    app.move(lab.serve(POCL))
    app.finish()


@pytest.mark.parametrize("route", sampled(ROUTES, "shm"))
@pytest.mark.parametrize("what", ["memory", "range"])
def test_a_refusal_comes_from_the_call_itself(lab, what, route):
    command = lab.program("refusals", what)
    assert lab.start(command, *ROUTES[route], driver=DISCRETE_OLD).finish() == "ok\n"


def test_large_transfers_need_no_mapping(lab):
    command = lab.program("large_transfers")
    assert lab.start(command, driver=DISCRETE_OLD).finish() == lab.native(command, POCL)


@pytest.mark.long
def test_a_device_with_small_work_groups_can_be_scanned(lab):
    app = lab.start(lab.program("hold", "noise", 2))
    app.expect_line("ready")
    app.move(lab.serve(DISCRETE_OLD))
    app.finish()


def test_the_driver_does_not_write_over_an_open_mapping(lab):
    command = lab.program("open_host_mapping")
    app = lab.start(command, *ROUTES["direct"], driver=DISCRETE)
    assert app.tour([POCL]) == lab.native(command, POCL)


@pytest.mark.long
def test_extensions_stand_in_for_opencl_2_1(lab):
    command = lab.program("extensions")
    assert lab.start(command, driver=INTEL_OLD).finish() == lab.native(command, INTEL)
