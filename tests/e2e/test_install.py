"""`crane demo` works in the checkout, and outside it from a wheel, an sdist or a git URL."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.drivers import POCL, RUSTICL
from tests.harness import CRANE, ROOT
from tests.prerequisites import require

OFFLINE = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]


def expect_demo_to_work(lab, crane, drivers):
    vendors, settings = lab.folder / "vendors", {}
    vendors.mkdir(exist_ok=True)
    for driver in drivers:
        driver.require()
        (vendors / f"{driver}.icd").write_text(f"{driver.library}\n")
        settings |= driver.settings
    demo = lab.spawn([*crane, "demo"], env={**settings, "OCL_ICD_VENDORS": vendors})
    output = demo.wait().succeeded().stdout
    assert "Killed the source" in output
    assert "identical to a native run" in output
    assert ("only one driver" in output) == (len(drivers) == 1)


def copy_of_checkout(folder):
    """A build there cannot lean on what earlier builds have left in the checkout."""
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(command, cwd=ROOT, text=True).splitlines():
        if os.path.lexists(ROOT / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    return folder


def install(folder, requirement):
    """Gives the `crane` of a new environment, which borrows the dependencies from this one."""
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = folder / "bin/python"
    pip = [python, "-m", "pip", "install", "--ignore-installed", *OFFLINE]
    subprocess.run([*pip, requirement], cwd=folder, check=True)

    where = [python, "-c", "import crane.proxy; print(crane.proxy.__file__)"]
    assert subprocess.check_output(where, cwd=folder, text=True).startswith(str(packages))
    assert {path.name for path in packages.glob("*/") if "." not in path.name} == {"crane"}
    return [folder / "bin/crane"]


def test_the_demo(lab):
    expect_demo_to_work(lab, CRANE, [POCL, RUSTICL])


@pytest.mark.long
def test_from_a_wheel(lab):
    require((ROOT / ".git").exists(), "this is not a git checkout")
    source, wheels = copy_of_checkout(lab.folder / "source"), lab.folder / "wheels"
    pip = [sys.executable, "-m", "pip", "wheel", *OFFLINE]
    subprocess.run([*pip, "--wheel-dir", wheels, source], check=True)
    shutil.rmtree(source)
    [wheel] = wheels.glob("crane_opencl-*.whl")
    expect_demo_to_work(lab, install(lab.folder / "venv", wheel), [POCL, RUSTICL])


@pytest.mark.long
def test_from_a_git_url_with_one_driver(lab):
    require((ROOT / ".git").exists(), "this is not a git checkout")
    expect_demo_to_work(lab, install(lab.folder / "venv", f"git+{ROOT.as_uri()}"), [POCL])


def test_a_missing_header_names_its_package(tmp_path):
    result = subprocess.run(
        [sys.executable, "setup.py", "-q", "build_native", "--into", tmp_path],
        env={**os.environ, "CPPFLAGS": "-nostdinc"},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert result.returncode != 0
    assert "opencl-c-headers" in result.stderr
    assert "Traceback" not in result.stderr


def build_sdist(lab):
    require((ROOT / ".git").exists(), "this is not a git checkout")
    source, built = copy_of_checkout(lab.folder / "source"), lab.folder / "built"
    subprocess.run([sys.executable, "-m", "build", "-sno", built, source], check=True)
    shutil.rmtree(source)
    return next(built.glob("*.tar.gz"))


def newest_python():
    """Of those on the PATH, and those that pyenv has."""
    folders = [*os.get_exec_path(), *Path.home().glob(".pyenv/versions/3.*/bin")]
    found = [p for f in folders if "shims" not in str(f) for p in Path(f).glob("python3.1[0-9]")]
    return max(found, key=lambda path: path.name)


@pytest.mark.long
@pytest.mark.timeout(900)
def test_every_kind_of_package_installs_on_the_newest_python(lab):
    """With its real dependencies, so this one needs a package index."""
    sdist = build_sdist(lab)
    built = sdist.parent
    pip = [lab.folder / "venv/bin/pip", "--quiet"]
    subprocess.run([newest_python(), "-m", "venv", lab.folder / "venv"], check=True)
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", built, sdist], check=True)
    for requirement in (sdist, *built.glob("*.whl"), f"git+{ROOT.as_uri()}"):
        subprocess.run([*pip, "install", requirement], cwd=lab.folder, check=True)
        expect_demo_to_work(lab, [lab.folder / "venv/bin/crane"], [POCL, RUSTICL])
        subprocess.run([*pip, "uninstall", "--yes", "crane-opencl"], check=True)


@pytest.mark.long
def test_from_an_sdist(lab):
    expect_demo_to_work(lab, install(lab.folder / "venv", build_sdist(lab)), [POCL, RUSTICL])
