"""The supervisor of a checkpointable job.

At a checkpoint each process that uses OpenCL is suspended into the checkpoint's folder, and its
shim closes its sockets. CRIU then finds an ordinary job. Afterwards, here or after a restore, each
shim enrols again and is resumed.
"""

import os
import shlex
import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from crane.apps.location import LaunchConfig, Location
from crane.base.errors import CraneError
from crane.base.log import debug, say
from crane.criu import cpu, engine, outputs, trial
from crane.criu.manifest import Manifest
from crane.criu.store import Store
from crane.criu.tree import Tree
from crane.supervisor import signals
from crane.supervisor.detach import Detachment
from crane.supervisor.plan import Plan
from crane.supervisor.process import ManagedProcess
from crane.supervisor.run import Supervisor

CHECKPOINTED = 75
"""The exit status of a job that a checkpoint has ended: EX_TEMPFAIL."""


class Schedule(NamedTuple):
    folder: str | None = None
    seconds: float | None = None
    signal: int | None = None


class CheckpointingSupervisor(Supervisor):
    def __init__(
        self,
        plan: Plan,
        schedule: Schedule,
        restored: Store | None = None,
        truncate_logs: bool = False,
    ) -> None:
        self._schedule, self._restored, self._truncate_logs = schedule, restored, truncate_logs
        self._warned: set[str] = set()
        self._restoring = ExitStack()
        self._manifest = None
        if restored:
            self._restoring.enter_context(restored.locked(writing=False))
            self._manifest = restored.read()
            plan = plan._replace(command=[self._manifest.name])
        self._job = os.urandom(8).hex()
        self._check_schedule()
        super().__init__(plan)
        self._tree = Tree(self.path, self._manifest)
        self._lock = threading.Lock()
        self._detachment = Detachment(self._get_service(), self._tree)
        self._ended_in: Path | None = None

    def _check_schedule(self) -> None:
        if self._schedule.folder:
            trial.require_criu()
            store = Store(self._schedule.folder)
            if not store.folder.is_dir():
                with store.locked(writing=True):
                    pass
            store.check_is_free_for(self._job, self._manifest)
        elif not self._manifest:
            try:
                trial.require_criu()
            except CraneError as error:
                say(f"warning: {error}")

    def run(self) -> int:
        status = super().run()
        if not self._ended_in:
            return status
        folder = shlex.quote(str(self._ended_in))
        say(f"{self.name} is saved, and has ended. To continue it: crane restore {folder}")
        return CHECKPOINTED << 8

    def readmit(
        self, before: LaunchConfig, make: Callable[[str], ManagedProcess]
    ) -> tuple[ManagedProcess, Location]:
        return self._detachment.readmit(before, make)

    def _close(self) -> None:
        with self._lock:
            self._tree.close()
        super()._close()

    def _start(self) -> int:
        mask = signals.hold()
        if self._manifest and self._restored:
            with self._lock, self._restoring:
                pid = self._restore(self._manifest, self._restored.verify(self._manifest))
        else:
            pid = self._tree.start(self.plan.command, self.libraries, self.plan.options, mask)
            self._begin_serving()
        if self._schedule.seconds:
            threading.Thread(target=self._keep_schedule, daemon=True).start()
        return pid

    def _pass_on(self, pid: int, sent: signals.Signal) -> None:
        """The job has a session of its own, which signals to our group do not reach."""
        job = -self._tree.pid if sent.to_group else self._tree.pid
        if sent.number == self._schedule.signal:
            threading.Thread(target=self._save, args=[False], daemon=True).start()
        elif self._tree.pid <= 0:
            return
        elif sent.number in signals.STOPS and signals.has_default_action(abs(job), sent.number):
            # Its group is an orphaned one, in which the kernel discards these.
            sent._replace(number=signal.SIGSTOP).send(job)
            signals.stop_self(sent.number)
            sent._replace(number=signal.SIGCONT).send(job)
        else:
            sent.send(job)

    def _keep_schedule(self) -> None:
        while self._schedule.seconds:
            time.sleep(self._schedule.seconds)
            self._save(leave_running=True)

    def _save(self, leave_running: bool) -> None:
        try:
            folder = str(self._schedule.folder)
            debug(self.checkpoint(folder, engine.find(), leave_running, scheduled=True))
        except CraneError as error:
            if not self._ended_in:
                say(error)

    def _restore(self, manifest: Manifest, generation: Path) -> int:
        try:
            cpu.check(generation)
            outputs.prepare(generation, manifest.logs, self._truncate_logs)
        except CraneError as error:
            raise CraneError(f"cannot restore {self.name}: {error}") from error
        self._detachment.expect(manifest, generation, self.name)
        pid = self._tree.restore(manifest, generation)
        self._begin_serving()
        try:
            self._detachment.bring_back(insist=True)
        except CraneError as error:
            self._tree.signal_all(signal.SIGKILL)
            os.waitpid(pid, 0)
            cause = error.cause or error
            error.args = (f"cannot restore {self.name}: {cause}\nThe checkpoint is unchanged.",)
            raise
        return pid

    def _take(self, store: Store, generation: Path, criu: str, leave_running: bool) -> list[str]:
        """Returns its warnings."""
        tree, saved = self._tree, self._detachment.detach_all(generation)
        tree.dump(criu, generation, stop=not leave_running)
        try:
            where = tree.own_pid, str(tree.mailbox), tree.libraries, tree.streams.names
            written = outputs.find(generation)
            logs = outputs.log_checksums(written)
            store.publish(Manifest(self._job, self.name, *where, saved, generation.name, logs=logs))
        except BaseException:
            if not leave_running:
                tree.signal_all(signal.SIGCONT)
            raise
        if not leave_running:
            self._ended_in = store.folder
            tree.signal_all(signal.SIGKILL)
        return [output.warning for output in written]

    def _checkpoint(self, store: Store, criu: str, leave_running: bool) -> dict[str, Any]:
        if not self._tree.is_alive():
            raise CraneError("it has ended.")
        self._detachment.require_all_present()
        store.check_is_free_for(self._job, self._manifest)
        generation = store.begin()
        try:
            warnings = self._take(store, generation, criu, leave_running)
            size = sum(path.stat().st_size for path in generation.iterdir())
            return {"folder": str(store.folder), "bytes": size, "warnings": warnings}
        finally:
            if self._ended_in:
                self._detachment.abandon()
            else:
                self._detachment.bring_back(insist=False)
            store.prune(self._detachment.folders_in_use())

    def _warn_once(self, warnings: list[str]) -> None:
        for warning in warnings:
            if warning not in self._warned:
                say(f"warning: {warning}")
        self._warned.update(warnings)

    def checkpoint(
        self, folder: str, criu: str, leave_running: bool, scheduled: bool = False
    ) -> dict[str, Any]:
        store, started = Store(folder), time.monotonic()
        try:
            with self._lock, store.locked(writing=True):
                report = self._checkpoint(store, criu, leave_running)
                # Under the lock, or we might end with the job before it has been said.
                if scheduled:
                    self._warn_once(report["warnings"])
        except (CraneError, OSError) as error:
            cause = (error.cause or error) if isinstance(error, CraneError) else f"{error}."
            text = f"cannot checkpoint {self.name}: {cause}\n{self._detachment.whereabouts()}"
            raise CraneError(text.strip()) from error
        return report | {"total_ms": round((time.monotonic() - started) * 1e3, 3)}
