"""What runs where, what there is to run on, and emptying a host."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from crane.apps import registry
from crane.apps.capabilities import matching
from crane.apps.control import State
from crane.apps.daemon import ANSWER_SECONDS, daemon_at
from crane.apps.location import ProtectionOptions
from crane.base.errors import UsageError
from crane.base.units import as_duration
from crane.migrator.compat.blockers import blocker_of
from crane.proxy import drivers
from crane.proxy.daemon.drain import DEFAULT_SECONDS
from crane.scheduler import drain as draining
from crane.scheduler.candidates import devices_at
from crane.scheduler.drain import DrainReport
from crane.scheduler.pools import settings
from crane.wire.address import LOCAL, Host, Target


@dataclass(frozen=True)
class AppInfo:
    name: str
    pid: int
    state: str
    host: str | None
    device: str | None
    device_bytes: int
    blocker: str | None = None
    protected: bool | None = None
    """None unless it was started to be, or in a host's listing."""
    restore_point_age: float | None = field(default=None, compare=False)
    """In seconds."""


@dataclass(frozen=True)
class DeviceInfo:
    host: str
    number: int
    name: str
    platform: str
    type: str
    memory_bytes: int
    free_bytes: int
    apps: int
    price: float | None
    draining: bool


def _describe(app: registry.App) -> AppInfo:
    if not (status := app.status):
        return AppInfo(app.name, app.pid, "stopped", None, None, 0)
    journal, is_wanted = status.journal, ProtectionOptions(*status.config.protection).journal_limit
    return AppInfo(
        app.name,
        app.pid,
        status.state.value,
        status.location.host if status.has_device else None,
        status.device if status.has_device else None,
        0 if status.state == State.SUSPENDED else status.device_bytes,
        blocker_of(app),
        bool(journal) if is_wanted else None,
        round(journal.age, 1) if journal else None,
    )


def list_apps(host: str | None = None) -> list[AppInfo]:
    """Your apps on this machine, or with a host, the apps that use its devices."""
    where = Host.parse(host) if host else None
    if where and where != LOCAL:
        return [
            AppInfo(r["name"], r["pid"], r["state"], str(where), r["device"], r["device_bytes"])
            for r in daemon_at(where).apps()
        ]
    return [app for app in map(_describe, registry.list_apps()) if not where or app.host == "local"]


def list_devices(host: str = "local", *, pool: str | None = None) -> list[DeviceInfo]:
    """The prices are those of the named pool, or else of the first in the settings that has one."""
    where = Host.parse(host)
    pools = [settings.named_pool(pool)] if pool else settings.read_pools().values()
    priced = [
        (member.where.selector, member.price)
        for each in pools
        for member in each.members
        if isinstance(member.where, Target)
        and member.where.host == where
        and member.price is not None
    ]
    priced.sort(key=lambda pair: not pair[0])
    rows = devices_at(where, drivers.libraries(), ANSWER_SECONDS)
    devices = []
    for row in rows:
        price = next((price for name, price in priced if row in matching(rows, name)), None)
        known: dict[str, Any] = row | {"host": str(where), "price": price}
        devices.append(DeviceInfo(*(known[each.name] for each in fields(DeviceInfo))))
    return devices


def drain(
    host: str,
    *,
    to: Sequence[str] = (),
    deadline: float | str = DEFAULT_SECONDS,
    progress: Callable[[DrainReport], None] | None = None,
) -> DrainReport:
    """Closes a host and has its apps leave. Returns when it is empty, or at the deadline.

    `to` offers hosts to the apps that have no pool.
    """
    where = Host.parse(host)
    offers = [Target.parse(text) for text in (to.split(",") if isinstance(to, str) else to)]
    if any(offer.host == where for offer in offers):
        raise UsageError(f"{where} is the host that is being drained. Offer another.")
    return draining.drain(where, as_duration(deadline), offers, progress)


def undo_drain(host: str) -> None:
    """Opens the host again. Apps that have left stay where they are."""
    draining.undo(Host.parse(host))
