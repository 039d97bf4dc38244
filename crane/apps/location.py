"""Where an app lives. The shim keeps these notes for Python, and never reads them."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple, TypeVar

from crane.base import paths
from crane.wire.address import Host, Target
from crane.wire.codec import Message, member, pack, unpack

_Note = TypeVar("_Note", "Location", "LaunchConfig", "Notice")


_STORED_NAMES = {"supervisor": "keeper", "pool_options": "terms"}
"""Notes outlive a release, in running apps and in checkpoints."""


def _encode(note: NamedTuple) -> bytes:
    return pack({_STORED_NAMES.get(name, name): value for name, value in note._asdict().items()})


def _decode(kind: type[_Note], note: bytes) -> _Note:
    """A later version may have added fields, and an earlier one lack some."""
    stored = unpack(note)
    keys = {name: _STORED_NAMES.get(name, name) for name in kind._fields}
    return kind(**{name: stored[key] for name, key in keys.items() if key in stored})


PRIORITIES = range(-1000, 1001)


class Route(StrEnum):
    NONE = "none"
    """The app is suspended, and its location is a snapshot file."""
    SHM = "shm"
    ZMQ = "zmq"
    DIRECT = "direct"
    TLS = "tls"

    @property
    def is_bridged(self) -> bool:
        return self in (Route.ZMQ, Route.TLS)


class Location(NamedTuple):
    host: str
    route: Route
    address: str
    """A socket's path, an endpoint, or the file's path."""
    worker: str
    """The name that the executor answers to, or the snapshot's token."""
    server_key: bytes = b""
    """For ZeroMQ, the worker's public key. For TLS, the one that it shares with its clients."""
    selector: str = ""
    kept: bool = False
    """The snapshot is part of a checkpoint, and outlives its use."""
    app_key: bytes = b""
    """See WorkerKeys. A host of the first release makes none."""
    last_move: str = ""
    """From where the app came, and why."""

    @property
    def target(self) -> Target:
        return Target(Host.parse(self.host), self.selector)

    def encode(self) -> bytes:
        return _encode(self)

    @classmethod
    def decode(cls, note: bytes) -> "Location":
        location = _decode(cls, note)
        return location._replace(route=Route(location.route))

    def connect_message(self, libraries: list[str], priority: int = 0) -> Message:
        """What the shim needs to connect."""
        public, secret = self.app_key[:32], self.app_key[32:]
        if self.route == Route.ZMQ and not self.app_key:
            from crane.wire.keys import own_key

            public, secret = own_key()
        return Message(
            "connect",
            route=member("route", self.route),
            address=self.address,
            worker=self.worker,
            server_key=self.server_key,
            public_key=public,
            secret_key=secret,
            libraries="\n".join(libraries),
            selector=self.selector,
            note=self.encode(),
            rosters=paths.rosters() if self.route == Route.DIRECT else "",
            priority=priority,
        )


class ProtectionOptions(NamedTuple):
    journal_limit: int = 0
    """Zero unless the app is to be protected."""
    interval: float = 0
    """Between restore points. Zero adapts it."""
    standby: str = ""
    allows_divergence: bool = False


class LaunchConfig(NamedTuple):
    """How an app was started."""

    run: str
    """The name that stands for all the processes of one `crane run`."""
    supervisor: str
    direct: bool
    transport: str
    libraries: list[str]
    """The drivers that its environment selects."""
    targets: list[str]
    """Where it started, and then its pool. A move to one of these hosts takes that device."""
    name: str = ""
    identity: bytes = b""
    """Random, and for life."""
    pool_options: Sequence[Any] = ()
    """The fields of its PoolOptions."""
    settings: bytes = b""
    """What its local workers inherit, encoded. Without any, they inherit from their maker."""
    own_variables: Sequence[str] = ()
    """The names of those that the app, and not its launcher, has set."""
    protection: Sequence[Any] = ()
    """The fields of its ProtectionOptions."""
    priority: int = 0
    started_at: float = 0
    """In seconds since the epoch, which a checkpoint's restore does not change."""

    def encode(self) -> bytes:
        return _encode(self)

    @classmethod
    def decode(cls, note: bytes) -> "LaunchConfig":
        return _decode(cls, note)


class Claim(NamedTuple):
    """What an app that is on its way to a device will need there."""

    size: int = 0
    strict: bool = False
    """The host refuses it unless that much is free."""
    rivals: int | None = None
    """The host refuses it if the device has more apps than this by now."""


class About(NamedTuple):
    """What an app tells a host of itself, for the host's decisions and for its operator."""

    priority: int = 0
    user: str = ""
    machine: str = ""
    age: float | None = None
    has_pool: bool = False
    ticket: str = ""
    """The name of its place in the host's queue, if it has one."""
    arrival: str = "start"
    """Or move, resume, recovery or standby."""
    last_move: str = ""

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> "About":
        return cls(**{name: fields[name] for name in cls._fields if name in fields})


class Notice(NamedTuple):
    """A host's word that an app must leave. It is repeated until the app has."""

    worker: str
    seconds: float | None
    """Until the deadline. None takes the notice back."""
    offers: list[str]
    apps: int = 1
    size: int = 0
    """How many apps are still on the host, this one included, and the bytes that they hold."""
    ahead: int = 0
    """How many of those go first."""
    reason: str = ""
    """Unless it is a drain."""
    may_stay: bool = False
    """If it cannot move. The host then swaps it out."""

    def among(self, staying: Mapping[str, int]) -> "Notice":
        """`staying` has the size of each worker on the host, in the order in which they leave."""
        order = [*staying] if self.worker in staying else [*staying, self.worker]
        return self._replace(
            apps=len(order), size=sum(staying.values()), ahead=order.index(self.worker)
        )

    def encode(self) -> bytes:
        return _encode(self)

    @classmethod
    def decode(cls, note: bytes) -> "Notice":
        return _decode(cls, note)
