"""A long transfer or kernel holds up neither the app's other threads, nor its control socket."""

import pytest

from crane.migrator.control import Control, Refusal
from tests.harness import LOCAL, ROUTES, sampled
from tests.harness.faults import status, tenants

OVERLAPS = ["beside_a_write", "beside_a_read", "on_the_same_queue"]
SHAPES = ["first_contents", "image", "box", "behind_an_event", "behind_a_failure"]


@pytest.mark.parametrize("mode", sampled(OVERLAPS + SHAPES, "beside_a_write", "box"))
def test_a_transfer_in_segments(lab, mode):
    lab.start(lab.program("long_transfers", mode), *ROUTES["zmq"]).finish()


@pytest.mark.long
def test_a_move_between_two_segments_loses_no_byte(lab):
    command = lab.program("long_transfers", "until_told")
    app = lab.start(command, "--direct", *ROUTES["zmq"])
    app.expect_line("ready")
    for place in (lab.serve(), lab.serve(), LOCAL):
        app.move(place, "--stop-and-copy")
    app.finish()


@pytest.mark.parametrize("route", sampled(["shm", "zmq"], "shm"))
def test_an_app_whose_write_is_stuck_still_answers(lab, route):
    app = lab.start(lab.program("long_transfers", "after_a_stop"), *ROUTES[route])
    app.next_stop()
    [worker] = tenants(lab, app)
    worker.suspend()
    app.go_on()
    app.expect_line("writing")
    for _ in range(200):
        assert status(app).device_bytes
    worker.resume()
    app.finish()


@pytest.mark.parametrize("route", sampled(ROUTES, "direct"))
def test_a_pause_gives_up_on_a_kernel_that_nobody_waits_for(lab, route):
    app = lab.start(lab.program("unawaited"), *ROUTES[route])
    app.next_stop()
    with Control(str(lab.home / "run/apps" / app.name)) as control:
        control.begin_move()
        with pytest.raises(Refusal, match="did not finish"):
            control.pause(0.05)
    assert status(app).state == "running"
