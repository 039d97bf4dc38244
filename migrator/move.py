"""A live move: check, prepare, copy in rounds, pause, commit."""

import time
from dataclasses import dataclass

from crane.errors import CraneError
from crane.migrator import faults
from crane.migrator.carrier import Carrier
from crane.migrator.control import Refusal
from crane.migrator.copier import SMALL, Copier, Difference, differing, size_of
from crane.migrator.report import Listener, Meter, Report
from crane.migrator.stage import Stage, staged
from crane.units import format_duration, format_size
from crane.wire.address import Target
from crane.wire.bulk import Piece
from crane.wire.codec import CHUNK_SIZE
from crane.wire.place import Claim

DEFAULT_BUDGET = 0.05
NEGLIGIBLE_PAUSE = 0.003
THROTTLES = (90, 98)
"""Percent of the time that the app rests, after each round that got nowhere."""
PROGRESS = 0.8
"""A round makes progress if it leaves less than this much of the least that any has left."""
TRIES = 3
"""Pauses that new programs may spoil, before the app's builds are made to wait."""
OVERRUNS = 8
"""Pauses that may be given up for running past --max-pause."""
SAMPLE_SIZE = 32 << 20
DEADLINE_MARGIN = 3.0


@dataclass(frozen=True)
class Options:
    max_pause: float | None = None
    bandwidth: float | None = None
    stop_and_copy: bool = False
    dry_run: bool = False
    warm: bool = True
    claim: Claim | None = None
    ready_by: float | None = None
    """On the monotonic clock. The move is given up if the copy cannot start by then."""
    deadline: float | None = None
    """The rounds are cut short, so as to be done by then."""


class Move:
    def __init__(self, stage: Stage, target: Target, options: Options, meter: Meter) -> None:
        self._stage, self._options, self._meter = stage, options, meter
        self._budget = options.max_pause or DEFAULT_BUDGET
        self._spoilt = self._overruns = 0
        stage.watchdog.ready_by = options.ready_by
        with meter.phase("check"):
            source = stage.open_source()
            destination, self._fit, self._replica = stage.open_destination(target, options.claim)
        self._carrier = Carrier(source, destination, options.bandwidth)
        stage.cleanup.callback(self._carrier.close)
        self._copier = Copier(stage.records, source, destination, self._carrier)
        self._report = Report(
            source.place.host,
            destination.place.host,
            stage.destination_name,
            dry_run=options.dry_run,
        )
        faults.reach("checked")

    def run(self) -> Report:
        self._prepare()
        self._stage.watchdog.ready_by = None
        faults.reach("prepared")
        self._report.warnings = self._fit.shortfalls()
        if self._options.dry_run:
            return self._estimate()
        while True:
            self._pace(self._meter.progress.throttle)
            if not self._options.stop_and_copy:
                self._copy_rounds()
            if (pause := self._finish()) is not None:
                break
            self._prepare()
        faults.reach("committed")
        self._report.bytes_sent = self._carrier.bytes_sent
        return self._complete(pause)

    def _complete(self, pause: float) -> Report:
        self._report.path, self._report.compressed = self._carrier.path, self._carrier.compressed
        return self._meter.complete(self._report, pause)

    def _follow(self, paused: bool) -> None:
        changes = self._stage.records.take_changes()
        self._replica.apply(changes, clear_above=SMALL)
        self._copier.follow(changes, paused)

    def _prepare(self) -> None:
        with self._meter.phase("prepare"):
            self._stage.records.refresh()
            self._follow(paused=False)
            if self._options.warm and not self._options.dry_run:
                self._replica.warm(self._time_left() / 4)

    def _time_left(self) -> float:
        deadline = self._options.deadline
        return float("inf") if deadline is None else deadline - time.monotonic()

    @property
    def _holds_builds(self) -> bool:
        return self._spoilt >= TRIES - 1

    def _pace(self, throttle: int) -> None:
        self._stage.control.pace(throttle, hold_builds=self._holds_builds)
        self._meter.update(throttle=throttle)
        self._report.throttle = max(self._report.throttle, throttle)

    def _compare(self) -> tuple[list[Difference], float]:
        """What differs, and how long it would take to find and send that."""
        started = time.monotonic()
        differences = self._copier.compare()
        expected = time.monotonic() - started + self._time_to_send(size_of(differences))
        self._meter.update(expected_pause=expected if self._carrier.rate else None)
        return differences, expected

    def _time_to_send(self, size: int) -> float:
        rate = self._carrier.rate or self._options.bandwidth
        return size / rate if rate else 0.0

    def _send(self, differences: list[Difference]) -> None:
        def carried(size: int) -> None:
            left = self._meter.progress.bytes_left - size
            self._meter.update(bytes_left=left, rate=self._carrier.rate)
            faults.reach("copying")

        self._meter.begin_round(size_of(differences))
        self._copier.send(differences, carried, self._stage.control.paused)

    def _copy_rounds(self) -> None:
        """Returns when it is time to pause."""
        least, stalls = float("inf"), 0
        while True:
            with self._meter.phase("copy"):
                differences, expected = self._compare()
                left = size_of(differences)
                # Even with nothing to send, a round notes which allocations are clean.
                first, shrinking = not self._meter.progress.round, left < least * PROGRESS
                least, stalls = min(least, left), 0 if shrinking else stalls + 1
                enough = NEGLIGIBLE_PAUSE if shrinking else self._budget
                if not first and expected <= min(enough, self._budget):
                    return
                # There must be time for this round, and for a pause that is no shorter.
                if self._time_left() < 2 * expected + DEADLINE_MARGIN:
                    return
                if stalls == len(THROTTLES):
                    self._check_budget(expected, left)
                    return
                if stalls:
                    stronger = (t for t in THROTTLES if t > self._meter.progress.throttle)
                    self._pace(next(stronger, THROTTLES[-1]))
                self._send(differences)
            self._prepare()

    def _check_budget(self, expected: float, left: int) -> None:
        if self._options.max_pause and expected > self._options.max_pause:
            cause = (
                f"{format_size(left)} changes between rounds, and the copy runs at "
                f"{format_size(self._carrier.rate)}/s"
                if self._time_to_send(left) > expected / 2
                else "most of that is waiting for its kernels and scanning its memory"
            )
            raise self._over_budget(f"it would be about {format_duration(expected)}: {cause}")

    def _over_budget(self, cause: str) -> CraneError:
        return CraneError(
            f"the pause cannot be kept within {format_duration(self._budget)}; {cause}. "
            "Raise --max-pause, or leave it out."
        )

    def _overrun(self, cause: str) -> None:
        self._overruns += 1
        if self._overruns == (1 if self._options.stop_and_copy else OVERRUNS):
            raise self._over_budget(cause)

    def _finish(self) -> float | None:
        """Returns the length of the pause, or None if the app had to be let go on."""
        control, records, limit = self._stage.control, self._stage.records, self._options.max_pause
        if self._meter.progress.throttle:
            # Or the app's last rest would run on into the pause.
            control.pace(hold_builds=self._holds_builds)
        with self._meter.phase("pause"):
            started = time.monotonic()
            pause = self._stage.try_to_pause(limit)
            if isinstance(pause, Refusal):
                self._spoilt += pause.reason == "building"
                if limit and pause.reason == "deadline":
                    self._overrun("the app's kernels run for longer than that")
                return None
            faults.reach("paused")

            records.refresh()
            changes = records.changes()
            compiles = any(record.op == "build" for record in changes.made)
            if (compiles or self._copier.contexts_to_prepare(changes)) and self._spoilt < TRIES:
                control.unpause()
                self._spoilt += 1
                return None
            self._follow(paused=True)
            differences = self._copier.compare()
            expected = time.monotonic() - started + self._time_to_send(size_of(differences))
            if limit and expected > limit:
                control.unpause()
                self._overrun(f"it would be about {format_duration(expected)}")
                return None
            self._send(differences)
            self._copier.require_clean()
            faults.reach("copied")
        with self._meter.phase("commit"):
            return self._stage.commit(pause)

    def _estimate(self) -> Report:
        """Sends a sample for the rate, and sees how much changes meanwhile."""
        with self._meter.phase("copy"):
            everything, _ = self._compare()
            size = size_of(everything)
            room = min(SAMPLE_SIZE, self._options.bandwidth or SAMPLE_SIZE) // CHUNK_SIZE + 1
            sample: list[Piece] = []
            for each in sorted(everything, key=lambda each: -len(each.to_send)):
                chunks = each.to_send[: int(room)]
                sample += self._carrier.pieces(each.allocation.id, each.allocation.size, chunks)
                room -= len(chunks)
            self._carrier.carry(sample, lambda _: None)

            # With everything taken for clean, only what the app has written since is scanned.
            for each in everything:
                each.allocation.version = each.version
            before = {each.allocation.id: each.prints for each in everything}
            started = time.monotonic()
            later = self._copier.compare()
            scanning = time.monotonic() - started
        changed = sum(
            each.allocation.size_of(
                list(differing(each.prints, before.get(each.allocation.id, b"")))
                if each.prints
                else each.to_send
            )
            for each in later
        )
        live = not self._options.stop_and_copy
        pause = scanning + self._time_to_send(changed if live else size)
        self._check_budget(pause, changed if live else size)
        report = self._complete(pause)
        report.rounds = 1 + live + (live and changed > 0)
        report.bytes_sent = size + changed * (report.rounds - 1)
        report.total_ms += round(self._time_to_send(report.bytes_sent) * 1e3, 3)
        return report


def move(name: str, target: Target, options: Options, listener: Listener | None = None) -> Report:
    """If this raises, the app runs on where it was."""
    meter = Meter(listener)
    with staged(name, f"move {name} to {target.host}", meter, target) as stage:
        return Move(stage, target, options, meter).run()
