"""A daemon or a supervisor of the first release runs on, beside the Crane of today."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from crane.apps.location import LaunchConfig, Location, Route
from crane.migrator import workers
from crane.proxy.spawn import python_command
from crane.wire.address import LOCAL, Target
from crane.wire.codec import Message, pack, unpack
from crane.wire.transport import unix
from tests.drivers import INTEL
from tests.e2e.test_foreign_binaries import start_from_binary
from tests.harness.process import PATIENCE


def test_a_worker_starts_with_the_first_releases_arguments(lab):
    library = lab.crane("env", "--json").json["CRANE_DRIVERS"]
    [device] = lab.crane("devices", "--json").json
    command = python_command("crane.proxy.worker", "0123456789abcdef", library, "", "0")
    line, theirs = socket.socketpair()
    with theirs:
        worker = subprocess.Popen(command, stdin=theirs, env=lab.environment())
    with worker, line:
        [found] = unpack(unix.receive_packet(line, 1 << 20))
    assert (found["name"], worker.returncode) == (device["name"], 0)


def test_the_first_releases_supervisor_is_asked_only_what_it_knows(lab, monkeypatch):
    monkeypatch.setenv("CRANE_HOME", str(lab.home))
    config = LaunchConfig("app", str(lab.folder / "supervisor"), False, "shm", [], [])
    location = Location("local", Route.SHM, "/a/socket", "0123456789abcdef")
    with unix.listen(config.supervisor) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(PATIENCE)
        acquired = pool.submit(workers.acquire, Target(LOCAL, "cpu"), config, 1)
        with listener.accept()[0] as supervisor:
            request = Message.decode(unix.receive_packet(supervisor, 1 << 20)).request
            supervisor.sendall(Message("reply", text=pack(location.encode())).encode())
    assert unpack(request) == ["worker", {"selector": "cpu"}]
    assert acquired.result() == location


def test_a_worker_that_cannot_pin_macros_is_refused_a_program_that_tests_one(lab):
    # The migrator looks for the worker's word under a key that no worker answers.
    unheard = "from crane.api.queries import OWN_KEYS as k; k['PINS_MACROS'] = 0xC0FF"
    app = lab.start(lab.program("macros", "", "__OPENCL_VERSION__"))
    app.next_stop()
    migrate = ["migrate", app.name, "--to", lab.serve(INTEL)]
    result = lab.spawn([sys.executable, "-c", f"{unheard}; import crane.__main__", *migrate]).wait()
    result.failed(3, "too old", "still running")
    app.finish()


def test_what_the_first_release_suspended_with_a_binarys_variable_still_resumes(lab):
    blind = "from crane.migrator.compat import programs as p"
    blind += "; p.check_state_is_readable = lambda *_: None"
    app = start_from_binary(lab, "write_variable_binary", INTEL)
    suspend = [sys.executable, "-c", f"{blind}; import crane.__main__", "suspend", app.name]
    lab.spawn(suspend).wait().succeeded()
    assert "did not save" in lab.crane("resume", app.name, driver=INTEL).succeeded().stderr
    assert app.listing()["state"] == "running"
