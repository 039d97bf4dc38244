"""A live move of an app: check, prepare, copy in rounds, pause, commit."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from crane.apps import registry
from crane.apps.control import Refusal
from crane.apps.location import Claim
from crane.base.errors import CraneError, DoesNotFit, Unreachable
from crane.base.units import format_duration, format_size
from crane.migrator import faults
from crane.migrator.context import MigrationContext, explained
from crane.migrator.move import Move, Overrun, Postponed
from crane.migrator.options import Options, over_budget
from crane.migrator.report import Listener, Meter, Report
from crane.wire.address import Target

OVERRUNS = 8
"""Pauses that may be given up for running past --max-pause."""
COMMIT_MARGIN = 0.1
"""The share of --max-pause that must be left when several processes are told to commit."""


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
        self._each(lambda move: move.preparation.begin())
        if self._options.dry_run or self._options.stop_and_copy:
            self._prepare()
        self._each(Move.end_preparing)
        faults.reach("prepared")
        if self._options.dry_run:
            return self._estimate()
        try:
            self._copy()
        except (Unreachable, Refusal):
            if not self._go_on_without_source():
                raise
        else:
            self._commit()
        faults.reach("committed")
        for move in self._moves:
            move.ask_for_stalls()
        return self._report()

    def _go_on_without_source(self) -> bool:
        """Each process that can be saved is, whatever becomes of the others."""
        have_moved, failure = [], None
        for move in self._moves:
            try:
                have_moved.append(move.go_on_without_source())
            except CraneError as error:
                failure = failure or error
        if failure:
            raise failure
        return all(have_moved)

    def _prepare(self) -> None:
        self._each(lambda move: move.preparation.prepare())

    def _copy(self) -> None:
        """Returns in the pause, with both ends the same."""
        while True:
            self._each(Move.begin_pacing)
            if not self._options.stop_and_copy:
                self._copy_rounds()
            if self._copy_in_pause():
                return
            self._prepare()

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
            rounds = {move: move.rounds.run() for move in self._moves}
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
                    raise over_budget(limit, reason) from None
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
                raise over_budget(limit, reason) from None
        self._each(Move.post_commit)
        self._each(Move.collect_commit)

    def _estimate(self) -> Report:
        self._each(Move.estimate)
        pause, limit = sum(move.pause_seconds for move in self._moves), self._options.max_pause
        if limit and pause > limit:
            raise over_budget(limit, f"its processes would need about {format_duration(pause)}")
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
