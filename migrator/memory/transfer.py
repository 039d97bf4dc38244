"""Drives the copy loop between two workers: chooses the path, paces the batches and measures."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from crane.api.messages import LIMITS
from crane.apps.interfaces import StreamInterface
from crane.apps.location import Route
from crane.apps.session import BUNDLE, Piece, Session
from crane.base.errors import CraneError, Unreachable
from crane.migrator.driver_errors import OUT_OF_HOST_MEMORY, short_of_memory
from crane.migrator.memory.chunks import Ranges
from crane.migrator.memory.copy import (
    PIECE_SIZE,
    WorkerSink,
    copy,
    from_worker,
    piece_size,
    pieces_of,
    store_failure,
)
from crane.migrator.memory.stream import StreamEnd
from crane.migrator.watchdog import STALL_SECONDS
from crane.wire.address import Host
from crane.wire.codec import CHUNK_SIZE

BATCH_SECONDS = 0.25
CAPPED_BATCH_SECONDS = 0.05
FAST_LINK = 250e6
"""Bytes a second beyond which compressing cannot win."""


class Compression:
    """On a slow link it tries both ways now and then, and keeps to the faster."""

    def __init__(self) -> None:
        self._rates = {False: 0.0, True: 0.0}
        self._batches = 0

    def wanted(self) -> bool:
        if self._batches < 2 or self._rates[False] > FAST_LINK:
            return False
        better = self._rates[True] > 1.1 * self._rates[False]
        return better != (self._batches % 16 == 2)

    def measured(self, compressed: bool, rate: float) -> None:
        self._rates[compressed] = rate
        self._batches += 1


class Transfer:
    def __init__(self, source: Session, destination: Session, bandwidth: float | None) -> None:
        self._source, self._destination = source, destination
        self._bandwidth = bandwidth
        self._own_ends: list[StreamEnd] = []
        self._sender: StreamInterface | None = None
        self._tried = False
        self._compression = Compression()
        self._recent_bytes = self._recent_seconds = 0.0
        self.bytes_sent = 0
        self.compressed = False

    @property
    def path(self) -> str:
        return "direct" if self._sender else "relayed"

    @property
    def rate(self) -> float:
        """Bytes of memory a second, of late. Zero until some have been carried."""
        return self._recent_bytes / self._recent_seconds if self._recent_seconds else 0.0

    def rate_for(self, size: int) -> float:
        """Zero if only far less has been carried: that measures the round trip, not the link."""
        return self.rate if 8 * self._recent_bytes >= min(size, PIECE_SIZE) else 0.0

    def close(self) -> None:
        for end in self._own_ends:
            end.close()

    def _end(self, session: Session) -> StreamInterface:
        """An executor inside an app has no Python, so the migrator stands in, from beside it."""
        if session.location.route != Route.DIRECT:
            return session.worker
        end = StreamEnd(session, timeout=STALL_SECONDS)
        self._own_ends.append(end)
        return end

    def open_stream(self, source_has_room: Callable[[], bool]) -> None:
        """The migrator relays where neither end can reach the other, the source is short of
        memory, or a worker is of the first release."""
        # A receiver in this process would need the destination's session to itself.
        if self._tried or self._destination.location.route == Route.DIRECT:
            return
        self._tried = True
        if self._source.location.route != Route.DIRECT and not source_has_room():
            return
        sender, receiver = self._end(self._source), self._end(self._destination)
        ways = [(self._destination, receiver, sender), (self._source, sender, receiver)]
        remote = [way for way in ways if way[0].location.address.startswith("tcp://")]
        for session, listener, dialler in remote or ways[:1]:
            try:
                invitation = listener.invite(local=not remote)
                address = Host.parse(session.location.address).name if remote else ""
                dialler.join(address=address, invitation=invitation)
                receiver.receive()
            except Unreachable:
                raise
            except (CraneError, OSError):
                continue
            self._sender = sender
            return

    def _piece_size(self) -> int:
        return int(min(PIECE_SIZE, (self._bandwidth or float("inf")) * CAPPED_BATCH_SECONDS))

    def pieces(self, memory: int, size: int, ranges: Ranges) -> Iterator[Piece]:
        return pieces_of(memory, size, ranges, self._piece_size())

    def bundles(self, sizes: Mapping[int, int]) -> Iterator[Piece]:
        """Of whole small allocations, which must be of one context."""
        runs: list[int] = []
        total, limit = 0, self._piece_size()
        for memory, size in sizes.items():
            if runs and (total + size > limit or len(runs) == 2 * LIMITS["max_bundle"]):
                yield BUNDLE, runs
                runs, total = [], 0
            runs += memory, size
            total += size
        if runs:
            yield BUNDLE, runs

    def send(
        self, pieces: Iterable[Piece], sent: Callable[[int], None], frozen: Session | None = None
    ) -> set[int]:
        """Returns the allocations that could not be read. `sent` hears of each batch's size.

        `frozen` is the source's session that has had them frozen.
        """
        unread: set[int] = set()
        batch: list[Piece] = []
        size = 0
        for piece in pieces:
            if batch and (size >= self._batch_size() or len(batch) == 4096):
                unread.update(self._send_batch(batch, size, frozen))
                sent(size)
                batch, size = [], 0
            batch.append(piece)
            size += piece_size(piece)
        if batch:
            unread.update(self._send_batch(batch, size, frozen))
            sent(size)
        return unread

    def _batch_size(self) -> float:
        if self._bandwidth:
            return min(max(self.rate, self._bandwidth) * CAPPED_BATCH_SECONDS, 64 * PIECE_SIZE)
        return max(self.rate * BATCH_SECONDS, 2 * PIECE_SIZE)

    def _send_batch(self, batch: list[Piece], size: int, frozen: Session | None) -> list[int]:
        started = time.monotonic()
        compress = self._compression.wanted()
        # A worker of the first release takes no such argument.
        more = {"frozen": True} if frozen else {}
        try:
            outcome = (
                self._sender.push(pieces=batch, compress=compress, **more)
                if self._sender
                else self._relay(frozen or self._source, batch)
            )
        except Unreachable:
            raise
        except (CraneError, OSError) as error:
            if not self._sender:
                raise
            raise Unreachable(f"the copy to the destination broke off ({error}).") from error
        if outcome["status"]:
            raise store_failure(outcome["status"])
        if self._bandwidth:
            time.sleep(max(0, started + outcome["sent"] / self._bandwidth - time.monotonic()))

        seconds = time.monotonic() - started
        self.bytes_sent += outcome["sent"]
        self.compressed |= compress and outcome["sent"] < size and not outcome["unread"]
        if size >= CHUNK_SIZE:
            self._compression.measured(compress, size / seconds)
        self._recent_bytes = self._recent_bytes / 4 + size
        self._recent_seconds = self._recent_seconds / 4 + seconds
        unread: list[int] = outcome["unread"]
        return unread

    def _relay(self, source: Session, batch: list[Piece]) -> dict[str, Any]:
        unread = []

        def skip(memory: int, status: int) -> None:
            if status == OUT_OF_HOST_MEMORY:
                raise short_of_memory(self._source.location.host)
            unread.append(memory)

        sent = copy(from_worker(source, batch, skip), WorkerSink(self._destination))
        return {"sent": sent, "unread": unread, "status": 0}
