"""Calls off a move that is in the way of a drain, whichever process is carrying it out.

Each move listens on a socket with its app's name. Whoever connects sends the reason.
"""

import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from crane.apps import cordon
from crane.apps.control import State, Status
from crane.apps.daemon import daemon_at
from crane.base import paths
from crane.base.errors import CraneError, printable
from crane.wire.address import LOCAL, Host
from crane.wire.transport import unix

POLL_SECONDS = 2

Cancel = Callable[[str], None]


def _path(name: str) -> str:
    return f"{paths.runtime('moves')}/{name}"


def preempt(name: str, reason: str) -> None:
    """Does not wait. A suspend does not listen, and nor does a migrator of the first release."""
    with suppress(OSError), unix.connect(_path(name), 1) as move:
        move.sendall(unix.frame(reason.encode()))


def _accept(listener: socket.socket, cancel: Cancel) -> None:
    with listener, suppress(OSError):
        while True:
            with listener.accept()[0] as caller, suppress(ConnectionError):
                cancel(printable(unix.receive_packet(caller, 1 << 12).decode(errors="replace")))


def is_draining(host: Host) -> bool:
    if host == LOCAL:
        return bool((closed := cordon.current()) and closed.deadline is not None)
    with suppress(CraneError):
        return any(device["draining"] for device in daemon_at(host, POLL_SECONDS).devices())
    return False


def _watch_hosts(status: Status, destination: Host, cancel: Cancel, over: threading.Event) -> None:
    """No notice reaches an app from a host at which it has yet to arrive, nor one with no
    supervisor while it is being moved."""
    while not over.wait(POLL_SECONDS):
        hosts = [destination]
        if status.state != State.SUSPENDED and not unix.is_served(status.config.supervisor):
            hosts.append(status.location.target.host)
        if host := next(filter(is_draining, hosts), None):
            cancel(f"{host} is being drained.")


@contextmanager
def preemptible(status: Status, destination: Host, cancel: Cancel) -> Iterator[None]:
    """For the migrator that holds the app. `cancel` gets the reason, on another thread."""
    path, over = _path(status.config.name), threading.Event()
    paths.remove(path)
    listener = unix.listen(path)
    ours = os.stat(path)
    threading.Thread(target=_accept, args=[listener, cancel], daemon=True).start()
    watch = status, destination, cancel, over
    threading.Thread(target=_watch_hosts, args=watch, daemon=True).start()
    try:
        yield
    finally:
        over.set()
        # The next move may have begun, if this one was cancelled or stopped.
        with suppress(FileNotFoundError):
            if os.path.samestat(os.stat(path), ours):
                os.unlink(path)
        with suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)
