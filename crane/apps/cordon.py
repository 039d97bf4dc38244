"""Closes this machine's own devices to this user's apps, for a drain or while a VM moves."""

import os
from typing import NamedTuple

from crane.base import paths
from crane.base.errors import CraneError


class Cordon(NamedTuple):
    to: list[str]
    """Where apps go that would have started here."""
    hold: bool
    """With nowhere to go, a new app waits at its first call, and is not refused."""
    deadline: float | None = None
    """On the monotonic clock. With one, it is a drain, and supervisors take their apps away."""


def _path() -> str:
    return f"{paths.runtime('machine')}/detour"


def current() -> Cordon | None:
    try:
        with open(_path(), "rb") as file:
            data = file.read()
    except FileNotFoundError:
        return None
    from crane.wire.codec import unpack

    return Cordon(*unpack(data))


def note_apps(sizes: dict[str, int]) -> None:
    """For a drain: the bytes that each local worker holds, in the order in which they leave."""
    from crane.wire.codec import pack

    paths.write_file(f"{_path()}-apps", pack(sizes))


def staying() -> dict[str, int]:
    """Those of the drain's workers that are still there."""
    from crane.wire.codec import unpack

    try:
        with open(f"{_path()}-apps", "rb") as file:
            sizes = unpack(file.read())
    except FileNotFoundError:
        return {}
    workers = os.listdir(paths.runtime("workers"))
    return {worker: size for worker, size in sizes.items() if worker in workers}


def require_open() -> None:
    if current():
        raise CraneError(
            "this machine's devices are closed. `crane drain local --undo` opens them."
        )


def begin(cordon: Cordon) -> None:
    """Afterwards each app that has a local worker is listed, and no spare worker holds a driver."""
    from concurrent.futures import ThreadPoolExecutor
    from contextlib import suppress

    from crane.migrator.workers import ask_supervisor
    from crane.wire.codec import pack

    def settle(name: str) -> None:
        with suppress(OSError):
            ask_supervisor(
                f"{supervisors}/{name}", "settle", timeout=150 if cordon.deadline is None else 5
            )

    paths.write_file(_path(), pack(cordon))
    supervisors = paths.runtime("keepers")
    with ThreadPoolExecutor(64) as threads:
        list(threads.map(settle, os.listdir(supervisors)))


def end() -> None:
    paths.remove(_path())
    paths.remove(f"{_path()}-apps")
