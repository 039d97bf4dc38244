"""A worker that is kept ready for an app, as the destination of a drain or a recovery."""

from contextlib import ExitStack

from crane.apps.capabilities import select_devices
from crane.apps.control import Status
from crane.apps.location import About, Claim
from crane.apps.session import Reply, Session
from crane.migrator import workers
from crane.migrator.watchdog import Watchdog
from crane.wire.address import Target


class Standby:
    def __init__(self, target: Target, status: Status, claim: Claim) -> None:
        self.target = target
        self.made: dict[int, Reply] = {}
        self.loaded = 0
        """The number of the restore point that its memory holds, or zero."""
        arrival = About(arrival="standby", last_move=f"from {status.location.host}: to its standby")
        config = status.config._replace(direct=False)
        location = workers.acquire(target, config, status.pid, claim, arrival=arrival)
        with ExitStack() as cleanup:
            self.session = cleanup.enter_context(Session(location))
            # A worker with no app ends when it hears nothing.
            cleanup.enter_context(Watchdog(None)).watch(self.session)
            self.devices = select_devices(self.session, target.selector, location.host)
            self._cleanup = cleanup.pop_all()

    def close(self) -> None:
        """The worker ends, unless the app has adopted it."""
        self._cleanup.close()
