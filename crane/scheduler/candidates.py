"""The devices of a pool as they are now."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from crane.apps import cache, cordon
from crane.apps.capabilities import matching
from crane.apps.daemon import daemon_at
from crane.apps.location import LaunchConfig, Location
from crane.base.errors import CraneError
from crane.base.units import format_size
from crane.migrator import workers
from crane.scheduler.pools import local_devices, speed
from crane.scheduler.pools.pool import Allocation, Member, Pool
from crane.wire.address import LOCAL, Host, Target

ANSWER_SECONDS = 5.0
"""A member that is slower than this counts as down."""

Row = dict[str, Any]


@dataclass
class Candidate:
    member: Member
    target: Target | None
    """None for a partition in which nothing is allocated."""
    device: str = ""
    free_bytes: int | None = None
    apps: int = 0
    """Other than the one that is asking."""
    speed: float | None = None
    current: bool = False
    rejection: str = ""
    unfit: bool = False
    """The rejection is due to the device itself, and not to how things are just now."""
    is_standby: bool = False
    would_swap: bool = False
    merges: bool = False
    """The app uses several devices, and there they would be one."""

    def __str__(self) -> str:
        return (
            f"{self.target.host} ({self.device})"
            if self.target and self.device
            else str(self.member)
        )

    @property
    def price(self) -> float:
        return self.member.price or 0.0

    @property
    def share(self) -> float:
        """The speed that the app would get."""
        return (self.speed or 0.0) / (self.apps + 1)


def devices_at(
    host: Host, libraries: Sequence[str], patience: float = ANSWER_SECONDS, settings: bytes = b""
) -> list[Row]:
    if host == LOCAL:
        return local_devices.rows(libraries, settings)
    rows: list[Row] = daemon_at(host, patience).devices()
    return rows


@dataclass
class Inventory:
    """A pool, as one app sees it."""

    pool: Pool
    config: LaunchConfig
    need: int = 0
    here: Location | None = None
    allocations: Sequence[Allocation] = ()
    patience: float = ANSWER_SECONDS
    measures: bool = True
    used_devices: int = 0

    def candidates(self) -> list[Candidate]:
        sources = [(m, m.where) for m in self.pool.members if isinstance(m.where, Target)]
        sources += [(member, Target(host)) for member, host in self.allocations]
        hosts = list(dict.fromkeys(target.host for _, target in sources))
        with ThreadPoolExecutor(32) as threads:
            answers = dict(zip(hosts, threads.map(self._ask, hosts), strict=True))

        # Of two members that cover a device, the one that names it has the say.
        named = {
            (target.host, row["number"]): member
            for member, target in reversed(sources)
            if target.selector and not isinstance(rows := answers[target.host], str)
            for row in matching(rows, target.selector)
        }
        candidates = [
            candidate
            for member, target in sources
            for candidate in self._candidates_of(member, target, answers[target.host], named)
        ]
        allocated = [member for member, _ in self.allocations]
        candidates += [
            Candidate(member, None, rejection="it has no allocation there")
            for member in self.pool.partitions
            if member not in allocated
        ]
        for candidate in candidates:
            if not self.pool.affords(candidate.member):
                candidate.rejection = f"its price is over the bid of {self.pool.max_price:g}"
        if self.pool.prefer == "fast":
            for candidate in candidates:
                candidate.speed = candidate.member.speed or self._speed_of(candidate)
        return candidates

    def _ask(self, host: Host) -> list[Row] | str:
        try:
            if host == LOCAL and cordon.current():  # Listing them would load a driver.
                return "it is being drained"
            return devices_at(host, self.config.libraries, self.patience, self.config.settings)
        except CraneError as error:
            return str(error).rstrip(".")

    def _candidates_of(
        self,
        member: Member,
        target: Target,
        rows: list[Row] | str,
        named: Mapping[tuple[Host, int], Member],
    ) -> list[Candidate]:
        here = self.here if self.here and self.here.host == str(target.host) else None
        if isinstance(rows, str):
            return [Candidate(member, target, current=bool(here), rejection=rows)]
        if not (found := matching(rows, target.selector)):
            return [
                Candidate(member, target, rejection=f"no device there matches {target.selector!r}")
            ]
        mine = matching(rows, here.selector)[:1] if here else []
        found = [row for row in found if named.get((target.host, row["number"]), member) is member]
        singles = [self._candidate(member, target.host, row, row in mine) for row in found]
        if self.used_devices.bit_count() < 2:
            return singles
        for each in singles:
            each.merges = not each.current
        if here and not any(row["draining"] for row in rows):
            return singles
        return [*self._spread(member, target.host, found), *singles]

    def _spread(self, member: Member, host: Host, rows: list[Mapping[str, Any]]) -> list[Candidate]:
        """The app's device i becomes the one at i modulo their number, so that must part them."""
        used = [i for i in range(self.used_devices.bit_length()) if self.used_devices >> i & 1]
        count = next(n for n in range(2, used[-1] + 2) if len({i % n for i in used}) == len(used))
        for platform in dict.fromkeys(row["platform"] for row in rows):
            usable = [row for row in rows if row["platform"] == platform and not row["draining"]]
            chosen = sorted(
                sorted(usable, key=lambda r: r["apps"])[:count], key=lambda r: r["number"]
            )
            if len(chosen) == count:
                candidate = self._candidate(member, host, chosen[0], False)
                candidate.target = Target(host, "+".join(str(row["number"]) for row in chosen))
                return [candidate]
        return []

    def _candidate(
        self, member: Member, host: Host, row: Mapping[str, Any], current: bool
    ) -> Candidate:
        free, others = row["free_bytes"] + self.need * current, max(0, row["apps"] - current)
        candidate = Candidate(member, Target(host, str(row["number"])), row["name"], free, others)
        candidate.current = current
        candidate.would_swap = not current and self.need > row.get("unused_bytes", free)
        if row["draining"]:
            candidate.rejection = "it is being drained"
        elif row.get("full") and not current and str(host) != (self.here and self.here.host):
            candidate.rejection = row["full"].partition(". ")[0].rstrip(".")
        elif self.need > free:
            candidate.rejection = (
                f"the app holds {format_size(self.need)}, and {format_size(free)} is free"
            )
            candidate.unfit = not others
        return candidate

    def _speed_of(self, candidate: Candidate) -> float | None:
        """Measured once. If others were on the device then, once more when it has none."""
        name, idle = (
            (str(candidate.member), candidate.device),
            not candidate.apps and not candidate.current,
        )
        known, reliable = cache.recall("speed", name) or (None, False)
        is_due = self.measures and not reliable and (idle or not known)
        if candidate.target and not candidate.rejection and is_due:
            with suppress(CraneError):
                probe = self.config._replace(direct=False)
                known = speed.measure(workers.acquire(candidate.target, probe, 0))
                cache.remember("speed", name, [known, idle])
        return known and float(known)
