"""An exception that Crane did not expect reaches the tests, wherever it was raised."""

import sys

import pytest

from tests.harness import CRANE, ROOT, sampled, wait_until
from tests.harness.faults import check, start_steady
from tests.harness.pools import write_pool

BUGS = {
    "an idle thread": ("crane.keeper.strays", "watch", "keeper"),
    "the steward": ("crane.keeper.steward", "Steward._reload", "keeper"),
    "the ward": ("crane.keeper.ward", "Ward._follow", "keeper"),
    "a request to a worker": ("crane.proxy.warm", "Warmer.warm", "worker"),
    "a future": ("crane.wire.bulk", "BulkEnd._receive", "worker"),
}


def plant(lab, module, function, process):
    """The variables that make a function raise, in a process that has lost its stderr."""
    (lab.folder / "sitecustomize.py").write_text(
        "import os, sys\n"
        f"if {'run' if process == 'keeper' else 'crane.proxy.worker'!r} in sys.orig_argv:\n"
        "    sys.stderr = open(os.devnull, 'w')\n"
        f"    import {module}\n"
        f"    {module}.{function} = lambda *_, **__: 1 / 0\n"
    )
    return {"PYTHONPATH": lab.folder}


@pytest.mark.parametrize("where", sampled(list(BUGS), "the steward"))
def test_a_bug_is_recorded_and_spares_the_app(lab, bug_log, where):
    write_pool(lab, {"local": 0})
    app = start_steady(lab, "--pool", "spot", mib=4, env=plant(lab, *BUGS[where]))
    if where not in ("an idle thread", "the steward"):
        lab.spawn([*CRANE, "migrate", app.name, "--to", "local"])
    wait_until(lambda: bug_log.exists() and "ZeroDivision" in bug_log.read_text(), "the record")
    check(app)
    app.kill()
    bug_log.unlink()


@pytest.mark.long
def test_a_recorded_bug_fails_the_test(lab):
    (lab.folder / "test_it.py").write_text(
        "import subprocess, sys\n"
        "def test_it():\n"
        "    subprocess.run([sys.executable, '-c', 'import crane; 1 / 0'], capture_output=True)\n"
    )
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "--basetemp=inner"]
    result = lab.spawn([*command, "test_it.py"], env={"PYTHONPATH": ROOT}).wait()
    assert result.status == 1
    assert "ZeroDivisionError" in result.stdout
