"""A program moves from driver to driver and from route to route, or else stays whole."""

import re
import socket
from pathlib import Path

import pytest

from crane.cli.display import describe
from crane.migrator.report import Report
from tests.drivers import INTEL, POCL, POCL_SMALL, RUSTICL
from tests.harness import LOCAL, MIB, ROUTES, sampled
from tests.harness.faults import caught_at, release, start_steady, tenants

DRIVER_LIBRARIES = re.compile(r"libpocl|libintelocl|RusticlOpenCL|libLLVM|libcrane-executor")


def loaded_drivers(process):
    return set(DRIVER_LIBRARIES.findall(Path(f"/proc/{process.pid}/maps").read_text()))


@pytest.fixture
def silent_address():
    """A port that nobody listens on, and that nobody else can take meanwhile."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"tcp://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.mark.parametrize(
    ("name", "cflags"),
    [
        ("chain", []),
        pytest.param("chain", ["-DUSE_DLOPEN"], marks=pytest.mark.long),
        pytest.param("chain.py", [], marks=pytest.mark.long),
    ],
    ids=["linked", "dlopen", "pyopencl"],
)
def test_three_vendors_and_no_driver_in_the_app(lab, name, cflags):
    chain = lab.program(name, cflags=cflags)
    app = lab.start(chain, "--transport", "zmq", on=lab.serve(POCL))
    for driver in (RUSTICL, INTEL):
        app.next_stop()
        app.move(lab.serve(driver))
        app.go_on()
    app.next_stop()
    assert loaded_drivers(app.program()) == set()
    assert app.finish() == lab.native(chain)


def test_a_move_is_reported_and_leaves_nothing_at_the_source(lab):
    source, destination = lab.serve(POCL), lab.serve(RUSTICL)
    app = lab.start(lab.program("chain", 8, 4), on=source)
    app.next_stop()
    report = lab.crane("migrate", app.program().pid, "--to", destination, "--json").json
    assert (report["from"], report["to"]) == (source.address, destination.address)
    assert 0 < report["pause_ms"] <= report["total_ms"]
    assert report["phases_ms"]
    assert report["bytes_sent"] >= 4 * MIB

    entry = app.listing()
    assert (entry["state"], entry["host"]) == ("running", destination.address)
    assert "llvmpipe" in entry["device"]
    source.wait_until_idle()
    assert lab.ps(source) == []
    source.shut_down()
    app.finish()
    lab.expect_nothing_left()


@pytest.mark.parametrize("route", sampled(ROUTES))
def test_every_route_leads_to_every_other(lab, route):
    """A host with another home stands for another machine, which only ZeroMQ reaches."""
    elsewhere = {"CRANE_HOME": lab.new_home()}
    key = lab.crane("key").succeeded().stdout.strip()
    far_key = lab.crane("key", env=elsewhere).succeeded().stdout.strip()
    lab.crane("trust", key, env=elsewhere).succeeded()

    def far():
        host = lab.serve(RUSTICL, env=elsewhere)
        lab.crane("trust", far_key, "--host", host).succeeded()
        return host

    places = {"far": far, "near": lambda: lab.serve(RUSTICL), "local": lambda: LOCAL}
    app = lab.start(lab.program("hold", "noise", 2, 1, 64), *ROUTES[route])
    app.expect_line("ready")
    for location in ("near", "far", "local", "far", "near", "local"):
        app.move(places[location](), "--stop-and-copy")
    app.finish()


def test_a_direct_app_comes_back_into_its_own_process(lab):
    app = lab.start(lab.program("chain"), "--direct")
    app.next_stop()
    assert "libpocl" in loaded_drivers(app.program())
    app.move(lab.serve(INTEL))
    assert app.listing()["host"] == app.host.address
    app.go_on()

    app.next_stop()
    app.move(LOCAL)
    assert app.listing()["host"] == LOCAL
    for worker in app.workers():
        worker.kill()
    app.finish()


def expect_to_finish_in_place(app):
    entry = app.listing()
    assert (entry["state"], entry["host"]) == ("running", str(app.host))
    app.finish()


def test_a_destination_that_is_down(lab, silent_address):
    app = lab.start(lab.program("chain"))
    app.next_stop()
    app.migrate(silent_address).failed(1, silent_address.removeprefix("tcp://"))
    expect_to_finish_in_place(app)


def test_a_destination_that_cannot_build_the_program(lab):
    destination = lab.serve(RUSTICL)
    app = lab.start(lab.program("needs", "vendor_source"))
    app.next_stop()
    result = app.migrate(destination)
    assert result.status in (1, 3)
    result.failed(result.status, "buil[dt]", "only for PoCL")
    destination.wait_until_idle()
    destination.kill()
    expect_to_finish_in_place(app)


def test_a_destination_that_runs_out_of_memory(lab):
    destination = lab.serve(POCL, "--max-app-memory", "4MiB")
    app = lab.start(lab.program("chain", 8, 8))
    app.next_stop()
    result = app.migrate(destination)
    assert result.status in (1, 3)
    result.failed(result.status, "memory")
    destination.wait_until_idle()
    destination.kill()

    app.go_on()
    app.next_stop()
    app.move(lab.serve(POCL))
    expect_to_finish_in_place(app)


@pytest.mark.parametrize("fate", sampled(["killed", "silent"], "killed"))
def test_an_app_is_not_said_to_run_on_a_worker_that_does_not(lab, fate):
    """Over ZeroMQ, the shim of an idle app is the last to find out."""
    app = start_steady(lab, "--transport", "zmq", on=lab.serve(), idle=True)
    [worker] = tenants(lab, app.host)
    migrator = caught_at(lab, "checked", "migrate", app.name, "--to", LOCAL)
    worker.kill() if fate == "killed" else worker.suspend()
    result = release(migrator)
    result.failed(1, f"The app .*{app.host}")
    assert "still running" not in result.stderr


@pytest.mark.long
def test_a_hint_names_the_host_that_a_resume_chose_by_itself(lab):
    app, host = lab.start(lab.program("needs", "work_group")), lab.serve()
    app.next_stop()
    app.move(host)
    lab.crane("suspend", app.name).succeeded()
    host.kill()
    lab.serve(POCL_SMALL, "--listen", host.address)
    lab.crane("resume", app.name).failed(3, f"--pool local,{host} to")


def test_a_summary_has_one_pause_and_no_host_twice():
    report = Report("gpu1", "gpu1", "A100", pause_ms=12, phases_ms={"pause": 9, "commit": 2})
    summary = describe("Moved", "sim", report)
    assert (summary.count("pause"), summary.count("gpu1")) == (1, 1)


def test_an_unknown_app(lab):
    lab.crane("migrate", "nonesuch", "--to", LOCAL).failed(1, "nonesuch", "crane ps")


@pytest.mark.parametrize("address", ["tcp://127.0.0.1:port", "127.0.0.1:70000", "ftp://127.0.0.1"])
def test_a_malformed_address(lab, address):
    for arguments in (
        ["migrate", "app", "--to", address],
        ["run", "--on", address, "--", "true"],
        ["serve", "--listen", address],
    ):
        lab.crane(*arguments).failed(2, re.escape(address))


def test_a_host_that_is_down(lab, silent_address):
    name = silent_address.removeprefix("tcp://")
    lab.crane("devices", silent_address).failed(1, name)
    lab.start(lab.program("chain"), on=silent_address).wait().failed(1, name)


def test_an_unknown_device(lab):
    chain, unknown = lab.program("chain"), ["--device", "nonesuch"]
    lab.start(chain, *unknown).wait().failed(1, "nonesuch", "crane devices")

    app = lab.start(chain)
    app.next_stop()
    app.migrate(lab.serve(), *unknown).failed(1, "nonesuch", "crane devices")
    expect_to_finish_in_place(app)


def test_an_untrusted_key_and_its_remedy(lab):
    elsewhere = {"CRANE_HOME": lab.new_home()}
    host = lab.serve(env=elsewhere)
    app = lab.start(lab.program("chain"))
    app.next_stop()
    app.migrate(host).failed(1, "crane trust")

    host_key = lab.crane("key", env=elsewhere).succeeded().stdout.strip()
    assert host_key.startswith("crane1-")
    lab.crane("trust", host_key, "--host", host).succeeded()
    app.migrate(host).failed(1, "crane trust")

    lab.crane("trust", lab.crane("key").stdout.strip(), env=elsewhere).succeeded()
    app.move(host)
    expect_to_finish_in_place(app)
