"""Fingerprints of the memory at one end of a move.

A CPU's memory is hashed by C code, which needs no compiler. Any other device runs a kernel, so that
only fingerprints cross the bus. Where it is not safe to give the device that kernel, its memory is
read back and hashed on the host, which is slower and gives the same bits.
"""

from collections.abc import Iterable, Sequence
from itertools import chain

from crane.api.messages import LIMITS
from crane.apps.location import Route
from crane.base.errors import CraneError
from crane.base.log import debug
from crane.migrator.builder import warm
from crane.migrator.driver_errors import (
    OUT_OF_HOST_MEMORY,
    short_of_memory,
)
from crane.migrator.memory.chunks import Ranges, as_words, batches
from crane.migrator.preflight import Preflight
from crane.migrator.records import Records
from crane.proxy.disposable import CONTEXT
from crane.wire.codec import Message, member, member_name

_READ_BACK_CHUNKS = 64
"""In one scan that reads memory back, since the executor must hold them all."""


class Scanner:
    def __init__(
        self,
        records: Records,
        end: Preflight,
        key: bytes,
        is_source: bool,
        binaries: dict[int, bytes] | None = None,
    ) -> None:
        """`binaries` keeps the kernel for later scanners of the same worker."""
        self._records, self._end, self._key = records, end, key
        self._session = end.session
        self._is_source = is_source
        self.compares = bool(end.devices and end.devices[0].raw("COMPARES"))
        """An executor of the first release only scans, and by lists of chunks."""
        self._methods: dict[int, str] = {}
        self._binaries = {} if binaries is None else binaries

    def for_visitor(self, visitor: Preflight, contexts: Iterable[int]) -> "Scanner":
        """One with the same key, for another session of the same worker."""
        scanner = Scanner(self._records, visitor, self._key, self._is_source, self._binaries)
        scanner.prepare_each(contexts)
        return scanner

    def prepare_each(self, contexts: Iterable[int]) -> None:
        for context in (contexts & self._records.live.keys()) - self._methods.keys():
            self.prepare(context, paused=False)

    def prepare(self, context: int, paused: bool) -> int:
        """Returns the driver's status."""
        index = self._records.live[context].devices[0]
        if not self._end.is_possible:
            if self._is_source and not paused:
                warm(self._session, scanner=index)
            return self._prepare(context, "compile")
        if not self._is_source and self._session.location.route != Route.DIRECT:
            status = self._prepare(context, "compile")
        elif not paused and (binary := self._proved_binary(index)):
            status = self._prepare(context, "binary", binary)
        else:
            return self._prepare(context, "read_back")
        return status and self._prepare(context, "read_back")

    def _prepare(self, context: int, method: str, binary: bytes = b"") -> int:
        reply = self._session.call(self._request(context, method, binary))
        self._methods[context] = member_name("scan_method", reply.value)
        end = "source" if self._is_source else "destination"
        debug(f"the {end} scans by the method {self._methods[context]}: status {reply.status}")
        return reply.status

    def _request(self, context: int, method: str, binary: bytes = b"") -> Message:
        code = member("scan_method", method)
        return Message("prepare_scan", context=context, key=self._key, method=code, binary=binary)

    def _proved_binary(self, index: int) -> bytes:
        """The kernel, once a disposable process has compiled it, loaded it again and run it."""
        if self._end.device(index).type == "CPU" or not self._end.has_room():
            return b""
        if index not in self._binaries:
            replies = self._end.run(index, [self._request(CONTEXT, "export")])
            self._binaries[index] = replies[0].text if replies else b""
        return self._binaries[index]

    def method(self, memory: int) -> str:
        """`kernel`, `in_place` or `read_back`."""
        if not (record := self._records.live.get(memory)):
            return "read_back"
        if (method := self._methods[record.context]) == "in_place":
            return method if record.op == "create_buffer" else "read_back"
        return method if method == "read_back" else "kernel"

    def step(self, memory: int) -> int:
        """The most chunks in one scan."""
        read_back = self.method(memory) == "read_back"
        return _READ_BACK_CHUNKS if read_back else LIMITS["max_scan_chunks"]

    def scan(self, wanted: Sequence[tuple[int, Ranges]]) -> dict[int, bytes]:
        """Fingerprints of some chunks of each allocation. One that cannot be read is left out."""
        requests = [
            Message("scan", memory=memory, ranges=as_words(batch))
            if self.compares
            else Message("scan", memory=memory, chunks=list(chain(*batch)))
            for memory, ranges in wanted
            for batch in batches(ranges, self.step(memory))
        ]
        parts: dict[int, list[bytes]] = {memory: [] for memory, _ in wanted}
        for request, reply in zip(requests, self._session.call_each(requests), strict=True):
            if reply.status == OUT_OF_HOST_MEMORY:
                raise short_of_memory(self._session.location.host)
            parts[request.memory].append(reply.text)
        return {memory: b"".join(texts) for memory, texts in parts.items() if all(texts)}

    def scan_all(self, wanted: Sequence[tuple[int, Ranges]]) -> dict[int, bytes]:
        """For the destination, where the app frees nothing."""
        prints = self.scan(wanted)
        if len(prints) < len(wanted):
            raise CraneError("the destination's driver cannot read back the app's memory.")
        return prints
