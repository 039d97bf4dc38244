"""The benchmark's workloads pass on a real driver, and their checks notice a lost launch."""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import pytest

from crane.bench.workloads import WORKLOADS
from tests.drivers import INTEL, POCL, Driver
from tests.harness import sampled

STEPS = 2
MOST_TRIALS = 12


def run_python(driver: Driver, folder: Path, *arguments: str) -> Any:
    command = [sys.executable, "-m", *arguments]
    environment = {**os.environ, **driver.environment(folder)}
    root = Path(__file__).parents[2]
    return json.loads(subprocess.check_output(command, env=environment, cwd=root))


@pytest.mark.parametrize("name", sampled(WORKLOADS, "stencil", "maps", "pipeline"))
def test_passes_and_notices_a_lost_launch(name: str, tmp_path: Path) -> None:
    noticed = run_python(POCL, tmp_path, __name__, name)
    assert len(noticed) >= STEPS
    assert [launch for launch in noticed if not noticed[launch]] == []


@pytest.mark.long
@pytest.mark.parametrize("name", WORKLOADS)
def test_passes_on_another_vendors_driver(name: str, tmp_path: Path) -> None:
    report = run_python(INTEL, tmp_path, "crane.bench.workloads", name, "--scale", "0.01")
    assert ("calls_per_second" in report["notes"]) == (name in ("dynamics", "pipeline"))


def lose_launches(name: str) -> dict[int, bool]:
    """Run a workload whole, and then without one launch at a time. Says which losses it noticed."""
    # Imported here, in a process of its own, so that pytest never loads a driver.
    import pyopencl as cl

    from crane.bench.session import Session, WrongResult

    workload = importlib.import_module(f"crane.bench.workloads.{name}")
    real_launch = cl.enqueue_nd_range_kernel

    def count_launches(lost: int | None) -> int:
        def launch(queue: cl.CommandQueue, *arguments: Any) -> cl.Event:
            if spy.call_count == lost:
                return cl.enqueue_marker(queue)
            return real_launch(queue, *arguments)

        with mock.patch.object(cl, "enqueue_nd_range_kernel", side_effect=launch) as spy:
            workload.run(Session(), STEPS)
        return spy.call_count

    launches = count_launches(None)
    noticed = {}
    for lost in {1 + trial * (launches - 1) // (MOST_TRIALS - 1) for trial in range(MOST_TRIALS)}:
        try:
            count_launches(lost)
            noticed[lost] = False
        except WrongResult:
            noticed[lost] = True
    return noticed


if __name__ == "__main__":
    print(json.dumps(lose_launches(sys.argv[1])))
