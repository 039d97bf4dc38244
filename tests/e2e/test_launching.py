"""However an app is launched, its driver gets its settings and it stays under Crane."""

import os
import platform
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import pytest

from tests.drivers import INTEL, POCL, POCL_TWO
from tests.harness import ROOT, ROUTES, App, is_alive, sampled, wait_until
from tests.harness.checkpoints import CHECKPOINTED, require_criu, restore, wait_until_running
from tests.harness.pools import write_pool
from tests.harness.process import command_line
from tests.prerequisites import TOOLS, require, require_installed

DLOPEN = ["-DUSE_DLOPEN"]
NOBODY = 65534
LAUNCHERS = ["run", "env"]


def start(lab, launcher, command, *options, env=None):
    if launcher == "run":
        return lab.start(command, *options, env=env)
    variables = lab.crane("env", "--name", "app", *options, "--json", env=env).json
    app = lab.spawn(command, env={"CRANE_TEST_STOPS": 1, **(env or {}), **variables}, kind=App)
    app.lab, app.name, app.host = lab, "app", "local"
    return app


def finish_under_crane(app):
    assert app.next_stop() == "computing", app.stderr
    assert app.listing()["state"] == "running"
    output = app.finish()
    assert app.stderr == ""
    return output


def only_worker(lab):
    def workers():
        return [each for each in lab.processes() if "crane.proxy.worker" in command_line(each)]

    return wait_until(lambda: len(found := workers()) == 1 and found, "one worker to be left")[0]


def script(text, command):
    return ["sh", "-c", f'{text} "$@"', "sh", *command]


def vendors_of(lab, driver):
    return f"OCL_ICD_VENDORS={driver.environment(lab.folder)['OCL_ICD_VENDORS']}/"


# The app's settings


def demanding(lab, *steps):
    (lab.folder / "work").mkdir()
    cpu = max(os.sched_getaffinity(0))
    text = f"cd work; umask 027; ulimit -s 65536; exec nice -n 3 taskset -c {cpu}"
    return script(text, lab.program("launched", "POCL_DEVICES=basic", *steps))


def expect_demands_met(lab):
    worker = only_worker(lab)
    assert worker.environ()["POCL_DEVICES"] == "basic"
    assert worker.cwd() == str(lab.folder / "work")
    assert worker.rlimit(resource.RLIMIT_STACK)[0] == 64 << 20
    assert worker.nice() == os.nice(0) + 3
    assert "Umask:\t0027" in Path(f"/proc/{worker.pid}/status").read_text()
    return worker


@pytest.mark.parametrize("launcher", sampled(LAUNCHERS, "run"))
def test_every_local_worker_has_the_apps_settings(lab, launcher):
    command = demanding(lab)
    app = start(lab, launcher, command)
    app.next_stop()
    first = expect_demands_met(lab)
    lab.crane("suspend", "app").succeeded()
    wait_until(lambda: not is_alive(first), "the first worker to end")
    lab.crane("resume", "app").succeeded()
    assert expect_demands_met(lab).cpu_affinity() == [max(os.sched_getaffinity(0))]
    assert app.finish() == lab.native(command)


@pytest.mark.long
def test_the_settings_outlast_the_supervisor(lab):
    app = lab.start(demanding(lab))
    app.next_stop()
    first, program = only_worker(lab), app.program()
    app.signal(signal.SIGKILL)
    app.migrate("local").succeeded()
    wait_until(lambda: not is_alive(first), "the first worker to end")
    expect_demands_met(lab)
    app.wait()
    wait_until(lambda: not is_alive(program), "the program to end")
    assert app.stdout.endswith("\nok\n")


@pytest.mark.long
def test_the_settings_outlast_a_restore(lab):
    require_criu()
    job = lab.start(demanding(lab), "--checkpointable")
    job.next_stop()
    lab.crane("checkpoint", "app", lab.folder / "saved").succeeded()
    assert job.wait().status == CHECKPOINTED
    job = restore(lab, lab.folder / "saved", env={"CUDA_VISIBLE_DEVICES": 3})
    wait_until_running(job)
    assert expect_demands_met(lab).environ()["CUDA_VISIBLE_DEVICES"] == "3"
    assert job.finish().endswith("ok\n")


def test_the_spare_worker_serves_an_app_that_changes_nothing(lab):
    app = lab.start(["bash", "-c", 'read; "$@"; true', "bash", *lab.program("launched")])
    spare = only_worker(lab)
    app.go_on()
    app.next_stop()
    assert only_worker(lab) == spare
    app.finish()


@pytest.mark.parametrize("route", sampled(["shm", "direct", "env", "pool"], "shm"))
def test_an_app_that_opens_the_loader_chooses_its_driver(lab, route):
    command = lab.program("launched", vendors_of(lab, INTEL), cflags=DLOPEN)
    options = {**ROUTES, "env": [], "pool": ["--pool", "local"]}[route]
    app = start(lab, "env" if route == "env" else "run", command, *options)
    assert finish_under_crane(app) == lab.native(command) != lab.native(command[:1])


@pytest.mark.long
def test_a_pool_chooses_among_the_devices_that_the_app_sees(lab):
    write_pool(lab, {"local": 1})
    other = lab.start(lab.program("launched"), "--pool", "spot", name="other", driver=POCL_TWO)
    other.next_stop()
    # The second of the launcher's devices is now the better, and this app has only one.
    command = lab.program("launched", "POCL_DEVICES=pthread")
    app = lab.start(command, "--pool", "spot", driver=POCL_TWO)
    assert finish_under_crane(app) == lab.native(command)
    other.finish()


def test_a_host_cannot_apply_the_settings_and_that_is_said_once(lab):
    twice = script('export POCL_DEVICES=basic; "$@" && exec', lab.program("launched"))
    app = lab.start(twice, on=lab.serve(), env={"CUDA_VISIBLE_DEVICES": 1})
    app.finish()
    [warning] = app.stderr.splitlines()
    assert "CUDA_VISIBLE_DEVICES, POCL_DEVICES" in warning


def test_the_environment_gains_only_what_crane_needs(lab):
    c_locale = ["env", "-u", "LC_ALL", "-u", "LC_CTYPE", "LANG=C"]
    native = lab.native([*c_locale, "env", "-0"])
    under_crane = lab.native([*c_locale, sys.executable, "-m", "crane", "run", "env", "-0"])
    changed = set(native.split("\0")) ^ set(under_crane.split("\0"))
    names = {entry.partition("=")[0] for entry in changed if not entry.startswith("CRANE_")}
    assert names == {"OCL_ICD_VENDORS", "LD_PRELOAD", "ASAN_OPTIONS"}


# Staying under Crane


@pytest.mark.parametrize("launcher", sampled(LAUNCHERS, "run"))
@pytest.mark.parametrize(
    "how",
    sampled(["env -i", "LD_PRELOAD", "clearenv", "execle", "execl", "spawn", "system"], "env -i"),
)
def test_a_cleared_environment_keeps_the_app_under_crane(lab, how, launcher):
    pocl, usual = vendors_of(lab, POCL), lab.environment()
    needed = [pocl, "CRANE_TEST_STOPS=1", *(f"{n}={usual[n]}" for n in ("PATH", "XDG_CACHE_HOME"))]
    before, steps = {
        "env -i": (["env", "-i", *needed], []),
        "LD_PRELOAD": (["env", "LD_PRELOAD=libm.so.6", pocl], []),
        "clearenv": ([], [how, *needed]),
    }.get(how, ([], [how]))
    command = [*before, *lab.program("launched", *steps, cflags=DLOPEN)]
    assert finish_under_crane(start(lab, launcher, command)).endswith("ok\n")


def test_an_app_that_is_started_past_the_preload_is_reported(lab):
    app = lab.start(lab.program("launched", "syscall"))
    wait_until(lambda: "launched runs outside Crane" in app.stderr, "the warning")
    assert lab.ps() == []
    app.finish()


@pytest.mark.long
def test_an_app_that_is_linked_with_a_driver_moves(lab):
    command = ["env", f"LD_PRELOAD={INTEL.library}", *lab.program("buffers")]
    app = lab.start(command, driver=INTEL)
    assert app.tour([POCL]) == lab.native(command, INTEL)
    assert app.stderr == ""


def test_with_direct_such_an_app_is_told_that_it_is_outside(lab):
    command = ["env", f"LD_PRELOAD={INTEL.library}", "true"]
    result = lab.crane("run", "--direct", *command, driver=INTEL).succeeded()
    assert "true runs outside Crane" in result.stderr


def test_a_daemon_gets_a_device_where_its_launcher_wanted_it(lab):
    host = lab.serve()
    app = lab.start(lab.program("launched", "daemon"), on=host)
    wait_until(lambda: "stop computing" in app.stdout, "the daemon to compute")
    assert (app.running, app.listing()["host"]) == (False, host.address)
    app.move("local")
    app.wait().succeeded()
    wait_until(lambda: app.stdout.endswith("ok\n"), "the daemon to end")
    assert app.stderr == ""
    lab.expect_nothing_left()


@pytest.fixture
def public():
    """A folder that another user can use."""
    require(os.geteuid() == 0, "changing user takes root")
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, NOBODY, NOBODY)
        yield Path(folder)


def test_another_user_who_cannot_run_crane_gets_the_driver_and_a_warning(lab, public):
    shutil.copytree(ROOT / "crane/lib", public / "lib")
    steps = f"XDG_CACHE_HOME={public}", f"CRANE_PYTHON={lab.home}/python", "nobody"
    command = lab.program("launched", *steps)
    env = {"CRANE_LIB": public / "lib", "OCL_ICD_VENDORS": POCL.library}
    app = lab.start(command, env=env)
    assert app.finish() == lab.native(command, env=env)
    [warning] = app.stderr.splitlines()
    assert "launched runs outside Crane" in warning


def test_another_user_gets_a_supervisor_and_a_worker_of_their_own(lab, public):
    # The capability lets them read Crane wherever it is, and not connect to our sockets.
    reading = [f"--{kind}-caps=+dac_read_search" for kind in ("inh", "ambient")]
    become = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", *reading]
    theirs = {"CRANE_HOME": public / "home", "XDG_CACHE_HOME": public}
    steps = [f"{name}={value}" for name, value in theirs.items()]
    app = lab.start([*become, *lab.program("launched", *steps)], on=lab.serve())
    assert app.next_stop(), app.stderr
    assert lab.ps() == []
    [entry] = lab.native([*become, sys.executable, "-m", "crane", "ps"], env=theirs).splitlines()[
        1:
    ]
    assert {"app", "running", "local"} <= set(entry.split())
    users = [each.uids().real for each in lab.processes() if "proxy.worker" in command_line(each)]
    assert users.count(NOBODY) == 1
    app.finish()
    assert "has changed its user" in app.stderr


# Loaders and tools


def folder_with_loader(lab, name):
    if name == "pyopencl":
        found = Path(find_spec("pyopencl").origin).parent.glob(".libs/libOpenCL*")
    elif platform.machine() != "x86_64":
        pytest.skip("scripts/setup fetches NVIDIA's loader only for x86-64")
    else:
        found = (TOOLS / "nvidia").glob("**/libOpenCL.so.1")
    require_installed(loader := next(found, None), f"{name}'s loader")
    (lab.folder / name).mkdir()
    (lab.folder / name / "libOpenCL.so.1").symlink_to(loader)
    return lab.folder / name


LOADER_STEPS = {
    # Without CRANE_VENDORS, the preload leaves the loader to read the variables themselves.
    "unaided": ["CRANE_VENDORS="],
    "added": [f"OCL_ICD_FILENAMES={POCL.library}"],
    "unreadable": ["CRANE_VENDORS=/nowhere/", f"OCL_ICD_VENDORS={POCL.library}"],
}
LOADER_CASES = map("/".join, product(["ocl-icd", "pyopencl", "nvidia"], LAUNCHERS, LOADER_STEPS))


@pytest.mark.parametrize(
    "case", sampled([*LOADER_CASES], "pyopencl/env/unaided", "nvidia/run/unaided")
)
def test_each_loader_finds_the_shim(lab, case):
    loader, launcher, steps = case.split("/")
    env = {} if loader == "ocl-icd" else {"LD_LIBRARY_PATH": folder_with_loader(lab, loader)}
    app = start(
        lab, launcher, lab.program("launched", *LOADER_STEPS[steps], cflags=DLOPEN), env=env
    )
    assert finish_under_crane(app) == lab.native(lab.program("launched"))


@pytest.mark.long
def test_pyopencl_runs_under_crane_env(lab):
    command = lab.program("chain.py")
    assert start(lab, "env", command).finish() == lab.native(command)


@pytest.mark.parametrize(
    "setting",
    sampled(
        [
            'OPENCL_LAYERS="$TOOL"',
            'LD_PRELOAD="$LD_PRELOAD $TOOL"',
            'LD_PRELOAD="$TOOL $LD_PRELOAD"',
        ],
        'OPENCL_LAYERS="$TOOL"',
    ),
)
def test_a_layer_or_a_preload_sees_the_apps_calls(lab, setting):
    tool = lab.folder / "tool.so"
    flags = [
        "-shared",
        "-fPIC",
        "-Wl,-Bsymbolic",
        "-D_GNU_SOURCE",
        "-DCL_TARGET_OPENCL_VERSION=300",
    ]
    subprocess.run(["cc", *flags, ROOT / "tests/tool.c", "-o", tool], check=True)
    app = lab.start(script(setting, lab.program("launched")), env={"TOOL": tool})
    assert finish_under_crane(app).count("the tool saw a context") == 1


@pytest.mark.parametrize("launcher", sampled(LAUNCHERS, "run"))
@pytest.mark.parametrize("sanitizer", sampled(["address", "thread", "leak"], "address"))
def test_an_app_with_a_sanitizer_runs(lab, sanitizer, launcher):
    program = lab.program("launched", cflags=[f"-fsanitize={sanitizer}"])
    app = start(lab, launcher, ["env", "ASAN_OPTIONS=detect_leaks=1", *program])
    assert finish_under_crane(app).endswith("ok\n")
