"""The process that holds one app's state. The executor's threads do the work; this decides when
the worker ends, and does what migrators ask of it.

Its stdin is a socket to its maker, which gets the list of devices, and then sends the grant.
Until the grant, which comes with descriptors, each byte asks what memory is free.
"""

import math
import os
import socket
import sys
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from crane.apps.capabilities import list_devices
from crane.apps.interfaces import WorkerInterface
from crane.apps.location import Notice
from crane.base import paths
from crane.base.errors import CraneError
from crane.base.log import say
from crane.proxy import free_memory
from crane.proxy.embedded import EmbeddedExecutor
from crane.proxy.settings import Settings
from crane.proxy.worker.requests import Requests
from crane.wire import rpc
from crane.wire.codec import pack, unpack
from crane.wire.transport import unix

if TYPE_CHECKING:
    from crane.proxy.worker.spill import Spill

FIRST_VISIT_SECONDS = 30
"""How long a worker that has been granted waits for anybody to come."""
VISITOR_SECONDS = 10
"""How long it keeps a copy that was never adopted, once the migrator is silent."""
LEAVING_SECONDS = 3
"""How long it waits for calls from an exiting app's last destructors."""
UNREACHABLE_SECONDS = 5
"""How long its probes may go unanswered before it says so."""
MAX_SPILL_RETRY_SECONDS = 300


def _outage(state: Any) -> str:
    """A closed connection does not prove that the app has ended: a tunnel's restart closes it."""
    if state.hung_up:
        return "disconnected"
    return "unreachable" if state.silence > UNREACHABLE_SECONDS * 1e9 else ""


class Worker:
    def __init__(self, name: str, libraries: str, restriction: str, memory_limit: str) -> None:
        self._changed = threading.Event()
        self._dismissed = False
        self._grant: dict[str, Any] = {}
        self._spill: Spill | None = None
        self._evict_at: float | None = None
        """In a drain, from when an app that is absent loses its place on the device."""
        self._spill_retry_at, self._spill_retry_seconds = 0.0, 1.0
        self._executor = EmbeddedExecutor(
            name, libraries, restriction, int(memory_limit), self._changed.set, self._answer
        )
        self._requests = Requests(
            self._executor, (libraries, restriction), self._grant, self._dismiss
        )

    def run(self, line: socket.socket) -> None:
        # A maker that is gone may still have left a grant.
        with suppress(ConnectionError):
            line.sendall(unix.frame(pack(list_devices(self._executor))))
        while True:
            grant, listeners, *_ = socket.recv_fds(line, 1 << 16, 3)
            if not grant:
                return
            if listeners:
                break
            line.sendall(unix.frame(pack(free_memory.measure(self._executor))))
        self._grant.update(unpack(grant))
        for listener in listeners:
            os.set_inheritable(listener, False)
        # Before it listens: a visitor that is waiting already may come and go at once.
        heard = self._executor.state().heard
        try:
            self._listen(*listeners[:2])
            threading.Thread(target=self._serve, args=[line, *listeners[2:]], daemon=True).start()
            self._watch(heard)
        finally:
            for path in (self._grant["path"], *self._grant.get("ledger", ())):
                paths.remove(path)
            self._requests.close()

    def _listen(self, local: int, remote: int | None = None) -> None:
        library, handle, grant = self._executor.library, self._executor.handle, self._grant
        listening = library.worker_listen_local(handle, local)
        if listening and remote is not None:
            os.set_blocking(remote, False)
            keys = grant["secret_key"], grant["client_key"], len(grant["client_key"])
            listening = library.worker_listen_remote(
                handle, grant["endpoint"].encode(), remote, *keys, *grant.get("ports", (0, 1))
            )
        if not listening:
            raise CraneError("a worker cannot listen: it is out of memory or of descriptors.")

    def _ping(self, notice: bytes = b"") -> None:
        self._executor.library.worker_ping(self._executor.handle, notice, len(notice))

    def _serve(self, line: socket.socket, successors: int | None = None) -> None:
        """Its maker, and then each daemon that takes the place of that one."""
        self._report(line)
        if successors is None:
            return
        listener = socket.socket(fileno=successors)
        while True:
            with listener.accept()[0] as line:
                self._report(line)

    def _report(self, line: socket.socket) -> None:
        """Each packet asks for the state. What it holds is a notice for the app."""
        try:
            while True:
                notice = unix.receive_packet(line, 1 << 20)
                state = self._executor.state()
                if notice:
                    self._take_notice(notice, bool(_outage(state)))
                line.sendall(unix.frame(pack(self._describe(state))))
        except ConnectionError:
            return

    def _describe(self, state: Any) -> list[Any]:
        phase = _outage(state) or ("running" if state.adopted else "arriving")
        description = ["spilled", 0] if state.spilled else [phase, state.device_bytes]
        # A daemon of the first release, which has no ledger, takes no more.
        if self._grant.get("ledger"):
            description += [_outage(state), state.silence / 1e9]
        return description

    def _take_notice(self, notice: bytes, is_absent: bool) -> None:
        """A spill delays an app that comes back, so that has half of the time to do so first."""
        seconds, before = Notice.decode(notice).seconds, self._evict_at
        if seconds is None:
            self._evict_at = None
        else:
            self._evict_at = min(before or math.inf, time.monotonic() + seconds / 2)
        if (before is None) != (seconds is None):
            self._changed.set()
        elif is_absent:
            return  # Repeats would only pile up.
        self._ping(notice)

    def _watch(self, heard: int) -> None:
        """Returns when the worker has no more reason to be."""
        orphan_seconds = self._grant["orphan_seconds"]
        heard_at, visited = time.monotonic(), False
        while not self._dismissed and not (state := self._executor.state()).abandoned:
            if state.heard != heard:
                heard, heard_at, visited = state.heard, time.monotonic(), True
            silence = time.monotonic() - heard_at
            interval = 1.0
            if self._spill and state.memory_wanted:
                self._spill.restore()
                heard_at = time.monotonic()
            elif not state.adopted:
                patience = VISITOR_SECONDS if visited else FIRST_VISIT_SECONDS
                if silence > patience or (visited and not state.connections):
                    return
            elif state.leaving:
                if silence > LEAVING_SECONDS and not state.jobs:
                    return
            else:
                evict_at = self._evict_at or math.inf
                interval = min(orphan_seconds / 8, 0.25 if self._evict_at else math.inf)
                if state.connections == 1:
                    self._requests.close()
                is_evicted = _outage(state) and time.monotonic() > evict_at
                if (silence > orphan_seconds or is_evicted) and not state.spilled:
                    self._try_to_spill()
                elif silence > orphan_seconds / 4 and not _outage(state):
                    self._ping()
            if self._changed.wait(interval):
                self._changed.clear()

    def _try_to_spill(self) -> None:
        """Less and less often: a kernel will end, but a full disk may stay full."""
        if time.monotonic() < self._spill_retry_at:
            return
        if self._save():
            self._spill_retry_seconds = 1.0
            return
        self._spill_retry_at = time.monotonic() + self._spill_retry_seconds
        self._spill_retry_seconds = min(1.5 * self._spill_retry_seconds, MAX_SPILL_RETRY_SECONDS)

    def _save(self) -> bool:
        try:
            from crane.proxy.worker.spill import Spill
        except (ImportError, MemoryError, OSError) as error:
            say(f"a silent app keeps its device memory: {error}")
            return False
        self._spill = self._spill or Spill(self._executor)
        return self._spill.save()

    def _answer(self, request: bytes) -> bytes:
        return pack(rpc.answer(WorkerInterface, self._requests, lambda: unpack(request)))

    def _dismiss(self) -> None:
        self._dismissed = True
        self._changed.set()


def main(name: str, libraries: str, restriction: str, limit: str, settings: str = "") -> None:
    """A daemon or a supervisor that has run since before an upgrade may give fewer arguments."""
    if settings:
        Settings.decode(os.fsencode(settings)).apply()
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    line = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        Worker(name, libraries, restriction, limit).run(line)
    except ConnectionError:
        pass
    except CraneError as error:
        say(error)
        os._exit(1)
    # Drivers' exit handlers may wait for kernels that nobody wants any more.
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
