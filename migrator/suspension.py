"""Suspending is a move to a file, and resuming a move from one."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from crane.errors import CraneError
from crane.migrator import faults
from crane.migrator.control import Refusal
from crane.migrator.fit import Fit, driver_failure
from crane.migrator.report import Listener, Meter, Report
from crane.migrator.snapshot import Manifest, SnapshotReader, SnapshotWriter
from crane.migrator.stage import Stage, staged
from crane.wire import paths
from crane.wire.address import Target
from crane.wire.bulk import PIECE_SIZE
from crane.wire.codec import Message
from crane.wire.place import Claim, Place
from crane.wire.session import Session


def _check_way_back(stage: Stage) -> None:
    """The app must pass the check that a resume on its present device will make."""
    stage.records.refresh()
    made = stage.records.take_changes().made
    Fit(stage.records, stage.seen, stage.source.devices, stage.history, suspended=False).check(made)
    stage.history.learn_macros([record for record in made if record.op == "build"])


def _remove_stale(path: Path, identity: bytes) -> None:
    """A snapshot of an app that is running is what an interrupted suspend left."""
    with suppress(CraneError), SnapshotReader(path) as snapshot:
        if snapshot.manifest.token.startswith(identity):
            path.unlink()


def _save(source: Session, sizes: dict[int, int], snapshot: SnapshotWriter, meter: Meter) -> None:
    fetches = [
        Message("fetch", memory=memory, runs=(at, min(PIECE_SIZE, size - at)))
        for memory, size in sizes.items()
        for at in range(0, size, PIECE_SIZE)
    ]
    meter.begin_round(sum(sizes.values()))
    for fetch, reply in zip(fetches, source.call_each(fetches), strict=True):
        if reply.status:
            raise CraneError(f"its driver failed with error {reply.status} to read its memory.")
        snapshot.write(fetch.memory, fetch.runs[0], reply.text)
        meter.update(bytes_left=meter.progress.bytes_left - len(reply.text))
        faults.reach("copying")


def suspend(
    name: str,
    file: Path | None = None,
    listener: Listener | None = None,
    kept: bool = False,
    probe_macros: bool = True,
) -> Report:
    """If this raises, the app runs on where it was."""
    meter = Meter(listener)
    with staged(name, f"suspend {name}", meter) as stage:
        with meter.phase("check"):
            source, identity = stage.open_source(), stage.status.origin.identity
            # With a shim of the first release, a resume could not tell that the probe was left out.
            if not probe_macros and stage.control.builds()[0]:
                stage.history.forgo_first_compilers()
            _check_way_back(stage)
            faults.reach("checked")
            path = (file or Path(paths.state(), f"{name}-{identity.hex()}.snapshot")).absolute()
            token = identity + os.urandom(16 - len(identity))
            _remove_stale(path, identity)
            place = Place(source.place.host, "none", str(path), token.hex(), kept=kept)
            stage.control.call(place._replace(selector=source.place.selector).directions([]))
            faults.reach("prepared")
        with meter.phase("pause"):
            stage.control.pace(hold_builds=True)
            meter.update(waiting_for="kernels")
            while isinstance(pause := stage.try_to_pause(), Refusal):
                meter.update(waiting_for="build" if pause.reason == "building" else "kernels")
            meter.update(waiting_for="")
            faults.reach("paused")
            _check_way_back(stage)
            sizes = stage.records.allocations()
            with SnapshotWriter(path, Manifest(name, token, sizes)) as snapshot:
                _save(source, sizes, snapshot, meter)
                snapshot.commit()
            faults.reach("copied")
        with meter.phase("commit"):
            try:
                seconds = stage.commit(pause)
            except Refusal:
                # After any other failure the commit may have taken, and this is the only copy.
                path.unlink()
                raise
        faults.reach("committed")
        report = Report(source.place.host, str(path), bytes_sent=snapshot.size, path="file")
        return meter.complete(report, seconds)


def _load(snapshot: SnapshotReader, destination: Session, stage: Stage, meter: Meter) -> int:
    sizes = stage.records.allocations()
    meter.begin_round(sum(sizes.values()))

    def stores() -> Iterator[Message]:
        for memory, offset, data in snapshot.extents():
            # The end of a callback frees what it kept alive, even while the app is suspended.
            if memory in sizes:
                yield Message("store", memory=memory, runs=(offset, len(data)), bytes=data)
                meter.update(bytes_left=meter.progress.bytes_left - len(data))
                faults.reach("copying")

    for reply in destination.call_each(stores()):
        if reply.status:
            raise driver_failure("storing the app's memory", reply.status)
    return meter.progress.bytes_in_round - meter.progress.bytes_left


def _open_snapshot(stage: Stage, path: Path) -> SnapshotReader:
    snapshot = stage.cleanup.enter_context(SnapshotReader(path))
    manifest = snapshot.manifest
    if manifest.token.hex() != stage.status.place.worker:
        raise CraneError(
            f"{path} is a snapshot of {manifest.app!r} from another suspend. "
            f"This one was written to {stage.status.place.address}; give its place with --file."
        )
    stage.records.refresh()
    if not stage.records.allocations().items() <= manifest.allocations.items():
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
    with staged(name, f"resume {name}" + (f" on {target.host}" if target else ""), meter) as stage:
        with meter.phase("check"):
            if stage.status.state != "suspended":
                raise CraneError("it is not suspended.")
            path = file or Path(stage.status.place.address)
            snapshot = _open_snapshot(stage, path)
            target = target or stage.status.place.target
            destination, fit, replica = stage.open_destination(
                target._replace(selector=selector or target.selector), claim, force
            )
            faults.reach("checked")
        with meter.phase("prepare"):
            replica.apply(stage.records.take_changes(), clear_above=0)
            faults.reach("prepared")
        with meter.phase("copy"):
            size = _load(snapshot, destination, stage, meter)
        with meter.phase("commit"):
            pause = stage.control.pause(1)
            faults.reach("paused")
            stage.records.refresh()
            replica.apply(stage.records.take_changes(), clear_above=0)
            faults.reach("copied")
            stage.commit(pause)
        faults.reach("committed")
        # No other suspend has this token, so the file can never be used again.
        if not stage.status.place.kept:
            with suppress(OSError):
                path.unlink()
        report = Report(str(path), destination.place.host, stage.destination_name, path="file")
        report.bytes_sent, report.warnings = size, stage.warnings(fit)
        return meter.complete(report, 0)
