"""An app waits for a worker that it cannot reach, until the host or the user says otherwise."""

import socket
import subprocess
import time

import pytest

import crane
from crane.apps import daemon as hosts
from crane.apps.session import Session, WorkerGone
from crane.base.errors import Unreachable
from crane.migrator import workers
from crane.vm.guest import tasks as guest_tasks
from crane.vm.protocol import GuestApp
from crane.wire import rpc
from crane.wire.address import Host
from tests.harness import is_alive, sampled, wait_until
from tests.harness.faults import (
    check,
    expect_only_at,
    kill_alone,
    start_steady,
    status,
    tenants,
    wait_for_state,
)
from tests.harness.process import PATIENCE, kill
from tests.harness.tunnel import Tunnel


@pytest.fixture
def tunnel(lab, monkeypatch):
    monkeypatch.setenv("CRANE_HOME", str(lab.home))
    return Tunnel(lab)


@pytest.mark.parametrize(
    ("idle", "more_seconds"), [(False, 0), pytest.param(True, 15, marks=pytest.mark.long)]
)
def test_an_app_waits_for_a_tunnel_and_says_so_once(lab, tunnel, idle, more_seconds):
    app = start_steady(lab, on=tunnel, idle=idle)
    tunnel.close()
    wait_for_state(app, "unreachable")
    time.sleep(more_seconds)
    assert app.listing()["state"] == "unreachable"
    [in_a_guest] = guest_tasks.list_apps(Host.parse(str(tunnel)))
    assert "cannot reach" in GuestApp(user="", folder="", **in_a_guest).whereabouts
    refusal = lab.crane("suspend", app.name)
    refusal.failed(1, "does not say whether it has ended")
    assert "still running" not in refusal.stderr

    tunnel.open()
    expect_only_at(app, tunnel)
    app.finish()
    [line] = app.stderr.splitlines()
    assert "is unreachable" in line and tunnel.name in line


@pytest.mark.long
def test_an_app_waits_while_only_the_workers_port_is_closed(lab, tunnel):
    app = start_steady(lab, on=tunnel)
    tunnel.close()
    tunnel.open(to_workers=False)
    wait_for_state(app, "unreachable")
    app.migrate("local").failed(1, "its host says that it is running", "firewall")
    tunnel.close()
    tunnel.open()
    expect_only_at(app, tunnel)


@pytest.mark.long
def test_an_app_gets_back_after_another_program_has_answered_at_the_port(lab, tunnel):
    app = start_steady(lab, on=tunnel)
    tunnel.close()
    with socket.create_server(Host.parse(status(app).location.address)) as proxy:
        proxy.settimeout(PATIENCE)
        with proxy.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 503 Service Unavailable\r\n\r\n")
            wait_for_state(app, "unreachable")
    tunnel.open()
    expect_only_at(app, tunnel)


@pytest.mark.parametrize("supervisor", sampled(["alive", "killed"]))
def test_a_worker_that_died_in_an_outage_is_given_up_once_its_host_says_so(lab, tunnel, supervisor):
    app = start_steady(lab, on=tunnel, idle=True)
    if supervisor == "killed":
        kill_alone(app)
    tunnel.close()
    kill(tenants(lab, tunnel.host))
    wait_for_state(app, "unreachable")
    tunnel.open()
    wait_for_state(app, "lost")
    assert "this app's worker has ended" in app.stderr.splitlines()[-1]
    app.wait()


@pytest.mark.long
def test_the_users_limit_fails_the_calls_and_ends_the_worker(lab, tunnel, monkeypatch):
    for name, value in lab.environment().items():
        monkeypatch.setenv(name, value)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = lab.program("steady", 1, "idle")
    with crane.launch(command, on=tunnel.address, host_timeout=2, text=True, **pipes) as job:
        assert job.stdout.readline() == "ready\n"
        [worker] = tenants(lab, tunnel.host)
        tunnel.close()
        assert "silent for all of its --host-timeout" in job.stderr.readline()
        assert [app.state for app in crane.list_apps()] == ["lost"]
        assert is_alive(worker)
        tunnel.open()
        wait_until(lambda: not is_alive(worker), "the worker to be told to end")
        assert job.communicate()[1].endswith("gave -5, not 0\n")


@pytest.mark.long
def test_the_time_for_which_an_app_was_stopped_is_not_its_hosts_silence(lab, tunnel):
    app = start_steady(lab, "--host-timeout", "4s", on=tunnel)
    program, [worker] = app.program(), tenants(lab, tunnel.host)
    worker.suspend()
    time.sleep(0.6)
    program.suspend()
    time.sleep(6)
    program.resume()
    time.sleep(0.3)
    worker.resume()
    check(app)
    app.finish()
    assert app.stderr == ""


def test_a_bad_host_timeout_is_refused(lab):
    result = lab.crane("run", "--host-timeout", "10", "--", "true")
    assert result.status == 2 and "--host-timeout: '10' is not a duration" in result.stderr
    with pytest.raises(crane.UsageError, match="above zero"):
        crane.launch(["true"], host_timeout=0)


def test_a_crashed_worker_is_not_blamed_on_a_firewall(lab, monkeypatch):
    monkeypatch.setenv("CRANE_HOME", str(lab.home))
    host = lab.serve()
    location = status(start_steady(lab, "--transport", "zmq", on=host, idle=True)).location
    with Session(location) as earlier:
        kill(tenants(lab, host))
        with pytest.raises(WorkerGone, match="has ended"):
            earlier.greet(PATIENCE)
    with pytest.raises(WorkerGone, match="has ended") as raised:
        Session(location)
    assert "firewall" not in str(raised.value)

    host.kill()
    with pytest.raises(Unreachable, match="does not say") as raised:
        Session(location)
    assert not isinstance(raised.value, WorkerGone)


@pytest.mark.long
def test_a_daemon_of_the_first_release_still_tells_a_dead_worker(lab, tunnel, monkeypatch):
    def exchange(host, address, op, *rest, real=hosts._exchange):
        if op == "has_worker":
            return rpc.result_of({"error": "the request was malformed."}, str(host))
        return real(host, address, op, *rest)

    monkeypatch.setattr(hosts, "_exchange", exchange)
    app = start_steady(lab, on=tunnel, idle=True)
    location = status(app).location
    tunnel.close()
    tunnel.open(to_workers=False)
    assert not hosts.worker_has_ended(location, app.name)
    kill(tenants(lab, tunnel.host))
    wait_until(lambda: hosts.worker_has_ended(location, app.name), "the host to miss the worker")


def test_a_worker_that_has_ended_behind_a_tunnel_is_not_tried_for_ever(lab, tunnel):
    app = start_steady(lab, on=tunnel, idle=True)
    left, source = status(app).location, tenants(lab, tunnel.host)
    app.migrate("local").succeeded()
    kill(source)
    assert workers.vacate(left, 1)
    app.finish()
