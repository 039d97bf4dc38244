"""Lines on stderr. This is imported before an app starts, which `logging` is too slow for."""

import os
import sys
import time


def say(text: object) -> None:
    try:
        sys.stderr.write("crane: " + str(text).replace("\n", "\n       ") + "\n")
        sys.stderr.flush()
    except (
        OSError
    ):  # A daemon or a supervisor may outlive its terminal, and has apps to look after.
        return


def debug(text: object) -> None:
    """The shim and the executor obey the same variable."""
    if os.environ.get("CRANE_DEBUG", "0") not in ("", "0"):
        say(f"[{os.getpid()} {time.strftime('%X')}] {text}")


def _describe(error: BaseException) -> str:
    import traceback

    return "".join(traceback.format_exception(error))


def record_bug(error: BaseException) -> None:
    """Appends to the file that CRANE_BUG_LOG names, if any: many processes have no stderr.

    By itself, this is for an exception that a peer's malformed request may also have caused.
    """
    if not (path := os.environ.get("CRANE_BUG_LOG")):
        return
    try:
        with open(path, "a", errors="backslashreplace") as file:
            file.write(f"[{os.getpid()}] {' '.join(sys.orig_argv)}\n{_describe(error)}\n")
    except OSError:
        return


def report_bug(error: BaseException) -> None:
    """For every `except Exception` that does not raise again."""
    record_bug(error)
    say(f"this is a bug in Crane. Please report it:\n{_describe(error).rstrip()}")


def record_uncaught() -> None:
    """Also records whatever ends a thread or the process, or escapes from a callback from C."""
    import threading

    in_thread, in_callback, in_main = threading.excepthook, sys.unraisablehook, sys.excepthook

    def record(error: BaseException | None) -> None:
        if isinstance(error, Exception):
            record_bug(error)

    def thread_hook(details: threading.ExceptHookArgs) -> None:
        record(details.exc_value)
        in_thread(details)

    def callback_hook(details: "sys.UnraisableHookArgs") -> None:
        record(details.exc_value)
        in_callback(details)

    def main_hook(kind: type[BaseException], error: BaseException, _: object) -> None:
        record(error)
        in_main(kind, error, error.__traceback__)

    threading.excepthook, sys.unraisablehook, sys.excepthook = thread_hook, callback_hook, main_hook
