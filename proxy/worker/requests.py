"""What a migrator may ask of a worker's Python. Most workers never are, so this loads little."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from crane.proxy import free_memory
from crane.proxy.embedded import EmbeddedExecutor

if TYPE_CHECKING:
    from crane.migrator.memory.stream import StreamEnd


class Requests:
    def __init__(
        self,
        executor: EmbeddedExecutor,
        drivers: tuple[str, str],
        grant: dict[str, Any],
        dismiss: Callable[[], None],
        changed: Callable[[], None],
    ) -> None:
        self._executor, self._drivers, self._grant = executor, drivers, grant
        self._dismiss, self._changed = dismiss, changed
        self.is_moving = False
        self._stream: StreamEnd | None = None

    def quit(self) -> None:
        # The answer needs a moment to leave.
        threading.Timer(0.05, self._dismiss).start()

    def begin_move(self) -> None:
        self.is_moving = True
        self._changed()

    def spare_memory(self) -> int:
        return free_memory.on_host()

    def warm(self, **work: Any) -> None:
        from crane.proxy.worker.warm import Warmer

        Warmer(self._executor, *self._drivers).warm(**work)

    def preflight(self, **work: Any) -> list[Any] | None:
        from crane.proxy.disposable import Drivers

        return Drivers(*self._drivers).preflight(**work)

    def _end(self) -> "StreamEnd":
        from crane.migrator.memory.stream import StreamEnd

        if not self._stream:
            ports = range(*self._grant.get("ports", [1]))
            self._stream = StreamEnd(self._executor, self._grant.get("address", ""), ports)
        return self._stream

    def invite(self, *, local: bool) -> dict[str, Any]:
        return self._end().invite(local=local)

    def join(self, *, address: str, invitation: dict[str, Any]) -> None:
        self._end().join(address=address, invitation=invitation)

    def push(
        self, *, pieces: list[tuple[int, list[int]]], compress: bool, frozen: bool = False
    ) -> dict[str, Any]:
        source = self._executor.frozen() if frozen else self._executor
        return self._end().push_from(source, pieces, compress)

    def receive(self) -> None:
        self._end().receive()

    def close(self) -> None:
        if self._stream:
            self._stream.close()

    def end_visits(self) -> None:
        self.is_moving = False
        self.close()
