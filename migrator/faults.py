"""Named points at which a test can catch a migrator or a supervisor, and break something."""

import os
import signal

POINTS = ("checked", "prepared", "copying", "paused", "copied", "committed")
REPLAY_POINTS = ("frozen", "following")
PROTECTION_POINTS = ("marked", "saving", "saved", "loading", "replaying")
SWAP_POINTS = ("spilling", "spilled", "restoring")


def reach(point: str) -> None:
    """Stops this process, once, if CRANE_STOP_AT names the point."""
    assert point in (*POINTS, *REPLAY_POINTS, *PROTECTION_POINTS, *SWAP_POINTS)
    if os.environ.get("CRANE_STOP_AT") == point:
        del os.environ["CRANE_STOP_AT"]
        signal.raise_signal(signal.SIGSTOP)
