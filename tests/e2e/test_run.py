"""`crane run` stays out of the way, and `crane ps` and `crane devices` say what is where."""

import os
import signal
import sys
from pathlib import Path

import pytest

from tests.drivers import POCL, POCL_TWO, RUSTICL
from tests.harness import ROUTES, Trace, is_alive, wait_until

REPORT_A_SIGNAL = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
print("ready", flush=True)
print(signal.sigwait(signal.valid_signals()))
"""


def test_streams_and_exit_status_pass_through(lab):
    app = lab.start(["sh", "-c", "cat; echo trouble >&2; exit 42"])
    app.write("one\ntwo")
    result = app.wait()
    assert (result.status, result.stdout, result.stderr) == (42, "one\ntwo", "trouble\n")
    lab.expect_nothing_left()


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1"])
def test_signals_reach_the_program(lab, name):
    app = lab.start([sys.executable, "-c", REPORT_A_SIGNAL])
    app.expect_line("ready")
    app.signal(signal.Signals[name])
    assert app.finish() == f"ready\n{signal.Signals[name].value}\n"


def test_death_by_a_signal_shows_in_the_status(lab):
    result = lab.crane("run", "--", "sh", "-c", "kill -TERM $$")
    assert result.status in (-signal.SIGTERM, 128 + signal.SIGTERM)


def test_the_shim_is_inert_until_the_first_call(lab):
    probe = ["sh", "-c", "ls /proc/$$/task | wc -l; ls /proc/$$/fd; grep SigCgt /proc/$$/status"]
    assert lab.start(probe).finish() == lab.native(probe)


@pytest.mark.parametrize("route", ROUTES)
def test_a_good_run_prints_nothing_and_leaves_nothing(lab, route):
    chain = lab.program("chain")
    app = lab.start(chain, *ROUTES[route])
    assert app.finish() == lab.native(chain)
    assert app.stderr == ""
    lab.expect_nothing_left()


def test_a_signal_to_the_whole_group_spares_the_worker(lab):
    app = lab.start(["env", "--ignore-signal=TERM,INT,HUP", *lab.program("chain")])
    app.next_stop()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        os.killpg(app.pid, number)
    app.finish()


@pytest.mark.parametrize("route", ["shm", "zmq"])
def test_the_death_of_an_app_frees_its_worker(lab, route):
    host = lab.serve()
    app = lab.start(lab.program("chain"), *ROUTES[route], on=host)
    app.next_stop()
    app.program().kill()
    assert app.wait().status in (-signal.SIGKILL, 128 + signal.SIGKILL)
    wait_until(lambda: lab.ps(host) == [], "the host to forget the app")
    host.wait_until_idle()
    assert lab.ps() == []


def test_ps_describes_an_app(lab):
    host = lab.serve()
    [device] = lab.crane("devices", host, "--json").json
    command = lab.program("chain", 8, 3)
    app = lab.start(command, on=host, name="sim")
    app.next_stop()

    [entry] = lab.ps()
    assert (entry["name"], entry["state"], entry["host"]) == ("sim", "running", host.address)
    assert device["name"] in entry["device"]
    assert entry["device_bytes"] == 3 << 20
    assert Path(f"/proc/{entry['pid']}/exe").samefile(command[0])
    assert [entry["name"] for entry in lab.ps(host)] == ["sim"]
    assert "sim" in lab.crane("ps").succeeded().stdout

    app.finish()
    assert lab.ps() == []
    lab.expect_nothing_left()


def test_devices_lists_each_host(lab):
    host = lab.serve(POCL_TWO)
    devices = lab.crane("devices", "local", host, "--json", driver=RUSTICL).json
    assert [device["host"] for device in devices] == ["local", host.address, host.address]
    assert "llvmpipe" in devices[0]["name"]
    assert devices[1]["number"] != devices[2]["number"]
    for device in devices:
        assert device["platform"] and device["type"] and device["memory_bytes"] > 0


@pytest.mark.parametrize("number", [0, 1])
def test_a_device_is_chosen_by_part_of_its_name(lab, number):
    name = lab.crane("devices", "--json", driver=POCL_TWO).json[number]["name"]
    # Each release of PoCL has its own names for the two, which differ within this part.
    app = lab.start(lab.program("chain"), "--device", name[1:7].upper(), driver=POCL_TWO)
    app.next_stop()
    assert app.listing()["device"] == name
    app.finish()


def test_each_process_is_an_app_and_moves_alone(lab):
    host = lab.serve(RUSTICL)
    app = lab.start(lab.program("processes"), name="job")
    assert app.next_stop() == "both running"
    assert sorted(entry["name"] for entry in lab.ps()) == ["job", "job.2"]

    lab.crane("migrate", "job.2", "--to", host).succeeded()
    hosts = {entry["name"]: entry["host"] for entry in lab.ps()}
    assert hosts == {"job": "local", "job.2": host.address}

    app.go_on()
    assert app.next_stop() == "child gone"
    assert [entry["name"] for entry in lab.ps()] == ["job"]
    app.finish()
    lab.expect_nothing_left()


def test_an_app_outlives_its_supervisor_and_still_moves(lab):
    app = lab.start(lab.program("chain"), on=lab.serve())
    app.next_stop()
    program = app.program()
    app.signal(signal.SIGKILL)
    app.move(lab.serve())
    app.wait()
    wait_until(lambda: not is_alive(program), "the program to end")
    assert app.stdout.endswith("\nok\n")


@pytest.mark.parametrize("route", ["shm", "direct"])
def test_a_profile_has_calls_device_time_and_moves(lab, route):
    profile = lab.folder / "profile.json"
    app = lab.start(lab.program("chain", 64), "--profile", profile, *ROUTES[route])
    app.next_stop()
    app.move(lab.serve(POCL))
    app.finish()

    trace = Trace(profile)
    assert trace.names("call")["clEnqueueNDRangeKernel"] == 64
    assert trace.names("device")["next"] == 64
    assert trace.names("move") == {"move": 1, "pause": 1}
    assert all(event["dur"] >= 0 and {"ts", "pid", "tid"} <= set(event) for event in trace.events)
    assert all(part in app.stderr.lower() for part in ("app", "crane", "device"))
