"""A live move: check, prepare, copy in rounds, pause, commit."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from crane.apps import registry
from crane.apps.control import Refusal
from crane.apps.location import Claim
from crane.apps.session import Piece
from crane.base.errors import CraneError, DoesNotFit
from crane.base.units import format_duration, format_size
from crane.migrator import faults
from crane.migrator.context import MigrationContext, explained
from crane.migrator.memory.chunks import batches, count_in
from crane.migrator.memory.precopy import SMALL, Difference, PreCopy, size_of
from crane.migrator.memory.transfer import Transfer
from crane.migrator.report import Listener, Meter, Report
from crane.migrator.standby import Standby
from crane.wire.address import Target
from crane.wire.codec import CHUNK_SIZE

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
COMMIT_MARGIN = 0.1
"""The share of --max-pause that must be left when several processes are told to commit."""


@dataclass(frozen=True)
class Options:
    max_pause: float | None = None
    bandwidth: float | None = None
    stop_and_copy: bool = False
    dry_run: bool = False
    force: bool = False
    """Overrides the refusal of a narrower lock-step width. Only the user may ask for that."""
    warm: bool = True
    claim: Claim | None = None
    ready_by: float | None = None
    """On the monotonic clock. The move is given up if the copy cannot start by then."""
    deadline: float | None = None
    """The rounds are cut short, so as to be done by then."""
    companions: Sequence[str] = ()
    """The app's other processes. They all move, or none does."""
    standby: Standby | None = None
    """The destination's worker, if that is there already. It is the caller's to close."""
    allows_divergence: bool = False
    """In a recovery."""


class Postponed(Exception):
    """This pause cannot end in a commit, but a later one may."""


class Overrun(Postponed):
    """The pause has reached --max-pause, or would. The argument says why."""


def _over_budget(limit: float, cause: object) -> CraneError:
    return CraneError(
        f"the pause cannot be kept within {format_duration(limit)}; {cause}. "
        "Raise --max-pause, or leave it out."
    )


class Move:
    """The steps for one process. A Migration takes all of an app's processes through them."""

    def __init__(
        self, context: MigrationContext, target: Target, options: Options, share: float
    ) -> None:
        """`share` is its part of the pause, which all the processes spend together."""
        meter = context.meter
        self._context, self._options, self._meter = context, options, meter
        self.name = context.name
        self._budget = (options.max_pause or DEFAULT_BUDGET) * share
        self._spoilt = self._pause = 0
        self._last_changes: list[Difference] = []
        self.pause_seconds = 0.0
        """Zero until it has been committed, or estimated."""
        self.sending_seconds = 0.0
        """Expected for what is left to send."""
        context.watchdog.ready_by = options.ready_by
        with meter.phase("check"):
            source = context.open_source()
            destination, self._fit, self._replica = context.open_destination(
                target, options.claim, options.force, options.standby
            )
        self._transfer = Transfer(source, destination, options.bandwidth)
        context.cleanup.callback(self._transfer.close)
        self._precopy = PreCopy(
            context.records, context.source, context.destination, self._transfer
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
        self._context.watchdog.ready_by = None

    def begin_pacing(self) -> None:
        self._pace(self._meter.progress.throttle)

    def report(self) -> Report:
        report = self._report
        report.warnings = self._context.warnings(self._fit)
        report.path, report.compressed = self._transfer.path, self._transfer.compressed
        if not report.dry_run:
            report.bytes_sent = self._transfer.bytes_sent
        rounds = report.rounds
        self._meter.complete(report, self.pause_seconds)
        report.rounds = rounds or report.rounds
        return report

    def _follow(self, paused: bool) -> None:
        changes = self._context.records.take_changes()
        self._replica.apply(changes, clear_above=SMALL)
        self._precopy.follow(changes, paused)

    def prepare(self) -> None:
        with self._meter.phase("prepare"):
            self._context.records.refresh()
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
        self._context.control.pace(throttle, hold_builds=self._holds_builds)
        self._meter.update(throttle=throttle)
        self._report.throttle = max(self._report.throttle, throttle)

    def _compare(self) -> tuple[list[Difference], float]:
        """What differs, and how long it would take to find and send that."""
        started = time.monotonic()
        differences = self._precopy.compare()
        expected = time.monotonic() - started + self._time_to_send(size_of(differences))
        self._meter.update(expected_pause=expected if self._transfer.rate else None)
        return differences, expected

    def _time_to_send(self, size: int) -> float:
        rate = self._transfer.rate or self._options.bandwidth
        return size / rate if rate else 0.0

    def _send(self, differences: list[Difference]) -> None:
        def sent(size: int) -> None:
            left = self._meter.progress.bytes_left - size
            self._meter.update(bytes_left=left, rate=self._transfer.rate)
            faults.reach("copying")
            # Any other round must run to its end, or the copier would lose track.
            if self._options.stop_and_copy:
                self.require_time()

        self._meter.begin_round(size_of(differences))
        self._precopy.send(differences, sent, self._context.control.paused)

    def copy_rounds(self) -> Iterator[bool]:
        """Yields after each round, and ends when it is time to pause."""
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
            yield True
            self.prepare()

    def _check_budget(self, expected: float, left: int) -> None:
        if self._options.max_pause and expected > self._options.max_pause:
            cause = (
                f"{format_size(left)} changes between rounds, and the copy runs at "
                f"{format_size(self._transfer.rate)}/s"
                if self._time_to_send(left) > expected / 2
                else "most of that is waiting for its kernels and scanning its memory"
            )
            raise _over_budget(
                self._options.max_pause, f"it would be about {format_duration(expected)}: {cause}"
            )

    def lift_throttle(self) -> None:
        """Or the app's last rest would run on into the pause."""
        if self._meter.progress.throttle:
            self._context.control.pace(hold_builds=self._holds_builds)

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
            self._follow(paused=True)
            self._last_changes = self._precopy.compare(paused=True)
        self.sending_seconds = self._time_to_send(size_of(self._last_changes))

    def send_last_changes(self) -> None:
        with self._meter.phase("pause"):
            self._send(self._last_changes)
            try:
                self._precopy.require_clean()
            except CraneError:
                self.require_time()  # Once the gate has opened, changes are no fault.
                raise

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
                raise _over_budget(limit, "the destination took the app too late") from refusal
            raise

    def estimate(self) -> None:
        """Sends a sample for the rate, and sees how much changes meanwhile."""
        with self._meter.phase("copy"):
            everything, _ = self._compare()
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
        pause = scanning + self._time_to_send(changed if live else size)
        self._check_budget(pause, changed if live else size)
        report = self._report
        report.rounds = 1 + live + (live and changed > 0)
        report.bytes_sent = size + changed * (report.rounds - 1)
        self.pause_seconds, self.sending_seconds = pause, self._time_to_send(report.bytes_sent)


class Migration:
    """Takes an app's processes through each step together, so that they commit as one."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._moves: list[Move] = []
        self._living: list[str] = []
        self._overruns = 0

    def begin(self, names: Sequence[str], make: Callable[[str], Move]) -> None:
        self._living = list(names)
        for name in names:
            with self._unless_ended(name):
                self._moves.append(make(name))

    @contextmanager
    def _unless_ended(self, name: str) -> Iterator[None]:
        """A process that ends is no failure of the others."""
        try:
            yield
        except CraneError as error:
            if len(self._living) == 1:
                raise
            if registry.look_up(name):
                error.args = (f"for {name}, {error}",)
                raise
            self._living.remove(name)
            self._moves = [move for move in self._moves if move.name != name]

    def _each(self, step: Callable[[Move], object]) -> None:
        for move in self._moves[:]:
            with self._unless_ended(move.name):
                step(move)

    def run(self) -> Report:
        if len(self._moves) > 1:
            self._check_memory()
        self._each(Move.prepare)
        self._each(Move.end_preparing)
        faults.reach("prepared")
        if self._options.dry_run:
            return self._estimate()
        while True:
            self._each(Move.begin_pacing)
            if not self._options.stop_and_copy:
                self._copy_rounds()
            if self._copy_in_pause():
                break
            self._each(Move.prepare)
        self._commit()
        faults.reach("committed")
        return self._report()

    def _check_memory(self) -> None:
        figures: list[tuple[int, float]] = []
        self._each(lambda move: figures.append(move.memory()))
        held, room = sum(size for size, _ in figures), min(room for _, room in figures)
        if held > room:
            raise DoesNotFit(
                f"its {len(figures)} processes hold {format_size(held)} of memory together, and "
                f"this device has {format_size(room)}. Choose another, or move some by their pids."
            )

    def _copy_rounds(self) -> None:
        """By turns. Those that were ready first have gone on writing, and so get a second run."""
        for _ in range(min(len(self._moves), 2)):
            rounds = {move: move.copy_rounds() for move in self._moves}
            while rounds:
                for move in list(rounds):
                    goes_on = False
                    with self._unless_ended(move.name):
                        goes_on = next(rounds[move], False)
                    if not goes_on:
                        del rounds[move]

    def _copy_in_pause(self) -> bool:
        """False if the app had to be let go on."""
        limit = self._options.max_pause or 0
        try:
            self._each(Move.lift_throttle)
            self._each(Move.pause)
            faults.reach("paused")
            self._each(Move.find_last_changes)
            # The first was paused first, and so is the nearest to the limit.
            self._moves[0].require_time(sum(move.sending_seconds for move in self._moves))
            self._each(Move.send_last_changes)
            faults.reach("copied")
            self._moves[0].require_time()
        except Postponed as reason:
            self._each(Move.unpause)
            if isinstance(reason, Overrun):
                self._overruns += 1
                if self._overruns == (1 if self._options.stop_and_copy else OVERRUNS):
                    raise _over_budget(limit, reason) from None
            return False
        return True

    def _commit(self) -> None:
        """Several commit in two phases. The second involves no worker, and waits for nothing."""
        self._each(Move.begin_commit)
        if len(self._moves) > 1:
            self._each(lambda move: move.post_commit(prepare=True))
            self._each(Move.collect_commit)
            limit = self._options.max_pause or 0
            try:
                self._moves[0].require_time(limit * COMMIT_MARGIN)
            except Overrun as reason:
                raise _over_budget(limit, reason) from None
        self._each(Move.post_commit)
        self._each(Move.collect_commit)

    def _estimate(self) -> Report:
        self._each(Move.estimate)
        pause, limit = sum(move.pause_seconds for move in self._moves), self._options.max_pause
        if limit and pause > limit:
            raise _over_budget(limit, f"its processes would need about {format_duration(pause)}")
        report = self._report()
        report.pause_ms = round(pause * 1e3, 3)
        report.total_ms += round(sum(move.sending_seconds for move in self._moves) * 1e3, 3)
        return report

    def _report(self) -> Report:
        report, *others = (move.report() for move in self._moves)
        total_ms = report.total_ms
        for other in others:
            report.include(other)
        report.total_ms = total_ms
        return report


def move(name: str, target: Target, options: Options, listener: Listener | None = None) -> Report:
    """If this raises, the app runs on where it was."""
    names = [name, *options.companions]
    with explained(names, f"move {name} to {target.host}") as contexts, ExitStack() as cleanup:

        def make(process: str) -> Move:
            contexts.append(context := MigrationContext(process, Meter(listener, process), cleanup))
            claim = options.claim
            if claim and process != name:
                claim = Claim(context.status.device_bytes, claim.strict)
            return Move(context, target, replace(options, claim=claim), 1 / len(names))

        migration = Migration(options)
        migration.begin(names, make)
        return migration.run()
