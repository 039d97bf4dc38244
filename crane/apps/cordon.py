"""Closes this machine's own devices to this user's apps, for a drain or while a VM moves."""

from typing import NamedTuple

from crane.base import paths
from crane.base.errors import CraneError


class Cordon(NamedTuple):
    to: list[str]
    """Where apps go that would have started here."""
    hold: bool
    """With nowhere to go, a new app waits at its first call, and is not refused."""
    deadline: float | None = None
    """On the monotonic clock. Set if the cause is a drain."""


def _path() -> str:
    """Apps that were started by the first release look for this name."""
    return f"{paths.runtime('machine')}/detour"


def current() -> Cordon | None:
    try:
        with open(_path(), "rb") as file:
            data = file.read()
    except FileNotFoundError:
        return None
    from crane.wire.codec import unpack

    return Cordon(*unpack(data))


def require_open() -> None:
    if current():
        raise CraneError(
            "this machine's devices are closed. `crane drain local --undo` opens them."
        )


def begin(cordon: Cordon) -> None:
    """Afterwards each app that has a local worker is listed, and no spare worker holds a driver."""
    from crane.apps.supervisor import ask_each
    from crane.wire.codec import pack

    paths.write_file(_path(), pack(cordon))
    ask_each(lambda supervisor: supervisor.settle(), 150 if cordon.deadline is None else 5)


def end() -> None:
    paths.remove(_path())
