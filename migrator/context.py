"""What moving, suspending and resuming share: the hold on the app, and a destination made ready."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from crane.apps import registry
from crane.apps.capabilities import Device, select_devices, split_devices
from crane.apps.control import Control, Refusal, State
from crane.apps.location import About, Claim, Location, Route
from crane.apps.session import START_SECONDS, Session
from crane.base.errors import CraneError, Unreachable
from crane.migrator import workers
from crane.migrator.compat.addresses import AddressCheck, has_allocations
from crane.migrator.compat.fit import BeyondLimit, Fit, Origin
from crane.migrator.compat.history import History
from crane.migrator.compat.width import WidthCheck
from crane.migrator.preemption import preemptible
from crane.migrator.preflight import Preflight
from crane.migrator.records import Records
from crane.migrator.replica import Replica
from crane.migrator.report import Meter
from crane.migrator.standby import Standby
from crane.migrator.watchdog import Watchdog
from crane.wire.address import Target

QUIESCE_SECONDS = 2.0
"""How long the gate stays shut for running kernels at first. Each further try waits twice that."""


class Cancelled(CraneError):
    """A listener raises this to call a move off."""


class MigrationContext:
    """Holds one app against other migrators. Leaving the block undoes all that is not committed."""

    def __init__(self, name: str, meter: Meter, cleanup: ExitStack) -> None:
        self.name, self.meter, self.cleanup = name, meter, cleanup
        self.control = cleanup.enter_context(Control(registry.control_path(name)))
        self.control.status()  # Only this request is good in any version.
        self._answers = self.control.begin_move()
        self.seen = split_devices(self._answers)
        self.watchdog = cleanup.enter_context(Watchdog(self.control))
        self.status = self.control.status()
        self.records = Records(self.control)
        self.history = History(self.seen, self.records)
        self.target: Target | None = None
        self.offered: list[Device] = []
        self.width: WidthCheck | None = None
        self.destination_name = self.preempted_for = ""
        self._quiesce_seconds = QUIESCE_SECONDS

    def start_from_restore_point(self, last_id: int, learnt: dict[int, bytes]) -> None:
        """`learnt` is what the worker that was lost has told, and the shim does not have."""
        self.seen = split_devices(self._answers | learnt)
        self.records = Records(self.control, last_id)
        self.history = History(self.seen, self.records)
        self.history.loses_source()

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

    def open(self, location: Location) -> Session:
        session = self.cleanup.enter_context(Session(location, self._patience() or START_SECONDS))
        self.watchdog.watch(session)
        return session

    def open_source(self) -> Session:
        if self.status.state == State.SUSPENDED:
            raise CraneError("it is suspended. `crane resume` brings it back, on any host.")
        if self.status.is_recovering:
            raise Refusal("recovering", "its worker has ended. `crane resume` offers it a device.")
        source = self.open(self.status.location)
        if source.location.route != Route.DIRECT:
            try:
                source.worker.begin_move()
            except Unreachable:
                raise
            except CraneError:
                pass  # A worker of the first release shares with nobody.
        self.source = Preflight(source, self.status.config)
        self.history.runs_on(self.source)
        return source

    def _arrival(self, reason: str) -> About:
        kind = {Origin.RESTORE_POINT: "recovery", Origin.SNAPSHOT: "resume"}.get(
            self._origin(), "move"
        )
        usual = {"recovery": "its worker was lost", "resume": "it was resumed"}.get(kind)
        why = reason or usual or "at its user's request"
        return About(arrival=kind, last_move=f"from {self.status.location.host}: {why}")

    def _connect_app(self, location: Location, arrival: About) -> None:
        config, location = self.status.config, location._replace(last_move=arrival.last_move)
        libraries = config.libraries if location.route == Route.DIRECT else []
        self.control.call(location.connect_message(libraries, config.priority))

    def _acquire(self, target: Target, claim: Claim | None, arrival: About) -> Session:
        config, claim = self.status.config, claim or Claim(self.status.device_bytes)
        if config.direct:
            # The app is using those addresses, so only another process can be made ready at them.
            self.records.refresh()
            config = config._replace(direct=not has_allocations(self.records))
        location = workers.acquire(
            target, config, self.status.pid, claim, self._patience(), arrival
        )
        if location.route == Route.DIRECT:
            self._connect_app(location, arrival)
        return self.open(location)

    def _origin(self) -> Origin:
        if self.status.is_recovering:
            return Origin.RESTORE_POINT
        return Origin.SNAPSHOT if self.status.state == State.SUSPENDED else Origin.WORKER

    def open_destination(
        self,
        target: Target,
        claim: Claim | None = None,
        force: bool = False,
        standby: Standby | None = None,
        reason: str = "",
    ) -> tuple[Session, Fit, Replica]:
        """The shim connects now, so that the pause has no handshake in it."""
        config = self.status.config
        self.cleanup.enter_context(preemptible(self.status, target.host, self._preempt))
        if not target.selector:
            known = map(Target.parse, config.targets)
            target = next((each for each in known if each.host == target.host), target)
        self.target, arrival = target, self._arrival(reason)
        session = standby.session if standby else self._acquire(target, claim, arrival)
        location = session.location
        # A listener may cancel here. A worker that has had no visit would hold its claim for long.
        self.meter.update(destination=location.host)
        if standby:
            self.watchdog.watch(session)
        devices = (
            standby.devices if standby else select_devices(session, target.selector, location.host)
        )
        self.offered, self.destination_name = devices, devices[0].name
        if location.route != Route.DIRECT:
            self._connect_app(location, arrival)
        self.history.goes_to(devices)
        fit = Fit(self.records, self.seen, devices, self.history, self._origin())
        self.width = WidthCheck(self.records, self.seen, devices, force)
        self.destination = Preflight(session, config, devices)
        source = self.source.session if self._origin() == Origin.WORKER else None
        self.addresses = AddressCheck(self.records, source, session, force)
        made = standby.made if standby else {}
        replica = Replica(
            self.records, self.destination, fit, self.width, self.history, made, self.watchdog
        )
        return session, fit, replica

    def warnings(self, fit: Fit) -> list[str]:
        forced = self.width.warnings() if self.width else []
        return forced + self.addresses.warnings + fit.shortfalls()

    def answers(self) -> dict[int, bytes]:
        """What the shim keeps from a commit."""
        return self.history.answers() | (self.width.answers() if self.width else {})

    def commit(self, pause: int) -> float:
        self.control.post_commit(pause, self.answers())
        return self.control.collect_commit()

    def try_to_pause(self, limit: float | None = None) -> int | Refusal:
        self.meter.update()
        try:
            return self.control.pause(min(self._quiesce_seconds, limit or float("inf")), limit)
        except Refusal as refusal:
            if refusal.reason == "building":
                time.sleep(0.02)
            elif refusal.reason == "deadline":
                self._quiesce_seconds *= 2
            else:
                raise
            return refusal


def _pool_hint(context: MigrationContext) -> str:
    first, target = context.status.config.targets[0], context.target
    if not target or str(target) == first:
        return ""
    return f" Start it with --pool {first},{target} to keep it within both."


@contextmanager
def explained(names: Sequence[str], doing: str) -> Iterator[list[MigrationContext]]:
    """Any failure says what was being done, and where that leaves these processes.

    The caller adds each stage to the list that this yields.
    """
    contexts: list[MigrationContext] = []
    try:
        yield contexts
    except CraneError as failure:
        error = next((Cancelled(s.preempted_for) for s in contexts if s.preempted_for), failure)
        device = next((f" ({s.destination_name})" for s in contexts if s.destination_name), "")
        afterword = registry.whereabouts(*names)
        if isinstance(error, BeyondLimit) and contexts:
            afterword += _pool_hint(contexts[0])
        error.cause = str(error)
        error.args = (f"cannot {doing}{device}: {error}\n{afterword}".strip(),)
        raise error from error.__cause__


@contextmanager
def migration_context(name: str, doing: str, meter: Meter) -> Iterator[MigrationContext]:
    with explained([name], doing) as contexts, ExitStack() as cleanup:
        contexts.append(MigrationContext(name, meter, cleanup))
        yield contexts[0]
