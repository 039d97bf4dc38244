"""The drains that are in force on a host: of all of it, of single devices, and of single apps."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from crane.base.errors import CraneError
from crane.proxy.daemon.admission import Admission
from crane.proxy.daemon.drain import Drain, Order
from crane.proxy.daemon.ledger import Ledger
from crane.proxy.daemon.tenants import Tenant, Tenants

MAKE_ROOM_SECONDS, MAKE_ROOM_RATE = 10, 100e6
"""How long a more urgent app waits for a move, and the bytes a second that add to that."""
KEPT_SECONDS = 60
"""An eviction's report can be had for this long after its end."""


class Scope(NamedTuple):
    """With neither, it is the whole host."""

    device: int | None = None
    worker: str = ""

    @property
    def label(self) -> str:
        return "host" if self.device is None else f"device{self.device}"


HOST = Scope()


class Evictions:
    def __init__(self, tenants: Tenants, admission: Admission, ledger: Ledger) -> None:
        self._tenants, self._admission, self._ledger = tenants, admission, ledger
        self._drains: dict[Scope, Drain] = {}

    def get(self, scope: Scope) -> Drain | None:
        return self._drains.get(scope)

    def _covers(self, scope: Scope) -> Callable[[Tenant], bool]:
        if scope.device is not None:
            return lambda tenant: scope.device in tenant.device_numbers
        return lambda tenant: scope.worker in ("", tenant.worker.name)

    def _changed(self) -> None:
        self._admission.is_closed = HOST in self._drains
        self._admission.closed_devices = {s.device for s in self._drains if s.device is not None}

    def take_over(self, is_same_host: bool) -> None:
        for scope in (HOST, *(Scope(each["number"]) for each in self._tenants.devices)):
            order = self._ledger.drain(scope.label)
            if order and is_same_host:
                self.begin(scope, Order(**order))
            elif order:
                self._ledger.set_drain(scope.label, None)

    def begin(self, scope: Scope, order: Order) -> None:
        if not scope.worker:
            self._ledger.set_drain(scope.label, order._asdict())
        self._drains[scope] = Drain(self._tenants, self._covers(scope), order, self.get(scope))
        self._changed()

    def undo(self, scope: Scope) -> None:
        if not scope.worker:
            self._ledger.set_drain(scope.label, None)
        if drain := self._drains.pop(scope, None):
            drain.undo()
        self._changed()

    def undo_all(self) -> None:
        for scope in list(self._drains):
            self.undo(scope)
        self._admission.lift_bars()

    def evict(self, tenant: Tenant, seconds: float, offers: Sequence[str]) -> None:
        now = time.monotonic()
        self._admission.bar(tenant)
        order = Order(now, now + seconds, offers, False, "its host's operator has evicted it")
        self.begin(Scope(worker=tenant.worker.name), order)

    def ask_to_make_room(self, tenant: Tenant) -> None:
        now, seconds = time.monotonic(), MAKE_ROOM_SECONDS + tenant.size / MAKE_ROOM_RATE
        if not any(each.includes(tenant) for each in self._drains.values()):
            order = Order(
                now, now + seconds, (), False, "a more urgent app needed its memory", True
            )
            self.begin(Scope(worker=tenant.worker.name), order)

    def is_making_room(self, tenant: Tenant) -> bool:
        drain = self.get(Scope(worker=tenant.worker.name))
        return bool(drain and drain.order.may_stay)

    def hear(self, key: bytes, worker: str, fate: str, to: str, detail: str, pause: float) -> None:
        scope = Scope(worker=worker)
        for each in self._drains.values():
            each.hear(key, worker, fate, to, detail, pause)
        if (drain := self.get(scope)) and drain.order.may_stay and fate == "stays":
            self.undo(scope)

    def report(self, scope: Scope) -> dict[str, Any]:
        if not (drain := self.get(scope)):
            raise CraneError("the drain has been undone.")
        return drain.report()

    def tend(self) -> float:
        """An app hears only of the nearest deadline, or it would plan anew at each notice."""
        due, told = math.inf, set[Tenant]()
        by_urgency = sorted(
            self._drains.items(), key=lambda e: (e[1].order.may_stay, e[1].order.deadline)
        )
        for scope, drain in by_urgency:
            if drain.order.may_stay and drain.seconds_left < 0 and not drain.is_over():
                self.undo(scope)
            elif scope.worker and drain.is_over() and drain.seconds_left < -KEPT_SECONDS:
                del self._drains[scope]
            else:
                due = min(due, drain.tend(told))
        return due
