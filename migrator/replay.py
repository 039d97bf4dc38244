"""A move of hot memory. That is sent once, as of one moment, and the destination replays the app's
commands since then until it has caught up. The pause compares both ends all the same."""

import time
from collections.abc import Callable
from contextlib import closing

from crane.apps.control import Refusal, State
from crane.apps.location import ProtectionOptions
from crane.apps.session import START_SECONDS, Session
from crane.base import paths
from crane.base.errors import CraneError
from crane.migrator import faults
from crane.migrator.context import QUIESCE_SECONDS, MigrationContext
from crane.migrator.memory.precopy import SMALL, Difference, PreCopy, size_of
from crane.migrator.preparation import Preparation
from crane.wire.codec import Message

JOURNAL_LIMIT = 8 << 30
MARK_TRIES = 20
NOTICE_SECONDS = 7
"""Within this time, a shim has noticed that its worker has ended or is silent."""


class Replay:
    def __init__(
        self,
        context: MigrationContext,
        preparation: Preparation,
        precopy: PreCopy,
        deadline: float | None,
    ) -> None:
        """With the `deadline` by which the source will go, it is checked as a recovery's is."""
        self._context, self._preparation, self._precopy = context, preparation, precopy
        # A protected app has a restore point of its own, from which its supervisor recovers it.
        is_protected = ProtectionOptions(*context.status.config.protection).journal_limit
        self._deadline = None if is_protected else deadline
        self._mark_number = 0
        self._made: list[int] = []
        self.is_dropped = False

    def _mark(self) -> Message | None:
        context = self._context
        for _ in range(MARK_TRIES):
            try:
                return context.control.mark(
                    context.status.location,
                    QUIESCE_SECONDS,
                    journal_folder=paths.state(),
                    journal_limit=JOURNAL_LIMIT,
                )
            except Refusal as refusal:
                if refusal.reason != "building":
                    break
            time.sleep(0.05)
        return None

    def _reserve_copies(self, session: Session, hot: list[Difference]) -> None:
        room = session.worker.spare_memory() // 2 if self._context.source.has_room() else 0
        session.call(Message("prepare_freeze", host_room=room))
        for each in hot:
            if each.allocation.size > SMALL:
                session.call(Message("reserve_copy", memory=each.allocation.id))
                self._context.meter.update()

    def send(self, hot: list[Difference], sent: Callable[[int], None]) -> bool:
        """False if no mark could be had, and nothing has changed."""
        context, precopy = self._context, self._precopy
        with closing(context.open(context.status.location)) as session:
            frozen = context.source.through(session)
            scanner = precopy.scanner_for(frozen)
            self._reserve_copies(session, hot)
            if not (marked := self._mark()):
                return False
            self._mark_number, context.records.last_id = marked.number, marked.last_id
            self._preparation.prepare()
            faults.reach("frozen")
            differences = precopy.compare_frozen(scanner)
            needed = {each.allocation.id for each in differences}
            session.call(Message("thaw", ids=[id for id in marked.frozen if id not in needed]))
            context.meter.begin_round(size_of(differences))
            was_read = precopy.send_frozen(differences, sent, session)
            # The executor gives a freeze up if the app has to wait too long for it.
            rest = Message("thaw", ids=[id for id in marked.frozen if id in needed])
            self.is_dropped = not was_read or bool(session.call(rest).status)
        # The pause may never come to compare the two ends.
        if self._deadline and (self.is_dropped or not precopy.holds_frozen()):
            self.is_dropped, self._deadline = True, None
        if self._deadline:
            context.meter.update(needs_source=False)
            context.watchdog.excuse(context.status.location)
            context.control.wait_longer(max(0, self._deadline - time.monotonic()) + NOTICE_SECONDS)
        return True

    def _run(self, last: bool) -> str:
        control, records = self._context.control, self._context.records
        outcome, made = control.follow(records.programs(), last, self.is_dropped, self._deadline)
        self._made += made
        self.is_dropped |= outcome == "dropped"
        faults.reach("following")
        self._context.watchdog.check()
        return outcome

    def catch_up(self, deadline: float) -> None:
        """Or drops the replay, if that cannot be done by then."""
        while (outcome := self._run(last=False)) not in ("caught_up", "dropped"):
            self._context.meter.update()
            if time.monotonic() > deadline:
                # A pause would need the source.
                self.is_dropped |= self._context.control.status().state == State.MOVING
            if outcome == "needs_program":
                self._preparation.prepare()

    def end(self) -> set[int]:
        """Plays what is left, unless it has been dropped. Returns the objects that it has made."""
        if self._deadline:  # This is the last moment at which the source can be done without.
            self._context.source.session.greet(START_SECONDS)
        while self._run(last=True) == "behind":
            self.is_dropped |= not self._context.control.paused
        self._context.meter.update(needs_source=True)
        self._precopy.note_replay()
        self._preparation.replica.inherit(self._made)
        self._context.records.last_id = None
        return set(self._made)

    def _is_source_lost(self) -> bool:
        """Only the shim decides that: on the host's word, or when it is silent at the deadline."""
        control, noticed_by = self._context.control, time.monotonic() + NOTICE_SECONDS
        control.unpause()
        while (state := control.status().state) != State.RECOVERING:
            self._context.destination.session.greet(START_SECONDS)
            if state != State.UNREACHABLE and time.monotonic() > noticed_by:
                return False
            if self._run(last=False) == "dropped":
                return False
            time.sleep(0.05)
        return True

    def take_over(self) -> bool:
        """Commits, if the source is lost and the replay can stand in for it."""
        context = self._context
        if not self._deadline or not self._is_source_lost():
            return False
        context.history.loses_source()
        context.records.refresh()
        replica = self._preparation.replica
        replica.apply(context.records.take_changes(), clear_above=0)
        context.addresses.lose_source()
        context.addresses.check_sent()
        # The shim reads no renewals during a replay, and watches the worker itself.
        context.watchdog.stop()
        try:
            context.control.replay(self._mark_number, [*replica.made], context.answers(), False)
        except Refusal as refusal:
            raise CraneError(f"its source is lost, and in the replay there, {refusal}") from refusal
        return True
