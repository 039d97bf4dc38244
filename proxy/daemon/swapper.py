"""Carries out swap_policy.py for each of a host's devices."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from crane.proxy.daemon.swap_policy import Holder, Step, Verb, plan
from crane.proxy.daemon.tenants import Tenant, Tenants
from crane.proxy.usage import UNLIMITED, Order, Store

POLL_SECONDS = 0.1
"""While an app waits, how often the others are asked whether they are still busy."""
IDLE_SECONDS = 0.5
SHORTEST_TURN_SECONDS = 2
TURN_FACTOR = 12
"""A turn is so many times as long as a swap."""
ASSUMED_RATE = 500e6
"""Bytes a second, out and in, for an app that has yet to be swapped."""
ARRIVAL_SECONDS = 15
"""How long a move waits for memory that only other moves hold."""
RETRY_SECONDS = 30
"""After a spill has failed, or an app has found nowhere to move."""


class Stores(NamedTuple):
    """The most bytes that may be spilled to each."""

    memory: int
    disk: int


@dataclass
class _Account:
    order: Order | None = None
    """Until the worker has obeyed it."""
    waiting_since: float | None = None
    allowed_at: float = -math.inf
    turn_began: float = -math.inf
    spills_after: float = 0
    moves_after: float = 0


def _allowance(tenant: Tenant) -> int:
    allowed = tenant.worker.usage.allowance
    return max(tenant.worker.device_bytes, 0 if allowed == UNLIMITED else allowed)


class Swapper:
    def __init__(
        self,
        tenants: Tenants,
        stores: Stores,
        ask_to_move: Callable[[Tenant], None],
        is_moving_out: Callable[[Tenant], bool],
    ) -> None:
        self._tenants, self._stores = tenants, stores
        self._ask_to_move, self._is_moving_out = ask_to_move, is_moving_out
        self._accounts: dict[Tenant, _Account] = {}
        self._polled_at = 0.0

    def _store_for(self, tenant: Tenant) -> Store:
        used = dict.fromkeys(Store, 0)
        for each, account in self._accounts.items():
            store = (account.order and account.order.store) or Store(each.worker.usage.store)
            used[store] += each.worker.usage.size
        size = tenant.worker.usage.allowance
        if used[Store.MEMORY] + size <= self._stores.memory:
            return Store.MEMORY
        return Store.DISK if used[Store.DISK] + size <= self._stores.disk else Store.NONE

    def _need(self, tenant: Tenant) -> int:
        """Two arrivals that each had half of their memory would wait for each other."""
        usage = tenant.worker.usage
        is_claimed = usage.need and tenant.claim and not usage.is_adopted
        return max(usage.need, tenant.claim.size) if is_claimed and tenant.claim else usage.need

    def _review(self, tenant: Tenant, now: float) -> None:
        account, usage = self._accounts[tenant], tenant.worker.usage
        if account.order and usage.obeyed >= account.order.number:
            if account.order.store and usage.has_failed:
                account.spills_after = now + RETRY_SECONDS
            account.order = None
        account.waiting_since = (account.waiting_since or now) if usage.need else None
        # An earlier daemon's worker has had no limit since that one ended.
        if usage.allowance == UNLIMITED and not account.order and tenant.worker.takes_orders:
            self._give(tenant, Order(0))

    def _holder(self, tenant: Tenant, now: float) -> Holder:
        account, usage = self._accounts[tenant], tenant.worker.usage
        order, is_out = account.order, tenant.worker.state == "spilled"
        swap = usage.swap_seconds or usage.size / ASSUMED_RATE
        used_at = max(usage.used_at, usage.came_at, account.allowed_at)
        is_moving = usage.is_moving or not usage.is_adopted
        turn = max(SHORTEST_TURN_SECONDS, TURN_FACTOR * swap)
        return Holder(
            tenant.worker.name,
            tenant.about.priority,
            usage.size,
            max(_allowance(tenant), order.allowance if order else 0),
            self._need(tenant),
            account.waiting_since or now,
            used_at,
            is_idle=now > used_at + IDLE_SECONDS + swap,
            has_had_its_turn=now > max(usage.came_at, account.turn_began) + turn,
            is_on_device=not is_out,
            can_spill=not (is_moving or is_out)
            and now > account.spills_after
            and tenant.worker.takes_orders
            and bool(self._store_for(tenant)),
            can_move=tenant.about.has_pool and now > account.moves_after,
            is_moving=is_moving,
            gives_up=not usage.is_adopted
            and now > (account.waiting_since or now) + ARRIVAL_SECONDS,
            is_leaving=bool(order and order.store) or self._is_moving_out(tenant),
            has_order=bool(order),
        )

    def _give(self, tenant: Tenant, order: Order) -> None:
        order = order._replace(number=tenant.worker.usage.obeyed + 1)
        if tenant.worker.give(order):
            self._accounts[tenant].order = order

    def _take(self, step: Step, tenant: Tenant, now: float) -> None:
        account = self._accounts[tenant]
        if step.verb == Verb.MOVE:
            account.moves_after = now + RETRY_SECONDS
            self._ask_to_move(tenant)
        elif step.verb == Verb.SPILL:
            if store := self._store_for(tenant):
                self._give(tenant, Order(0, store=store))
        else:
            self._give(tenant, Order(0, step.allowance, denies=step.verb == Verb.DENY))
        if step.allowance:
            account.allowed_at = now
            # It is a turn only once somebody else has had to leave for it, or it is the first.
            if not tenant.worker.usage.allowance:
                account.turn_began = now

    def tend(self) -> float:
        """Returns when to call it again, unless a worker reports first."""
        now = time.monotonic()
        self._accounts = {each: self._accounts.get(each) or _Account() for each in self._tenants}
        for tenant in self._tenants:
            self._review(tenant, now)
        is_overfull = any(
            sum(min(_allowance(each), room) for each in tenants) > room
            for room, tenants in self._tenants.by_device()
        )
        if not (is_overfull or any(each.worker.usage.need for each in self._tenants)):
            return math.inf
        # A report from before the wait began may show a busy app as idle.
        if now > self._polled_at + POLL_SECONDS:
            self._tenants.refresh(POLL_SECONDS)
            self._polled_at = now = time.monotonic()
            for tenant in self._tenants:
                self._review(tenant, now)
        growth = sum(self._stores) - sum(each.worker.usage.size for each in self._tenants)
        for room, tenants in self._tenants.by_device():
            by_name = {each.worker.name: each for each in tenants}
            for step in plan([self._holder(each, now) for each in tenants], room, growth):
                self._take(step, by_name[step.name], now)
        return self._polled_at + POLL_SECONDS
