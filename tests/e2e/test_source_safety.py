"""Nothing that a move does in the process that holds the app's state may end that process."""

import random
import re
import resource
import subprocess
from contextlib import suppress

import pytest

from crane.api.messages import LIMITS
from crane.apps.session import Session, WorkerFull
from crane.migrator.workers import acquire
from crane.wire.address import Host, Target
from crane.wire.codec import CHUNK_SIZE, Message, member, member_name
from tests.drivers import DISCRETE, INTEL, POCL, RUSTICL
from tests.e2e.test_macros import TARGETS, VERSIONS
from tests.harness import MIB, ROUTES, memory, sampled
from tests.harness.faults import check, start_steady, status, tenants
from tests.harness.namespaces import Cache

long = pytest.mark.long


@pytest.mark.parametrize(
    ("driver", "route", "spare"),
    [
        (POCL, "shm", 100 << 10),
        pytest.param(POCL, "direct", 100 << 10, marks=long),
        pytest.param(POCL, "zmq", 0, marks=long),
        pytest.param(DISCRETE, "shm", 100 << 10, marks=long),
        pytest.param(DISCRETE, "direct", 100 << 10, marks=long),
    ],
    ids=str,
)
def test_a_move_from_a_full_disk(lab, driver, route, spare):
    cache = Cache(lab)
    app = start_steady(lab, *ROUTES[route], mib=4, driver=driver, env=cache.env)
    check(app)
    cache.fill(spare)
    app.move(lab.serve(driver))
    app.finish()


@pytest.mark.parametrize("way", sampled(["move", "direct", "suspend"], "move"))
def test_macros_are_learnt_on_a_full_disk(lab, way):
    cache, command = Cache(lab), lab.program("macros", "", *VERSIONS, *TARGETS)
    app = lab.start(command, *["--direct"] * (way == "direct"), env=cache.env)
    app.next_stop()
    cache.fill(100 << 10)
    if way == "suspend":
        lab.crane("suspend", app.name).succeeded()
        lab.crane("resume", app.name, "--to", lab.serve(INTEL)).succeeded()
    else:
        app.move(lab.serve(INTEL))
    assert app.finish() == lab.native(command)


@long
def test_the_apps_own_process_builds_only_what_another_has_lived_through(lab):
    cache = Cache(lab)
    app = start_steady(lab, "--direct", env=cache.env)
    app.move(lab.serve())
    subprocess.run(["find", cache.env["XDG_CACHE_HOME"], "-type", "f", "-delete"], check=True)
    cache.fill(100 << 10)
    app.migrate("local").failed(1, "compiler", "disk", "still running")
    app.finish()


def leave_room(process, size):
    limit = memory(process, "VmSize") + size
    process.rlimit(resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))


@pytest.mark.parametrize("transport", sampled(["shm", "zmq"], "zmq"))
def test_a_connection_never_takes_a_workers_last_memory(lab, monkeypatch, transport):
    monkeypatch.setenv("CRANE_HOME", str(lab.home))
    host = lab.serve()
    app = start_steady(lab, "--transport", transport, on=host, idle=True)
    [worker], location = tenants(lab, host), status(app).location
    leave_room(worker, 2 * MIB)
    app.migrate("local").failed(1, "too little memory", "still running")
    while True:
        limit = worker.rlimit(resource.RLIMIT_AS)[0] + MIB
        worker.rlimit(resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))
        with suppress(WorkerFull), Session(location):
            assert limit - memory(worker, "VmSize") > 2 * MIB
            break
    app.finish()


@long
@pytest.mark.parametrize("driver", [POCL, DISCRETE], ids=str)
def test_a_worker_that_is_short_of_address_space_refuses_or_relays(lab, driver):
    lab.use_cold_caches()
    app, destination = start_steady(lab, mib=16, driver=driver), lab.serve(driver)
    [worker] = app.workers()
    for mib in range(2, 200, 3):
        leave_room(worker, mib * MIB)
        if (result := app.migrate(destination, "--json")).status == 0:
            break
        result.failed(1, "still running")
        check(app)
    assert result.json["path"] == "relayed"
    app.finish()


@long
def test_macros_that_cannot_be_learnt_keep_an_app_on_its_driver(lab):
    command = lab.program("macros", "", *VERSIONS)
    app, other = lab.start(command), lab.serve(INTEL)
    app.next_stop()
    leave_room(app.workers()[0], 200 * MIB)
    app.migrate(other).failed(1, "tests __OPENCL", "memory", "still running")
    lab.crane("suspend", app.name).succeeded()
    lab.crane("resume", app.name, "--to", other).failed(3, "tests __OPENCL", "Resume it on")
    lab.crane("resume", app.name, "--to", lab.serve()).succeeded()
    app.move(other)
    assert app.finish() == lab.native(command)


def reference_fingerprint(chunk, key):
    data = memoryview(chunk + bytes(-len(chunk) % 64)).cast("I")
    sums = []
    for shifted in (key, key[64:]):
        words = [(a + b) % 2**32 for a, b in zip(data, memoryview(shifted).cast("I"), strict=False)]
        sums.append(sum(a * b for a, b in zip(words[::2], words[1::2], strict=True)) % 2**64)
    return b"".join(each.to_bytes(8, "little") for each in sums)


@pytest.mark.parametrize(
    ("driver", "asked", "taken"),
    [
        (POCL, "compile", "in_place"),
        pytest.param(INTEL, "compile", "in_place", marks=long),
        pytest.param(RUSTICL, "compile", "read_back", marks=long),
        pytest.param(DISCRETE, "compile", "compile", marks=long),
        pytest.param(DISCRETE, "export", "export", marks=long),
        pytest.param(DISCRETE, "read_back", "read_back", marks=long),
    ],
    ids=str,
)
def test_every_method_gives_the_same_fingerprints(lab, monkeypatch, driver, asked, taken):
    monkeypatch.setenv("CRANE_HOME", str(lab.home))
    config, generator = status(start_steady(lab, idle=True)).config, random.Random(1)
    key, size = generator.randbytes(LIMITS["scan_key_size"]), LIMITS["fingerprint_size"]
    data = generator.randbytes(200 * CHUNK_SIZE + 64 + 7)
    chunks = [0, *range(3, 150), 199, 200]
    with Session(acquire(Target(Host.parse(lab.serve(driver).address)), config, 0)) as session:
        session.call(Message("select_devices"))
        session.call(Message("create_context", id=1, devices=[0]))
        session.call(Message("create_buffer", id=2, context=1, size=len(data), initial=data))
        method = member("scan_method", asked)
        reply = session.call(Message("prepare_scan", context=1, key=key, method=method))
        assert (reply.status, member_name("scan_method", reply.value)) == (0, taken)
        prints = session.call(Message("scan", memory=2, chunks=chunks)).text
    for index in (0, 1, 2, 77, 147, 148, 149):
        chunk = data[chunks[index] * CHUNK_SIZE :][:CHUNK_SIZE]
        assert prints[index * size :][:size] == reference_fingerprint(chunk, key), index


@long
@pytest.mark.parametrize("route", ["shm", "direct"])
def test_a_gpu_scans_with_a_kernel_that_another_process_has_compiled(lab, route):
    app = start_steady(lab, *ROUTES[route], mib=4, driver=DISCRETE)
    result = app.migrate(lab.serve(), env={"CRANE_DEBUG": 1}).succeeded()
    assert re.findall(r"the source scans by the method (.*)", result.stderr) == ["binary: status 0"]
    app.finish()
