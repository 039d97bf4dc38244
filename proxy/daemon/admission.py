"""Whether a host takes an app now. Requests come one at a time, so two never get the last place."""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any

from crane.apps.capabilities import matching, no_such_device
from crane.apps.location import Claim
from crane.base.errors import CraneError
from crane.base.units import format_duration, format_size
from crane.proxy.daemon.queue import Queue, Ticket
from crane.proxy.daemon.tenants import Tenant, Tenants
from crane.proxy.free_memory import Measurement
from crane.wire import keys
from crane.wire.rpc import MALFORMED, BadRequest

LOOKS = 8
"""Workers beyond --max-apps, for those that only look at a device."""
MAX_CLAIM = 1 << 50
"""So that the sum for all apps fits in 64 bits."""
BAR_SECONDS = 600
"""How long an app that has been evicted is kept out, since its supervisor would bring it back."""

Device = Mapping[str, Any]


class Refused(CraneError):
    def __init__(self, kind: str, text: str) -> None:
        """`kind` is a label for the metrics."""
        super().__init__(text)
        self.kind = kind


class Admission:
    def __init__(
        self,
        tenants: Tenants,
        max_apps: int,
        max_priorities: Mapping[str, int],
        measure: Callable[[], Measurement],
    ) -> None:
        """The priorities are by a key's label, with "" for every other key but the operator's."""
        self._tenants, self._max_apps, self._measure = tenants, max_apps, measure
        self._max_priorities = max_priorities
        self._barred: dict[tuple[bytes, str, int], float] = {}
        self.queue = Queue()
        self.is_closed = False
        self.closed_devices: set[int] = set()

    def priority_for(self, key: bytes, wanted: int) -> int:
        if not self._max_priorities or key == keys.own_key().public:
            return wanted
        names = keys.format_key(key), keys.label_of(key), ""
        return min(
            wanted,
            next((self._max_priorities[n] for n in names if n in self._max_priorities), wanted),
        )

    def bar(self, tenant: Tenant) -> None:
        self._barred = {k: t for k, t in self._barred.items() if t > time.monotonic()}
        self._barred[tenant.key, tenant.name, tenant.pid] = time.monotonic() + BAR_SECONDS

    def lift_bars(self) -> None:
        self._barred.clear()

    def check_bar(self, key: bytes, name: str, pid: int) -> None:
        if (left := self._barred.get((key, name, pid), -math.inf) - time.monotonic()) > 0:
            raise Refused(
                "evicted", f"its operator has evicted this app, for {format_duration(left)} more."
            )

    def check_arrival(self, arrival: str) -> None:
        if arrival == "standby" and self._tenants.swap_space is not None:
            raise Refused("other", "it swaps, and so keeps no standby. Choose another host.")

    def device_for(self, selector: str) -> Device | None:
        if self.is_closed:
            raise Refused("draining", "it is being drained. Choose another host.")
        found = matching(self._tenants.devices, selector)
        open_ones = [each for each in found if each["number"] not in self.closed_devices]
        if found and not open_ones:
            raise Refused("draining", "that device is being drained. Choose another.")
        return open_ones[0] if open_ones else None

    def fullness(self, ahead: int = 0) -> str:
        apps = sum(bool(each.claim) for each in self._tenants)
        if apps >= self._max_apps:
            return (
                f"it holds {self._max_apps} apps, which is its limit. "
                "Raise that with `crane serve --max-apps`."
            )
        return (
            "its free places are for the apps that wait there."
            if apps + ahead >= self._max_apps
            else ""
        )

    def check_room(self, ticket: Ticket, device: Device | None, claim: Claim | None) -> None:
        """A ticket that is not in the queue stands behind those of its priority that are."""
        if not claim:
            if len(self._tenants) >= self._max_apps + LOOKS:
                raise Refused("full", self.fullness(self._max_apps))
            return
        if not isinstance(claim.size, int) or not 0 <= claim.size <= MAX_CLAIM:
            raise BadRequest(MALFORMED)
        ahead = self.queue.ahead_of(ticket)
        if problem := self.fullness(len(ahead)):
            raise Refused("full", problem)
        if device and claim.size and self._tenants.swap_space is not None:
            self._check_urgent(ticket, device, claim.size)
        if not device or not claim.strict:
            return
        now = self._tenants.list_devices(self._measure())[device["number"]]
        awaited = sum(each.size for each in ahead if each.device == device["number"])
        if claim.size > (free := max(0, now["free_bytes"] - awaited)):
            holds = f", and the app holds {format_size(claim.size)}" * (claim.size > 1)
            raise Refused("memory", f"only {format_size(free)} is free there{holds}.")
        if claim.rivals is not None and now["apps"] > claim.rivals:
            raise Refused("memory", "another app has just taken the device.")

    def _check_urgent(self, ticket: Ticket, device: Device, size: int) -> None:
        """The move would push those off the device."""
        self._tenants.refresh()
        urgent = sum(
            each.worker.device_bytes
            for each in self._tenants
            if each.device == device and each.about.priority > ticket.priority and each.is_busy
        )
        if urgent and size > self._tenants.room_on(device) - urgent:
            raise Refused("memory", "more urgent apps are using the device's memory.")

    def wait(self, ticket: Ticket, selector: str) -> str:
        """Returns what it waits for, which is nothing once it is its turn."""
        if not (found := matching(self._tenants.devices, selector)):
            raise no_such_device(selector, "this host")
        if ticket.size > (most := max(map(self._tenants.most_on, found))):
            raise CraneError(
                f"the app holds {format_size(ticket.size)}, and no more than {format_size(most)} "
                "can ever be free there. Choose another host."
            )
        ticket = self.queue.find(ticket.key, ticket.name) or self.queue.add(ticket)
        try:
            device = self.device_for(selector)
            ticket.device = device["number"] if device else None
            self.check_room(ticket, device, Claim(max(ticket.size, 1), strict=True))
        except Refused as refusal:
            ticket.has_turn = False
            return str(refusal).partition(". ")[0].rstrip(".")
        ticket.has_turn = True
        return ""
