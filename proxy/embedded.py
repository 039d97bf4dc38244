"""The executor, loaded in this process."""

from collections.abc import Callable, Sequence
from typing import Any

from crane.apps.session import Executor, Reply
from crane.base.errors import CraneError
from crane.wire.codec import Message, decode_all
from crane.wire.native import ffi, load


class EmbeddedExecutor(Executor):
    """Any thread may call it. `changed` and `ask` run on the executor's own threads."""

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

    def state(self) -> Any:
        """A struct worker_state."""
        return self.library.worker_state(self.handle)

    def call(self, message: Message, bulk: memoryview | None = None) -> Reply:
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

    def fetch(self, memory: int, runs: Sequence[int], into: memoryview) -> int:
        if sum(runs[1::2]) != len(into):
            raise CraneError("a piece of memory is over the limit of its size.")
        return self.call(Message("fetch", memory=memory, runs=runs), into).status

    def store(self, memory: int, runs: Sequence[int], data: memoryview) -> int:
        return self.call(Message("store", memory=memory, runs=runs), data).status
