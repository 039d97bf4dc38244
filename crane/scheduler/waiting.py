"""`--wait`: a place in the queue of each host that would do, until one has room."""

import fcntl
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from crane.apps import cordon
from crane.apps.capabilities import matching, no_such_device
from crane.apps.daemon import daemon_at, ticket_of
from crane.apps.location import LaunchConfig
from crane.base import paths
from crane.base.errors import CraneError, Unreachable
from crane.base.log import say
from crane.base.units import format_size
from crane.scheduler.pools import local_devices
from crane.wire.address import LOCAL, Target
from crane.wire.rpc import BadRequest

POLL_SECONDS = 0.25
ANSWER_SECONDS = 1
"""Well within a ticket's lease, so that a silent host does not cost the places at the others."""


class _LocalTicket:
    """There is no daemon, so each waiter locks a file whose name sorts as the queue does."""

    def __init__(self, priority: int) -> None:
        rank = f"{(1 << 31) - priority:010}-{time.time_ns():020}-{os.getpid()}"
        self._path = Path(paths.runtime("queue"), rank)
        draft = self._path.with_name(f"new-{rank}")
        self._file = draft.open("w")
        fcntl.flock(self._file, fcntl.LOCK_EX)
        draft.replace(self._path)

    def is_first(self) -> bool:
        for path in (each for each in self._path.parent.iterdir() if each < self._path):
            with suppress(FileNotFoundError), path.open() as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return False
                path.unlink()
        return True

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        self._file.close()


class Waiter:
    def __init__(self, config: LaunchConfig, size: int = 0) -> None:
        self._config, self._size, self._ticket = config, size, ticket_of(config)
        self._local: _LocalTicket | None = None
        self._is_over = threading.Event()

    def _local_obstacle(self, selector: str) -> str:
        self._local = self._local or _LocalTicket(self._config.priority)
        if cordon.current():
            return "it is being drained"
        if not self._local.is_first():
            return "other apps wait ahead of this one"
        if not self._size:
            return ""
        rows = local_devices.rows(self._config.libraries, self._config.settings, fresh=True)
        if not (found := matching(rows, selector)):
            raise no_such_device(selector, "local")
        free: int = found[0]["free_bytes"]
        return f"only {format_size(free)} is free there" * (self._size > free)

    def _obstacle(self, target: Target) -> str:
        if target.host == LOCAL:
            return self._local_obstacle(target.selector)
        try:
            return daemon_at(target.host, ANSWER_SECONDS).wait(
                ticket=self._ticket,
                priority=self._config.priority,
                selector=target.selector,
                size=self._size,
            )
        except Unreachable as error:
            return str(error).partition(". ")[0].rstrip(".")
        except BadRequest:
            raise CraneError(
                f"{target.host} runs an earlier Crane, with no queue. Upgrade it."
            ) from None

    def _leave(self, target: Target) -> None:
        if target.host != LOCAL:
            with suppress(CraneError):
                daemon_at(target.host, ANSWER_SECONDS).stop_waiting(ticket=self._ticket)
        elif self._local:
            self._local.close()
            self._local = None

    def await_turn(
        self, targets: Sequence[Target], is_wanted: Callable[[], bool] = lambda: True
    ) -> Target | None:
        """The earliest of these that has room. Its place is kept until a grant, or `close`."""
        targets, has_told = list(targets), False
        while is_wanted():
            obstacles = {}
            for target in targets[:]:
                try:
                    obstacles[target] = self._obstacle(target)
                except CraneError:
                    targets.remove(target)
                    if not targets:
                        raise
                    continue
                if not obstacles[target]:
                    for other in (each for each in targets if each.host != target.host):
                        self._leave(other)
                    self._keep(target)
                    return target
            if not has_told:
                reasons = "; ".join(f"{each}: {why}" for each, why in obstacles.items())
                say(f"{self._config.name} waits for a device ({reasons}).")
            has_told = True
            time.sleep(POLL_SECONDS)
        return None

    def _keep(self, target: Target) -> None:
        """A program may compute for long before its first OpenCL call."""

        def renew() -> None:
            while not self._is_over.wait(ANSWER_SECONDS):
                with suppress(CraneError):
                    if not daemon_at(target.host, ANSWER_SECONDS).keep_turn(ticket=self._ticket):
                        return

        if target.host != LOCAL:
            # A supervisor's signals are all for its main thread.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            threading.Thread(target=renew, daemon=True).start()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def close(self) -> None:
        self._is_over.set()
        self._leave(Target(LOCAL))
