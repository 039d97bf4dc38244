"""What a daemon does for a trusted key. Only the operator, whose key runs it, may drain it."""

from typing import TYPE_CHECKING

from crane.apps.interfaces import Row
from crane.apps.location import Claim
from crane.base.errors import CraneError, printable
from crane.base.log import say
from crane.proxy.daemon.ledger import find_worker
from crane.wire import keys
from crane.wire.address import Target

if TYPE_CHECKING:
    from crane.proxy.daemon.server import Daemon


class Requests:
    def __init__(self, daemon: "Daemon", key: bytes, is_operator: bool) -> None:
        self._daemon, self._key, self._is_operator = daemon, key, is_operator

    def devices(self) -> list[Row]:
        rows = self._daemon.tenants.list_devices(self._daemon.measure_free_memory())
        return [row | {"draining": bool(self._daemon.drain)} for row in rows]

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
    ) -> Row:
        name = printable(name[:128])
        try:
            return self._daemon.grant(self._key, name, pid, selector, claim, tls)
        except CraneError as error:
            say(f"refused {name} (pid {pid}): {error}")
            raise

    def has_worker(self, *, worker: str) -> bool:
        """An app gives its state up for lost on a no, so that must hold for earlier daemons too."""
        self._daemon.reap()
        is_tenant = any(tenant.worker.name == worker for tenant in self._daemon.tenants)
        return is_tenant or find_worker(worker) is not None

    def _require_operator(self) -> None:
        if not self._is_operator:
            say(f"refused a drain request from {keys.format_key(self._key)}")
            raise CraneError("only the key that runs it may drain it. Do that on the host.")

    def drain(self, *, seconds: float, offers: list[str]) -> None:
        self._require_operator()
        self._daemon.begin_drain(seconds, [str(Target.parse(offer)) for offer in offers])

    def undo_drain(self) -> None:
        self._require_operator()
        if self._daemon.is_ending:
            raise CraneError("it has been told to end. Start it again afterwards.")
        self._daemon.reopen()

    def drain_report(self) -> Row:
        self._require_operator()
        if not self._daemon.drain:
            raise CraneError("the drain has been undone.")
        return self._daemon.drain.report()

    def fate(
        self, *, worker: str, fate: str, to: str = "", detail: str = "", pause_ms: float = 0
    ) -> None:
        if self._daemon.drain:
            self._daemon.drain.hear(self._key, worker, fate, to, detail, pause_ms)
