"""The shim is a good guest, whatever the app does with its signals, descriptors and limits."""

import pytest

from tests.harness import ROUTES, sampled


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


@pytest.mark.parametrize("route", sampled(["shm", "zmq"], "shm"))
def test_calls_from_a_handler_are_right_or_refused_wherever_it_strikes(lab, route):
    assert lab.start(lab.program("interrupted", "anywhere"), *ROUTES[route]).finish() == "ok\n"
