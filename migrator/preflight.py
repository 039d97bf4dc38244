"""Keeps risks away from an executor whose end would be the app's: the source, or one in the app."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from crane.apps.capabilities import Device, split_devices
from crane.apps.location import LaunchConfig, Route
from crane.apps.session import START_SECONDS, Reply, Session
from crane.base.errors import CraneError, Unreachable
from crane.proxy import drivers
from crane.proxy.disposable import PATIENCE_SECONDS, Drivers
from crane.proxy.settings import Settings
from crane.wire.codec import Message

ROOM = 512 << 20
"""Of address space: for a worker's Python to load TLS and start threads, or for a driver to load a
program. Libraries abort in both when an allocation fails."""


class Preflight:
    def __init__(
        self, session: Session, config: LaunchConfig, devices: Sequence[Device] = ()
    ) -> None:
        self.session, self._config = session, config
        self.devices = list(devices) or split_devices(
            session.call(Message("describe_devices")).answers
        )
        self.is_possible = bool(self.devices and self.devices[0].raw("SCANS_ON_HOST"))
        """An executor of the first release can only do such work itself."""

    def through(self, session: Session) -> "Preflight":
        """The same executor, by another session."""
        return Preflight(session, self._config, self.devices)

    def device(self, index: int) -> Device:
        """The one that stands in for the app's device of this index."""
        return self.devices[index % len(self.devices)]

    def has_room(self) -> bool:
        """Whether its process can spare the memory for work that a move can do without."""
        return not self.is_possible or not self.session.call(Message("headroom", size=ROOM)).status

    def run(
        self,
        index: int,
        requests: Iterable[Message],
        anywhere: bool = False,
        seconds: float = PATIENCE_SECONDS,
    ) -> list[Reply] | None:
        """In a disposable process beside the executor. None if that died, or could not start."""
        work: dict[str, Any] = {
            "device": self.device(index).number("DEVICE_NUMBER"),
            "packets": b"".join(request.encode() for request in requests),
            "anywhere": anywhere,
            "seconds": seconds,
        }
        try:
            if self.session.location.route == Route.DIRECT:
                replies = self._drivers_of_app().preflight(**work)
            else:
                replies = self.session.worker.preflight(**work) if self.has_room() else None
        except Unreachable:
            raise
        except CraneError:
            return None
        if not replies:
            return None
        return [Reply(status, value, text, dict(pairs)) for status, value, text, pairs in replies]

    def _drivers_of_app(self) -> Drivers:
        config = self._config
        environment = (
            Settings.decode(config.settings).environment()
            if config.settings
            else drivers.environment_without_shim()
        )
        # The watchdog gives a move up by breaking its sessions, which a call then notices.
        check = partial(self.session.greet, START_SECONDS)
        return Drivers("\n".join(config.libraries), "", environment, check)
