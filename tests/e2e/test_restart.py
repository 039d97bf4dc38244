"""A daemon ends while its apps run on, and another is started in its place."""

import json
import shutil
import signal

import pytest

from crane.apps.daemon import daemon_at
from crane.wire.address import Host
from tests.drivers import POCL
from tests.harness import MIB, wait_until
from tests.harness.faults import check, kill_alone, start_steady, status, tenants
from tests.harness.pools import wait_until_at
from tests.harness.process import kill
from tests.harness.users import User

UNHURRIED = ["--deadline", "100s"]


def restart(lab, host, *options):
    if host.running:
        kill_alone(host)
    return lab.serve(POCL, "--listen", host.address, *options)


def device_of(lab, host):
    [device] = lab.crane("devices", host, "--json").json
    return device


def ledger(lab):
    return list(lab.home.glob("run/hosts/*"))


@pytest.mark.parametrize("route", ["zmq", pytest.param("shm", marks=pytest.mark.long)])
def test_a_restarted_daemon_lists_counts_and_drains_the_apps_that_it_finds(lab, route):
    options = ["--offer-memory", "64MiB"]
    host, target = lab.serve(POCL, *options), lab.serve()
    app = start_steady(lab, "--transport", route, on=host, mib=8, idle=True)
    listed, workers = lab.ps(host), tenants(lab, host)

    host = restart(lab, host, *options)
    (found,) = lab.ps(host)
    assert found["age"] >= listed[0]["age"]
    assert [found | {key: listed[0][key] for key in ("age", "busy")}] == listed
    device = device_of(lab, host)
    assert (device["apps"], device["free_bytes"]) == (1, 64 * MIB - listed[0]["device_bytes"])

    report = lab.crane("drain", host, "--to", target, "--json", *UNHURRIED).json
    assert [(each["fate"], each["to"]) for each in report["apps"]] == [("moved", target.address)]
    kill(workers)
    check(app)
    app.finish()
    lab.expect_nothing_left()
    assert ledger(lab) == []


@pytest.mark.long
def test_a_drain_goes_on_after_a_restart_and_the_host_stays_closed(lab):
    host, target = lab.serve(), lab.serve()
    app = start_steady(lab, on=host)
    [worker] = tenants(lab, host)
    # Nor may a worker that cannot answer be overlooked.
    worker.suspend()
    kill_alone(host)
    host = restart(lab, host)
    lab.crane("drain", host, "--to", target, "--deadline", "1s").failed(1, "still runs app")
    host = restart(lab, host)
    worker.resume()
    wait_until_at(app, target)
    wait_until(lambda: "has left" in host.stderr, "the host to see it go")
    check(app)

    host = restart(lab, host)
    lab.crane("run", "--on", host, "--", "true").failed(1, "being drained")
    lab.crane("drain", host, "--undo").succeeded()
    assert not device_of(lab, restart(lab, host))["draining"]
    app.finish()


@pytest.mark.long
def test_a_shutdown_is_finished_by_the_next_daemon_which_then_opens(lab):
    target = lab.serve()
    host = lab.serve(POCL, "--drain-to", target, "--drain-deadline", "100s")
    app = start_steady(lab, on=host)
    program = app.program()
    program.suspend()
    host.signal(signal.SIGTERM)
    wait_until(lambda: "draining" in host.stderr, "the drain to begin")
    host = restart(lab, host)
    assert device_of(lab, host)["draining"]
    program.resume()
    wait_until_at(app, target)
    wait_until(lambda: not device_of(lab, host)["draining"], "the host to open")

    lab.crane("drain", host).succeeded()
    host.shut_down().succeeded()
    assert not device_of(lab, restart(lab, host))["draining"]
    app.finish()


@pytest.mark.long
def test_each_daemon_takes_up_only_its_own_and_keys_keep_their_apps(lab):
    operator, user = User(lab, lab.home), User(lab)
    first, second = lab.serve(), lab.serve()
    user.join(first, operator)
    apps = [
        start_steady(lab, on=first, name="theirs", env=user.env),
        start_steady(lab, on=first, name="mine"),
        start_steady(lab, "--transport", "zmq", on=second, name="elsewhere"),
    ]
    kill_alone(second)
    first = restart(lab, first, "--max-apps", "2")
    assert (user.names_on(first), operator.names_on(first)) == (["theirs"], ["mine", "theirs"])
    lab.crane("run", "--on", first, "--", *lab.program("steady", 1)).failed(1, "its limit")
    for app in apps:
        app.finish()
    wait_until(lambda: first.stderr.count("has left") == 2, "the host to see them go")
    wait_until(lambda: not ledger(lab), "a worker with no daemon to tidy up")


@pytest.mark.long
def test_the_death_of_a_worker_that_was_taken_up_is_reported(lab):
    host = lab.serve()
    app = start_steady(lab, on=host, idle=True)
    workers = tenants(lab, host)
    host = restart(lab, host)
    kill(workers)
    wait_until(lambda: "the worker of app has died" in host.stderr, "the host to log it")
    assert (lab.ps(host), ledger(lab)) == ([], [])
    app.kill()


@pytest.mark.long
def test_a_host_is_not_empty_while_it_has_a_worker_of_the_first_release(lab):
    host = lab.serve()
    app = start_steady(lab, "--transport", "zmq", on=host)
    local = start_steady(lab, name="local")
    kill_alone(local)
    kill_alone(host)
    shutil.rmtree(lab.home / "run/hosts")

    host = restart(lab, host)
    result = lab.crane("drain", host, "--deadline", "1s", "--json")
    result.failed(1, "not empty")
    [fate] = json.loads(result.stdout)["apps"]
    assert "crane migrate" in fate["detail"]
    app.migrate("local").succeeded()
    lab.crane("drain", host, *UNHURRIED).succeeded()
    app.finish()
    local.wait()


@pytest.mark.long
def test_a_host_says_that_a_worker_is_gone_only_if_it_is(lab, monkeypatch):
    monkeypatch.setenv("CRANE_HOME", str(lab.home))
    host = lab.serve()
    app = start_steady(lab, "--transport", "zmq", on=host, idle=True)
    name, workers = status(app).location.worker, tenants(lab, host)

    def has_worker():
        return daemon_at(Host.parse(host.address)).has_worker(worker=name)

    assert has_worker()
    kill_alone(host)
    shutil.rmtree(lab.home / "run")
    restart(lab, host)
    assert has_worker()
    kill(workers)
    assert not has_worker()
