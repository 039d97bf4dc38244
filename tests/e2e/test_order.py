"""What has happened by the time that a blocking call returns, and what is seen without one."""

import pytest

from tests.drivers import DISCRETE, INTEL, POCL
from tests.harness import ROUTES, sampled


@pytest.mark.parametrize("route", sampled(ROUTES, "shm"))
@pytest.mark.parametrize("driver", sampled([POCL, DISCRETE], DISCRETE), ids=str)
def test_callbacks_run_before_a_blocking_call_returns(lab, driver, route):
    app = lab.start(lab.program("callback_order"), *ROUTES[route], driver=driver)
    assert app.tour([POCL]).endswith("ok\n")


@pytest.mark.parametrize("route", sampled(ROUTES, "shm"))
def test_a_callback_may_wait_or_need_the_waiters_lock(lab, route):
    app = lab.start(lab.program("callback_order", "stuck"), *ROUTES[route])
    assert app.finish().endswith("ok\n")
    assert app.stderr.count("a callback has not returned") == 1


@pytest.mark.parametrize("route", sampled(["shm", "zmq"], "shm"))
@pytest.mark.parametrize("device", sampled(["pthread", "basic", "intel"], "pthread"))
def test_printf_survives_a_later_crash(lab, device, route):
    driver = INTEL if device == "intel" else POCL
    command, settings = lab.program("last_words"), {"POCL_DEVICES": device}
    result = lab.start(command, *ROUTES[route], driver=driver, env=settings).wait()
    assert result.status
    assert result.stdout == "got here\n"


def test_printf_needs_no_wait(lab):
    app = lab.start(lab.program("last_words", "idle"))
    app.expect_line("got here")
    assert app.finish() == "got here\nok\n"
