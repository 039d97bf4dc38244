"""Shows both ends that the migrator lives, and notices when one of the workers does not."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from crane.apps.control import Control
from crane.apps.location import Location
from crane.apps.session import START_SECONDS, Session
from crane.base.errors import CraneError, Unreachable

BEAT_SECONDS = 0.5
PATIENCE_SECONDS = 8
STALL_SECONDS = 60
"""The longest that a paused app waits for one request, should a driver hang in a living worker."""


class Watchdog:
    """A session may rightly wait long, for a build or a kernel. So each worker is asked for a sign
    of life over a second connection, and every session is cut short when one gives none."""

    def __init__(self, control: Control | None, patience: float = PATIENCE_SECONDS) -> None:
        self._over = threading.Event()
        self._sessions: list[Session] = []
        self._visits: list[Session] = []
        self._excused: list[Session] = []
        self._trouble = ""
        self._patience = patience
        self.ready_by: float | None = None
        """While this is set, nothing is waited for beyond that time."""
        if control:
            self._start(lambda: self._beat(partial(self._renew, control)))

    def __enter__(self) -> "Watchdog":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._over.set()
        for session in self._visits[:]:
            session.interrupt(self._trouble or "the move is over.")

    @contextmanager
    def visit(self, location: Location) -> Iterator[Session]:
        """For another thread, to a worker that is being watched. It is cut short at the end too."""
        with Session(location, self._patience) as session:
            self._visits.append(session)
            try:
                if self._trouble or self._over.is_set():
                    session.interrupt(self._trouble or "the move is over.")
                yield session
            finally:
                self._visits.remove(session)

    def check(self) -> None:
        """For a wait that uses no session."""
        if self._trouble:
            raise Unreachable(self._trouble)

    def forget_ready_by(self) -> None:
        self.ready_by = None

    def excuse(self, location: Location) -> None:
        """From now on, that worker's silence cuts short only the sessions that lead to it."""
        self._excused = [each for each in self._sessions if each.location == location]

    def watch(self, session: Session) -> None:
        self._sessions.append(session)
        self._start(lambda: self._probe(session))

    @staticmethod
    def _start(task: Callable[[], None]) -> None:
        threading.Thread(target=task, daemon=True).start()

    def _beat(self, action: Callable[[], None]) -> None:
        while not self._over.wait(BEAT_SECONDS):
            action()

    def _renew(self, control: Control) -> None:
        control.renew()
        if (ready_by := self.ready_by) and time.monotonic() > ready_by:
            self.interrupt("the destination could not be made ready before the deadline.")
        for session in self._sessions:
            if control.paused and time.monotonic() - session.waiting_since > STALL_SECONDS:
                self.interrupt(f"the driver on {session.location.host} has stopped answering.")

    def interrupt(self, trouble: str) -> None:
        self._trouble = trouble
        for session in (*self._sessions, *self._visits):
            session.interrupt(trouble)

    def _probe(self, session: Session) -> None:
        if self._over.wait(BEAT_SECONDS):
            return
        try:
            with Session(session.location, self._patience) as probe:
                self._beat(lambda: probe.greet(self._patience))
        except CraneError as error:
            (session if session in self._excused else self).interrupt(str(error))


@contextmanager
def watched_session(location: Location) -> Iterator[Session]:
    """For use outside a move. A worker with no app ends when it hears nothing for some seconds,
    and on a busy machine one build takes longer than that."""
    with Session(location) as session, Watchdog(None, START_SECONDS) as watchdog:
        watchdog.watch(session)
        yield session
