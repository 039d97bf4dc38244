"""Processes of the app that use OpenCL outside Crane.

The preload cannot act in a static or setuid program, so one of those may start the app with a
cleared environment. Nothing of Crane's is then left in it, and only a look from outside can tell.
"""

import glob
import os
import time
from collections.abc import Iterator

from crane.base.log import say
from crane.proxy.drivers import PRELOAD, SHIM

MAX_INTERVAL_SECONDS = 30


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:  # It has ended, or is another user's.
        return ""


def _family(pid: int) -> Iterator[int]:
    yield pid
    for children in glob.glob(f"/proc/{pid}/task/*/children"):
        for child in _read(children).split():
            yield from _family(int(child))


def _is_stray(pid: int) -> bool:
    if "CRANE_VENDORS=" in _read(f"/proc/{pid}/environ"):
        return False
    mapped = _read(f"/proc/{pid}/maps")
    return "/libOpenCL" in mapped and PRELOAD not in mapped and SHIM not in mapped


def watch(app: int) -> None:
    """Until it has found one. It looks less often as the app grows older."""
    interval = 0.5
    while True:
        time.sleep(interval)
        if stray := next(filter(_is_stray, _family(app)), None):
            break
        interval = min(1.25 * interval, MAX_INTERVAL_SECONDS)
    say(
        f"warning: {_read(f'/proc/{stray}/comm').strip()} runs outside Crane, and cannot be moved: "
        "it was started with a cleared environment. Put `crane run` after whatever clears it."
    )
