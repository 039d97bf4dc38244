"""What runs where, what there is to run on, and emptying a host."""

import socket
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from typing import Any

from crane.apps import registry
from crane.apps.capabilities import matching
from crane.apps.control import State
from crane.apps.daemon import ANSWER_SECONDS, daemon_at
from crane.apps.location import ProtectionOptions
from crane.apps.session import Session
from crane.base.errors import CraneError, UsageError
from crane.base.units import as_duration
from crane.migrator.compat.blockers import blocker_of
from crane.proxy import drivers
from crane.proxy.daemon.drain import DEFAULT_SECONDS
from crane.scheduler import drain as draining
from crane.scheduler.candidates import devices_at
from crane.scheduler.drain import DrainReport
from crane.scheduler.pools import settings
from crane.wire.address import LOCAL, Host, Target
from crane.wire.codec import Message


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
    """In seconds, as is `age`."""
    owner: str | None = None
    machine: str | None = None
    """Where its process runs."""
    device_number: str | None = None
    """Several are joined by plus signs."""
    age: float | None = field(default=None, compare=False)
    priority: int | None = None
    busy: float | None = field(default=None, compare=False)
    """The share of the last second or so in which it had work on its device."""
    last_move: str | None = None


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
        machine=socket.gethostname(),
        age=round(time.time() - status.config.started_at, 1) if status.config.started_at else None,
        priority=status.config.priority,
        last_move=status.location.last_move or None,
    )


def _describe_use(app: registry.App) -> AppInfo:
    """Only an executor of this release can be asked, and only this release's apps have an age."""
    info = _describe(app)
    if app.status and info.age is not None:
        with suppress(CraneError), Session(app.status.location, registry.STATUS_SECONDS) as session:
            session.post(Message("get_busy"))
            reply = session.collect(registry.STATUS_SECONDS)
            used = int.from_bytes(reply.text, "little")
            numbers = "+".join(str(n) for n in range(used.bit_length()) if used >> n & 1)
            return replace(info, busy=reply.value / 1000, device_number=numbers or None)
    return info


def _on_host(host: Host, row: Mapping[str, Any]) -> AppInfo:
    """A host of the first release tells less."""
    known = {
        f.name: None if row[f.name] == "" else row[f.name] for f in fields(AppInfo) if f.name in row
    }
    return AppInfo(**{"host": str(host), **known, "device": row["device"]})


def list_apps(host: str | None = None) -> list[AppInfo]:
    """Your apps on this machine, or with a host, the apps that use its devices."""
    where = Host.parse(host) if host else None
    if where and where != LOCAL:
        return [_on_host(where, row) for row in daemon_at(where).apps()]
    apps = registry.list_apps()
    if not where:
        return [_describe(app) for app in apps]
    return [_describe_use(app) for app in apps if app.status and app.status.is_on_local_device]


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


def _offers(to: Sequence[str]) -> list[Target]:
    return [Target.parse(text) for text in (to.split(",") if isinstance(to, str) else to)]


def drain(
    host: str,
    *,
    to: Sequence[str] = (),
    deadline: float | str = DEFAULT_SECONDS,
    progress: Callable[[DrainReport], None] | None = None,
) -> DrainReport:
    """Closes a host and has its apps leave. Returns when it is empty, or at the deadline.

    `host` may be HOST/DEVICE. `to` offers hosts to the apps that have no pool.
    """
    where, offers = Target.parse(host), _offers(to)
    if any(each.host == where.host and where.selector in ("", each.selector) for each in offers):
        raise UsageError(f"{where} is the host that is being drained. Offer another.")
    return draining.drain(where, as_duration(deadline), offers, progress)


def undo_drain(host: str) -> None:
    """Opens a host, or HOST/DEVICE, again. Apps that have left stay where they are."""
    draining.undo(Target.parse(host))


def evict(
    host: str,
    app: str | int,
    *,
    to: Sequence[str] = (),
    deadline: float | str = DEFAULT_SECONDS,
    kill: bool = False,
    progress: Callable[[DrainReport], None] | None = None,
) -> DrainReport:
    """Has one app leave a host of yours, as in a drain. `kill` ends its worker instead."""
    where, offers = Host.parse(host), _offers(to)
    if where == LOCAL:
        raise UsageError("local apps are your own. Use `crane migrate` or `crane suspend`.")
    if kill and offers:
        raise UsageError("--kill gives the app no time to move. Leave out --to.")
    if any(offer.host == where for offer in offers):
        raise UsageError(f"{where} is the host that the app is to leave. Offer another.")
    return draining.evict(where, str(app), as_duration(deadline), offers, kill, progress)
