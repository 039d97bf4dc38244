"""The self-checking programs on a real GPU, where CRANE_TEST_GPU names one."""

import pytest

from tests.drivers import GPU, POCL
from tests.e2e.test_live import MODES
from tests.harness import PROGRAMS, ROUTES, pool_options

pytestmark = pytest.mark.long


def native(lab, command):
    """A check that fails without Crane is the driver's fault, and says nothing of Crane."""
    result = lab.spawn(command, GPU).wait()
    if result.status:
        pytest.skip(f"natively, status {result.status}: {result.stderr.strip()}")
    return result.stdout


@pytest.mark.parametrize("name", [*PROGRAMS, "errors"])
def test_each_route(lab, name):
    command = lab.program(name)
    expected = native(lab, command)
    for route, options in ROUTES.items():
        assert lab.start(command, *options, driver=GPU).finish() == expected, route


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_move_at_every_stop(lab, name):
    command = lab.program(name)
    expected = native(lab, command)
    drivers = [POCL, GPU, GPU] if POCL in PROGRAMS[name] else [GPU]
    app = lab.start(command, *pool_options(lab, name, drivers), driver=GPU)
    assert app.tour(drivers) == expected


@pytest.mark.parametrize("mode", MODES)
def test_no_write_is_lost(lab, mode):
    app = lab.start(lab.program("live", mode), driver=GPU)
    app.expect_line("ready")
    for driver in (GPU, POCL, GPU):
        app.move(lab.serve(driver), "--bandwidth", "32MB/s")
    app.finish()


@pytest.mark.parametrize("name", ["buffers", "images", "mappings", "user_events", "link"])
def test_a_suspend_at_every_stop(lab, name):
    command = lab.program(name)
    expected = native(lab, command)
    app = lab.start(command, driver=GPU)
    for _ in app.each_stop():
        lab.crane("suspend", app.name).succeeded()
        lab.crane("resume", app.name, driver=GPU).succeeded()
    assert app.finish() == expected


def test_absent_features_are_absent(lab):
    lab.start(lab.program("absent"), driver=GPU).tour([GPU])
