"""`crane serve --metrics`. The daemon's thread takes the figures, and another serves them."""

import math
import time
from collections.abc import Iterator, Sequence

from prometheus_client import CollectorRegistry, Counter, Histogram, start_http_server
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from crane.base.errors import CraneError
from crane.proxy.daemon.admission import Admission
from crane.proxy.daemon.tenants import Tenant, Tenants
from crane.proxy.usage import Store, Usage
from crane.wire.address import Host

REFRESH_SECONDS = 1.0
PAUSE_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
REFUSALS = ("draining", "full", "memory", "evicted", "key", "other")

_APP_LABELS = ("app", "pid", "owner", "machine", "device")


def _gauge(name: str, text: str, labels: Sequence[str] = ()) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"crane_{name}", text, labels=labels)


class Metrics(Collector):
    def __init__(self, address: Host, tenants: Tenants, admission: Admission) -> None:
        self._tenants, self._admission = tenants, admission
        self._gauges: Sequence[Metric] = ()
        self._seen: dict[Tenant, Usage] = {each: each.worker.usage for each in tenants}
        self._due = 0.0
        registry = CollectorRegistry()
        registry.register(self)

        def counter(name: str, text: str, label: str = "", values: Sequence[str] = ()) -> Counter:
            made = Counter(f"crane_{name}", text, [label] * bool(label), registry=registry)
            for value in values:
                made.labels(value)
            return made

        self._busy = counter("busy_seconds", "Time in which apps had work on a device.", "device")
        self._swaps = counter("swaps", "Spills and returns.", "direction", ("out", "in"))
        self._swapped = counter("swapped_bytes", "Bytes of those.", "direction", ("out", "in"))
        self._moves = counter(
            "moves",
            "Moves and resumes to this host, and moves and suspends from it.",
            "direction",
            ("in", "out"),
        )
        self._recoveries = counter("recoveries", "Apps that were recovered on this host.")
        self._deaths = counter("worker_deaths", "Workers that died.")
        self._refusals = counter("refusals", "Requests that were refused.", "reason", REFUSALS)
        self._pauses = Histogram(
            "crane_pause_seconds",
            "Pauses of moves to this host.",
            buckets=PAUSE_BUCKETS,
            registry=registry,
        )
        try:
            server, _ = start_http_server(address.port, address.name, registry)
        except OSError as error:
            raise CraneError(
                f"cannot serve metrics on {address.name}, port {address.port}: {error.strerror}. "
                "Give a free port on an address of this machine."
            ) from error
        self.address = Host(address.name, server.server_port)

    def collect(self) -> Iterator[Metric]:
        return iter(self._gauges)

    def note_refusal(self, kind: str) -> None:
        self._refusals.labels(kind).inc()

    def _count(self, tenant: Tenant, before: Usage) -> None:
        usage = tenant.worker.usage
        self._busy.labels(tenant.device_label).inc(max(0, usage.busy_seconds - before.busy_seconds))
        if bool(usage.store) != bool(before.store):
            self._swaps.labels(direction := "out" if usage.store else "in").inc()
            self._swapped.labels(direction).inc(usage.size)
        if usage.is_adopted and not before.is_adopted and tenant.about.arrival != "start":
            (self._moves.labels("in") if usage.pause_seconds else self._recoveries).inc()
            if tenant.about.arrival != "resume" and usage.pause_seconds:
                self._pauses.observe(usage.pause_seconds)
        if tenant.gone_at is not None and tenant.worker.state == "lost":
            self._deaths.inc()
        elif tenant.gone_at is not None and usage.is_moving:
            self._moves.labels("out").inc()

    def _measure(self) -> Iterator[Metric]:
        offered = _gauge("device_offered_bytes", "Memory that apps may use.", ("device", "name"))
        used = _gauge("device_used_bytes", "Memory that apps hold on it.", ("device", "name"))
        draining = _gauge("device_draining", "Whether it is closed.", ("device", "name"))
        for row in self._tenants.list_devices([]):
            labels, device = (str(row["number"]), row["name"]), self._tenants.devices[row["number"]]
            offered.add_metric(labels, self._tenants.room_on(device))
            used.add_metric(
                labels, sum(t.worker.device_bytes for t in self._tenants if t.device == device)
            )
            is_closed = self._admission.is_closed or row["number"] in self._admission.closed_devices
            draining.add_metric(labels, is_closed)
        apps = [each for each in self._tenants if each.claim]
        states = _gauge("apps", "Apps by state.", ("state",))
        for state in sorted(
            {"running", "arriving", "spilled", *(each.worker.state for each in apps)}
        ):
            states.add_metric([state], sum(each.worker.state == state for each in apps))
        states.add_metric(["queued"], len(self._admission.queue.tickets()))
        memory = _gauge("app_memory_bytes", "An app's memory.", (*_APP_LABELS, "where"))
        busy = _gauge("app_busy_ratio", "Its recent share of time with work.", _APP_LABELS)
        priority = _gauge("app_priority", "Its priority here.", _APP_LABELS)
        waits = _gauge("app_waits_for_memory", "Whether it is held up by that.", _APP_LABELS)
        # A standby has the labels of its app.
        for own, each in {
            _labels(t): t for t in sorted(apps, key=lambda t: t.worker.usage.is_adopted)
        }.items():
            usage = each.worker.usage
            memory.add_metric(
                (*own, usage.store or "device"), usage.size or each.worker.device_bytes
            )
            busy.add_metric(own, math.nan if usage.busy is None else usage.busy)
            priority.add_metric(own, each.about.priority)
            waits.add_metric(own, bool(usage.need))
        swap = _gauge("swap_used_bytes", "Memory that has been spilled.", ("where",))
        for store in (Store.MEMORY, Store.DISK):
            swap.add_metric(
                [store], sum(t.worker.usage.size for t in apps if t.worker.usage.store == store)
            )
        yield from (offered, used, draining, states, memory, busy, priority, waits, swap)

    def tend(self) -> float:
        """Returns when to call it again, unless a worker reports first."""
        if time.monotonic() >= self._due:
            self._gauges, self._due = list(self._measure()), time.monotonic() + REFRESH_SECONDS
        for tenant in {*self._seen, *self._tenants}:
            self._count(tenant, self._seen.get(tenant, Usage()))
        self._seen = {each: each.worker.usage for each in self._tenants}
        return self._due


def _labels(tenant: Tenant) -> tuple[str, ...]:
    return tenant.name, str(tenant.pid), tenant.owner, tenant.about.machine, tenant.device_label
