"""Lines on stderr. This is imported before an app starts, which `logging` is too slow for."""

import os
import sys
import time


def say(text: object) -> None:
    try:
        sys.stderr.write("crane: " + str(text).replace("\n", "\n       ") + "\n")
        sys.stderr.flush()
    except OSError:  # A daemon or a keeper may outlive its terminal, and has apps to look after.
        return


def debug(text: object) -> None:
    """The shim and the executor obey the same variable."""
    if os.environ.get("CRANE_DEBUG", "0") not in ("", "0"):
        say(f"[{os.getpid()} {time.strftime('%X')}] {text}")
