"""The apps on a host, and how much of each device they hold or have claimed."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from crane.apps.capabilities import matching
from crane.apps.location import Claim
from crane.base.errors import CraneError
from crane.base.log import say
from crane.base.units import format_size
from crane.proxy.daemon.ledger import InheritedWorker, Ledger
from crane.proxy.free_memory import Measurement, held_by_others
from crane.proxy.spawn import WorkerHandle

STATE_SECONDS = 0.5
"""For all workers together. One that is slower counts as it last was."""

_LEDGER_FIELDS = ("key", "name", "pid", "device", "claim", "came_at")


@dataclass(eq=False)
class Tenant:
    worker: WorkerHandle
    key: bytes
    name: str
    pid: int
    device: Mapping[str, Any] | None
    """All of its memory counts against this one, the first that it sees."""
    claim: Claim | None
    """None for a worker that is only being looked at."""
    came_at: float = field(default_factory=time.monotonic)
    gone_at: float | None = None

    def __str__(self) -> str:
        return f"{self.name} (pid {self.pid})"

    @property
    def size(self) -> int:
        is_unsure = self.worker.state in ("arriving", "unknown")
        claimed = self.claim.size if self.claim and is_unsure else 0
        return max(self.worker.device_bytes, claimed)

    def summary(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "pid": self.pid,
            "state": self.worker.state,
            "device": self.device["name"] if self.device else "",
            "device_bytes": self.worker.device_bytes,
        }


class Tenants:
    def __init__(self, devices: list[dict[str, Any]], most_memory: int, ledger: Ledger) -> None:
        self._devices, self._ledger = devices, ledger
        self._most_memory = most_memory or float("inf")
        self._all: list[Tenant] = []
        self._held_by_others = [0] * len(devices)

    def __iter__(self) -> Iterator[Tenant]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def add(self, tenant: Tenant) -> None:
        self._all.append(tenant)
        entry = {name: getattr(tenant, name) for name in _LEDGER_FIELDS}
        self._ledger.add(tenant.worker.name, entry)
        if tenant.claim and tenant.device:
            say(f"{tenant} is arriving on {tenant.device['name']}")

    def take_up(self) -> None:
        """Adds those that an earlier daemon has left."""
        for worker, entry in self._ledger.workers():
            if entry:
                tenant = Tenant(worker, **{name: entry[name] for name in _LEDGER_FIELDS})
                tenant.device = self._recognise(tenant.device)
                tenant.claim = Claim(*tenant.claim) if tenant.claim else None
            else:
                tenant = Tenant(worker, b"", f"worker-{worker.name}", worker.pid, None, Claim())
            self._all.append(tenant)
            if tenant.claim:
                say(f"{tenant} is still here, from an earlier daemon")
        self._all.sort(key=lambda tenant: tenant.came_at)
        self.refresh()

    def _recognise(self, device: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
        """Its row may have changed: a CPU driver sizes its memory by what is free at its start."""
        if not device:
            return None
        alike = [each for each in self._devices if each["name"] == device["name"]]
        alike.sort(key=lambda each: each["number"] != device["number"])
        return alike[0] if alike else device

    @property
    def need_polling(self) -> bool:
        """Whether any may end without a SIGCHLD."""
        return any(isinstance(tenant.worker, InheritedWorker) for tenant in self._all)

    def reap(self) -> bool:
        """Whether any has gone."""
        before = len(self._all)
        for tenant in self._all[:]:
            if (cause := tenant.worker.poll()) is None:
                continue
            self._all.remove(tenant)
            tenant.gone_at = time.monotonic()
            self._ledger.remove(tenant.worker.name)
            if cause:
                tenant.worker.state = "lost"
                say(f"the worker of {tenant.name} has died: {cause}")
            elif tenant.claim and tenant.device:
                say(f"{tenant} has left")
        return len(self._all) < before

    def refresh(self) -> None:
        for tenant in self._all:
            tenant.worker.ask_state()
        deadline = time.monotonic() + STATE_SECONDS
        for tenant in self._all:
            tenant.worker.collect_state(max(deadline - time.monotonic(), 0))

    def list_devices(self, measurement: Measurement) -> list[dict[str, Any]]:
        """With an empty measurement, other programs count as they last did."""
        self.refresh()
        rows = []
        for number, device in enumerate(self._devices):
            apps = [each for each in self._all if each.device == device and each.claim]
            size = device["memory_bytes"]
            if len(measurement) == len(self._devices):
                held = sum(each.worker.device_bytes for each in apps)
                self._held_by_others[number] = held_by_others(size, measurement[number], held)
            room = min(size - self._held_by_others[number], self._most_memory)
            free = max(0, room - sum(each.size for each in apps))
            rows.append(device | {"free_bytes": free, "apps": len(apps)})
        return rows

    def find_room(
        self, selector: str, claim: Claim | None, measure: Callable[[], Measurement]
    ) -> Mapping[str, Any] | None:
        """Requests are taken one at a time, so two apps cannot both be given the last of it."""
        device = next(iter(matching(self._devices, selector)), None)
        if claim and not isinstance(claim.size, int):
            raise TypeError
        if device and claim and claim.strict:
            now = self.list_devices(measure())[device["number"]]
            if claim.size > now["free_bytes"]:
                raise CraneError(
                    f"only {format_size(now['free_bytes'])} is free there, and the app holds "
                    f"{format_size(claim.size)}."
                )
            if claim.rivals is not None and now["apps"] > claim.rivals:
                raise CraneError("another app has just taken the device.")
        return device
