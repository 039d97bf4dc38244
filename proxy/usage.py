"""What a daemon and its workers tell each other about the use of a device."""

from enum import StrEnum
from typing import Any, NamedTuple

UNLIMITED = (1 << 64) - 1


class Store(StrEnum):
    """Where spilled memory is."""

    NONE = ""
    MEMORY = "memory"
    DISK = "disk"


class Order(NamedTuple):
    """It sets the allowance, unless it has a `store` to spill to, or `denies` an allocation."""

    number: int
    allowance: int = 0
    store: Store = Store.NONE
    denies: bool = False


class Usage(NamedTuple):
    """Times are on the monotonic clock. A worker of the first release reports none of this."""

    size: int = 0
    """Whether or not it is on the device."""
    allowance: int = UNLIMITED
    need: int = 0
    """The allowance that it is waiting for."""
    store: str = Store.NONE
    obeyed: int = 0
    has_failed: bool = False
    """In its last spill."""
    swap_seconds: float = 0
    """Of its last spill and its last return together."""
    came_at: float = 0
    used_at: float = 0
    busy: float | None = None
    busy_seconds: float = 0
    devices: int = 0
    """A bit for each that the app has had a queue on."""
    is_adopted: bool = False
    is_moving: bool = False
    pause_seconds: float = 0
    is_unasked: bool = False

    @classmethod
    def of(cls, fields: dict[str, Any]) -> "Usage":
        return cls(**{name: fields[name] for name in cls._fields if name in fields})
