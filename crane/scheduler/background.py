"""Work that a thread with a deadline may have to stop waiting for."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from crane.base.errors import CraneError
from crane.base.log import record_bug

_T = TypeVar("_T")


def start(task: Callable[[], _T]) -> Future[_T]:
    """Not in a ThreadPoolExecutor, whose threads would be waited for at exit."""
    future: Future[_T] = Future()

    def run() -> None:
        try:
            future.set_result(task())
        except Exception as error:
            if not isinstance(error, CraneError | OSError):
                record_bug(error)
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def is_done(future: Future[_T], patience: float) -> bool:
    return bool(wait([future], patience).done)


def within(seconds: float | None, task: Callable[[], _T]) -> _T | None:
    """Its result, or None if that takes longer."""
    if seconds is None:
        return task()
    future = start(task)
    return future.result() if is_done(future, seconds) else None
