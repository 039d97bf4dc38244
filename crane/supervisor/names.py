"""Apps' names, which are also the names of their sockets."""

import fcntl
import os
import socket
from collections.abc import Iterator
from itertools import count

from crane.base import paths
from crane.base.errors import CraneError, UsageError
from crane.wire.transport import unix

MAX_NAME = 64


def check(name: str) -> None:
    if not name.isprintable() or "/" in name or name[:1] in "-." or len(name.encode()) > MAX_NAME:
        raise UsageError(
            f"{name!r} cannot be an app's name. Use up to {MAX_NAME} bytes of printable text with "
            "no slash, and start with neither a dash nor a dot."
        )


def _derived_from(command: str) -> Iterator[str]:
    stem = "".join(c if c.isprintable() else "_" for c in os.path.basename(command)).lstrip("-.")
    stem = stem.encode()[: MAX_NAME - 8].decode(errors="ignore") or "app"
    yield stem
    yield from (f"{stem}-{number}" for number in count(2))


def _sockets(name: str) -> list[str]:
    return [f"{paths.runtime(folder)}/{name}" for folder in ("keepers", "apps")]


def _is_free(name: str) -> bool:
    """Clears away the sockets of an app that was killed."""
    if any(map(unix.is_served, _sockets(name))):
        return False
    for path in _sockets(name):
        paths.remove(path)
    return True


def _taken(name: str | None) -> CraneError:
    return CraneError(f"an app called {name} is running. Give this one another --name.")


def unique(command: str) -> str:
    """For a caller that has to know the name before a supervisor has claimed it."""
    return f"{next(_derived_from(command))}-{os.urandom(3).hex()}"


def check_free(name: str) -> None:
    check(name)
    if any(map(unix.is_served, _sockets(name))):
        raise _taken(name)


def claim(wanted: str | None, command: str) -> tuple[str, socket.socket]:
    """A name that no other app has, and the supervisor's socket that holds it."""
    if wanted is not None:
        check(wanted)
    supervisors = paths.runtime("keepers")
    lock = os.open(supervisors, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if name := next(filter(_is_free, [wanted] if wanted else _derived_from(command)), None):
            return name, unix.listen(f"{supervisors}/{name}")
    finally:
        os.close(lock)
    raise _taken(wanted)


def for_processes(run: str) -> Iterator[str]:
    yield run
    yield from filter(_is_free, (f"{run}.{number}" for number in count(2)))
