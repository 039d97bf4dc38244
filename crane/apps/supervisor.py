"""Requests to an app's supervisor."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

from crane.apps.interfaces import SupervisorInterface
from crane.base import paths
from crane.base.errors import CraneError
from crane.wire import rpc
from crane.wire.codec import Message, pack, unpack
from crane.wire.transport import unix

_T = TypeVar("_T")


def supervisor_at(path: str, timeout: float | None = 10) -> SupervisorInterface:
    """Its methods raise OSError if there is no supervisor to answer."""

    def send(op: str, arguments: dict[str, Any]) -> Any:
        with unix.connect(path, timeout) as supervisor:
            supervisor.sendall(Message("ask", request=pack([op, arguments])).encode())
            reply = Message.decode(unix.receive_packet(supervisor, 1 << 20))
        if reply.status:
            raise CraneError(f"{reply.text.decode(errors='replace')}.")
        return unpack(reply.text)

    return rpc.client(SupervisorInterface, send)


def ask_each(question: Callable[[SupervisorInterface], _T], timeout: float) -> list[_T]:
    """Asks all of this user's supervisors at once. Those that give no answer are left out."""
    from concurrent.futures import ThreadPoolExecutor

    def ask(name: str) -> list[_T]:
        try:
            return [question(supervisor_at(f"{folder}/{name}", timeout))]
        except (OSError, CraneError):
            return []

    folder = paths.runtime("keepers")
    with ThreadPoolExecutor(64) as threads:
        return [answer for answers in threads.map(ask, os.listdir(folder)) for answer in answers]
