"""Ordering a drain, and following it to its end."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from crane.errors import CraneError, Unreachable
from crane.migrator import apps, detour, suspension
from crane.wire import unix
from crane.wire.address import LOCAL, Host, Target
from crane.wire.host import request

POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Fate:
    name: str
    pid: int
    fate: str
    """moved, suspended, ended, left (with no word of where to), lost, or running (still there)."""
    to: str | None = None
    detail: str = ""
    pause_ms: float | None = None


@dataclass(frozen=True)
class DrainReport:
    host: str
    empty: bool
    total_ms: float
    apps: list[Fate]


class _Remote:
    def __init__(self, host: Host, seconds: float, offers: list[str]) -> None:
        self._host = host
        request(host, "drain", seconds=seconds, offers=offers)

    def report(self) -> DrainReport:
        found = request(self._host, "drain_report")
        fates = [Fate(**app) for app in found["apps"]]
        return DrainReport(str(self._host), found["over"], found["total_ms"], fates)


def _is_local(app: apps.App) -> bool:
    return not app.status or (app.status.place.host == "local" and app.status.state != "suspended")


class _Local:
    """There is no daemon, so this does its part, for this user's apps."""

    def __init__(self, seconds: float, offers: list[str]) -> None:
        self._started = time.monotonic()
        detour.begin(detour.Detour(offers, False, self._started + seconds))
        self._apps = list(filter(_is_local, apps.list_apps()))
        for app in self._apps:
            if app.status and not unix.is_served(app.status.origin.keeper):
                with suppress(CraneError):
                    suspension.suspend(app.name)

    @staticmethod
    def _fate(before: apps.App) -> Fate:
        app, who = apps.look_up(before.name), (before.name, before.pid)
        if not app:
            return Fate(*who, "ended")
        if not app.status:
            return Fate(*who, "running", detail="it has not answered: it may be stopped")
        if app.status.state == "lost":
            return Fate(*who, "lost")
        if _is_local(app):
            return Fate(*who, "running", detail=f"it is {app.status.state}")
        if app.status.state == "suspended":
            return Fate(*who, "suspended", app.status.place.address)
        return Fate(*who, "moved", app.status.place.host)

    def report(self) -> DrainReport:
        fates = [self._fate(app) for app in self._apps]
        empty = all(each.fate != "running" for each in fates)
        return DrainReport(
            "local", empty, round((time.monotonic() - self._started) * 1e3, 3), fates
        )


def drain(
    host: Host,
    seconds: float,
    offers: Sequence[Target],
    listener: Callable[[DrainReport], None] | None = None,
) -> DrainReport:
    """Returns when the host is empty, or at the deadline. Apps that are late go on trying."""
    deadline, texts = time.monotonic() + seconds, [str(offer) for offer in offers]
    drained = _Local(seconds, texts) if host == LOCAL else _Remote(host, seconds, texts)
    report = None
    while True:
        try:
            report = drained.report()
        except Unreachable as error:
            raise Unreachable(f"{host} went away during the drain: {error}") from error
        if listener:
            listener(report)
        is_late = time.monotonic() > deadline and any(app.fate == "running" for app in report.apps)
        if report.empty or is_late:
            return report
        time.sleep(POLL_SECONDS)


def undo(host: Host) -> None:
    if host == LOCAL:
        detour.end()
    else:
        request(host, "undo_drain")
