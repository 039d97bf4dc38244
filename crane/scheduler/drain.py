"""Ordering a drain, and following it to its end."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from crane.apps import cordon, registry
from crane.apps.control import State
from crane.apps.daemon import daemon_at
from crane.apps.location import Notice
from crane.apps.supervisor import ask_each
from crane.base.errors import CraneError, Unreachable, UsageError
from crane.base.log import debug
from crane.proxy.daemon.drain import REPEAT_SECONDS
from crane.scheduler.controller import Controller
from crane.wire.address import LOCAL, Host, Target
from crane.wire.rpc import BadRequest
from crane.wire.transport import unix

POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Fate:
    name: str
    pid: int
    fate: str
    """moved, suspended, ended, left (no word of where), disconnected, lost, killed or running."""
    to: str | None = None
    detail: str = ""
    pause_ms: float | None = None


@dataclass(frozen=True)
class DrainReport:
    host: str
    empty: bool
    total_ms: float
    apps: list[Fate]


Listener = Callable[[DrainReport], None]


class _Remote:
    def __init__(self, target: Target, seconds: float, **scope: Any) -> None:
        self._target, self._scope, self.deadline = target, scope, time.monotonic() + seconds

    def report(self) -> DrainReport:
        found = daemon_at(self._target.host).drain_report(**self._scope)
        fates = [Fate(**app) for app in found["apps"]]
        return DrainReport(str(self._target), found["over"], found["total_ms"], fates)


def _is_local(app: registry.App) -> bool:
    return not app.status or app.status.is_on_local_device


def _notify_supervisors(
    seconds: float | None, offers: list[str], staying: dict[str, int]
) -> dict[str, str]:
    """Returns why each app has yet to leave."""
    answers = ask_each(lambda each: each.drain(seconds=seconds, offers=offers, staying=staying), 1)
    return {name: activity for answer in answers for name, activity in answer.items()}


class _Local:
    """There is no daemon, so this does its part for this user's apps, with the same notices."""

    def __init__(self, seconds: float, offers: list[str]) -> None:
        self._started, self._offers = time.monotonic(), offers
        self.deadline = self._started + seconds
        self._activities: dict[str, str] = {}
        self._controllers: dict[str, Controller] = {}
        self._notified_at = -math.inf
        cordon.begin(cordon.Cordon(offers, False, self.deadline))
        self._pids = {app.name: app.pid for app in registry.list_apps() if _is_local(app)}

    def _notify(self, apps: Iterable[registry.App]) -> None:
        known = sorted(filter(None, (app.status for app in apps)), key=lambda s: -s.device_bytes)
        staying = {status.location.worker: status.device_bytes for status in known}
        seconds, self._notified_at = self.deadline - time.monotonic(), time.monotonic()
        self._activities |= _notify_supervisors(seconds, self._offers, staying)
        for status in (each for each in known if not unix.is_served(each.config.supervisor)):
            name, controller = status.config.name, self._controllers.get(status.config.name)
            if controller and controller.activity:
                self._activities[name] = controller.activity
            if not controller or controller.state.is_over:
                notice = Notice(status.location.worker, seconds, self._offers).among(staying)
                self._controllers[name] = Controller.unsupervised(
                    name, status.location, notice, debug
                )

    def _fate(self, name: str, app: registry.App | None) -> Fate:
        who = name, self._pids[name]
        if not app:
            return Fate(*who, "ended")
        if not (status := app.status):
            return Fate(*who, "running", detail="it has not answered: it may be stopped")
        if status.state == State.LOST:
            return Fate(*who, "lost")
        if _is_local(app):
            return Fate(
                *who, "running", detail=self._activities.get(name) or f"it is {status.state}"
            )
        if status.state == State.SUSPENDED:
            return Fate(*who, "suspended", status.location.address)
        return Fate(*who, "moved", status.location.host)

    def report(self) -> DrainReport:
        apps = {app.name: app for app in registry.list_apps()}
        here = list(filter(_is_local, apps.values()))
        self._pids |= {app.name: app.pid for app in here if app.status}
        now = time.monotonic()
        if here and now > min(self._notified_at + REPEAT_SECONDS, self.deadline):
            self._notify(here)
        fates = [self._fate(name, apps.get(name)) for name in sorted(self._pids)]
        if empty := all(each.fate != "running" for each in fates):
            # Those that were suspended have waited for this before trying to resume.
            _notify_supervisors(None, [], {})
        return DrainReport("local", empty, round((now - self._started) * 1e3, 3), fates)


def _scope(target: Target) -> dict[str, Any]:
    """A daemon of the first release knows no `device`."""
    if target.host == LOCAL and target.selector:
        raise UsageError(
            "local devices can only be drained all together. Leave out the device, or move the "
            "apps on it with `crane migrate`."
        )
    return {"device": target.selector} if target.selector else {}


@contextmanager
def _of_this_release(host: Host) -> Iterator[None]:
    try:
        yield
    except BadRequest:
        raise CraneError(
            f"{host} runs an earlier Crane, which cannot do that. Upgrade it."
        ) from None


def drain(
    target: Target, seconds: float, offers: Sequence[Target], listener: Listener | None = None
) -> DrainReport:
    """Returns when it is empty, or at the deadline. Apps that are late go on trying."""
    texts, scope = [str(offer) for offer in offers], _scope(target)
    if target.host == LOCAL:
        return _follow(_Local(seconds, texts), LOCAL, listener)
    drained = _Remote(target, seconds, **scope)
    with _of_this_release(target.host):
        daemon_at(target.host).drain(seconds=seconds, offers=texts, **scope)
    return _follow(drained, target.host, listener)


def evict(
    host: Host,
    app: str,
    seconds: float,
    offers: Sequence[Target],
    kill: bool,
    listener: Listener | None,
) -> DrainReport:
    with _of_this_release(host):
        workers = daemon_at(host).evict(
            app=app, seconds=seconds, offers=[*map(str, offers)], kill=kill
        )
    return _follow(_Remote(Target(host), seconds, workers=workers), host, listener)


def _follow(drained: _Local | _Remote, host: Host, listener: Listener | None) -> DrainReport:
    while True:
        is_over = time.monotonic() > drained.deadline
        try:
            report = drained.report()
        except Unreachable as error:
            raise Unreachable(f"{host} went away during the drain: {error}") from error
        if listener:
            listener(report)
        is_late = is_over and any(app.fate == "running" for app in report.apps)
        if report.empty or is_late:
            return report
        # Each look costs the host a little for every app.
        pause = POLL_SECONDS * (1 + len(report.apps) / 8)
        time.sleep(min(pause, max(POLL_SECONDS, drained.deadline - time.monotonic())))


def undo(target: Target) -> None:
    scope = _scope(target)
    if target.host == LOCAL:
        cordon.end()
        _notify_supervisors(None, [], {})
    else:
        with _of_this_release(target.host):
            daemon_at(target.host).undo_drain(**scope)
