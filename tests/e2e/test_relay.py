"""Memory that goes through the migrator, because the two executors have no stream between them."""

import socket

import pytest

from tests.drivers import INTEL, POCL
from tests.e2e.test_live import holding
from tests.harness import LOCAL, MIB, ROUTES


def without_a_spare_port(lab, driver):
    """Its worker takes the only port, and so cannot listen for memory."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    return lab.serve(driver, "--worker-ports", port)


def test_no_byte_is_lost_on_the_way_into_the_apps_own_process(lab):
    app = holding(lab, "noise", 13, 1, 64, options=ROUTES["direct"])
    app.move(lab.serve())
    report = app.move(LOCAL).json
    assert report["path"] == "relayed"
    assert report["bytes_sent"] >= 13 * MIB
    app.finish()


@pytest.mark.long
@pytest.mark.parametrize("mode", ["image", "sub_buffer", "churn", "one_bit"])
def test_no_write_is_lost_between_hosts_that_cannot_reach_each_other(lab, mode):
    source = without_a_spare_port(lab, INTEL)
    app = lab.start(lab.program("live", mode), *ROUTES["zmq"], on=source)
    app.expect_line("ready")
    report = app.move(without_a_spare_port(lab, POCL), "--bandwidth", "32MB/s").json
    assert report["path"] == "relayed"
    app.finish()
