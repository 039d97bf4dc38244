"""Whether the app's memory is on the device: a worker's side of spills and swaps.

The worker's main thread calls all of this, other than `take` and `lose_daemon`.
"""

import time
from typing import TYPE_CHECKING, Any

from crane.base.log import say
from crane.proxy.embedded import EmbeddedExecutor
from crane.proxy.usage import UNLIMITED, Order, Store

if TYPE_CHECKING:
    from crane.proxy.worker.spill import Spill

MAX_RETRY_SECONDS = 300


class Residence:
    def __init__(self, executor: EmbeddedExecutor) -> None:
        self._executor, self._library = executor, executor.library
        self._spill: Spill | None = None
        self._order: Order | None = None
        self._retry_at, self._retry_seconds = 0.0, 1.0
        self.has_daemon = False
        """One that gives orders."""
        self.has_had_daemon = False
        self.obeyed = 0
        """The number of the last order."""
        self.has_failed = False
        self.store = Store.NONE
        self.came_at = 0.0
        self.out_seconds = self.in_seconds = 0.0

    def take(self, order: Order) -> None:
        self.has_daemon = self.has_had_daemon = True
        self._order = order

    def lose_daemon(self) -> None:
        self.has_daemon = False

    def _allow(self, size: int) -> None:
        self._library.worker_allow(self._executor.handle, size)

    def obey(self, state: Any, is_moving: bool) -> bool:
        """Returns whether it has to be called again soon, once the app's commands have ended."""
        handle, order = self._executor.handle, self._order
        if not self.has_daemon:
            if state.allowance != UNLIMITED:
                self._library.worker_close_for_spill(handle, False)
                self._allow(UNLIMITED)
            self.obeyed = order.number if order else 0
        if not order or order.number == self.obeyed:
            return False
        if order.denies:
            self._library.worker_deny(handle)
        elif not order.store:
            self._allow(order.allowance)
        elif not state.spilled and not is_moving:
            self._library.worker_close_for_spill(handle, True)
            # Also while it has jobs: the attempt frees one that is stuck in a send to the app.
            if (saved := self._save(order.store, gives_way=False)) is None:
                return True
            self.has_failed = not saved
        self._library.worker_close_for_spill(handle, False)
        self.obeyed = order.number
        return False

    def _save(self, store: Store, gives_way: bool) -> bool | None:
        try:
            from crane.proxy.worker.spill import Spill
        except (ImportError, MemoryError, OSError) as error:
            say(f"an app keeps its device memory: {error}")
            return False
        self._spill, began = self._spill or Spill(self._executor), time.monotonic()
        if saved := self._spill.save(store, gives_way):
            self.store, self.out_seconds = store, time.monotonic() - began
            if self.has_daemon:
                self._allow(0)
        return saved

    def try_to_spill(self) -> None:
        """For a silent app. Ever more rarely: a kernel will end, but a full disk may stay full."""
        if time.monotonic() < self._retry_at:
            return
        if self._save(Store.DISK, gives_way=True):
            self._retry_seconds = 1.0
            return
        self._retry_at = time.monotonic() + self._retry_seconds
        self._retry_seconds = min(1.5 * self._retry_seconds, MAX_RETRY_SECONDS)

    def restore_if_allowed(self, state: Any) -> None:
        began = time.monotonic()
        if self._spill and state.spilled and state.allowance >= state.device_bytes:
            self._spill.restore()
            if not self._executor.state().spilled:
                self.store, self.came_at = Store.NONE, time.monotonic()
                self.in_seconds = self.came_at - began
