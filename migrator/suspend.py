"""Suspending is a move to a file, and resuming a move from one."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from crane.apps.control import Refusal, State
from crane.apps.location import Claim, Location, Route
from crane.apps.session import Extent
from crane.base import paths
from crane.base.errors import CraneError
from crane.migrator import faults
from crane.migrator.compat.addresses import check_suspend
from crane.migrator.compat.fit import Fit, Origin
from crane.migrator.context import MigrationContext, migration_context
from crane.migrator.memory.copy import (
    FileSink,
    Sink,
    WorkerSink,
    all_pieces,
    copy,
    from_file,
    from_worker,
)
from crane.migrator.report import Listener, Meter, Report
from crane.migrator.snapshot import Manifest, SnapshotReader, SnapshotWriter
from crane.wire.address import Target


def _check_way_back(context: MigrationContext) -> None:
    """The app must pass the check that a resume on its present device will make."""
    context.records.refresh()
    made = context.records.take_changes().made
    Fit(
        context.records, context.seen, context.source.devices, context.history, Origin.WORKER
    ).check(made)
    context.history.learn_macros([record for record in made if record.op == "build"])


def _remove_stale(path: Path, identity: bytes) -> None:
    """A snapshot of an app that is running is what an interrupted suspend left."""
    with suppress(CraneError), SnapshotReader(path) as snapshot:
        if snapshot.manifest.token.startswith(identity):
            path.unlink()


def _copy(source: Iterable[Extent], sink: Sink, sizes: dict[int, int], meter: Meter) -> int:
    def copied(size: int) -> None:
        meter.update(bytes_left=meter.progress.bytes_left - size)
        faults.reach("copying")

    meter.begin_round(sum(sizes.values()))
    return copy(source, sink, copied)


def suspend(
    name: str,
    file: Path | None = None,
    listener: Listener | None = None,
    kept: bool = False,
    probe_macros: bool = True,
) -> Report:
    """If this raises, the app runs on where it was."""
    meter = Meter(listener)
    with migration_context(name, f"suspend {name}", meter) as context:
        with meter.phase("check"):
            source, identity = context.open_source(), context.status.config.identity
            # With a shim of the first release, a resume could not tell that the probe was left out.
            if not probe_macros and context.control.builds()[0]:
                context.history.forgo_first_compilers()
            _check_way_back(context)
            faults.reach("checked")
            path = (file or Path(paths.state(), f"{name}-{identity.hex()}.snapshot")).absolute()
            token = identity + os.urandom(16 - len(identity))
            _remove_stale(path, identity)
            location = Location(source.location.host, Route.NONE, str(path), token.hex(), kept=kept)
            context.control.call(
                location._replace(selector=source.location.selector).connect_message([])
            )
            faults.reach("prepared")
        with meter.phase("pause"):
            context.control.pace(hold_builds=True)
            meter.update(waiting_for="kernels")
            while isinstance(pause := context.try_to_pause(), Refusal):
                meter.update(waiting_for="build" if pause.reason == "building" else "kernels")
            meter.update(waiting_for="")
            faults.reach("paused")
            _check_way_back(context)
            check_suspend(context.records, source)
            sizes = context.records.allocations()
            with SnapshotWriter(path, Manifest(name, token, sizes)) as snapshot:
                _copy(from_worker(source, all_pieces(sizes)), FileSink(snapshot), sizes, meter)
                snapshot.commit()
            faults.reach("copied")
        with meter.phase("commit"):
            try:
                seconds = context.commit(pause)
            except Refusal:
                # After any other failure the commit may have taken, and this is the only copy.
                path.unlink()
                raise
        faults.reach("committed")
        report = Report(source.location.host, str(path), bytes_sent=snapshot.size, path="file")
        return meter.complete(report, seconds)


def _open_snapshot(context: MigrationContext, path: Path) -> SnapshotReader:
    snapshot = context.cleanup.enter_context(SnapshotReader(path))
    manifest = snapshot.manifest
    if manifest.token.hex() != context.status.location.worker:
        raise CraneError(
            f"{path} is a snapshot of {manifest.app!r} from another suspend. "
            f"This one was written to {context.status.location.address}; "
            "give its place with --file."
        )
    context.records.refresh()
    if not context.records.allocations().items() <= manifest.allocations.items():
        raise CraneError(f"{path} does not hold all of the app's memory. Restore the original.")
    return snapshot


def resume(
    name: str,
    target: Target | None = None,
    selector: str = "",
    file: Path | None = None,
    listener: Listener | None = None,
    claim: Claim | None = None,
    force: bool = False,
) -> Report:
    """By default on the host that it was suspended from. If this raises, it stays suspended."""
    meter = Meter(listener)
    with migration_context(
        name, f"resume {name}" + (f" on {target.host}" if target else ""), meter
    ) as context:
        with meter.phase("check"):
            if context.status.state != State.SUSPENDED:
                raise CraneError("it is not suspended.")
            path = file or Path(context.status.location.address)
            snapshot = _open_snapshot(context, path)
            target = target or context.status.location.target
            destination, fit, replica = context.open_destination(
                target._replace(selector=selector or target.selector), claim, force
            )
            faults.reach("checked")
        with meter.phase("prepare"):
            replica.apply(context.records.take_changes(), clear_above=0)
            faults.reach("prepared")
        with meter.phase("copy"):
            # The end of a callback frees what it kept alive, even while the app is suspended.
            sizes = context.records.allocations()
            size = _copy(from_file(snapshot, sizes), WorkerSink(destination), sizes, meter)
        with meter.phase("commit"):
            pause = context.control.pause(1)
            faults.reach("paused")
            context.records.refresh()
            replica.apply(context.records.take_changes(), clear_above=0)
            context.addresses.check_sent()
            faults.reach("copied")
            context.commit(pause)
        faults.reach("committed")
        # No other suspend has this token, so the file can never be used again.
        if not context.status.location.kept:
            with suppress(OSError):
                path.unlink()
        report = Report(str(path), destination.location.host, context.destination_name, path="file")
        report.bytes_sent, report.warnings = size, context.warnings(fit)
        return meter.complete(report, 0)
