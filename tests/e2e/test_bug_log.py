"""An exception that Crane did not expect reaches the tests, wherever it was raised."""

import sys

import pytest

from tests.harness import CRANE, ROOT, sampled, wait_until
from tests.harness.faults import check, start_steady
from tests.harness.pools import write_pool

BUGS = {
    "an idle thread": ("crane.supervisor.strays", "watch", "supervisor"),
    "the controller": ("crane.scheduler.controller", "Controller._reload", "supervisor"),
    "a managed process": ("crane.supervisor.process", "ManagedProcess._follow", "supervisor"),
    "a request to a worker": ("crane.proxy.worker.warm", "Warmer.warm", "worker"),
    "a future": ("crane.migrator.memory.stream", "StreamEnd._receive", "worker"),
}


def plant(lab, module, function, process):
    """The variables that make a function raise, in a process that has lost its stderr."""
    (lab.folder / "sitecustomize.py").write_text(
        "import os, sys\n"
        f"if {'run' if process == 'supervisor' else 'crane.proxy.worker'!r} in sys.orig_argv:\n"
        "    sys.stderr = open(os.devnull, 'w')\n"
        f"    import {module}\n"
        f"    {module}.{function} = lambda *_, **__: 1 / 0\n"
    )
    return {"PYTHONPATH": lab.folder}


@pytest.mark.parametrize("where", sampled(list(BUGS), "the controller"))
def test_a_bug_is_recorded_and_spares_the_app(lab, bug_log, where):
    write_pool(lab, {"local": 0})
    app = start_steady(lab, "--pool", "spot", mib=4, env=plant(lab, *BUGS[where]))
    if where not in ("an idle thread", "the controller"):
        lab.spawn([*CRANE, "migrate", app.name, "--to", "local"])
    wait_until(lambda: bug_log.exists() and "ZeroDivision" in bug_log.read_text(), "the record")
    check(app)
    app.kill()
    bug_log.unlink()


UNSEEN = {
    "a child": "subprocess.run([sys.executable, '-c', 'import crane; 1 / 0'], capture_output=True)",
    "a thread": "thread = threading.Thread(target=lambda: 1 / 0); thread.start(); thread.join()",
    "a callback from C": "cffi.FFI().callback('void (*)(void)', lambda: 1 / 0)()",
}


@pytest.mark.long
@pytest.mark.parametrize("where", UNSEEN)
def test_a_bug_that_its_caller_never_sees_fails_the_test(lab, where):
    (lab.folder / "test_it.py").write_text(
        f"import cffi, subprocess, sys, threading\ndef test_it():\n    {UNSEEN[where]}\n"
    )
    command = [sys.executable, "-m", "pytest", "-c", ROOT / "pyproject.toml", "--basetemp=inner"]
    command += ["-p", "tests.conftest", "-p", "no:cacheprovider", "test_it.py"]
    result = lab.spawn(command, env={"PYTHONPATH": ROOT}).wait()
    assert result.status == 1
    assert "ZeroDivisionError" in result.stdout
