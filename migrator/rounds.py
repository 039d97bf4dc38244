"""What a move sends while the app runs: cold memory once, and hot memory by a replay, if at all."""

import math
import time
from collections.abc import Callable, Generator, Iterator

from crane.apps.location import Route
from crane.base.units import format_duration, format_size
from crane.migrator import faults
from crane.migrator.context import MigrationContext
from crane.migrator.memory.cold import LONGEST_STEP_SECONDS, ColdFilter
from crane.migrator.memory.precopy import SMALL, STREAM_WORTHY, Difference, PreCopy, size_of
from crane.migrator.memory.transfer import Transfer
from crane.migrator.options import Options, over_budget
from crane.migrator.preparation import Preparation
from crane.migrator.replay import Replay

DEFAULT_BUDGET = 0.05
NEGLIGIBLE_PAUSE = 0.003
THROTTLES = (90, 98)
"""Percent of the time that the app rests, after each round that got nowhere."""
PROGRESS = 0.8
"""A round makes progress if it leaves less than this much of the least that any has left."""
RESENT_SHARE = 0.1
"""Of the app's memory: the most that rounds send a second time, unless the pause is limited."""
FASTEST_LINK = 1e9
WORTH_WATCHING = 16 << 20
REPLAY_FACTOR, SLOWEST_REPLAY = 3, 4
"""In units of the time to send: what a replay should take, and when it is dropped."""
DEADLINE_MARGIN = 3.0


class Rounds:
    def __init__(
        self,
        context: MigrationContext,
        options: Options,
        share: float,
        preparation: Preparation,
        precopy: PreCopy,
        transfer: Transfer,
    ) -> None:
        """`share` is this process's part of the pause, which all of an app's spend together."""
        self._context, self._options, self._meter = context, options, context.meter
        self._preparation, self._precopy, self._transfer = preparation, precopy, transfer
        self._budget = (options.max_pause or DEFAULT_BUDGET) * share
        self._cold = ColdFilter(precopy)
        self._sent = self._first_size = 0
        self._restore_point_seconds = 0.0
        self.replay: Replay | None = None
        """While one is under way."""
        self.method = "pause"
        self.holds_builds = False
        self.strongest_throttle = 0

    def pace(self, throttle: int) -> None:
        self._context.control.pace(throttle, hold_builds=self.holds_builds)
        self._meter.update(throttle=throttle)
        self.strongest_throttle = max(self.strongest_throttle, throttle)

    def compare(self) -> tuple[list[Difference], float]:
        """What differs, and how long it would take to find and send that."""
        started = time.monotonic()
        differences = self._precopy.compare()
        scanning, size = time.monotonic() - started, size_of(differences)
        expected = scanning + self.time_to_send(size, FASTEST_LINK)
        self._meter.update(expected_pause=expected if self._transfer.rate_for(size) else None)
        return differences, expected

    def time_to_send(self, size: int, otherwise: float = 0) -> float:
        """`otherwise` is the rate to assume if none is known."""
        rate = self._transfer.rate_for(size) or self._options.bandwidth or otherwise
        return size / rate if rate else 0.0

    def _note_sent(self, size: int) -> None:
        left = self._meter.progress.bytes_left - size
        self._meter.update(bytes_left=left, rate=self._transfer.rate)
        faults.reach("copying")
        self._preparation.is_building()

    def send(self, differences: list[Difference], check: Callable[[], None] = lambda: None) -> None:
        def note_sent(size: int) -> None:
            self._note_sent(size)
            check()

        self._meter.begin_round(size_of(differences))
        self._precopy.send(differences, note_sent, self._context.control.paused)

    def _has_time(self, seconds: float) -> bool:
        return self._options.time_left() >= seconds + DEADLINE_MARGIN

    def _is_worth_watching(self, size: int) -> bool:
        is_dear = size > WORTH_WATCHING or self.time_to_send(size) > self._budget
        return is_dear and self._has_time(2 * LONGEST_STEP_SECONDS)

    def _copy_cold(self) -> Generator[bool, None, tuple[list[Difference], float] | None]:
        """Returns the hot memory and the pause that it would take, unless that is short enough."""
        sizes = self._context.records.allocations()
        size = sum(sizes.values())
        allowance, least, tries = RESENT_SHARE * size, float("inf"), 0
        if not self._meter.progress.round and self._is_worth_watching(size):
            self._cold.watch(sizes)
        while True:
            with self._meter.phase("copy"):
                differences, expected = self.compare()
                left, is_first = size_of(differences), not self._meter.progress.round
                enough = (
                    min(NEGLIGIBLE_PAUSE, self._budget) if left < least * PROGRESS else self._budget
                )
                # There must be time for this round, and for a pause that is no shorter.
                if (not is_first and expected <= enough) or not self._has_time(2 * expected):
                    return None
                least, is_known = min(least, left), self._cold.has_seen(differences)
                cold = self._cold.cold_part(differences)
                # Even with nothing to send, the first round notes which allocations are clean.
                is_worth_it = is_first or size_of(cold) >= left * (1 - PROGRESS) > 0
                self._first_size = self._first_size or left
                is_measured = self._transfer.rate_for(left)
                if is_worth_it and self._sent + left <= self._first_size + allowance:
                    self.send(cold)
                    self._sent += size_of(cold)
                elif expected <= self._budget and (is_measured or left < STREAM_WORTHY):
                    return None
                elif is_known or (tries := tries + 1) > 1:
                    return differences, expected
                if self._is_worth_watching(left - size_of(cold)):
                    self._cold.wait_a_moment()
            yield True
            if not self._preparation.is_building():
                self._preparation.prepare()

    def _can_replay(self, hot: list[Difference], expected: float) -> bool:
        """It spreads the wait, and costs twice the bytes if it differs, as floats do elsewhere."""
        context = self._context
        ends = context.source, context.destination
        sending = self.time_to_send(
            size_of(e for e in hot if e.allocation.size > SMALL), FASTEST_LINK
        )
        scanning = expected - self.time_to_send(size_of(hot), FASTEST_LINK)
        return (
            context.status.can_follow
            and self.method == "pause"
            and all(
                e.devices[0].raw("FREEZES") and e.session.location.route != Route.DIRECT
                for e in ends
            )
            and sending > max(self._budget, 2 * scanning)
            and self._has_time(REPLAY_FACTOR * sending)
            and (bool(self._options.max_pause) or context.history.stays_on_its_model())
        )

    def _begin_replay(self, hot: list[Difference]) -> None:
        replay = Replay(self._context, self._preparation, self._precopy, self._options.deadline)
        started = time.monotonic()
        with self._meter.phase("copy"):
            if replay.send(hot, self._note_sent):
                self._context.addresses.check_sent()
                self.replay, self.method = replay, "replay"
                self._restore_point_seconds = time.monotonic() - started

    def _catch_up(self, replay: Replay) -> None:
        """A destination that is much slower would cost the app more than a pause does."""
        sending = self._restore_point_seconds
        patience = math.inf if self._options.max_pause else SLOWEST_REPLAY * sending + 1
        patience = min(patience, self._options.time_left() - sending - DEADLINE_MARGIN)
        with self._meter.phase("copy"):
            replay.catch_up(time.monotonic() + patience)
        if replay.is_dropped:
            self.end_replay(paused=False)

    def end_replay(self, paused: bool) -> None:
        if replay := self.replay:
            made = replay.end()
            self.replay, self.method = None, "replay-dropped" if replay.is_dropped else "replay"
            self._context.records.refresh()
            self._preparation.follow(paused, made)

    def run(self) -> Iterator[bool]:
        """Yields after each round, and ends when it is time to pause."""
        if not self.replay:
            hot = yield from self._copy_cold()
            with self._meter.timed("prepare"):
                self._precopy.finish_clearing()
                self._precopy.fault_in()
            if self._preparation.is_building():
                self._context.control.stop_pacing()
                self._preparation.prepare()
                if hot and self._is_worth_watching(size_of(hot[0])):
                    self._cold.wait_a_moment()
                self.pace(0)
                hot = yield from self._copy_cold()
            if not hot:
                return
            if self._can_replay(*hot):
                self._begin_replay(hot[0])
        if self.replay:
            self._catch_up(self.replay)
        if not self.replay and self._options.max_pause:
            yield from self._copy_throttled()

    def _copy_throttled(self) -> Iterator[bool]:
        """Sends the same memory again and again, which only the user's limit can justify."""
        least, stalls = float("inf"), 0
        while True:
            with self._meter.phase("copy"):
                differences, expected = self.compare()
                left = size_of(differences)
                least, stalls = min(least, left), 0 if left < least * PROGRESS else stalls + 1
                is_measured = self._transfer.rate_for(left) or not left
                if (is_measured and expected <= self._budget) or not self._has_time(2 * expected):
                    return
                if stalls == len(THROTTLES):
                    self.check_budget(expected, left)
                    return
                if stalls:
                    stronger = (t for t in THROTTLES if t > self._meter.progress.throttle)
                    self.pace(next(stronger, THROTTLES[-1]))
                self.send(differences)
            yield True
            self._preparation.prepare()

    def check_budget(self, expected: float, left: int) -> None:
        if self._options.max_pause and expected > self._options.max_pause:
            cause = (
                f"{format_size(left)} changes between rounds, and the copy runs at "
                f"{format_size(self._transfer.rate)}/s"
                if self.time_to_send(left) > expected / 2
                else "most of that is waiting for its kernels and scanning its memory"
            )
            raise over_budget(
                self._options.max_pause, f"it would be about {format_duration(expected)}: {cause}"
            )
