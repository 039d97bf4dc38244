"""The C is clean under ASan and UBSan at both ends, and the shim under TSan."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.drivers import NVIDIA_GPU, POCL, POCL_TWO
from tests.harness import PROGRAMS, ROOT, ROUTES, exclusively, sampled

REPORT = re.compile(r"Sanitizer|runtime error:")
ON_POCL = [name for name, drivers in PROGRAMS.items() if drivers[0] in (POCL, POCL_TWO)]
THREADED = ["threads", "callbacks", "user_events", "destructors", "nonblocking", "large_transfers"]

# Drivers and Python leak, and mix up their allocators. Leaks are looked for in the app alone.
LENIENT = "detect_leaks=0:alloc_dealloc_mismatch=0:allocator_may_return_null=1"


def build(shared, name, flags):
    folder = shared / name
    # One lock for all builds, since they share the generated sources.
    with exclusively(shared / "libraries"):
        subprocess.run(
            [sys.executable, "setup.py", "-q", "build_native", "--into", folder],
            # Optimising would take longer than the default run's tests do.
            env={**os.environ, "CFLAGS": f"-O0 {flags}"},
            cwd=ROOT,
            check=True,
        )
    return folder


def runtime(name):
    return subprocess.check_output(["cc", f"-print-file-name={name}"], text=True).strip()


@pytest.fixture(scope="session")
def asan(shared):
    flags = "-fsanitize=address,undefined -fno-sanitize-recover=all"
    return {
        "CRANE_LIB": build(shared, "asan", flags),
        # ASan looks up the C++ runtime once, before Python has loaded a driver that throws.
        "LD_PRELOAD": f"{runtime('libasan.so')}:{runtime('libstdc++.so.6')}",
        "ASAN_OPTIONS": LENIENT,
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }


@pytest.fixture(scope="session")
def tsan(shared):
    """Only the shim is instrumented, because Python cannot load a library that is."""
    instrumented, mixed = build(shared, "tsan", "-fsanitize=thread"), shared / "tsan-shim"
    with exclusively(mixed):
        if not mixed.exists():
            shutil.copytree(ROOT / "crane/lib", mixed)
            shutil.copy(instrumented / "libcrane-shim.so", mixed)
    return {"CRANE_LIB": mixed}


def expect_no_reports(lab):
    for log in lab.folder.glob("*.err"):
        text = log.read_text(errors="replace")
        assert not REPORT.search(text), text


@pytest.mark.parametrize("route", sampled(["shm", "zmq"], "shm"))
@pytest.mark.parametrize("name", sampled([*ON_POCL, "errors", "churn"]))
def test_addresses_and_undefined_behaviour(lab, asan, name, route):
    driver = POCL_TWO if name == "multi_device" else POCL
    command = ["env", "ASAN_OPTIONS=detect_leaks=1", *lab.program(name)]
    lab.start(command, *ROUTES[route], driver=driver, env=asan).tour([driver], env=asan)
    expect_no_reports(lab)


@pytest.mark.long
@pytest.mark.parametrize("mode", ["threads", "image", "churn", "mapping"])
def test_addresses_in_a_live_move(lab, asan, mode):
    app = lab.start(lab.program("live", mode), env=asan)
    app.expect_line("ready")
    app.move(lab.serve(env=asan), "--bandwidth", "32MB/s")
    app.finish()
    expect_no_reports(lab)


@pytest.mark.long
@pytest.mark.parametrize("route", ["shm", "direct"])
@pytest.mark.parametrize("pinning", [{}, {"DISCRETE_NO_PINNING": 1}], ids=["pinned", "pageable"])
def test_addresses_in_a_discrete_devices_transfers(lab, asan, pinning, route):
    command = lab.program("large_transfers")
    app = lab.start(command, *ROUTES[route], driver=NVIDIA_GPU, env=asan | pinning)
    app.next_stop()
    app.move(lab.serve(NVIDIA_GPU, env=asan | pinning))
    app.finish()
    expect_no_reports(lab)


@pytest.mark.parametrize("name", sampled(THREADED))
def test_races(lab, tsan, name):
    lab.start(lab.program(name, cflags=["-fsanitize=thread"]), env=tsan).tour([POCL])
    expect_no_reports(lab)


@pytest.mark.long
def test_races_in_a_live_move(lab, tsan):
    app = lab.start(lab.program("live", "threads", cflags=["-fsanitize=thread"]), env=tsan)
    app.expect_line("ready")
    app.move(lab.serve(), "--bandwidth", "32MB/s")
    app.finish()
    expect_no_reports(lab)
