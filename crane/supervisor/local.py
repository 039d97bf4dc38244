"""The workers that a supervisor makes on this machine."""

import os
import signal
import threading
import zlib

from crane.apps import cordon
from crane.base import paths
from crane.proxy.settings import Settings
from crane.proxy.spawn import Worker, local_devices


class LocalWorkers:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        """The supervisor's own, which the spare worker inherits."""
        self._libraries = settings.libraries
        self._lock = threading.Lock()
        self._spare: Worker | None = None
        self._granted: list[Worker] = []

    def prepare(self) -> None:
        """Has one load its drivers while the app is starting."""
        with self._lock:
            self._spare = None if cordon.current() else Worker(self._libraries)

    def drop_spare(self) -> None:
        with self._lock:
            if self._spare:
                self._spare.kill()
            self._spare = None

    def take(self, settings: Settings) -> Worker:
        own = None if settings == self.settings else settings
        if own:  # The spare may hold a device that the app has chosen not to use.
            self.drop_spare()
        with self._lock:
            cordon.require_open()
            worker, self._spare = self._spare or Worker(settings.libraries, settings=own), None
            self._granted.append(worker)
        return worker

    def wake(self) -> None:
        """SIGSTOP may have stopped the whole group."""
        with self._lock:
            for worker in filter(None, [self._spare, *self._granted]):
                os.kill(worker.pid, signal.SIGCONT)

    def reap(self) -> None:
        with self._lock:
            if self._spare and self._spare.reap(wait=False) is not None:
                self._spare = None
            self._granted = [each for each in self._granted if each.reap(wait=False) is None]

    def close(self, app_has_ended: bool) -> None:
        """Workers go on for any of the app's processes that outlive it."""
        with self._lock:
            for worker in [self._spare, *(self._granted if app_has_ended else [])]:
                if worker:
                    worker.kill()

    def check_selector(self, selector: str) -> None:
        """Loading the drivers takes a while, so a selector that has matched is remembered."""
        key = zlib.crc32(os.fsencode("\n".join([selector, *self._libraries])))
        known = f"{paths.runtime('selectors')}/{key:08x}"
        if cordon.current() or (self._libraries and (not selector or os.path.exists(known))):
            return
        if not local_devices(self._libraries, selector):
            from crane.apps.capabilities import no_such_device

            raise no_such_device(selector, "local")
        paths.write_file(known, b"")
