"""A long transfer or kernel holds up neither the app's other threads, nor its control socket."""

import pytest

from crane.apps.control import Control, Refusal
from tests.harness import LOCAL, ROUTES, sampled
from tests.harness.faults import status, tenants, wait_for_state
from tests.harness.process import kill

OVERLAPS = ["beside_a_write", "beside_a_read", "on_the_same_queue", "around_a_held_write"]
SHAPES = ["first_contents", "image", "box", "behind_an_event", "behind_a_failure"]


@pytest.mark.parametrize("mode", sampled(OVERLAPS + SHAPES, "beside_a_write", "box"))
def test_a_transfer_in_segments(lab, mode):
    lab.start(lab.program("long_transfers", mode), *ROUTES["zmq"]).finish()


@pytest.mark.long
@pytest.mark.parametrize("mode", ["until_told", "each_kind_until_told"])
@pytest.mark.parametrize("options", [["--stop-and-copy"], []], ids=["stopped", "live"])
def test_a_move_between_two_segments_loses_no_byte(lab, mode, options):
    app = lab.start(lab.program("long_transfers", mode), "--direct", *ROUTES["zmq"])
    app.expect_line("ready")
    for location in (lab.serve(), lab.serve(), LOCAL):
        app.move(location, *options)
    app.finish()


@pytest.mark.long
def test_a_suspend_between_two_segments_loses_no_byte(lab):
    command = lab.program("long_transfers", "each_kind_until_told")
    app = lab.start(command, *ROUTES["zmq"], on=lab.serve())
    app.expect_line("ready")
    for _ in range(2):
        lab.crane("suspend", app.name).succeeded()
        app.host.kill()
        app.host = lab.serve()
        lab.crane("resume", app.name, "--to", app.host).succeeded()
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


@pytest.mark.long
def test_a_write_that_is_stuck_fails_once_its_worker_has_died(lab):
    host = lab.serve()
    app = lab.start(lab.program("long_transfers", "after_a_stop"), *ROUTES["zmq"], on=host)
    app.next_stop()
    [worker] = tenants(lab, host)
    worker.suspend()
    app.go_on()
    app.expect_line("writing")
    wait_for_state(app, "unreachable")
    kill([worker])
    assert app.wait().status == 1
    assert "this app's worker has ended" in app.stderr


@pytest.mark.parametrize("route", sampled(ROUTES, "direct"))
def test_a_pause_gives_up_on_a_kernel_that_nobody_waits_for(lab, route):
    app = lab.start(lab.program("unawaited"), *ROUTES[route])
    app.next_stop()
    with Control(str(lab.home / "run/apps" / app.name)) as control:
        control.begin_move()
        with pytest.raises(Refusal, match="did not finish"):
            control.pause(0.05)
    assert status(app).state == "running"


@pytest.mark.long
def test_pauses_that_give_up_do_not_pile_up_threads_in_the_app(lab):
    app = lab.start(lab.program("unawaited"), *ROUTES["direct"])
    app.next_stop()
    with Control(str(lab.home / "run/apps" / app.name)) as control:
        control.begin_move()
        counts = []
        for _ in range(5):
            with pytest.raises(Refusal, match="did not finish"):
                control.pause(0.05)
            counts.append(app.program().num_threads())
    assert counts[-1] <= counts[1]
