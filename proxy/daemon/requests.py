"""What a daemon does for a trusted key. Only the operator, whose key runs it, may drain it,
or evict an app."""

import os
import signal
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from crane.apps.capabilities import matching, no_such_device
from crane.apps.interfaces import Row
from crane.apps.location import PRIORITIES, About, Claim
from crane.base.errors import CraneError, printable
from crane.base.log import say
from crane.proxy.daemon.admission import Refused
from crane.proxy.daemon.evictions import HOST, Scope
from crane.proxy.daemon.ledger import find_worker
from crane.proxy.daemon.queue import Ticket
from crane.proxy.daemon.tenants import Tenant
from crane.wire import keys, rpc
from crane.wire.address import Target

if TYPE_CHECKING:
    from crane.proxy.daemon.server import Daemon


def _checked(fields: Row) -> About:
    """Its texts end up on the operator's terminal."""
    try:
        about = msgspec.convert(tuple(About.of(fields)), About)
    except msgspec.ValidationError as error:
        raise rpc.BadRequest(rpc.MALFORMED) from error
    texts = {
        name: printable(getattr(about, name)[:256]) for name in ("user", "machine", "last_move")
    }
    return About.of(about._asdict() | texts | {"priority": _priority(about.priority)})


def _priority(wanted: int) -> int:
    return max(PRIORITIES[0], min(wanted, PRIORITIES[-1]))


def _offers(texts: list[str]) -> list[str]:
    return [str(Target.parse(text)) for text in texts]


class Requests:
    def __init__(self, daemon: "Daemon", key: bytes, is_operator: bool) -> None:
        self._daemon, self._key, self._is_operator = daemon, key, is_operator

    def devices(self) -> list[Row]:
        rows = self._daemon.tenants.list_devices(self._daemon.measure_free_memory())
        admission = self._daemon.admission
        full = admission.fullness(len(admission.queue.tickets()))
        closed = range(len(rows)) if admission.is_closed else admission.closed_devices
        return [row | {"draining": row["number"] in closed, "full": full} for row in rows]

    def apps(self) -> list[Row]:
        """The operator sees every app, and others their own."""
        tenants = self._daemon.tenants
        tenants.refresh()
        return [each.summary() for each in tenants if self._is_operator or each.key == self._key]

    def worker(
        self,
        *,
        name: str,
        pid: int,
        selector: str = "",
        claim: Claim | None = None,
        tls: bool = False,
        about: Row | None = None,
    ) -> Row:
        name, details = printable(name[:128]), _checked(about or {})
        try:
            return self._daemon.grant(self._key, name, pid, selector, claim, tls, details)
        except CraneError as error:
            say(f"refused {name} (pid {pid}): {error}")
            self._daemon.note_refusal(error.kind if isinstance(error, Refused) else "other")
            raise

    def wait(self, *, ticket: str, priority: int, selector: str, size: int) -> str:
        admission = self._daemon.admission
        priority = admission.priority_for(self._key, _priority(priority))
        self._daemon.reap()
        return admission.wait(Ticket(self._key, ticket, priority, size=max(size, 0)), selector)

    def keep_turn(self, *, ticket: str) -> bool:
        return bool(self._daemon.admission.queue.find(self._key, ticket))

    def stop_waiting(self, *, ticket: str) -> None:
        self._daemon.admission.queue.remove(self._key, ticket)

    def has_worker(self, *, worker: str) -> bool:
        """An app gives its state up for lost on a no, so that must hold for earlier daemons too."""
        self._daemon.reap()
        is_tenant = any(tenant.worker.name == worker for tenant in self._daemon.tenants)
        return is_tenant or find_worker(worker) is not None

    def _require_operator(self) -> None:
        if not self._is_operator:
            say(f"refused a drain request from {keys.format_key(self._key)}")
            raise CraneError(
                "only the key that runs it may drain it, or evict an app. Do that on the host."
            )

    def _scope(self, device: str) -> Scope:
        found = matching(self._daemon.tenants.devices, device) if device else []
        if device and not found:
            raise no_such_device(device, str(self._daemon.address))
        if len(found) > 1:
            raise CraneError(f"{len(found)} devices match {device!r}. Give the number of one.")
        return Scope(found[0]["number"]) if found else HOST

    def drain(self, *, seconds: float, offers: list[str], device: str = "") -> None:
        self._require_operator()
        self._daemon.begin_drain(seconds, _offers(offers), self._scope(device))

    def undo_drain(self, *, device: str = "") -> None:
        self._require_operator()
        if self._daemon.is_ending:
            raise CraneError("it has been told to end. Start it again afterwards.")
        if device:
            self._daemon.evictions.undo(self._scope(device))
        else:
            self._daemon.evictions.undo_all()

    def _find(self, app: str) -> list[Tenant]:
        """By a process's name or pid, or by the name of a `crane run`, which stands for all."""
        self._daemon.reap()
        found = [
            each
            for each in self._daemon.tenants
            if each.claim
            and app
            in (
                each.name,
                str(each.pid),
                each.about.ticket.partition("/")[2],
                f"{each.about.machine}:{each.pid}",
            )
        ]
        if not found:
            raise CraneError(f"no app there is called {app!r}. `crane ps HOST` lists them.")
        if len({(each.key, each.about.ticket) for each in found}) > 1:
            choices = ", ".join(f"{each.about.machine}:{each.pid}" for each in found)
            raise CraneError(f"several apps there are called {app!r}. Name one of {choices}.")
        return found

    def evict(self, *, app: str, seconds: float, offers: list[str], kill: bool) -> list[str]:
        self._require_operator()
        found = self._find(app)
        for tenant in found:
            self._daemon.evictions.evict(
                tenant, seconds, _offers(offers) or self._daemon.usual_offers
            )
            if kill:
                tenant.is_killed = True
                with suppress(ProcessLookupError):
                    os.kill(tenant.worker.pid, signal.SIGKILL)
        return [each.worker.name for each in found]

    def drain_report(self, *, device: str = "", workers: list[str] | None = None) -> Row:
        self._require_operator()
        scopes = [Scope(worker=each) for each in workers] if workers else [self._scope(device)]
        reports = [self._daemon.evictions.report(scope) for scope in scopes]
        return {
            "over": all(each["over"] for each in reports),
            "total_ms": max(each["total_ms"] for each in reports),
            "apps": [app for each in reports for app in each["apps"]],
        }

    def fate(
        self, *, worker: str, fate: str, to: str = "", detail: str = "", pause_ms: float = 0
    ) -> None:
        self._daemon.evictions.hear(self._key, worker, fate, to, detail, pause_ms)
