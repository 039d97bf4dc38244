"""The keeper of a checkpointable job.

At a checkpoint each process that uses OpenCL is suspended into the checkpoint's folder, and its
shim closes its sockets. CRIU then finds an ordinary job. Afterwards, here or after a restore, each
shim enrols again and is resumed.
"""

import os
import shlex
import shutil
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from crane import child
from crane.criu import engine
from crane.criu.store import Manifest, Store, snapshot_in
from crane.criu.tree import Tree
from crane.errors import CraneError
from crane.keeper.plan import Plan
from crane.keeper.run import Keeper
from crane.keeper.ward import Ward
from crane.log import debug, say
from crane.migrator import apps, placement, suspension, workers
from crane.migrator.control import AppGone, Control, Status
from crane.migrator.move import Options
from crane.migrator.pools.pool import Member
from crane.wire.address import Target
from crane.wire.codec import Message
from crane.wire.place import Origin, Place

CHECKPOINTED = 75
"""The exit status of a job that a checkpoint has ended: EX_TEMPFAIL."""
PATIENCE_SECONDS = 120


class Schedule(NamedTuple):
    folder: str | None = None
    seconds: float | None = None
    signal: int | None = None


@dataclass
class _Absentee:
    """A process whose shim is detached."""

    name: str
    place: Place
    goes_to: Target | None
    """None if it was suspended anyway."""
    refuge: Sequence[Member] | None = None
    ward: Ward | None = None


def _wait_for(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise CraneError(f"{what} within {PATIENCE_SECONDS} s. If it is stopped, continue it.")
        time.sleep(0.01)


def _settled_status(name: str) -> Status | None:
    """None if it has ended."""

    def look() -> Status | None:
        return apps.require(name).status if apps.look_up(name) else None

    _wait_for(
        lambda: not (now := look()) or now.state not in ("moving", "paused"),
        f"{name} did not settle",
    )
    return look()


class CheckpointingKeeper(Keeper):
    def __init__(self, plan: Plan, schedule: Schedule, restored: Store | None = None) -> None:
        self._schedule, self._restored = schedule, restored
        self._restoring = ExitStack()
        self._manifest = None
        if restored:
            self._restoring.enter_context(restored.locked(writing=False))
            self._manifest = restored.read()
            plan = plan._replace(command=[self._manifest.name])
        self._job = self._manifest.job if self._manifest else os.urandom(8).hex()
        self._check_schedule()
        super().__init__(plan)
        self._tree = Tree(self.path, self._manifest)
        self._lock = threading.Lock()
        self._absentees: dict[bytes, _Absentee] = {}
        self._ended_in: Path | None = None

    def _check_schedule(self) -> None:
        if self._schedule.folder:
            engine.find()
            store = Store(self._schedule.folder)
            if not store.folder.is_dir():
                with store.locked(writing=True):
                    pass
            store.check_is_free_for(self._job)

    def run(self) -> int:
        status = super().run()
        if not self._ended_in:
            return status
        folder = shlex.quote(str(self._ended_in))
        say(f"{self.name} is saved, and has ended. To continue it: crane restore {folder}")
        return CHECKPOINTED << 8

    def _close(self) -> None:
        with self._lock:
            self._tree.close()
        super()._close()

    def _start(self) -> int:
        service = self._get_service()
        service.requests["checkpoint"] = self.checkpoint
        service.returning = self._readmit
        mask = child.hold_signals()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTIN])
        if self._manifest and self._restored:
            with self._lock, self._restoring:
                pid = self._restore(self._manifest, self._restored.verify(self._manifest))
        else:
            variables = child.environment(self.path, self.libraries, direct=False)
            pid = self._tree.start(self.plan.command, variables, mask)
            self._begin_serving()
        if self._schedule.seconds:
            threading.Thread(target=self._keep_schedule, daemon=True).start()
        return pid

    def _pass_on(self, pid: int, number: int, from_terminal: bool) -> None:
        """The job has a session of its own, which the terminal's signals do not reach."""
        if number == self._schedule.signal:
            threading.Thread(target=self._save, args=[False], daemon=True).start()
        elif self._tree.pid > 0:
            child.signal_if_there(-self._tree.pid if from_terminal else self._tree.pid, number)

    def _keep_schedule(self) -> None:
        while self._schedule.seconds:
            time.sleep(self._schedule.seconds)
            self._save(leave_running=True)

    def _save(self, leave_running: bool) -> None:
        try:
            debug(self.checkpoint(str(self._schedule.folder), engine.find(), leave_running))
        except CraneError as error:
            if not self._ended_in:
                say(error)

    def _restore(self, manifest: Manifest, generation: Path) -> int:
        start = Target.parse(self._get_service().sites.targets()[0])
        for app in manifest.apps:
            snapshot = str(snapshot_in(generation, app["identity"]))
            place = Place(str(start.host), "none", snapshot, app["token"], kept=True)
            name = self.name + app["name"].removeprefix(manifest.name)
            self._absentees[bytes.fromhex(app["identity"])] = _Absentee(name, place, start)
        self._get_service().reserve([each.name for each in self._absentees.values()])
        pid = self._tree.restore(manifest, generation)
        self._begin_serving()
        try:
            self._bring_back(insist=True)
        except CraneError as error:
            self._tree.signal_all(signal.SIGKILL)
            os.waitpid(pid, 0)
            error.args = (
                f"cannot restore {self.name}: {error.cause or error}\nThe checkpoint is unchanged.",
            )
            raise
        return pid

    def _readmit(self, before: Origin, make: Callable[[str], Ward]) -> tuple[Ward, Place]:
        if not (absentee := self._absentees.get(before.identity)):
            raise CraneError("this process is not of this job.")
        absentee.ward = ward = make(absentee.name)
        ward.hold()
        return ward, absentee.place

    def _detach(self, ward: Ward, generation: Path) -> dict[str, str] | None:
        name, identity = ward.origin.name, ward.origin.identity
        refuge = ward.hold()
        _wait_for(lambda: ward.is_over or apps.look_up(name), f"{name} did not get a device")
        if not (before := _settled_status(name)):
            return None
        snapshot = snapshot_in(generation, identity.hex())
        if before.state == "suspended":
            absentee = _Absentee(name, before.place, None, refuge)
            shutil.copyfile(before.place.address, snapshot)
            with snapshot.open("rb") as copy:
                os.fsync(copy)
        else:
            suspension.suspend(name, snapshot, kept=True)
            now = apps.require(name).status
            assert now
            absentee = _Absentee(name, now.place, before.place.target)
        absentee.ward = ward
        self._absentees[identity] = absentee
        with Control(ward.control) as control:
            control.begin_move()
            ward.is_detaching = True
            control.call(Message("detach", wake=self._tree.hold_shims()))
        absentee.ward = None
        _wait_for(
            lambda: ward not in self._get_service().wards(), f"{name} did not close its sockets"
        )
        return {"name": name, "identity": identity.hex(), "token": absentee.place.worker}

    def _await_return(self, absentee: _Absentee) -> None:
        _wait_for(
            lambda: (absentee.ward and apps.look_up(absentee.name)) or not self._tree.is_alive(),
            f"{absentee.name} did not come back",
        )

    def _resume(self, absentee: _Absentee) -> None:
        try:
            suspension.resume(absentee.name, absentee.goes_to)
        except CraneError as error:
            if isinstance(error, AppGone) or not self.plan.is_pooled:
                raise
            placement.place(absentee.name, Options())

    def _bring_back(self, insist: bool) -> None:
        """Without `insist`, one that gets no device stays suspended until it does."""
        self._tree.release_shims()
        for absentee in self._absentees.values():
            try:
                self._await_return(absentee)
                if absentee.goes_to:
                    self._resume(absentee)
            except AppGone:
                continue
            except CraneError as error:
                if insist:
                    raise
                say(f"{error} It resumes by itself when it can.")
                absentee.refuge = (
                    [Member(absentee.goes_to)] if absentee.goes_to else absentee.refuge
                )
            if absentee.ward:
                absentee.ward.release(absentee.refuge)
        self._absentees = {}

    def _take(self, store: Store, generation: Path, criu: str, leave_running: bool) -> None:
        service, tree = self._get_service(), self._tree
        saved = []
        # A process may make its first OpenCL call at any time.
        while wards := [ward for ward in service.wards() if not ward.is_over]:
            saved += [app for ward in wards if (app := self._detach(ward, generation))]
        tree.dump(criu, generation, stop=not leave_running)
        try:
            where = tree.own_pid, str(tree.mailbox), tree.libraries, tree.streams.names
            store.publish(Manifest(self._job, self.name, *where, saved, generation.name))
        except BaseException:
            if not leave_running:
                tree.signal_all(signal.SIGCONT)
            raise

    def _recover(self, store: Store) -> None:
        self._bring_back(insist=False)
        wards = self._get_service().wards()
        for ward in wards:
            ward.release()
        suspended = (app.status for ward in wards if (app := apps.look_up(ward.origin.name)))
        store.prune(
            [Path(each.place.address).parent for each in suspended if each and each.place.kept]
        )

    def checkpoint(self, folder: str, criu: str, leave_running: bool) -> dict[str, Any]:
        store, started = Store(folder), time.monotonic()
        try:
            with self._lock, store.locked(writing=True):
                if not self._tree.is_alive():
                    raise CraneError("it has ended.")
                generation = store.begin(self._job)
                try:
                    self._take(store, generation, criu, leave_running)
                    size = sum(path.stat().st_size for path in generation.iterdir())
                    if not leave_running:
                        self._ended_in = store.folder
                        self._tree.signal_all(signal.SIGKILL)
                finally:
                    if self._ended_in:
                        store.prune(())
                        for absentee in self._absentees.values():
                            workers.vacate(absentee.place, 0)
                    else:
                        self._recover(store)
        except (CraneError, OSError) as error:
            cause = (error.cause or error) if isinstance(error, CraneError) else f"{error}."
            afterword = "\nThe job is still running." * self._tree.is_alive()
            raise CraneError(f"cannot checkpoint {self.name}: {cause}{afterword}") from error
        total_ms = round((time.monotonic() - started) * 1e3, 3)
        return {"folder": str(store.folder), "bytes": size, "total_ms": total_ms}
