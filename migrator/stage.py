"""What moving, suspending and resuming share: the hold on the app, and a destination made ready."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from crane.errors import CraneError
from crane.migrator import apps, workers
from crane.migrator.control import Control, Refusal
from crane.migrator.fit import BeyondLimit, Fit
from crane.migrator.history import History
from crane.migrator.preemption import preemptible
from crane.migrator.records import Records
from crane.migrator.rehearsal import Rehearsal
from crane.migrator.replica import Replica
from crane.migrator.report import Meter
from crane.migrator.watchdog import Watchdog
from crane.migrator.width import WidthCheck
from crane.wire.address import Target
from crane.wire.place import Claim, Place
from crane.wire.profile import Device, select_devices, split_devices
from crane.wire.session import START_SECONDS, Session

DRAIN_SECONDS = 2.0
"""How long the gate stays shut for running kernels at first. Each further try waits twice that."""


class Cancelled(CraneError):
    """A listener raises this to call a move off."""


class Stage:
    """Holds one app against other migrators. Leaving the block undoes all that is not committed."""

    def __init__(self, name: str, meter: Meter, cleanup: ExitStack) -> None:
        self.name, self.meter, self.cleanup = name, meter, cleanup
        self.control = cleanup.enter_context(Control(apps.control_path(name)))
        self.control.status()  # Only this request is good in any version.
        self.seen = split_devices(self.control.begin_move())
        self.watchdog = cleanup.enter_context(Watchdog(self.control))
        self.status = self.control.status()
        self.records = Records(self.control)
        self.history = History(self.seen, self.records)
        self.target: Target | None = None
        self.offered: list[Device] = []
        self.width: WidthCheck | None = None
        self.destination_name = self.preempted_for = ""
        self._drain_seconds = DRAIN_SECONDS

    def _patience(self) -> float | None:
        """For the waits that come before there is a session for the watchdog to cut short."""
        ready_by = self.watchdog.ready_by
        return max(1, ready_by - time.monotonic()) if ready_by else None

    def _preempt(self, reason: str) -> None:
        """The app is free at once, whatever this move is waiting for. Its sessions are cut first,
        so that it cannot disturb the next move at the source."""
        self.preempted_for = reason
        self.watchdog.interrupt(reason)
        self.control.let_go()

    def open(self, place: Place) -> Session:
        session = self.cleanup.enter_context(Session(place, self._patience() or START_SECONDS))
        self.watchdog.watch(session)
        return session

    def open_source(self) -> Session:
        if self.status.state == "suspended":
            raise CraneError("it is suspended. `crane resume` brings it back, on any host.")
        source = self.open(self.status.place)
        self.source = Rehearsal(source, self.status.origin)
        self.history.runs_on(self.source)
        return source

    def open_destination(
        self, target: Target, claim: Claim | None = None, force: bool = False
    ) -> tuple[Session, Fit, Replica]:
        """The shim connects now, so that the pause has no handshake in it."""
        origin = self.status.origin
        self.cleanup.enter_context(preemptible(self.status, target.host, self._preempt))
        if not target.selector:
            known = map(Target.parse, origin.targets)
            target = next((each for each in known if each.host == target.host), target)
        self.target = target
        claim = claim or Claim(self.status.device_bytes)
        place = workers.acquire(target, origin, self.status.pid, claim, self._patience())
        if place.route == "direct":
            self.control.call(place.directions(origin.libraries))
        session = self.open(place)
        # A listener may cancel here. A worker that has had no visit would hold its claim for long.
        self.meter.update(destination=place.host)
        devices = select_devices(session, target.selector, place.host)
        self.offered, self.destination_name = devices, devices[0].name
        if place.route != "direct":
            self.control.call(place.directions([]))
        self.history.goes_to(devices)
        suspended = self.status.state == "suspended"
        fit = Fit(self.records, self.seen, devices, self.history, suspended)
        self.width = WidthCheck(self.records, self.seen, devices, force)
        self.destination = Rehearsal(session, origin, devices)
        return session, fit, Replica(self.records, self.destination, fit, self.width, self.history)

    def warnings(self, fit: Fit) -> list[str]:
        return (self.width.warnings() if self.width else []) + fit.shortfalls()

    def answers(self) -> dict[int, bytes]:
        """What the shim keeps from a commit."""
        return self.history.answers() | (self.width.answers() if self.width else {})

    def commit(self, pause: int) -> float:
        self.control.post_commit(pause, self.answers())
        return self.control.collect_commit()

    def try_to_pause(self, limit: float | None = None) -> int | Refusal:
        self.meter.update()
        try:
            return self.control.pause(min(self._drain_seconds, limit or float("inf")), limit)
        except Refusal as refusal:
            if refusal.reason == "building":
                time.sleep(0.02)
            elif refusal.reason == "deadline":
                self._drain_seconds *= 2
            else:
                raise
            return refusal


def _pool_hint(stage: Stage) -> str:
    first, target = stage.status.origin.targets[0], stage.target
    if not target or str(target) == first:
        return ""
    return f" Start it with --pool {first},{target} to keep it within both."


@contextmanager
def explained(names: Sequence[str], doing: str) -> Iterator[list[Stage]]:
    """Any failure says what was being done, and where that leaves these processes.

    The caller adds each stage to the list that this yields.
    """
    stages: list[Stage] = []
    try:
        yield stages
    except CraneError as failure:
        error = next((Cancelled(s.preempted_for) for s in stages if s.preempted_for), failure)
        device = next((f" ({s.destination_name})" for s in stages if s.destination_name), "")
        afterword = apps.whereabouts(*names)
        if isinstance(error, BeyondLimit) and stages:
            afterword += _pool_hint(stages[0])
        error.cause = str(error)
        error.args = (f"cannot {doing}{device}: {error}\n{afterword}".strip(),)
        raise error from error.__cause__


@contextmanager
def staged(name: str, doing: str, meter: Meter) -> Iterator[Stage]:
    with explained([name], doing) as stages, ExitStack() as cleanup:
        stages.append(Stage(name, meter, cleanup))
        yield stages[0]
