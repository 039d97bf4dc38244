"""Keeps a live move's destination ready for the objects that the app has now."""

import sys
from collections.abc import Collection
from functools import partial

from crane.migrator.context import MigrationContext
from crane.migrator.memory.precopy import SMALL, PreCopy
from crane.migrator.options import Options
from crane.migrator.replica import Replica

TICK_SECONDS = 0.2


class Preparation:
    def __init__(
        self, context: MigrationContext, options: Options, replica: Replica, precopy: PreCopy
    ) -> None:
        self._context, self._options, self._precopy = context, options, precopy
        self.replica = replica

    def _warm_seconds(self) -> float:
        options = self._options
        return options.time_left() / 4 if options.warm and not options.dry_run else 0

    def begin(self) -> None:
        """Returns when the memory is ready for the copy. The programs may take longer."""
        context = self._context
        with context.meter.phase("prepare"):
            context.records.refresh()
            changes = context.records.take_changes()
            recency = context.control.recency() if context.status.can_follow else {}
            start = partial(
                self.replica.builder.start, warm_seconds=self._warm_seconds(), recency=recency
            )
            is_live = not (self._options.stop_and_copy or self._options.dry_run)
            self.replica.apply(changes, clear_above=sys.maxsize if is_live else SMALL, start=start)
            self._precopy.follow(changes, paused=False, are_cleared=not is_live)
            context.addresses.begin()

    def is_building(self) -> bool:
        """Raises if the destination has refused a program."""
        return self.replica.builder.is_busy()

    def prepare(self) -> None:
        """Waits for the first programs, and makes all that the app has made since."""
        with self._context.meter.phase("prepare"):
            while self.replica.builder.is_busy(TICK_SECONDS):
                self._context.meter.update()
            self._context.records.refresh()
            self.follow(paused=False)
            self.replica.builder.warm(self._warm_seconds())

    def follow(self, paused: bool, replayed: Collection[int] = ()) -> None:
        """Applies what the records have gained. A replay has made the `replayed` already."""
        changes = self._context.records.changes()
        self.replica.apply(changes, clear_above=SMALL, keeps_contents=bool(replayed))
        # Not before, since a replay may outlive a failure, and skips the programs that are taken.
        self._context.records.take(changes)
        self._precopy.follow(changes, paused, replayed)
