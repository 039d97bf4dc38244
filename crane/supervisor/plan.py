"""What `crane run` was asked to do."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from crane.apps.location import PRIORITIES, ProtectionOptions
from crane.base.errors import UsageError
from crane.base.units import parse_size
from crane.scheduler.pools.pool import Member, PoolOptions
from crane.wire.address import LOCAL, Target

TRANSPORTS = ("shm", "zmq", "tls")
PROTECTED_HOST_TIMEOUT = 10
JOURNAL_LIMIT = 8 << 30
JOURNAL_LIMITS = range(1 << 20, (1 << 40) + 1)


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
    protection: ProtectionOptions = ProtectionOptions()
    priority: int = 0
    waits: bool = False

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
    names += ["direct", "transport", "host_timeout", "priority"]
    names += ["protect", "protect_every", "standby", "allow_divergence"]
    chosen = {name: getattr(given, name, None) for name in names}
    return json.dumps({name: value for name, value in chosen.items() if value not in (None, "")})


def _journal_limit() -> int:
    text = os.environ.get("CRANE_JOURNAL_LIMIT")
    try:
        limit = parse_size(text) if text else JOURNAL_LIMIT
    except UsageError as error:
        raise UsageError(f"in CRANE_JOURNAL_LIMIT, {error}") from None
    if limit not in JOURNAL_LIMITS:
        raise UsageError(f"CRANE_JOURNAL_LIMIT is {text}. Make it between 1MiB and 1TiB.")
    return limit


def protection(given: Mapping[str, Any]) -> ProtectionOptions:
    """From the options of `crane run`, by their names in Python."""
    is_on = bool(given.get("protect") or given.get("protect_every"))
    if given.get("allow_divergence") and not is_on:
        raise UsageError("--allow-divergence is about a recovery. Add --protect.")
    if is_on and given.get("direct"):
        raise UsageError(
            "with --direct, a driver's crash is the app's own. Leave out one of "
            "--direct and --protect."
        )
    standby = given.get("standby")
    return ProtectionOptions(
        _journal_limit() if is_on else 0,
        float(given.get("protect_every") or 0),
        "" if standby is None else str(Target.parse(standby)),
        bool(given.get("allow_divergence")),
    )


def priority(value: object) -> int:
    with suppress(ValueError):
        if (number := int(str(value))) in PRIORITIES:
            return number
    raise UsageError(
        f"{value!r} is not a priority. Give a whole number "
        f"from {PRIORITIES[0]} to {PRIORITIES[-1]}."
    )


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
