"""What `crane run` was asked to do."""

from collections.abc import Sequence
from typing import NamedTuple

from crane.base.errors import UsageError
from crane.scheduler.pools.pool import Member, PoolOptions
from crane.wire.address import LOCAL, Target


class Plan(NamedTuple):
    command: Sequence[str] = ()
    name: str | None = None
    start: Target | None = Target(LOCAL)
    """None leaves it to the pool."""
    pool_options: PoolOptions = PoolOptions()
    direct: bool = False
    transport: str = "shm"
    migrate_every: int = 0
    profile: str | None = None
    options: str = "{}"
    """CRANE_OPTIONS, for the fallback supervisor of a process that cannot reach this one."""
    host_timeout: float = 0
    """The seconds of silence after which the app's state counts as lost. Zero is no limit."""

    @property
    def is_pooled(self) -> bool:
        return bool(self.pool_options.name or self.pool_options.members)

    @property
    def is_local(self) -> bool:
        return bool(self.start and self.start.host == LOCAL)


def encode_options(given: object) -> str:
    """Those attributes of the command line that a fallback supervisor obeys."""
    import json

    names = ["name", "on", "device", "pool", "max_price", "prefer"]
    names += ["direct", "transport", "host_timeout"]
    chosen = {name: getattr(given, name, None) for name in names}
    return json.dumps({name: value for name, value in chosen.items() if value not in (None, "")})


def _is_named(pool: str) -> bool:
    if set(pool) & set(",:/") or pool.strip().lower() == "local":
        return False
    from crane.scheduler.pools.settings import is_pool

    return is_pool(pool)


def placement(
    on: str | None, device: str, pool: str | None, max_price: float | None, prefer: str
) -> tuple[Target | None, PoolOptions]:
    """Where to start, and the terms of the pool, from the options of those names."""
    named = pool is not None and _is_named(pool)
    members = (
        [Member.parse(text).where for text in pool.split(",")]
        if pool is not None and not named
        else []
    )
    if max_price is not None and not named:
        raise UsageError(
            "--max-price needs prices. Give --pool the name of a pool in the settings."
        )
    if prefer and pool is None:
        raise UsageError("--prefer chooses within a pool. Give one with --pool.")
    pool_options = PoolOptions(
        pool if pool and named else "", [*map(str, members)], max_price, prefer
    )
    if pool is not None and not on and not device:
        return None, pool_options

    first = members[0] if members else Target(LOCAL)
    if not on and (named or not isinstance(first, Target)):
        raise UsageError("this pool chooses the device. Leave out --device, or add --on.")
    start = Target.parse(on or str(first), device)
    if start.selector:
        members = [start if member == Target(start.host) else member for member in members]
    else:
        start = next(
            (each for each in pool_options.pool().targets if each.host == start.host), start
        )
    return start, pool_options._replace(members=[*map(str, members)])
