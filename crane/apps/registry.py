"""This user's apps on this machine."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from crane.apps.control import AppGone, AppStopped, Control, State, Status
from crane.base import paths
from crane.base.errors import CraneError
from crane.wire.transport import unix

STATUS_SECONDS = 2
PROBE_SECONDS = 5
"""How long a worker has to show that it lives, before an error says where its app is."""
STARTING_SECONDS = 3
"""How long a command waits for an app that has been started, and has yet to use OpenCL."""


class App(NamedTuple):
    name: str
    pid: int
    status: Status | None
    """None if it does not answer."""

    @property
    def path(self) -> str:
        return control_path(self.name)


def control_path(name: str) -> str:
    return f"{paths.runtime('apps')}/{name}"


def look_up(name: str) -> App | None:
    pid = 0
    try:
        with Control(control_path(name), STATUS_SECONDS) as control:
            pid = control.pid
            return App(name, pid, control.status())
    except AppStopped:
        return App(name, pid, None)
    except AppGone:
        return None


def require(name: str) -> App:
    """One that answers."""
    if not (app := look_up(name)):
        raise AppGone(f"{name} has ended.")
    if not app.status:
        raise AppStopped(f"{name} does not answer. If it is stopped, continue it.")
    return app


def list_apps() -> list[App]:
    names = sorted(os.listdir(paths.runtime("apps")))
    # In parallel, since each one that is stopped takes its full time.
    with ThreadPoolExecutor(16) as threads:
        return [app for app in threads.map(look_up, names) if app]


def _matching(wanted: str) -> list[App]:
    names = sorted(os.listdir(paths.runtime("apps")))
    related = filter(None, (look_up(name) for name in names if name.startswith(wanted)))
    found = [
        app
        for app in related
        if app.name == wanted or (app.status and app.status.config.run == wanted)
    ]
    if not found and wanted.isdecimal():
        found = [app for app in list_apps() if app.pid == int(wanted)]
    return found


def supervisor_called(name: str) -> str | None:
    supervisors = paths.runtime("keepers")
    path = f"{supervisors}/{name}"
    return path if name in os.listdir(supervisors) and unix.is_served(path) else None


def find_apps(wanted: str) -> list[App]:
    """By name or pid. The name of a `crane run` stands for all of its processes."""
    deadline = time.monotonic() + STARTING_SECONDS
    while not (found := _matching(wanted)):
        if not supervisor_called(wanted):
            raise CraneError(f"no app of yours here is called {wanted!r}. `crane ps` lists them.")
        if time.monotonic() > deadline:
            raise CraneError(f"{wanted} is not using OpenCL yet. `crane ps` lists it once it does.")
        time.sleep(0.05)
    return found


def _condition(name: str) -> str | None:
    """What a process is seen to be doing, as a predicate. None if it has ended."""
    from crane.apps.session import Session, WorkerFull, WorkerGone

    if not (app := look_up(name)):
        return None
    if not app.status:
        return "does not answer"
    host = app.status.location.host
    if app.status.state == State.SUSPENDED:
        return "is still suspended"
    if app.status.state == State.LOST:
        return f"has lost its worker on {host}, and its OpenCL state"
    if app.status.is_recovering:
        return f"has lost its worker on {host}, and waits to be recovered"
    # A shim that is idle or waiting may not know yet.
    try:
        with suppress(WorkerFull):
            Session(app.status.location, PROBE_SECONDS).close()
    except WorkerGone:
        return f"has lost its worker on {host}" if look_up(name) else None
    except CraneError:
        return f"was on {host}, where its worker does not answer"
    return f"is still running on {host}"


def whereabouts(*names: str) -> str:
    """Sentences to follow an error, about the processes of one app."""
    with ThreadPoolExecutor(16) as threads:
        found = zip(names, threads.map(_condition, names), strict=True)
        conditions = {name: condition for name, condition in found if condition}
    if len(set(conditions.values())) > 1:
        each = (f"{name} {text.replace(' still ', ' ')}" for name, text in conditions.items())
        return f"Of its processes, {'; '.join(each)}."
    return f"The app {next(iter(conditions.values()), 'has ended')}."
