"""A host's view of an app that it no longer hears from, and a drain of that host."""

import json

import pytest

from tests.drivers import POCL
from tests.harness import CRANE, MIB, is_alive, memory, wait_until
from tests.harness.faults import check, start_steady, tenants
from tests.harness.namespaces import Network, SmallDisk
from tests.harness.pools import wait_until_at
from tests.harness.process import kill
from tests.harness.tunnel import Tunnel


def wait_until_listed_as(lab, host, state):
    wait_until(lambda: [app["state"] for app in lab.ps(host)] == [state], f"an app that is {state}")


def wait_until_given_up(lab, host):
    """On a busy machine, a short drain may be over before the spill is."""

    def drain():
        result = lab.crane("drain", host, "--deadline", "1s", "--json")
        return result.status == 0 and result

    return wait_until(drain, "a drain to succeed")


def start_and_kill(lab, host, **options):
    """As a container is killed. Gives the worker."""
    app = start_steady(lab, "--transport", "zmq", on=host, **options)
    [worker] = tenants(lab, host)
    app.kill()
    return worker


@pytest.mark.long
def test_a_killed_container_holds_neither_the_device_nor_the_daemon(lab):
    host = lab.serve(POCL, "--drain-deadline", "1s")
    worker = start_and_kill(lab, host, mib=64)
    held = memory(worker, "RssAnon")
    wait_until_listed_as(lab, host, "disconnected")

    result = wait_until_given_up(lab, host)
    [fate] = result.json["apps"]
    assert fate["fate"] == "disconnected"
    assert f"kill -9 {worker.pid}" in fate["detail"]
    assert "switched off" in result.stderr
    assert memory(worker, "RssAnon") < held - 48 * MIB
    assert f"stays, as pid {worker.pid}" in host.shut_down().succeeded().stderr
    assert is_alive(worker)
    kill([worker])


@pytest.mark.long
def test_a_full_disk_fails_the_drain_and_does_not_hold_the_daemon(lab):
    host = SmallDisk(lab, lab.home / "state", "1m").serve("--drain-deadline", "1s")
    worker = start_and_kill(lab, host, mib=4)
    wait_until_listed_as(lab, host, "disconnected")
    result = lab.crane("drain", host, "--deadline", "1s")
    result.failed(1, "not empty")
    assert "still on the device" in result.stdout
    host.shut_down().succeeded()
    kill([worker])


@pytest.mark.long
def test_a_drain_waits_for_an_app_whose_tunnel_is_restarting(lab):
    tunnel, target = Tunnel(lab), lab.serve()
    app = start_steady(lab, on=tunnel)
    tunnel.close()
    wait_until_listed_as(lab, tunnel.host, "disconnected")
    wait_until_given_up(lab, tunnel.host)
    lab.crane("drain", tunnel.host, "--undo").succeeded()

    order = ["drain", tunnel.host, "--to", target, "--deadline", "10min", "--json"]
    before = tunnel.host.stderr.count("draining")
    draining = lab.spawn([*CRANE, *order])
    wait_until(lambda: tunnel.host.stderr.count("draining") > before, "the drain to begin")
    tunnel.open()
    [fate] = draining.wait().json["apps"]
    assert (fate["fate"], fate["to"]) == ("moved", target.address)
    tunnel.host.kill()
    check(app)
    app.finish()


@pytest.mark.long
def test_an_app_that_comes_back_after_its_daemon_has_ended_leaves_whole(lab):
    target = lab.serve()
    tunnel = Tunnel(lab, "--drain-deadline", "1s", "--drain-to", target)
    app = start_steady(lab, on=tunnel, mib=64)
    [worker] = tenants(lab, tunnel.host)
    held = memory(worker, "RssAnon")
    tunnel.close()
    wait_until_listed_as(lab, tunnel.host, "disconnected")
    tunnel.host.shut_down().succeeded()
    wait_until(lambda: memory(worker, "RssAnon") < held - 48 * MIB, "a spill")
    tunnel.open()
    wait_until_at(app, target)
    kill([worker])
    check(app)
    app.finish()


@pytest.mark.long
def test_an_app_that_is_only_silent_gives_up_the_device_but_fails_the_drain(lab):
    host, target = lab.serve(), lab.serve()
    app = start_steady(lab, "--transport", "zmq", on=host)
    program = app.program()
    program.suspend()
    wait_until_listed_as(lab, host, "unreachable")
    program.resume()
    wait_until_listed_as(lab, host, "running")

    program.suspend()
    lab.crane("drain", host, "--to", target, "--deadline", "1s").failed(1, "not empty")
    wait_until_listed_as(lab, host, "spilled")
    result = lab.crane("drain", host, "--deadline", "1s", "--json")
    result.failed(1, "not empty")
    assert "may be stopped" in json.loads(result.stdout)["apps"][0]["detail"]
    program.resume()
    wait_until_at(app, target)
    host.kill()
    check(app)
    app.finish()


@pytest.mark.long
@pytest.mark.parametrize("idle", [True, False])
def test_a_cut_link_is_not_taken_for_a_closed_connection(lab, idle):
    with Network(lab) as network:
        host = network.serve(POCL, "--drain-deadline", "1s")
        app = start_steady(lab, on=host, idle=idle)
        [worker] = tenants(lab, host)
        host.cut()
        wait_until(
            lambda: all(each.status == "LISTEN" for each in worker.net_connections()),
            "the worker's connection to time out",
        )
        log = host.shut_down().succeeded().stderr
        assert "cut off" in log and "was closed" not in log
        app.kill()
        kill([worker])
