"""The executor, loaded in this process."""

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from crane.api.messages import LIMITS
from crane.apps.session import Data, Executor, Extent, Piece, Reply
from crane.base.errors import CraneError
from crane.wire.codec import Message, decode_all
from crane.wire.native import ffi, load


class EmbeddedExecutor(Executor):
    """Any thread may call it. `changed` and `ask` run on the executor's own threads."""

    _is_frozen = 0

    def __init__(
        self,
        name: str,
        libraries: str,
        restriction: str,
        memory_limit: int = 0,
        changed: Callable[[], None] = lambda: None,
        ask: Callable[[bytes], bytes] = lambda _: b"",
    ) -> None:
        self.library = load("executor")

        def answer(request: Any, size: int, reply: Any) -> None:
            text = ask(ffi.buffer(request, size)[:])
            self.library.worker_append(reply, text, len(text))

        # C holds only their addresses.
        self._callbacks = (
            ffi.callback("void (*)(void)", changed),
            ffi.callback("void (*)(const char *, size_t, struct buffer *)", answer),
        )
        texts = (text.encode(errors="surrogateescape") for text in (name, libraries, restriction))
        self.handle = self.library.worker_create(*texts, memory_limit, *self._callbacks)
        if not self.handle:
            raise CraneError("a worker cannot start: it is out of memory or of descriptors.")

    def frozen(self) -> "EmbeddedExecutor":
        """The same, whose fetches read what a migrator has had frozen."""
        view = copy.copy(self)
        view._is_frozen = 1
        return view

    def state(self) -> Any:
        """A struct worker_state."""
        return self.library.worker_state(self.handle)

    def call(self, message: Message, bulk: Data | None = None) -> Reply:
        packet = message.encode(tag=1)
        replies = ffi.new("struct buffer *")
        data = (ffi.from_buffer(bulk), len(bulk)) if bulk else (ffi.NULL, 0)
        try:
            if not self.library.worker_call(self.handle, packet, len(packet), *data, replies):
                raise MemoryError
            *answers, reply = decode_all(ffi.buffer(replies.data, replies.size)[:])
        finally:
            self.library.worker_free(replies)
        return Reply(reply.status, reply.value, reply.text, {a.key: a.value for a in answers})

    def fetch_each(self, pieces: Iterable[Piece]) -> Iterator[tuple[int, Data]]:
        """The driver reads straight into one of two buffers."""
        buffers = [bytearray(), bytearray()]
        for memory, runs in pieces:
            if (size := sum(runs[1::2])) > LIMITS["max_fetch"]:
                raise CraneError("a piece of memory is over the limit of its size.")
            if len(buffers[0]) < size:
                buffers[0] = bytearray(size)
            data = memoryview(buffers[0])[:size]
            # A piece that fails is skipped at once, while the one before is still in use.
            if not (
                status := self.call(
                    Message("fetch", memory=memory, runs=runs, frozen=self._is_frozen), data
                ).status
            ):
                buffers.reverse()
            yield status, data

    def store_each(self, extents: Iterable[Extent]) -> Iterator[int]:
        for memory, runs, data in extents:
            yield self.call(Message("store", memory=memory, runs=runs), data).status
