"""A pool and its members."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from crane.base.errors import UsageError
from crane.wire.address import Host, Target

PREFERENCES = ("cheap", "fast")


class Partition(NamedTuple):
    """What to ask Slurm for."""

    name: str
    gres: str = "gpu:1"
    seconds: float | None = None
    options: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"slurm:{self.name}" + (f"/{self.gres}" if self.gres != "gpu:1" else "")


class Member(NamedTuple):
    where: Target | Partition
    price: float | None = None
    speed: float | None = None
    """In GFLOP/s, if it is declared and not measured."""
    limits: Mapping[str, int] = MappingProxyType({})
    """Declared, for the time in which it cannot be asked."""

    def __str__(self) -> str:
        return str(self.where)

    @classmethod
    def parse(cls, text: str) -> "Member":
        scheme, _, rest = text.strip().partition(":")
        # With a number, it is a host that happens to be called slurm.
        if scheme.lower() != "slurm" or not rest or rest.partition("/")[0].isdecimal():
            return cls(Target.parse(text))
        name, _, gres = rest.partition("/")
        if not name:
            raise UsageError(f"{text!r} names no partition. Write it like slurm:gpu.")
        return cls(Partition(name, gres or "gpu:1"))


Allocation = tuple[Member, Host]
"""A partition, and where the job that it has given listens."""


class Pool(NamedTuple):
    members: Sequence[Member] = ()
    name: str = ""
    """Empty unless it comes from the settings."""
    max_price: float | None = None
    prefer: str = ""
    max_pause: float | None = None
    """For moves that nothing forces."""
    poll: float = 5.0
    min_stay: float = 60.0

    @classmethod
    def of(cls, members: Sequence[str]) -> "Pool":
        return cls([Member.parse(member) for member in members])

    @property
    def targets(self) -> list[Target]:
        return [member.where for member in self.members if isinstance(member.where, Target)]

    @property
    def partitions(self) -> list[Member]:
        return [member for member in self.members if isinstance(member.where, Partition)]

    @property
    def can_change(self) -> bool:
        """Whether the best device may become another while the app runs."""
        return bool(self.name or self.prefer or self.partitions)

    def members_at(self, host: str, allocations: Sequence[Allocation]) -> list[Member]:
        fixed = [(m, m.where.host) for m in self.members if isinstance(m.where, Target)]
        return [member for member, where in (*fixed, *allocations) if str(where) == host]

    def affords(self, member: Member) -> bool:
        return self.max_price is None or (member.price or 0) <= self.max_price


class PoolOptions(NamedTuple):
    """What the command line says of the pool. It stands for life, whereas the settings change."""

    name: str = ""
    members: Sequence[str] = ()
    max_price: float | None = None
    prefer: str = ""

    def pool(self) -> Pool:
        if self.name:
            from crane.scheduler.pools.settings import named_pool

            pool = named_pool(self.name)
        else:
            pool = Pool.of(self.members)
        bid = pool.max_price if self.max_price is None else self.max_price
        return pool._replace(max_price=bid, prefer=self.prefer or pool.prefer)
