"""The path of a call: what it costs in counts, what is left unsent, and the lanes that carry it."""

import contextlib
import socket
import ssl
import time
from pathlib import Path

import pytest

from crane.apps.session import Session
from crane.base.errors import Unreachable
from crane.base.paths import library
from crane.wire import keys
from crane.wire.address import Host
from tests.drivers import DISCRETE, INTEL, POCL
from tests.harness import MIB, ROUTES, Trace, sampled, wait_until
from tests.harness.faults import check, start_steady, status
from tests.harness.tunnel import Tunnel

BRIDGED = ["zmq", "tls"]


def test_a_call_costs_no_more_than_its_counts(lab):
    counts = lab.crane("bench", "--part", "counts", "--json").json["counts"]
    # libzmq's own threads add four wake-ups, and most of the system calls.
    most = {"direct": (0, 0, 2), "default": (2, 9, 3), "tls": (4, 21, 5), "tcp": (8, 76, 5)}
    assert counts["native"]["copies"] == 1
    for route, (wake_ups, system_calls, copies) in most.items():
        assert counts[route]["wake_ups"] <= 1.3 * wake_ups + 0.1, route
        assert counts[route]["system_calls"] <= 1.3 * system_calls + 2, route
        assert 1 <= counts[route]["copies"] <= copies + 0.1, route


def copied_by_each_step(lab, mode, route, disable=""):
    total, copied = lab.folder / "copies", []
    env = {"LD_PRELOAD": library("libcrane-copies.so"), "CRANE_BENCH_COPIES": total}
    for steps in (10, 50):
        total.write_bytes(bytes(8))
        command = lab.program("traffic", mode, steps)
        lab.start(command, *ROUTES[route], env=env | {"CRANE_DISABLE": disable}).finish()
        copied.append(int.from_bytes(total.read_bytes(), "little"))
    return (copied[1] - copied[0]) / 40


@pytest.mark.parametrize(("mode", "route"), [("reread", "shm"), ("sparse", "tls")])
def test_unchanged_memory_is_not_sent(lab, mode, route):
    lab.native(lab.program("traffic", mode, 1))  # Or the compiler's copies would count.
    # Two chunks, the buffer's odd end both ways, and each is copied four times.
    assert copied_by_each_step(lab, mode, route) < (MIB if mode == "sparse" else 1000)


@pytest.mark.long
def test_all_of_a_mapping_is_sent_when_that_is_off(lab):
    assert copied_by_each_step(lab, "sparse", "tls", disable="unchanged") > 12 * MIB


@pytest.mark.parametrize("disable", sampled(["", "early"], ""))
def test_a_blocking_write_on_an_idle_queue_does_not_wait(lab, disable):
    profile = lab.folder / "profile.json"
    command = lab.program("traffic", "writes", 200)
    lab.start(command, "--profile", profile, env={"CRANE_DISABLE": disable}).finish()
    assert (Trace(profile).round_trips > 200) == bool(disable)


@pytest.mark.parametrize("driver", sampled([POCL, INTEL, DISCRETE], POCL), ids=str)
@pytest.mark.parametrize("route", sampled(ROUTES, "shm", "tls"))
def test_no_shortcut_loses_a_byte(lab, route, driver):
    lab.start(lab.program("traffic", "random", 600), *ROUTES[route], driver=driver).finish()


@pytest.mark.long
@pytest.mark.parametrize("route", BRIDGED)
def test_no_shortcut_loses_a_byte_across_moves_and_recoveries(lab, route):
    first, second = lab.serve(), lab.serve(INTEL)
    options = ["--pool", f"{first},{second}", *ROUTES[route]]
    command = lab.program("traffic", "random", 400)
    lab.start(command, *options, "--migrate-every", 61, on=first).finish()
    app = lab.start(lab.program("traffic", "random"), *options, "--protect", on=first)
    app.expect_line("ready")
    time.sleep(1)
    first.kill()
    wait_until(lambda: status(app).location.host == second.address, "a recovery")
    app.finish()


def test_no_shortcut_upsets_a_barrier_or_another_thread_s_map(lab):
    lab.start(lab.program("traffic", "orders", 3)).finish()


def lanes_of(process):
    names = []
    for task in Path(f"/proc/{process.pid}/task").glob("*/comm"):
        with contextlib.suppress(OSError):
            names.append(task.read_text())
    return names.count("crane-lane\n")


@pytest.mark.parametrize("lanes", sampled([1, 3], 3))
@pytest.mark.parametrize("route", sampled(BRIDGED, "zmq"))
def test_each_byte_arrives_once_though_the_lanes_are_cut(lab, route, lanes):
    tunnel = Tunnel(lab)
    command = lab.program("traffic", "random")
    app = lab.start(command, *ROUTES[route], on=tunnel, env={"CRANE_LANES": lanes})
    app.expect_line("ready")
    program = app.program()
    for _ in range(2):
        wait_until(lambda: lanes_of(program) == lanes, "the lanes")
        time.sleep(0.3)
        tunnel.close()
        wait_until(lambda: not lanes_of(program), "the lanes to close")
        tunnel.open()
    app.finish()


@pytest.mark.long
def test_zeromq_carries_everything_where_no_port_is_left_for_a_lane(lab):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    host = lab.serve(POCL, f"--worker-ports={port}-{port}")
    app = lab.start(lab.program("traffic", "random"), *ROUTES["zmq"], on=host)
    app.expect_line("ready")
    time.sleep(2)
    assert not lanes_of(app.program())
    app.finish()


def test_a_worker_that_speaks_tls_admits_only_its_key(lab, monkeypatch):
    monkeypatch.setenv("CRANE_HOME", str(lab.home))
    app = start_steady(lab, *ROUTES["tls"], on=lab.serve())
    location = status(app).location
    Session(location).close()
    with pytest.raises(Unreachable):
        Session(location._replace(server_key=bytes(32)), timeout=0.5)
    stranger = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    stranger.check_hostname, stranger.verify_mode = False, ssl.CERT_NONE
    with socket.create_connection(Host.parse(location.address)) as raw, pytest.raises(OSError):
        stranger.wrap_socket(raw)
    app.move(lab.serve(INTEL))
    assert status(app).location.route == "tls"
    check(app)
    app.finish()


def test_the_user_s_secret_key_never_enters_the_app(lab, monkeypatch):
    monkeypatch.setenv("CRANE_HOME", str(lab.home))
    app = start_steady(lab, *ROUTES["zmq"], on=lab.serve(), idle=True)
    pid, contents = app.program().pid, b""
    with open(f"/proc/{pid}/mem", "rb") as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            start, end = (int(each, 16) for each in line.split()[0].split("-"))
            if line.split()[1] == "rw-p":
                memory.seek(start)
                contents += memory.read(end - start)
    assert status(app).location.app_key[32:] in contents
    assert keys.own_key().secret not in contents
    app.finish()
