"""What the Python jobs of numerics.py share."""

import os
import sys
from collections.abc import Iterable


def stop_if_due(step: int, steps: int) -> None:
    """Stops for the test a third and two thirds of the way through."""
    if os.environ.get("CRANE_TEST_STOPS") and step in (steps // 3, steps * 2 // 3):
        print("stop", step, flush=True)
        sys.stdin.readline()


def print_result(values: Iterable[float]) -> None:
    print("result", *map(float, values))
