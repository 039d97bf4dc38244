"""Ordering a drain, and following it to its end."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from crane.apps import cordon, registry
from crane.apps.control import Status
from crane.base.errors import CraneError, Unreachable
from crane.migrator import suspend
from crane.migrator.preemption import preempt
from crane.migrator.report import OBSTACLES, Progress
from crane.migrator.workers import ask_supervisor
from crane.wire.address import LOCAL, Host, Target
from crane.wire.host import request
from crane.wire.transport import unix

POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Fate:
    name: str
    pid: int
    fate: str
    """moved, suspended, ended, left (destination unknown), disconnected, lost, or running."""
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
        self._host, self.deadline = host, time.monotonic() + seconds
        request(host, "drain", seconds=seconds, offers=offers)

    def report(self) -> DrainReport:
        found = request(self._host, "drain_report")
        fates = [Fate(**app) for app in found["apps"]]
        return DrainReport(str(self._host), found["over"], found["total_ms"], fates)


def _is_local(app: registry.App) -> bool:
    return not app.status or (
        app.status.location.host == "local" and app.status.state != "suspended"
    )


class _Local:
    """There is no daemon, so this does its part, for this user's apps."""

    def __init__(self, seconds: float, offers: list[str]) -> None:
        self._started = time.monotonic()
        self.deadline = self._started + seconds
        self._rescues: dict[str, threading.Thread] = {}
        self._activities: dict[str, str] = {}
        self._list()  # The supervisors plan as soon as they hear, and must know of each other by then.
        cordon.begin(cordon.Cordon(offers, False, self.deadline))
        self._apps = self._list()

    @staticmethod
    def _list() -> list[registry.App]:
        found = list(filter(_is_local, registry.list_apps()))
        known = sorted(filter(None, (app.status for app in found)), key=lambda s: -s.device_bytes)
        cordon.note_apps({status.location.worker: status.device_bytes for status in known})
        return found

    def _rescue(self, name: str) -> None:
        """Suspends an app that has no supervisor."""

        def follow(progress: Progress) -> None:
            self._activities[name] = OBSTACLES.get(progress.waiting_for, "it is being suspended")

        preempt(name, "local is being drained.")
        try:
            suspend.suspend(name, listener=follow)
        except CraneError as error:
            self._activities[name] = f"it cannot be suspended: {error.cause or error}"
            time.sleep(1)

    def _activity(self, name: str, status: Status) -> str:
        if not unix.is_served(status.config.supervisor):
            if name not in self._rescues or not self._rescues[name].is_alive():
                self._rescues[name] = threading.Thread(target=self._rescue, args=[name])
                self._rescues[name].start()
        elif time.monotonic() > self.deadline:
            with suppress(OSError, CraneError):
                self._activities[name] = ask_supervisor(
                    status.config.supervisor, "activity", 1, name=name
                )
        return self._activities.get(name) or f"it is {status.state}"

    def _fate(self, before: registry.App) -> Fate:
        app, who = registry.look_up(before.name), (before.name, before.pid)
        if not app:
            return Fate(*who, "ended")
        if not app.status:
            return Fate(*who, "running", detail="it has not answered: it may be stopped")
        if app.status.state == "lost":
            return Fate(*who, "lost")
        if _is_local(app):
            return Fate(*who, "running", detail=self._activity(app.name, app.status))
        if app.status.state == "suspended":
            return Fate(*who, "suspended", app.status.location.address)
        return Fate(*who, "moved", app.status.location.host)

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
    texts = [str(offer) for offer in offers]
    drained = _Local(seconds, texts) if host == LOCAL else _Remote(host, seconds, texts)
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


def undo(host: Host) -> None:
    if host == LOCAL:
        cordon.end()
    else:
        request(host, "undo_drain")
