"""A daemon ends while its apps run on, and another is started in its place."""

import shutil

from crane.wire.address import Host
from crane.wire.host import request
from tests.drivers import POCL
from tests.harness.faults import kill_alone, start_steady, status, tenants
from tests.harness.process import kill


def restart(lab, host, *options):
    if host.running:
        kill_alone(host)
    return lab.serve(POCL, "--listen", host.address, *options)


def test_a_host_says_that_a_worker_is_gone_only_if_it_is(lab, monkeypatch):
    monkeypatch.setenv("CRANE_HOME", str(lab.home))
    host = lab.serve()
    app = start_steady(lab, "--transport", "zmq", on=host, idle=True)
    name, workers = status(app).place.worker, tenants(lab, host)

    def has_worker():
        return request(Host.parse(host.address), "has_worker", worker=name)

    assert has_worker()
    kill_alone(host)
    shutil.rmtree(lab.home / "run")
    restart(lab, host)
    assert has_worker()
    kill(workers)
    assert not has_worker()
