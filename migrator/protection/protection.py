"""All that a supervisor keeps for one process against the loss of its worker.

One lock covers a restore point, an update of the standby, and a recovery. A recovery or a drain
does not wait for a restore point: it cuts that one's session first.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from crane.api.messages import LIMITS
from crane.apps import registry
from crane.apps.capabilities import split_devices
from crane.apps.control import Control, Refusal, State, Status
from crane.apps.daemon import INQUIRY_SECONDS, daemon_at
from crane.apps.location import Claim, Location
from crane.apps.session import Session
from crane.base.errors import CraneError
from crane.migrator import faults
from crane.migrator.compat import programs
from crane.migrator.compat.fit import Fit, Origin
from crane.migrator.compat.history import History
from crane.migrator.compat.width import WidthCheck
from crane.migrator.context import QUIESCE_SECONDS
from crane.migrator.memory.scanner import Scanner
from crane.migrator.options import Options
from crane.migrator.preemption import is_draining, preempt
from crane.migrator.preflight import Preflight
from crane.migrator.protection import recovery
from crane.migrator.protection.capture import Abandoned, Capture
from crane.migrator.protection.restore_point import RestorePoint
from crane.migrator.records import Records
from crane.migrator.replica import Replica
from crane.migrator.report import Listener, Progress, Report
from crane.migrator.standby import Standby
from crane.migrator.watchdog import PATIENCE_SECONDS, Watchdog
from crane.wire.address import LOCAL, Host, Target
from crane.wire.codec import Message

MAX_DEATHS = 3
"""Of workers in a replay, on hosts that live on. By then a kernel is the likely cause."""
PROBE_AFTER = 60
"""Seconds. A job that is younger and tests no macro is spared a compiler's run."""
WARM_SECONDS = 5


class _Worker:
    """What is known of the app's present worker."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.learnt: dict[int, bytes] = {}
        self.learnt_builds: set[int] = set()
        self.scan_binaries: dict[int, bytes] = {}


class Protection:
    def __init__(self, name: str) -> None:
        self._name, self._path = name, registry.control_path(name)
        self._lock = threading.Lock()
        self._point = RestorePoint()
        self._key = os.urandom(LIMITS["scan_key_size"])
        self._records: Records | None = None
        self._worker = _Worker("")
        self._readable_builds: set[int] = set()
        self._session: Session | None = None
        self._quiesce_seconds = QUIESCE_SECONDS
        self._began, self._deaths = time.monotonic(), 0
        self.standby: Standby | None = None
        self.diverged_on: Target | None = None
        """The first device whose replay has differed, since the app's latest loss."""

    @contextmanager
    def _visit(self) -> Iterator[tuple[Status, Records]]:
        with self._lock, Control(self._path) as control:
            status = control.status()
            if status.state != State.RUNNING:
                raise Abandoned(f"it is {status.state}.")
            if status.location.worker != self._worker.name:
                self._worker = _Worker(status.location.worker)
                self.diverged_on, self._deaths = None, 0
            self._records = records = self._records or Records(control, 0)
            records.control = control
            if status.journal:
                # The word on the latest may not have got through, and a new mark would replace it.
                self._trim(records)
            records.refresh()
            yield status, records

    def _trim(self, records: Records) -> None:
        records.last_id = self._point.last_id
        records.control.call(Message("trim", number=self._point.number))

    @contextmanager
    def _open_source(self, status: Status) -> Iterator[Preflight]:
        with Session(status.location, PATIENCE_SECONDS) as session, Watchdog(None) as watchdog:
            self._session = session
            watchdog.watch(session)
            yield Preflight(session, status.config)

    def interrupt(self) -> None:
        """Gives up a restore point that is being taken."""
        if session := self._session:
            session.interrupt("the restore point was called off.")

    def _require_readable(self, records: Records) -> None:
        if builds := [each for each in records.builds() if each.id not in self._readable_builds]:
            seen = split_devices(records.control.answers())
            for build in builds:
                programs.check_state_is_readable(build, seen[build.device])
                self._readable_builds.add(build.id)

    def _unlearnt(self, records: Records) -> list[Message]:
        return [each for each in records.builds() if each.id not in self._worker.learnt_builds]

    def _learn(self, records: Records, source: Preflight) -> None:
        """What a move asks of its source, while there is one."""
        worker, builds = self._worker, self._unlearnt(records)
        history = History(split_devices(records.control.answers() | worker.learnt), records)
        history.runs_on(source)
        if programs.tested_macros(builds) or time.monotonic() > self._began + PROBE_AFTER:
            history.learn_macros(builds)
        worker.learnt |= history.answers()
        worker.learnt_builds.update(build.id for build in builds)

    def _replace_point(self, point: RestorePoint) -> None:
        self._point.close(successor=point)
        self._point = point

    def take_restore_point(self) -> float:
        """Returns the seconds that saving it took. If this raises, the one before still holds."""
        with self._visit() as (status, records), self._open_source(status) as source:
            if not source.devices[0].raw("FREEZES"):
                raise Abandoned("its worker is too old.")
            if not status.journal:  # The files are of no use, and the disk may be full.
                self._replace_point(RestorePoint())
            self._learn(records, source)
            self._readable_builds |= {each.id for each in records.builds()} & records.retired()
            self._require_readable(records)
            scanner = Scanner(records, source, self._key, True, self._worker.scan_binaries)
            capture = Capture(records, source, scanner, self._point)
            try:
                marked = capture.freeze(status, self._quiesce_seconds)
            except Refusal as refusal:
                self._quiesce_seconds *= 2 if refusal.reason == "deadline" else 1
                raise
            faults.reach("marked")
            self._require_readable(records)
            started = time.monotonic()
            self._replace_point(capture.save(self._name, marked))
            faults.reach("saved")
            self._trim(records)
            return time.monotonic() - started

    def _drop_standby(self) -> None:
        if standby := self.standby:
            self.standby = None
            standby.close()

    def update_standby(self, target: Target) -> None:
        """If this raises, there is none."""
        with self._visit() as (status, records):
            if self._unlearnt(records):
                with self._open_source(status) as source:
                    self._learn(records, source)
            if _is_at(status.location, target) or is_draining(target.host):
                self._drop_standby()
                return
            try:
                self._update_standby(target, status, records)
            except BaseException:
                self._drop_standby()
                raise

    def _update_standby(self, target: Target, status: Status, records: Records) -> None:
        claim = Claim(status.device_bytes if status.journal else 0)
        standby = self.standby = self.standby or Standby(target, status, claim)
        standby.session.greet(PATIENCE_SECONDS)
        changes = records.take_changes()
        if standby.loaded == self._point.number and not changes.made and not changes.freed:
            return
        seen = split_devices(records.control.answers() | self._worker.learnt)
        history = History(seen, records)
        history.loses_source()
        history.goes_to(standby.devices)
        replica = Replica(
            records,
            Preflight(standby.session, status.config, standby.devices),
            Fit(records, seen, standby.devices, history, Origin.RESTORE_POINT),
            WidthCheck(records, seen, standby.devices, force=False),
            history,
            standby.made,
        )
        recovery.load(self._point, standby.loaded, records, replica, standby.session)
        is_new, standby.loaded = not standby.loaded, self._point.number
        if is_new or any(record.op == "usage" for record in changes.made):
            replica.builder.warm(WARM_SECONDS)

    @contextmanager
    def lent_standby(self, patience: float) -> Iterator[Standby | None]:
        """For a move. None if it is still busy after so long."""
        self.interrupt()
        # A mark that is waiting for a long kernel gives way only to a move.
        with suppress(Refusal), Control(self._path) as control:
            control.begin_move()
        if not self._lock.acquire(timeout=patience):
            yield None
            return
        try:
            yield self.standby
        finally:
            self._drop_standby()
            self._lock.release()

    def recover(self, target: Target, options: Options, listener: Listener | None) -> Report:
        self.interrupt()
        with self._lock:
            standby = self.standby if self.standby and self.standby.target == target else None
            try:
                return self._recover(target, replace(options, standby=standby), listener)
            except recovery.Diverged:
                self.diverged_on = self.diverged_on or target
                raise
            except Refusal as refusal:
                if refusal.reason == "died" and _is_up(target.host):
                    self._count_death()
                raise
            finally:
                if standby:
                    self._drop_standby()

    def _recover(self, target: Target, options: Options, listener: Listener | None) -> Report:
        while True:
            status = registry.require(self._name).status
            is_known = status and status.location.worker == self._worker.name
            learnt = self._worker.learnt if is_known else {}
            try:
                report = recovery.recover(
                    self._name, self._point, learnt, target, options, listener
                )
            except Refusal as refusal:
                if refusal.reason != "moving":
                    raise
            else:
                self.diverged_on, self._deaths = None, 0
                return report
            preempt(self._name, "its worker has ended.")
            time.sleep(0.05)
            if listener:
                listener(Progress())

    def _count_death(self) -> None:
        self._deaths += 1
        if self._deaths >= MAX_DEATHS:
            reason = f"{MAX_DEATHS} more workers have ended in its replay. Check its kernels"
            with Control(self._path) as control:
                control.call(Message("unprotect", reason=reason))

    def close(self) -> None:
        self.interrupt()
        if standby := self.standby:
            standby.session.interrupt("the app has ended.")
        with self._lock:
            self._drop_standby()
            self._replace_point(RestorePoint())


def _is_up(host: Host) -> bool:
    with suppress(CraneError):
        return host == LOCAL or bool(daemon_at(host, INQUIRY_SECONDS).devices())
    return False


def _is_at(location: Location, target: Target) -> bool:
    return location.target.host == target.host and target.selector in ("", location.selector)
