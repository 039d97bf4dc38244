"""Closes this machine's own devices to this user's apps, for a drain or while a VM moves."""

import os
from typing import NamedTuple

from crane.errors import CraneError
from crane.wire import paths


class Detour(NamedTuple):
    to: list[str]
    """Where apps go that would have started here."""
    hold: bool
    """With nowhere to go, a new app waits at its first call, and is not refused."""
    deadline: float | None = None
    """On the monotonic clock. With one, it is a drain, and keepers take their apps away."""


def _path() -> str:
    return f"{paths.runtime('machine')}/detour"


def current() -> Detour | None:
    try:
        with open(_path(), "rb") as file:
            data = file.read()
    except FileNotFoundError:
        return None
    from crane.wire.codec import unpack

    return Detour(*unpack(data))


def require_open() -> None:
    if current():
        raise CraneError(
            "this machine's devices are closed. `crane drain local --undo` opens them."
        )


def begin(detour: Detour) -> None:
    """Afterwards each app that has a local worker is listed, and no spare worker holds a driver."""
    from contextlib import suppress

    from crane.migrator.workers import ask_keeper
    from crane.wire.codec import pack

    paths.write_file(_path(), pack(detour))
    keepers = paths.runtime("keepers")
    for name in os.listdir(keepers):
        with suppress(OSError):
            ask_keeper(f"{keepers}/{name}", "settle", timeout=150 if detour.deadline is None else 5)


def end() -> None:
    paths.remove(_path())
