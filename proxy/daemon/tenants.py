"""The apps on a host, and how much of each device they hold or have claimed."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from crane.apps.location import About, Claim
from crane.base.log import say
from crane.proxy.daemon.ledger import InheritedWorker, Ledger
from crane.proxy.free_memory import Measurement, held_by_others
from crane.proxy.spawn import WorkerHandle
from crane.proxy.usage import UNLIMITED

STATE_SECONDS = 0.5
"""For all workers together. One that is slower counts as it last was."""

_LEDGER_FIELDS = ("key", "name", "pid", "device", "claim", "came_at")
BUSY_SECONDS = 1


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
    about: About = field(default_factory=About)
    owner: str = ""
    is_killed: bool = False

    def __str__(self) -> str:
        return f"{self.name} (pid {self.pid})"

    @property
    def size(self) -> int:
        is_unsure = self.worker.state in ("arriving", "unknown")
        claimed = self.claim.size if self.claim and is_unsure else 0
        return max(self.worker.device_bytes, claimed)

    @property
    def is_busy(self) -> bool:
        return time.monotonic() < self.worker.usage.used_at + BUSY_SECONDS

    @property
    def device_numbers(self) -> list[int]:
        """Those that it uses, or until it has a queue, the first that it sees."""
        used = self.worker.usage.devices
        numbers = [number for number in range(used.bit_length()) if used >> number & 1]
        return numbers or ([self.device["number"]] if self.device else [])

    @property
    def device_label(self) -> str:
        return "+".join(map(str, self.device_numbers))

    def summary(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "pid": self.pid,
            "state": self.worker.state,
            "device": self.device["name"] if self.device else "",
            "device_bytes": self.worker.device_bytes,
            "owner": self.owner,
            "machine": self.about.machine,
            "device_number": self.device_label,
            "age": round(time.monotonic() - self.came_at + (self.about.age or 0), 1),
            "priority": self.about.priority,
            "busy": self.worker.usage.busy,
            "last_move": self.about.last_move,
        }


class Tenants:
    def __init__(
        self,
        devices: list[dict[str, Any]],
        most_memory: int,
        ledger: Ledger,
        swap_space: int | None,
    ) -> None:
        self.devices, self._ledger, self.swap_space = devices, ledger, swap_space
        self._most_memory = most_memory or UNLIMITED
        self._all: list[Tenant] = []
        self._held_by_others = [0] * len(devices)

    def __iter__(self) -> Iterator[Tenant]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def add(self, tenant: Tenant) -> None:
        self._all.append(tenant)
        entry = {name: getattr(tenant, name) for name in _LEDGER_FIELDS}
        entry |= {"about": tenant.about._asdict(), "owner": tenant.owner}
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
                tenant.about, tenant.owner = About.of(entry["about"]), entry["owner"]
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
        alike = [each for each in self.devices if each["name"] == device["name"]]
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
            tenant.worker.collect_state(0)
            if (cause := tenant.worker.poll()) is None:
                continue
            self._all.remove(tenant)
            tenant.gone_at = time.monotonic()
            self._ledger.remove(tenant.worker.name)
            if tenant.is_killed:
                tenant.worker.state = "killed"
                say(f"the operator has ended the worker of {tenant}")
            elif cause:
                tenant.worker.state = "lost"
                say(f"the worker of {tenant.name} has died: {cause}")
            elif tenant.claim and tenant.device:
                say(f"{tenant} has left")
        return len(self._all) < before

    def refresh(self, patience: float = STATE_SECONDS) -> None:
        for tenant in self._all:
            tenant.worker.ask_state()
        deadline = time.monotonic() + patience
        for tenant in self._all:
            tenant.worker.collect_state(max(deadline - time.monotonic(), 0))

    def list_devices(self, measurement: Measurement) -> list[dict[str, Any]]:
        """With an empty measurement, other programs count as they last did."""
        self.refresh()
        rows = []
        for number, device in enumerate(self.devices):
            apps = [each for each in self._all if each.device == device and each.claim]
            size = device["memory_bytes"]
            if len(measurement) == len(self.devices):
                held = sum(each.worker.device_bytes for each in apps)
                self._held_by_others[number] = held_by_others(size, measurement[number], held)
            room = self.room_on(device)
            free = unused = max(0, room - sum(each.size for each in apps))
            if self.swap_space is not None:
                spilled = sum(each.worker.usage.size for each in apps if each.worker.usage.store)
                held = sum(max(each.size, each.worker.usage.size) for each in self._all)
                unused = max(0, unused - spilled)
                free = max(unused, min(room, self.swap_space - held))
            rows.append(device | {"free_bytes": free, "unused_bytes": unused, "apps": len(apps)})
        return rows

    def most_on(self, device: Mapping[str, Any]) -> int:
        return min(int(device["memory_bytes"]), self._most_memory)

    def room_on(self, device: Mapping[str, Any]) -> int:
        others = self._held_by_others[device["number"]]
        return min(int(device["memory_bytes"]) - others, self._most_memory)

    def by_device(self) -> Iterator[tuple[int, list[Tenant]]]:
        """The room on each, and those whose memory counts against it."""
        for device in self.devices:
            first = device is self.devices[0]
            on_it = [
                t
                for t in self._all
                if t.device == device or (first and t.device not in self.devices)
            ]
            yield self.room_on(device), on_it
