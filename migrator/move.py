"""The steps of a live move, for one process."""

import time
from contextlib import suppress

from crane.apps.control import Refusal
from crane.apps.session import Piece
from crane.base.errors import CraneError
from crane.base.units import format_duration
from crane.migrator import faults
from crane.migrator.context import MigrationContext
from crane.migrator.memory.chunks import batches, count_in
from crane.migrator.memory.precopy import Difference, PreCopy, size_of
from crane.migrator.memory.transfer import Transfer
from crane.migrator.options import Options, over_budget
from crane.migrator.preparation import Preparation
from crane.migrator.report import Report
from crane.migrator.rounds import Rounds
from crane.wire.address import Target
from crane.wire.codec import CHUNK_SIZE

TRIES = 3
"""Pauses that new programs may spoil, before the app's builds are made to wait."""
SAMPLE_SIZE = 32 << 20


class Postponed(Exception):
    """This pause cannot end in a commit, but a later one may."""


class Overrun(Postponed):
    """The pause has reached --max-pause, or would. The argument says why."""


class Move:
    """The steps for one process. A Migration takes all of an app's processes through them."""

    def __init__(
        self, context: MigrationContext, target: Target, options: Options, share: float
    ) -> None:
        meter = context.meter
        self._context, self._options, self._meter = context, options, meter
        self.name = context.name
        self._spoilt = self._pause = 0
        self._last_changes: list[Difference] = []
        self.pause_seconds = 0.0
        """Zero until it has been committed, or estimated."""
        self.sending_seconds = 0.0
        """Expected for what is left to send."""
        context.watchdog.ready_by = options.ready_by
        with meter.phase("check"):
            source = context.open_source()
            destination, self._fit, replica = context.open_destination(
                target, options.claim, options.force, options.standby, options.reason
            )
        self._transfer = Transfer(source, destination, options.bandwidth)
        context.cleanup.callback(self._transfer.close)
        self._precopy = PreCopy(
            context.records, context.source, context.destination, self._transfer
        )
        self.preparation = Preparation(context, options, replica, self._precopy)
        self.rounds = Rounds(
            context, options, share, self.preparation, self._precopy, self._transfer
        )
        self._report = Report(
            source.location.host,
            destination.location.host,
            context.destination_name,
            dry_run=options.dry_run,
        )
        faults.reach("checked")

    def memory(self) -> tuple[int, float]:
        """How much it holds, and how much all of the app may hold at the destination."""
        self._context.records.refresh()
        seen, offered = (
            sum(device.number("DEVICE_GLOBAL_MEM_SIZE") for device in devices)
            for devices in (self._context.seen, self._context.offered)
        )
        # A device that is no smaller than the app's own may be overcommitted as that one was.
        room = offered if offered < seen else float("inf")
        return sum(self._context.records.allocations().values()), room

    def end_preparing(self) -> None:
        self.preparation.replica.builder.when_done(self._context.watchdog.forget_ready_by)

    def begin_pacing(self) -> None:
        self.rounds.holds_builds = self._spoilt >= TRIES - 1
        self.rounds.pace(self._meter.progress.throttle)

    def report(self) -> Report:
        report = self._report
        report.warnings += self._context.warnings(self._fit)
        report.path, report.compressed = self._transfer.path, self._transfer.compressed
        report.throttle = self.rounds.strongest_throttle
        if not report.dry_run:
            report.method = self.rounds.method
            report.bytes_sent = self._transfer.bytes_sent
        rounds = report.rounds
        self._meter.complete(report, self.pause_seconds)
        report.rounds = rounds or report.rounds
        return report

    def ask_for_stalls(self) -> None:
        """The move has succeeded, even if the app ends before it answers."""
        if self._context.status.can_follow:
            with suppress(CraneError):
                longest, held = self._context.control.stalls()
                self._report.longest_stall_ms = round(longest * 1e3, 3)
                self._report.work_lost_ms = round(held * 1e3, 3)

    def lift_throttle(self) -> None:
        """Or the app's last rest would run on into the pause."""
        if self._meter.progress.throttle:
            self._context.control.pace(hold_builds=self.rounds.holds_builds)

    def pause(self) -> None:
        limit = self._options.max_pause
        with self._meter.phase("pause"):
            pause = self._context.try_to_pause(limit)
        if isinstance(pause, Refusal):
            self._spoilt += pause.reason == "building"
            if limit and pause.reason == "deadline":
                raise Overrun("the app's kernels or transfers run for longer than that")
            raise Postponed
        self._pause = pause

    def unpause(self) -> None:
        self._context.control.unpause()

    def require_time(self, seconds: float = 0.0) -> None:
        """The shim keeps the limit. This only finds out that it has, or will have to."""
        if (limit := self._options.max_pause) and self._context.control.pause_left <= seconds:
            if not seconds:
                raise Overrun("the last copy took longer than that")
            expected = limit - self._context.control.pause_left + seconds
            raise Overrun(f"it would be about {format_duration(expected)}")

    def find_last_changes(self) -> None:
        records = self._context.records
        with self._meter.phase("pause"):
            records.refresh()
            changes = records.changes()
            compiles = any(record.op == "build" for record in changes.made)
            if (compiles or self._precopy.contexts_to_prepare(changes)) and self._spoilt < TRIES:
                self._spoilt += 1
                raise Postponed
            self.preparation.follow(paused=True)
            self.rounds.end_replay(paused=True)
            self._last_changes = self._precopy.compare(paused=True)
        self.sending_seconds = self.rounds.time_to_send(size_of(self._last_changes))

    def send_last_changes(self) -> None:
        with self._meter.phase("pause"):
            # Any other round must run to its end, or the copier would lose track.
            check = self.require_time if self._options.stop_and_copy else lambda: None
            self.rounds.send(self._last_changes, check)
            try:
                self._precopy.require_clean()
            except CraneError:
                self.require_time()  # Once the gate has opened, changes are no fault.
                raise
            self._context.addresses.check_sent()

    def begin_commit(self) -> None:
        """The listener's last chance to call the move off."""
        self._meter.announce("commit")

    def post_commit(self, prepare: bool = False) -> None:
        # A shim of the first release knows no `prepare`, and has committed already.
        if not self.pause_seconds:
            self._context.control.post_commit(self._pause, self._context.answers(), prepare)

    def collect_commit(self) -> None:
        if self.pause_seconds:
            return
        try:
            with self._meter.timed("commit"):
                self.pause_seconds = self._context.control.collect_commit()
        except Refusal as refusal:
            limit = self._options.max_pause
            if limit and refusal.reason == "expired" and not self._context.control.paused:
                raise over_budget(limit, "the destination took the app too late") from refusal
            raise

    def go_on_without_source(self) -> bool:
        """After a failure. True if a replay has taken the place of a source that has gone."""
        started, replay = time.monotonic(), self.rounds.replay
        if not replay or not replay.take_over():
            return False
        self.pause_seconds = time.monotonic() - started
        self._report.warnings.append(
            f"{self._report.source} was lost before the pause, so the replay could only be "
            "checked against the results that the app has had."
        )
        return True

    def estimate(self) -> None:
        """Sends a sample for the rate, and sees how much changes meanwhile."""
        with self._meter.phase("copy"):
            everything, _ = self.rounds.compare()
            size = size_of(everything)
            room = min(SAMPLE_SIZE, self._options.bandwidth or SAMPLE_SIZE) // CHUNK_SIZE + 1
            sample: list[Piece] = []
            for each in sorted(everything, key=lambda each: -count_in(each.delta.to_send)):
                if room < 1:
                    break
                ranges = next(batches(each.delta.to_send, int(room)), [])
                sample += self._transfer.pieces(each.allocation.id, each.allocation.size, ranges)
                room -= count_in(ranges)
            self._transfer.send(sample, lambda _: None)

            self._precopy.assume_sent(everything)
            started = time.monotonic()
            later = self._precopy.compare()
            scanning = time.monotonic() - started
        changed = sum(each.allocation.size_of(each.delta.ranges) for each in later)
        live = not self._options.stop_and_copy
        pause = scanning + self.rounds.time_to_send(changed if live else size)
        self.rounds.check_budget(pause, changed if live else size)
        report = self._report
        report.rounds = 1 + live + (live and changed > 0)
        report.bytes_sent = size + changed * (report.rounds - 1)
        self.pause_seconds, self.sending_seconds = (
            pause,
            self.rounds.time_to_send(report.bytes_sent),
        )
