"""Who gets in, what they can reach, and what a name cannot do."""

import contextlib
import os
import re
import shlex
import socket
import stat

import psutil
import pytest
import zmq

from crane.apps.daemon import daemon_at
from crane.apps.session import Session
from crane.base.errors import Unreachable
from crane.wire.address import Host
from tests.harness import CRANE, LOCAL, ROUTES, wait_until
from tests.harness import Host as Daemon
from tests.harness.faults import caught_at, check, release, start_steady, status
from tests.harness.namespaces import Network
from tests.harness.process import sockets
from tests.harness.users import User

ETH_P_ALL = 3
SO_RCVBUFFORCE = 33


def remedy(result):
    """The arguments of the command that a refusal recommends."""
    result.failed(1)
    return shlex.split(re.search(r": crane (trust .*)", result.stderr)[1])


def test_each_refusal_gives_the_command_that_lifts_it(lab):
    user, operator = User(lab), User(lab)
    host = operator.serve()

    unknown_server = remedy(user.crane("devices", host))
    user.crane(*(operator.key if word == "KEY" else word for word in unknown_server)).succeeded()
    operator.crane(*remedy(user.crane("devices", host))).succeeded()
    user.crane("devices", host).succeeded()

    host.shut_down()
    impostor = User(lab)
    impostor.crane("trust", user.key).succeeded()
    host = impostor.serve("--listen", host.address)
    user.crane("run", "--on", host, "--", "true").failed(1, "known by", "crane trust KEY --host")
    user.crane("trust", impostor.key, "--host", host).succeeded()
    user.crane("devices", host).succeeded()


@pytest.mark.long
def test_two_machines_join_in_both_directions(lab):
    one, other = User(lab), User(lab)
    for guest, operator in [(one, other), (other, one)]:
        host = operator.serve()
        guest.join(host, operator)
        lab.start(lab.program("chain", 8), on=host, env=guest.env).finish()
    assert one.crane("trust").succeeded().stdout.count(other.key) == 2


@pytest.mark.parametrize("by", [pytest.param("key", marks=pytest.mark.long), "label"])
def test_a_revoked_key_gets_nothing_new(lab, by):
    user, operator = User(lab, lab.home), User(lab)
    host = operator.serve()
    user.join(host, operator, "laptop")
    app = start_steady(lab, on=host)

    operator.crane("trust", "--revoke", user.key if by == "key" else "laptop").succeeded()
    user.crane("ps", host).failed(1, "does not trust your key")
    app.migrate(host).failed(1, "does not trust your key")
    # Revoking a key does not cost its owner a job.
    app.migrate(LOCAL).succeeded()
    app.finish()


@pytest.mark.long
def test_a_host_can_be_forgotten(lab):
    user, operator = User(lab), User(lab)
    host = operator.serve()
    user.join(host, operator)
    user.crane("trust", "--revoke", host).succeeded()
    user.crane("devices", host).failed(1, "not known here")
    user.crane("trust", "--revoke", host).failed(1, "not among the trusted")


@pytest.mark.long
def test_damaged_key_files_are_named_and_let_nobody_in(lab):
    user, operator = User(lab), User(lab)
    host = operator.serve()
    user.join(host, operator)
    user.crane("trust", "nonsense").failed(2, "not a key")

    with (operator.home / "config/clients").open("a") as clients:
        clients.write("nonsense\n")
    user.crane("devices", host).failed(1, "does not trust")
    assert "clients, line 2" in host.stderr

    (user.home / "config/key").chmod(0o644)
    user.crane("key").failed(1, "chmod 600")


@pytest.mark.long
def test_a_damaged_list_of_hosts_is_named(lab):
    user = User(lab)
    (user.home / "config/hosts").write_text(f"{user.key}\n")
    user.crane("devices", lab.serve()).failed(1, "hosts, line 1")


def test_an_app_belongs_to_its_key(lab, monkeypatch):
    owner, neighbour, operator = User(lab, lab.home), User(lab), User(lab)
    host = operator.serve()
    for user in (owner, neighbour):
        user.join(host, operator)
    app = start_steady(lab, on=host, name="mine")
    start_steady(lab, on=host, name="theirs", env=neighbour.env, idle=True)

    assert owner.names_on(host) == ["mine"]
    assert neighbour.names_on(host) == ["theirs"]
    assert operator.names_on(host) == ["mine", "theirs"]
    neighbour.crane("suspend", "mine").failed(1, "no app of yours")

    # Knowing the worker's address, name and public key is not enough.
    location = status(app).location
    monkeypatch.setenv("CRANE_HOME", str(owner.home))
    Session(location).close()
    monkeypatch.setenv("CRANE_HOME", str(neighbour.home))
    with pytest.raises(Unreachable):
        Session(location, timeout=2)
    app.finish()


@pytest.mark.long
def test_a_client_without_encryption_is_turned_away(lab):
    host = lab.serve()
    app = start_steady(lab, *ROUTES["zmq"], on=host)
    for address in (host.address, status(app).location.address):
        with zmq.Context() as context, context.socket(zmq.DEALER) as client:
            client.linger = 0
            outcomes = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
            with client.get_monitor_socket(outcomes) as monitor:
                client.connect(address)
                event = int.from_bytes(monitor.recv_multipart()[0][:2], "little")
        assert event == zmq.EVENT_DISCONNECTED
    app.finish()


@pytest.mark.long
def test_nothing_crosses_the_network_in_the_clear(lab):
    with Network(lab) as network, socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as tap:
        tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 64 << 20)
        host = network.serve()
        tap.bind(("switch", ETH_P_ALL))
        app = lab.start(lab.program("hold", "ramp", 4), name="confidential")
        app.expect_line("ready")
        assert app.migrate(host, "--json").json["path"] == "direct"
        app.finish()

        traffic = bytearray()
        with contextlib.suppress(BlockingIOError):
            while True:
                traffic += tap.recv(1 << 17, socket.MSG_DONTWAIT)
    assert len(traffic) > 4 << 20
    for secret in (b"confidential", b"kernel void", (7).to_bytes(4, "little") * 16):
        assert secret not in traffic


def test_files_sockets_and_shared_memory_are_private_under_any_umask(lab):
    lab.home.rmdir()
    previous = os.umask(0)
    try:
        host = lab.serve()
        lab.crane("trust", lab.crane("key").stdout).succeeded()
        apps = [
            start_steady(lab, "--pool", host.address, name="hosted"),
            start_steady(lab, "--direct", name="direct"),
            start_steady(lab, name="suspended"),
        ]
        lab.crane("suspend", "suspended").succeeded()
    finally:
        os.umask(previous)

    paths = [lab.home, *lab.home.rglob("*")]
    assert {stat.S_IFMT(path.stat().st_mode) for path in paths} >= {stat.S_IFSOCK, stat.S_IFREG}
    assert [path for path in paths if path.stat().st_mode & 0o077] == []
    with open(f"/proc/{apps[0].program().pid}/maps") as maps:
        shared = {line.split()[5] for line in maps if line.split()[1] == "rw-s"}
    assert shared == {"/memfd:crane-channel"}


def test_a_host_listens_only_where_it_is_told(lab):
    def listeners(process):
        connections = [c for each in process.family() for c in sockets(each)]
        return [c.laddr.ip for c in connections if c.status == psutil.CONN_LISTEN]

    host = lab.spawn([*CRANE, "serve", "--listen", "127.0.0.2:0"], kind=Daemon)
    host.address = host.read_line().split()[-1]
    app = start_steady(lab, *ROUTES["zmq"])
    migrator = caught_at(lab, "copying", "migrate", app.name, "--to", host)
    # The daemon, the worker, and the stream for memory.
    assert listeners(host) == ["127.0.0.2"] * 3
    assert listeners(app) == listeners(migrator) == []
    release(migrator).succeeded()
    app.finish()


@pytest.mark.parametrize("name", ["../escape", "..", "red\x1b[31m", "x" * 65])
def test_a_name_that_could_do_harm_is_refused(lab, name):
    result = lab.crane("run", "--name", name, "--", "true")
    result.failed(2, "cannot be an app's name")
    assert "\x1b" not in result.stderr
    assert lab.run_time_files() == []


@pytest.mark.long
def test_a_name_never_reaches_a_shell_or_another_folder(lab):
    name = "a b;touch x;$(touch x)`touch x`*"
    host = lab.serve()
    app = start_steady(lab, on=host, name=name)
    lab.crane("suspend", name).succeeded()
    lab.crane("resume", f"../apps/{name}").failed(1, "no app of yours")
    lab.crane("resume", name).succeeded()
    assert [entry["name"] for entry in lab.ps(host)] == [name]
    check(app)
    assert [*lab.folder.rglob("x"), *lab.home.rglob("x")] == []


def test_a_host_shows_a_client_s_name_harmlessly(lab, monkeypatch):
    """`crane run` would refuse this name, so it is sent as a faulty client would send it."""
    monkeypatch.setenv("CRANE_HOME", str(lab.home))
    host = lab.serve()
    [worker] = host.workers()
    daemon_at(Host.parse(host.address)).worker(name="../escape\x1b[2J\x9b\n\u202e", pid=1)
    shown = r"../escape\x1b[2J\x9b\n\u202e"
    assert lab.crane("ps", host).succeeded().stdout.splitlines()[1].startswith(f"{shown} ")

    worker.kill()
    wait_until(lambda: f"the worker of {shown} has died" in host.stderr, "the host to log it")
    assert list(lab.home.parent.rglob("escape*")) == []
