"""The named pools of settings.toml. See docs/pools.md."""

from collections.abc import Callable
from typing import Any

from crane.base import paths
from crane.base.errors import UsageError
from crane.base.units import parse_duration, parse_number, parse_size
from crane.scheduler.pools.document import Node, spelling
from crane.scheduler.pools.pool import PREFERENCES, Member, Partition, Pool
from crane.wire.address import Target

VERSION = 1


def _one_of(*words: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if spelling(text) not in words:
            raise UsageError(f"{text!r} is neither {' nor '.join(words)}.")
        return spelling(text)

    return parse


def _flag(text: str) -> bool:
    return _one_of("true", "false")(text) == "true"


def _count(text: str) -> int:
    if not text.strip().isdecimal() or not int(text):
        raise UsageError(f"{text!r} is not a whole number above 0.")
    return int(text)


_POOL: dict[str, Callable[[str], Any]] = {
    "max_price": parse_number,
    "prefer": _one_of(*PREFERENCES),
    "max_pause": parse_duration,
    "poll": parse_duration,
    "min_stay": parse_duration,
}
_LIMITS: dict[str, Callable[[str], int]] = {
    "memory": parse_size,
    "largest_allocation": parse_size,
    "local_memory": parse_size,
    "work_group_size": _count,
    "fp64": _flag,
}
_ANY_MEMBER = dict.fromkeys(["price", "speed", *_LIMITS])
_HOST = dict.fromkeys(["host", "device"]) | _ANY_MEMBER
_SLURM = dict.fromkeys(["slurm", "gres", "time", "options"]) | _ANY_MEMBER


def path() -> str:
    return f"{paths.config()}/settings.toml"


def _target(fields: dict[str, Node]) -> Target:
    target = fields["host"].parse(Target.parse)
    return (
        target._replace(selector=fields["device"].parse(str.strip))
        if "device" in fields
        else target
    )


def _partition(fields: dict[str, Node]) -> Partition:
    options = fields["options"].items() if "options" in fields else []
    return Partition(
        fields["slurm"].parse(str.strip),
        fields["gres"].parse(str.strip) if "gres" in fields else "gpu:1",
        fields["time"].parse(parse_duration) if "time" in fields else None,
        tuple(option.parse(str) for option in options),
    )


def _member(node: Node) -> Member:
    if not isinstance(node.value, dict):
        return node.parse(Member.parse)
    is_slurm = "slurm" in node.table()
    fields = node.table(_SLURM if is_slurm else _HOST)
    if not is_slurm and "host" not in fields:
        raise node.error('a member needs host = "NAME", or slurm = "PARTITION".')
    price, speed = (
        fields[k].parse(parse_number) if k in fields else None for k in ("price", "speed")
    )
    limits = {key: fields[key].parse(parser) for key, parser in _LIMITS.items() if key in fields}
    return Member(_partition(fields) if is_slurm else _target(fields), price, speed, limits)


def _pool(node: Node) -> Pool:
    fields = node.table({"members": None, **_POOL})
    members = [_member(each) for each in fields["members"].items()] if "members" in fields else []
    if not members:
        raise node.error(f'the pool {node.key} is empty. Give it members = ["HOST", ...].')
    options = {key: fields[key].parse(parser) for key, parser in _POOL.items() if key in fields}
    return Pool(members, node.key, **options)


def read_pools() -> dict[str, Pool]:
    """By the plain spelling of their names."""
    document = Node.read(path())
    if (version := document.table().get("version")) and version.parse(_count) > VERSION:
        raise version.error(f"this Crane reads version {VERSION} of the settings. Upgrade it.")
    pools = document.table(dict.fromkeys(["version", "pools"])).get("pools")
    return {name: _pool(node) for name, node in pools.table().items()} if pools else {}


def is_pool(name: str) -> bool:
    return spelling(name) in read_pools()


def named_pool(name: str) -> Pool:
    if not (pool := read_pools().get(spelling(name))):
        raise UsageError(f"there is no pool called {name!r}. Add [pools.{name}] to {path()}.")
    return pool
