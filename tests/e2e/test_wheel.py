"""The wheel and the bundle of scripts/wheel, on a machine that has next to nothing."""

import glob
import json
import os
import shutil
import subprocess
import sys
import tarfile

import pytest

from tests.drivers import POCL
from tests.e2e.test_install import newest_python
from tests.harness import ROOT, exclusively
from tests.harness.lab import App
from tests.harness.namespaces import another_machine
from tests.prerequisites import TOOLS, require

pytestmark = [pytest.mark.long, pytest.mark.timeout(1200)]

_COMPILERS = ["/usr/bin/*gcc*", "/usr/bin/*g++*", "/usr/lib/llvm-*/bin/clang"]
_LIBRARIES = ["libOpenCL.so*", "libzmq.so*", "libmsgpack*.so*", "libsodium.so*"]

IMPOSTORS = """
#include <stdlib.h>
void zmq_ctx_new(void) { abort(); }
void sodium_init(void) { abort(); }
void msgpack_unpack_next(void) { abort(); }
void msgpack_unpack(void) { abort(); }
void msgpack_zone_init(void) { abort(); }
"""


@pytest.fixture(scope="module")
def dist(shared):
    require(shutil.which("micromamba"), "scripts/wheel needs micromamba")
    folder = shared / "dist"
    with exclusively(folder):
        if not list(folder.glob("*.tar")):
            options = ["--bundle", "--without", "numpy,matplotlib", "--dist", folder]
            subprocess.run([sys.executable, ROOT / "scripts/wheel", *options], check=True)
    return folder


def install(python, folder, *requirements):
    subprocess.run([python, "-m", "venv", folder], check=True)
    pip = [folder / "bin/pip", "install", "--quiet", "--only-binary=:all:"]
    subprocess.run([*pip, *requirements], check=True)
    return folder


def like_a_cuda_image(lab):
    """A command's prefix: no compiler, loader or .icd file, and PoCL under NVIDIA's name."""
    POCL.require()
    (nvidia := lab.folder / "nvidia").mkdir(exist_ok=True)
    wrapper = ["cc", "-shared", "-xc", os.devnull, "-Wl,--no-as-needed", f"-l:{POCL.library}"]
    subprocess.run([*wrapper, "-o", nvidia / "libnvidia-opencl.so.1"], check=True)
    patterns = _COMPILERS + [f"/usr/lib/*/{library}" for library in _LIBRARIES]
    hidden = {os.path.realpath(path) for pattern in patterns for path in glob.glob(pattern)}
    script = [f"mount --bind /dev/null {path}" for path in sorted(hidden)]
    script += ["mount -t tmpfs none /etc/OpenCL", "mount -t tmpfs none /usr/include", 'exec "$@"']
    hide = ["unshare", "--mount", "sh", "-ec", "\n".join(script), "sh"]
    # With no capabilities, root may write only its own files.
    powerless = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    return [*hide, *powerless, "env", "-uOCL_ICD_VENDORS", f"LD_LIBRARY_PATH={nvidia}"]


def test_the_bundle_works_with_no_network_compiler_loader_or_icd_file(lab, dist):
    [bundle] = dist.glob("*.tar")
    assert bundle.stat().st_size < 30e6
    with tarfile.open(bundle) as archive:
        archive.extractall(lab.folder, filter="data")
    folder = lab.folder / "crane-bundle"
    assert not list(folder.glob("wheels/numpy*"))
    python = install(sys.executable, lab.folder / "machine", "numpy", "matplotlib") / "bin/python"
    bare = like_a_cuda_image(lab)

    with another_machine():
        trial = lab.spawn([*bare, f"PYTHON={python}", folder / "try"]).wait(900).succeeded()
        doctor = lab.spawn([*bare, folder / "venv/bin/crane", "doctor", "--json"]).wait()
        found = {each["subject"]: each["detail"] for each in json.loads(doctor.stdout)}
        remedies = [*found["nvidia.icd"].splitlines()[-2:], found["loader"].splitlines()[-1]]
        program = lab.program("buffers")
        script = "\n".join([*remedies, f'{folder}/venv/bin/crane run -- "$@"'])
        mended = lab.spawn([*bare, f"HOME={lab.folder}", "sh", "-ec", script, "sh", *program])
        assert mended.wait().succeeded().stdout == lab.native(program)

    assert "and 0 failed" in trial.stdout and "stall" in trial.stdout
    assert json.loads((folder / "selftest.json").read_text())["passed"]


@pytest.fixture(scope="module")
def installed(dist, tmp_path_factory):
    """On another Python than built it."""
    return install(newest_python(), tmp_path_factory.mktemp("venv"), *dist.glob("*.whl"))


def expect_a_move_over_tcp(lab, installed, command, expected):
    run = [installed / "bin/crane", "run", "--name", "app", "--transport", "zmq", "--on"]
    host = lab.serve()
    app = lab.spawn([*run, host, "--", *command], env={"CRANE_TEST_STOPS": 1}, kind=App)
    app.lab, app.name, app.host = lab, "app", host
    assert app.tour([POCL]) == expected


def test_an_apps_own_zeromq_and_msgpack_do_not_reach_the_shim(lab, installed):
    library = lab.folder / "libimpostors.so"
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", library], input=IMPOSTORS.encode())
    program = lab.program("sub_buffers")
    command = ["sh", "-c", f'LD_PRELOAD="{library} $LD_PRELOAD" exec "$0"', *program]
    expect_a_move_over_tcp(lab, installed, command, lab.native(command))


def test_an_app_runs_on_glibc_2_28(lab, installed):
    [lib] = installed.glob("lib/*/site-packages/crane/lib")
    [linker] = TOOLS.glob("manylinux/*/sysroot/lib64/ld-2.28.so")
    folders = [linker.parent, lib / "loader", TOOLS / "manylinux/lib"]
    program = lib / "selftest/sub_buffers"
    command = [linker, "--library-path", os.pathsep.join(map(str, folders)), program]
    expect_a_move_over_tcp(lab, installed, command, lab.native([program]))
