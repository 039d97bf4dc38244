"""A QMP connection, for a caller that is not asynchronous."""

import asyncio
import logging
import re
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from qemu.qmp import ConnectError, ExecuteError, QMPClient, QMPError

from crane.base.errors import CraneError, Unreachable, printable
from crane.vm.hypervisor import ANSWER_SECONDS

CONNECT_SECONDS = 10

# The library logs each failure besides raising it.
logging.getLogger("qemu.qmp").addHandler(logging.NullHandler())


def socket_address(text: str) -> str | tuple[str, int]:
    """A path, or HOST:PORT. QEMU's own prefixes, unix: and tcp:, are understood."""
    if match := re.fullmatch(r"(?!unix:)(?:tcp:(?://)?)?\[?([^/\]]+)\]?:(\d{1,5})", text):
        return match[1], int(match[2])
    return text.removeprefix("unix:")


class Monitor:
    """The event loop has a thread of its own, where Ctrl-C cannot break off the client's tasks:
    that is just when it is needed, to cancel."""

    def __init__(self, address: str) -> None:
        self.address = address
        self._client: QMPClient | None = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._wait(self._disconnect())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def execute(self, command: str, arguments: dict[str, Any] | None = None) -> Any:
        return self._wait(self._execute(command, arguments))

    def next_event(self, timeout: float) -> dict[str, Any] | None:
        """The oldest that has not been taken yet."""
        event: dict[str, Any] | None = self._wait(self._next_event(timeout))
        return event

    def _wait(self, work: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _connected(self) -> QMPClient:
        if not self._client:
            self._client = QMPClient()
            await asyncio.wait_for(
                self._client.connect(socket_address(self.address)), CONNECT_SECONDS
            )
        return self._client

    async def _disconnect(self) -> None:
        client, self._client = self._client, None
        if client:
            # It raises again whatever ended the connection.
            with suppress(QMPError, OSError, EOFError):
                await asyncio.wait_for(client.disconnect(), CONNECT_SECONDS)

    async def _execute(self, command: str, arguments: dict[str, Any] | None) -> Any:
        try:
            client = await self._connected()
            return await asyncio.wait_for(client.execute(command, arguments), ANSWER_SECONDS)
        except ExecuteError as error:
            reason = printable(str(error)).rstrip(".")
            raise CraneError(f"QEMU at {self.address} refused {command}: {reason}.") from error
        except (QMPError, OSError, EOFError) as error:
            await self._disconnect()
            raise self._unreachable(error) from error

    async def _next_event(self, timeout: float) -> dict[str, Any] | None:
        with suppress(TimeoutError):
            if self._client:
                return dict(await asyncio.wait_for(self._client.events.get(), timeout))
        return None

    def _unreachable(self, error: Exception) -> Unreachable:
        if isinstance(error, TimeoutError):
            return Unreachable(
                f"QEMU at {self.address} does not answer. A QMP socket serves one client at a "
                "time: end the other, or give Crane a socket of its own."
            )
        cause = error.exc if isinstance(error, ConnectError) else error
        reason = getattr(cause, "strerror", None) or "no QMP is spoken there, or no longer"
        return Unreachable(
            f"cannot reach QEMU at {self.address}: {reason}. "
            "Start it with -qmp at that address, and server=on,wait=off."
        )
