"""What is done for one user's apps, as that user."""

import os
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from crane.apps import cordon, registry
from crane.apps.control import State, Status
from crane.base import paths
from crane.base.errors import CraneError, Unreachable
from crane.migrator.report import Listener, Report
from crane.vm.protocol import Where
from crane.wire.address import LOCAL, Host, Target

_PARKED = ".vm-snapshot"
"""The file's name tells a later try which of the suspended apps are its own."""

_LOOKS = 3
"""Before an app on a busy machine is taken for stopped."""


def _addresses(host: Host) -> set[object]:
    with suppress(OSError, UnicodeError):
        return {host, *(entry[4][:2] for entry in socket.getaddrinfo(*host))}
    return {host}


def _where(status: Status | None, proxy: Host) -> Where:
    if not status:
        return Where.STOPPED
    if status.state == State.SUSPENDED:
        return Where.PARKED if status.location.address.endswith(_PARKED) else Where.SUSPENDED
    host = status.location.target.host
    if host == LOCAL:
        return Where.GUEST
    # An app that knows the proxy by another name must not be left behind on it.
    is_proxy = host == proxy or _addresses(host) & _addresses(proxy)
    return Where.PROXY if is_proxy else Where.ELSEWHERE


def _living_apps() -> list[registry.App]:
    for _ in range(_LOOKS):
        found = registry.list_apps()
        if all(app.status for app in found):
            break
    return [app for app in found if not app.status or app.status.state != State.LOST]


def list_apps(proxy: Host) -> list[dict[str, Any]]:
    return [
        {
            "name": app.name,
            "where": _where(app.status, proxy),
            "host": app.status.location.host if app.status else "",
            "direct": bool(app.status and app.status.config.direct),
        }
        # Left out where it is false, since a host of the first release knows no such field.
        | ({"unreachable": True} if app.status and app.status.state == State.UNREACHABLE else {})
        for app in _living_apps()
    ]


def _apps_that_are(proxy: Host, *places: Where) -> list[registry.App]:
    return [app for app in _living_apps() if _where(app.status, proxy) in places]


def reach(hosts: list[Host], proxy: Host, patience: float) -> None:
    if not hosts or not _apps_that_are(proxy, Where.GUEST, Where.PROXY, Where.PARKED):
        return
    from crane.apps.daemon import daemon_at

    deadline = time.monotonic() + patience
    for host in hosts:
        while True:
            try:
                daemon_at(host).devices()
                break
            except Unreachable:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.2)


def divert(to: str | None) -> None:
    cordon.begin(cordon.Cordon([to] if to else [], hold=not to))


def await_devices(proxy: Host, device: str) -> None:
    from crane.vm.guest.devices import selector_for

    # The GPU is there for all of them once it is there for one.
    for app in _apps_that_are(proxy, Where.PROXY, Where.PARKED):
        try:
            selector_for(app.path, device)
            return
        except CraneError:
            if registry.look_up(app.name):
                raise


def reopen() -> None:
    # An app that is on its way to the proxy has to get there, or the next list would miss it.
    divert(None)
    cordon.end()


def _move(
    app: registry.App, to: Target | None, limits: list[float | None], listener: Listener
) -> Report:
    from crane.migrator import suspend
    from crane.migrator.migration import move
    from crane.migrator.options import Options
    from crane.vm.guest.devices import selector_for

    if not to:
        file = Path(paths.state(), f"{app.name}-{os.urandom(8).hex()}{_PARKED}")
        return suspend.suspend(app.name, file, listener)
    if to.host == LOCAL:
        to = Target(LOCAL, selector_for(app.path, to.selector))
    if app.status and app.status.state == State.SUSPENDED:
        return suspend.resume(app.name, to, listener=listener)
    max_pause, bandwidth = limits
    return move(app.name, to, Options(max_pause=max_pause, bandwidth=bandwidth), listener)


def move_app(
    name: str, to: Target | None, limits: list[float | None], listener: Listener
) -> dict[str, Any] | None:
    """None if it has ended."""
    app = next((app for app in _living_apps() if app.name == name), None)
    if not app:
        return None
    try:
        report = _move(app, to, limits, listener)
    except CraneError:
        if registry.look_up(name):
            raise
        return None
    return {"report": report.as_json(), "finished": time.monotonic()}
