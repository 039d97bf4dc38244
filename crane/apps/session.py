"""Python's side of a conversation with an executor."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from crane.api import messages
from crane.apps.interfaces import WorkerInterface
from crane.apps.location import Location, Route
from crane.base.errors import CraneError, Unreachable
from crane.wire import rpc
from crane.wire.codec import Message, check_version, pack, unpack
from crane.wire.native import ffi, load
from crane.wire.transport import unix

START_SECONDS = 60
"""Long enough for a new worker to load its drivers on a busy machine."""
GREETING_SECONDS = 1
"""A worker that takes longer to answer a hello may have died."""
STREAM_BATCH = 1024


class Reply(NamedTuple):
    status: int
    value: int
    text: bytes
    answers: dict[int, bytes]


Data = bytes | memoryview
Piece = tuple[int, list[int]]
"""An allocation and runs in it, which are offsets and sizes by turns."""
BUNDLE = messages.LIMITS["bundle"]
"""In place of the allocation: the runs are the ids and sizes of whole small ones."""


class Extent(NamedTuple):
    """A piece, with its bytes end to end."""

    memory: int
    runs: Sequence[int]
    data: Data


class WorkerGone(Unreachable):
    """Its host says that the worker has ended. Mere silence is only Unreachable."""


class WorkerFull(Unreachable):
    """The worker is running, and there is no room for one more connection to it."""


class _Broken(Unreachable):
    """The channel has closed."""


class Executor(ABC):
    """Runs messages, in this process or in another."""

    @abstractmethod
    def call(self, message: Message) -> Reply: ...

    @abstractmethod
    def fetch_each(self, pieces: Iterable[Piece]) -> Iterator[tuple[int, Data]]:
        """The driver's status and the bytes. Those are valid until two more have succeeded."""

    @abstractmethod
    def store_each(self, extents: Iterable[Extent]) -> Iterator[int]:
        """The driver's statuses."""


def _ended(location: Location) -> WorkerGone:
    return WorkerGone(f"the worker on {location.host} has ended.")


def _is_running(location: Location) -> bool:
    with suppress(OSError, CraneError):
        if not location.route.is_bridged:
            return unix.is_served(location.address)
        from crane.apps.daemon import worker_has_ended

        return not worker_has_ended(location)
    return False


def _check_for_shortage(location: Location) -> None:
    """After a channel has failed to open, which looks the same as the worker's end."""
    if _is_running(location):
        raise WorkerFull(
            "there is too little memory, address space or descriptors for a connection to the "
            f"worker on {location.host}. Free some, or raise the limit with prlimit."
        )


def _has_crashed(location: Location) -> bool:
    """Its host is asked only about a closed port, so this is quick if that is silent."""
    from crane.apps.daemon import is_closed, worker_has_ended

    with suppress(CraneError):
        return location.route.is_bridged and is_closed(location) and worker_has_ended(location)
    return False


def _check_port(location: Location, timeout: float) -> None:
    """A bridge would try for ever, and not say why."""
    from crane.apps.daemon import refuses, worker_has_ended

    problem = f"the worker at {location.address} cannot be reached"
    firewall = "If a firewall is in the way, open the ports of `crane serve --worker-ports`."
    try:
        if not refuses(location, min(timeout, 5)):
            return
    except OSError as error:
        raise Unreachable(f"{problem}: {error.strerror or error}. {firewall}") from error
    try:
        has_ended = worker_has_ended(location)
    except CraneError as error:
        raise Unreachable(
            f"{problem}: its port is closed, and {location.host} does not say whether it has "
            "ended. Check the host, and any tunnel that leads there."
        ) from error
    if has_ended:
        raise _ended(location)
    raise Unreachable(f"{problem}, though its host says that it is running. {firewall}")


def _connect(location: Location, timeout: float) -> Any:
    if not location.route.is_bridged:
        return load("wire").local_channel_connect(location.address.encode(errors="surrogateescape"))
    from crane.wire.keys import own_key

    _check_port(location, timeout)
    bridge, endpoint = load("bridge"), location.address.encode()
    if len(location.server_key) != 32:
        raise CraneError(f"{location.host} has given a key of the wrong size.")
    if location.route == Route.TLS:
        return bridge.bridge_connect_tls(endpoint, location.server_key, False)
    return bridge.bridge_connect(endpoint, location.server_key, *own_key())


class Session(Executor):
    """Replies come in the order of the requests. Other threads may only watch or interrupt."""

    def __init__(self, location: Location, timeout: float = START_SECONDS) -> None:
        self.location = location
        self.waiting_since = float("inf")
        self._wire = load("wire")
        self._body = ffi.new("struct bytes *")
        self._closing = threading.Lock()
        self._has_failed = False
        self._trouble = f"the worker on {location.host} has ended."
        self._channel = _connect(location, timeout)
        if not self._channel:
            _check_for_shortage(location)
            raise WorkerGone(self._trouble)
        try:
            self.greet(timeout)
        except BaseException as error:
            self.close()
            if isinstance(error, _Broken):
                _check_for_shortage(location)
            raise

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._closing:
            if self._channel:
                self._wire.channel_close(self._channel)
            self._channel = None

    def interrupt(self, trouble: str) -> None:
        with self._closing:
            self._trouble = trouble
            if self._channel:
                self._wire.blocking_break(self._channel)

    def greet(self, timeout: float) -> None:
        self.post(Message("hello", version=messages.VERSION, worker=self.location.worker))
        deadline = time.monotonic() + timeout
        while not (reply := self._await_reply(min(GREETING_SECONDS, deadline - time.monotonic()))):
            if _has_crashed(self.location):
                raise _ended(self.location)
            if time.monotonic() > deadline:
                raise self._silent()
        check_version(reply.value, f"the worker on {self.location.host}")
        if reply.status:
            raise _ended(self.location)

    def post(self, message: Message) -> None:
        self._send(message.encode(tag=1))

    def _send(self, packet: bytes) -> None:
        self.waiting_since = time.monotonic()
        if not self._wire.blocking_send(self._channel, packet, len(packet), False):
            raise self._broken()
        self.waiting_since = float("inf")

    def collect(self, timeout: float = float("inf")) -> Reply:
        """The reply to the oldest request that has had none."""
        if not (reply := self._await_reply(timeout)):
            raise self._silent()
        return reply

    def _await_reply(self, timeout: float) -> Reply | None:
        answers = {}
        self.waiting_since = time.monotonic()
        deadline = self.waiting_since + timeout
        while True:
            # In short waits, so that Python gets to handle signals.
            outcome = self._wire.blocking_receive(self._channel, 0.1, self._body)
            if outcome < 0:
                raise self._broken()
            if not outcome:
                if time.monotonic() > deadline:
                    return None
                continue
            message = Message.decode(ffi.buffer(self._body.data, self._body.size))
            if message.op == "answer":
                answers[message.key] = message.value
            elif message.op == "failed":
                self._has_failed = True
            elif message.op == "reply":
                self.waiting_since = float("inf")
                return Reply(message.status, message.value, message.text, answers)

    def _silent(self) -> Unreachable:
        return Unreachable(f"the worker on {self.location.host} does not answer.")

    def _broken(self) -> Unreachable:
        return _Broken(self._trouble)

    def call(self, message: Message) -> Reply:
        self.post(message)
        return self.collect()

    def call_each(self, requests: Iterable[Message], window: int = 64) -> Iterator[Reply]:
        """Keeps several requests in flight. A window's replies must fit the channel's 4 MiB."""
        waiting = 0
        for request in requests:
            if waiting == window:
                waiting -= 1
                yield self.collect()
            self.post(request)
            waiting += 1
        for _ in range(waiting):
            yield self.collect()

    def stream(self, requests: Sequence[Message]) -> bool:
        """Asks for no replies, which is several times as fast. Returns whether all succeeded."""
        self._has_failed = False
        for at in range(0, len(requests), STREAM_BATCH):
            self._send(b"".join(each.encode() for each in requests[at : at + STREAM_BATCH]))
            if at % (8 * STREAM_BATCH) == 0:  # Or the failures could fill the channel.
                self.call(Message("release"))
        self.call(Message("release"))
        return not self._has_failed

    def fetch_each(self, pieces: Iterable[Piece]) -> Iterator[tuple[int, Data]]:
        fetches = (Message("fetch", memory=memory, runs=runs) for memory, runs in pieces)
        return ((reply.status, reply.text) for reply in self.call_each(fetches))

    def store_each(self, extents: Iterable[Extent]) -> Iterator[int]:
        stores = (Message("store", memory=m, runs=runs, bytes=data) for m, runs, data in extents)
        return (reply.status for reply in self.call_each(stores))

    @property
    def worker(self) -> WorkerInterface:
        """The worker's Python. An executor inside an app has none."""

        def send(op: str, arguments: dict[str, Any]) -> Any:
            reply = self.call(Message("ask", request=pack([op, arguments])))
            return rpc.result_of(unpack(reply.text), f"on {self.location.host}")

        return rpc.client(WorkerInterface, send)
