"""A recovery is a move whose source is the restore point and the journal."""

from crane.apps.control import Refusal
from crane.apps.session import Session
from crane.base.errors import CraneError, DoesNotFit
from crane.migrator import faults
from crane.migrator.context import Cancelled, migration_context
from crane.migrator.memory.copy import WorkerSink, clear, copy, pieces_of
from crane.migrator.options import Options
from crane.migrator.protection.restore_point import RestorePoint
from crane.migrator.records import Records
from crane.migrator.replica import Replica
from crane.migrator.report import FORCED, Listener, Meter, Report
from crane.wire.address import Target
from crane.wire.codec import Message


class Diverged(DoesNotFit):
    """The replay has not given what the app has had."""


def load(
    point: RestorePoint, loaded: int, records: Records, replica: Replica, session: Session
) -> int:
    """Brings a worker from the restore point that it has `loaded`, if any, to this one.

    Returns the bytes that it has sent.
    """
    builds_on = bool(loaded) and loaded in (point.number, point.previous)
    replica.apply(records.everything(), clear_above=0, keeps_contents=builds_on)
    if loaded == point.number:
        return 0
    sizes = records.allocations()
    if builds_on:
        changed = ((id, ranges) for id, ranges in point.changed.items() if id in sizes)
        clear(session, (p for id, ranges in changed for p in pieces_of(id, sizes[id], ranges)))
    return copy(point.extents(sizes, only_changed=builds_on), WorkerSink(session))


def recover(
    name: str,
    point: RestorePoint,
    learnt: dict[int, bytes],
    target: Target,
    options: Options,
    listener: Listener | None,
) -> Report:
    """If this raises, the app goes on waiting."""
    meter, standby = Meter(listener), options.standby
    with migration_context(name, f"recover {name} on {target.host}", meter) as context:
        with meter.phase("check"):
            if not context.status.is_recovering:
                raise Cancelled("it has no need of that.")
            context.control.call(Message("trim", number=point.number))
            context.start_from_restore_point(point.last_id, learnt)
            context.records.refresh()
            session, fit, replica = context.open_destination(
                target, options.claim, options.force, standby
            )
            if not context.offered[0].raw("FREEZES"):
                raise CraneError("that host's Crane is too old for it. Upgrade Crane there.")
        with meter.phase("copy"):
            faults.reach("loading")
            size = load(point, standby.loaded if standby else 0, context.records, replica, session)
            context.addresses.check_sent()
        with meter.phase("commit"):
            faults.reach("replaying")
            # The shim reads no renewals during a replay, and watches the worker itself.
            context.watchdog.stop()
            answers = learnt | context.answers()
            try:
                difference = context.control.replay(
                    point.number, [*replica.made], answers, options.allows_divergence
                )
            except Refusal as refusal:
                if refusal.reason == "diverged":
                    raise Diverged(f"when its work is replayed there, {refusal}") from refusal
                raise
        report = Report(
            context.status.location.host, session.location.host, context.destination_name
        )
        report.path, report.bytes_sent, report.warnings = "file", size, context.warnings(fit)
        if difference:
            report.warnings.append(f"{FORCED}in the replay of its work, {difference}.")
        return meter.complete(report, 0)
