"""What is beyond a limit, or of another version, is refused clearly and harms nobody else."""

import re
import socket
import sys

import pytest
import zmq

from crane.api.messages import LIMITS, VERSION
from crane.apps.daemon import MAX_REQUEST, daemon_at
from crane.apps.session import Session
from crane.base.errors import CraneError, Unreachable
from crane.migrator.workers import acquire
from crane.wire import keys
from crane.wire.address import Host, Target
from crane.wire.codec import PREFIX, Message, member, pack, unpack
from crane.wire.native import load
from crane.wire.transport import unix
from tests.drivers import POCL
from tests.harness import ROUTES, sampled, wait_until
from tests.harness.faults import check, start_steady, status
from tests.harness.process import PATIENCE

MEM_OBJECT_ALLOCATION_FAILURE, OUT_OF_HOST_MEMORY, INVALID_BINARY = -4, -6, -42
DEEP = b"\x91" * 50_000 + b"\x00"
BAD_PACKETS = {
    "too long": PREFIX.pack(LIMITS["max_packet"] + 1),
    "too deep": unix.frame(b"\x93\x01\x01" + DEEP),
    "no message": unix.frame(b"\xc1"),
}
NEWER_CRANE = f"""
from crane.api import messages
from crane.cli import main
messages.VERSION = {VERSION + 1}
raise SystemExit(main())
"""
BOTH_VERSIONS = f"version {VERSION} .* version {VERSION + 1}"


@pytest.fixture(autouse=True)
def _same_user(lab, monkeypatch):
    monkeypatch.setenv("CRANE_HOME", str(lab.home))


def test_apps_on_a_host(lab):
    host = lab.serve(POCL, "--max-apps", 1)
    first, second = start_steady(lab, on=host, name="first"), start_steady(lab, name="second")
    second.migrate(host).failed(1, "1 apps", "--max-apps", "still running on local")
    late = lab.start(lab.program("chain"), on=host).wait()
    assert late.status != 0
    assert "--max-apps" in late.stderr

    first.finish()
    wait_until(lambda: lab.ps(host) == [], "the host to have room")
    second.migrate(host).succeeded()
    second.finish()


@pytest.mark.long
def test_ports_for_workers(lab):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        host = lab.serve(POCL, "--worker-ports", taken.getsockname()[1])
        app = start_steady(lab)
        app.migrate(host).failed(1, "in use", "--worker-ports", "still running on local")
    app.migrate(host).succeeded()
    app.finish()


@pytest.mark.parametrize("route", sampled(["shm", "zmq"], "shm"))
def test_memory_of_an_app(lab, route):
    host = lab.serve(POCL, "--max-app-memory", "8MiB")
    app = lab.start(lab.program("greedy", "memory"), *ROUTES[route], on=host)
    app.expect_line(f"refused with {MEM_OBJECT_ALLOCATION_FAILURE} after 7")
    assert "--max-app-memory" in app.stderr
    app.next_stop()
    start_steady(lab, on=host, mib=7, name="neighbour").finish()
    app.finish()


def test_a_kernel_never_gets_a_buffer_whose_streamed_creation_failed(lab):
    config = status(start_steady(lab, idle=True)).config
    host = lab.serve(POCL, "--max-app-memory", "1MiB")
    recipe = Message("recipe", text="kernel void touch(global int *data) { *data = 1; }").encode()
    with Session(acquire(Target(Host.parse(host.address)), config, 0)) as session:
        session.call(Message("select_devices"))
        session.call(Message("create_context", id=1, devices=[0]))
        session.call(Message("build", id=2, context=1, recipe=recipe))
        session.call(Message("create_function", id=3, build=2, name="touch"))
        streamed = Message("create_buffer", id=4, context=1, size=2 << 20).encode()
        load("wire").blocking_send(session._channel, streamed, len(streamed), False)
        argument = [member("argument", "memory") | 8 << 8, 4]
        reply = session.call(Message("check_argument", function=3, argument=argument))
    assert reply.status == MEM_OBJECT_ALLOCATION_FAILURE


@pytest.mark.long
def test_objects_of_an_app(lab):
    app = lab.start(lab.program("greedy", "objects"))
    error, count = map(int, re.findall(r"-?\d+", app.read_line()))
    assert error == OUT_OF_HOST_MEMORY
    assert LIMITS["max_objects"] - 16 < count < LIMITS["max_objects"]
    app.finish()


@pytest.mark.long
def test_nesting_of_a_program_s_recipe(lab):
    def build(id, depth):
        source = "kernel void nothing(void) {}"
        form, stage = member("form", "source"), member("stage", "compile")
        recipe = Message("recipe", form=form, stage=stage, text=source).encode()
        for _ in range(depth):
            link = {"form": member("form", "link"), "options": "-create-library"}
            recipe = Message("recipe", inputs=recipe, **link).encode()
        return session.call(Message("build", id=id, context=1, recipe=recipe)).status

    config = status(start_steady(lab, idle=True)).config
    with Session(acquire(Target(Host.parse(lab.serve().address)), config, 0)) as session:
        session.call(Message("select_devices"))
        session.call(Message("create_context", id=1, devices=[0]))
        assert build(2, LIMITS["max_recipe_depth"] + 1) == INVALID_BINARY
        assert build(3, 5000) == INVALID_BINARY
        assert build(4, LIMITS["max_recipe_depth"]) == 0


@pytest.mark.parametrize("route", sampled(["shm", "zmq"], "shm"))
def test_a_bad_packet_costs_its_sender_the_connection_to_a_worker(lab, route):
    app = start_steady(lab, *ROUTES[route], on=lab.serve())
    for packet in BAD_PACKETS.values():
        with Session(status(app).location) as session:
            # A session has no way of its own to send what cannot be encoded.
            load("wire").blocking_send(session._channel, packet, len(packet), False)
            with pytest.raises(Unreachable, match="has ended"):
                session.collect(PATIENCE)
    with Session(status(app).location) as session:
        assert "error" in unpack(session.call(Message("ask", request=DEEP)).text)
    app.finish()


@pytest.mark.parametrize("folder", ["apps", "keepers"])
def test_a_bad_packet_costs_its_sender_a_local_connection(lab, folder):
    app = start_steady(lab)
    out_of_place = Message("ask", request=DEEP).encode(), Message("commit").encode()
    for packet in (*BAD_PACKETS.values(), *out_of_place):
        with unix.connect(f"{lab.home}/run/{folder}/{app.name}", PATIENCE) as connection:
            connection.sendall(packet)
            if packet in out_of_place:
                connection.shutdown(socket.SHUT_WR)
            while connection.recv(1 << 16):
                pass
        check(app)
    app.finish()
    assert app.stderr == ""


def test_a_bad_request_leaves_the_daemon_serving(lab, bug_log):
    host, own = lab.serve(), keys.own_key()
    ask = {"version": VERSION, "op": "worker"}
    with zmq.Context() as context, context.socket(zmq.DEALER) as client:
        client.linger, client.rcvtimeo = 0, PATIENCE * 1000
        client.curve_publickey, client.curve_secretkey = own
        client.curve_serverkey = own.public
        client.connect(host.address)
        for frame in (
            b"",
            DEEP,
            b"\xdd\xff\xff\xff\xff",
            pack([1]),
            pack(ask | {"op": "nonesuch", "arguments": {}}),
            pack(ask | {"arguments": {"name": ["x"], "pid": 1}}),
            pack(ask | {"arguments": {"name": "x", "pid": 1, "key": b""}}),
        ):
            client.send(frame)
            assert "malformed" in unpack(client.recv())["error"]

    address = Host.parse(host.address)
    with pytest.raises(CraneError, match=f"limit of {MAX_REQUEST}"):
        daemon_at(address).worker(name="x" * MAX_REQUEST, pid=1)
    assert daemon_at(address).apps() == []


def test_another_version_is_named_with_ours(lab, monkeypatch):
    def newer_crane(*arguments):
        return lab.spawn([sys.executable, "-c", NEWER_CRANE, *arguments]).wait()

    host = lab.serve()
    app = start_steady(lab, on=host)
    newer_crane("devices", host).failed(1, host.address, BOTH_VERSIONS)
    newer_crane("migrate", app.name, "--to", host).failed(1, "the app", BOTH_VERSIONS)
    older_shim = newer_crane("run", "--", *lab.program("chain"))
    assert older_shim.status != 0
    assert re.search(f"its shim speaks {BOTH_VERSIONS}", older_shim.stderr)

    location = status(app).location
    monkeypatch.setattr("crane.api.messages.VERSION", VERSION + 1)
    with pytest.raises(CraneError, match=f"the worker .* {BOTH_VERSIONS}"):
        Session(location)
    app.finish()
