"""Tells a daemon that is being drained how an app is getting on, for its report alone."""

import math
import threading
import time
from contextlib import suppress
from typing import Any

from crane.apps.daemon import daemon_at
from crane.apps.location import Location
from crane.base.errors import CraneError
from crane.scheduler import background
from crane.scheduler.budget import STALL_SECONDS

REPEAT_SECONDS = 5
"""For an unchanged report, which a daemon that was restarted has lost."""


def report_fate(location: Location, fate: str, detail: str, **more: Any) -> bool:
    """`crane drain local` looks for itself."""
    if location.host != "local":
        with suppress(CraneError):
            daemon = daemon_at(location.target.host, 2)
            daemon.fate(worker=location.worker, fate=fate, detail=detail[:1000], **more)
            return True
    return False


class Reporter:
    def __init__(self) -> None:
        self._sending = threading.Lock()
        self._heard: tuple[Location, str] | None = None
        self._sent_at = -math.inf

    def report(self, location: Location, activity: str, stays: bool) -> None:
        """Never waits. Each report takes a handshake, which adds up on a host with many apps."""

        def send() -> None:
            try:
                is_heard = report_fate(location, "stays" if stays else "running", activity)
                self._heard = (location, activity) if is_heard else None
            finally:
                self._sending.release()

        if not activity or not self._sending.acquire(blocking=False):
            return
        interval = REPEAT_SECONDS if self._heard == (location, activity) else STALL_SECONDS
        if time.monotonic() < self._sent_at + interval:
            self._sending.release()
            return
        self._sent_at = time.monotonic()
        background.start(send)
