"""The job's OpenCL processes while a checkpoint has them detached, and their way back."""

import os
import shutil
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from crane.apps import registry
from crane.apps.control import AppGone, Control, State, Status
from crane.apps.location import LaunchConfig, Location, Route
from crane.base.errors import CraneError
from crane.base.log import say
from crane.criu.manifest import Manifest
from crane.criu.store import snapshot_in
from crane.criu.tree import Tree
from crane.migrator import suspend, workers
from crane.migrator.options import Options
from crane.scheduler import placement
from crane.scheduler.pools.pool import Member
from crane.supervisor.process import ManagedProcess
from crane.supervisor.service import Service
from crane.wire.address import Target
from crane.wire.codec import Message

PATIENCE_SECONDS = 60


@dataclass
class _Detached:
    name: str
    location: Location
    goes_to: Target | None
    """None if it was suspended anyway."""
    resume_targets: Sequence[Member] | None = None
    pid: int = 0
    """Not known after a restore."""
    process: ManagedProcess | None = None

    @property
    def is_back(self) -> bool:
        return bool(self.process and (app := registry.look_up(self.name)) and app.status)


def _wait_for(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise CraneError(f"{what} within {PATIENCE_SECONDS} s. If it is stopped, continue it.")
        time.sleep(0.01)


def _status(name: str) -> Status | None:
    """None if it has ended."""
    try:
        return registry.require(name).status
    except AppGone:
        return None


class Detachment:
    """Until a process has a device again, its snapshot is the only copy of its state."""

    def __init__(self, service: Service, tree: Tree) -> None:
        self._service, self._tree = service, tree
        self._detached: dict[bytes, _Detached] = {}

    def expect(self, manifest: Manifest, generation: Path, run: str) -> None:
        """Those of a checkpoint that is being restored, under the new job's name."""
        start = Target.parse(self._service.placer.targets()[0])
        for app in manifest.apps:
            snapshot = str(snapshot_in(generation, app["identity"]))
            location = Location(str(start.host), Route.NONE, snapshot, app["token"], kept=True)
            name = run + app["name"].removeprefix(manifest.name)
            self._detached[bytes.fromhex(app["identity"])] = _Detached(name, location, start)
        self._service.reserve([each.name for each in self._detached.values()])

    def readmit(
        self, before: LaunchConfig, make: Callable[[str], ManagedProcess]
    ) -> tuple[ManagedProcess, Location]:
        if not (detached := self._detached.get(before.identity)):
            raise CraneError("this process is not of this job.")
        process = make(detached.name)
        process.hold()
        detached.process = process
        return process, detached.location

    def require_all_present(self) -> None:
        for detached in list(self._detached.values()):
            raise CraneError(
                f"{detached.name} is not back from the last. If it is stopped, continue it."
            )

    def detach_all(self, generation: Path) -> list[dict[str, str]]:
        """Returns what the manifest says of each."""
        saved = []
        # A process may make its first OpenCL call at any time.
        while processes := [
            process for process in self._service.processes() if not process.is_over
        ]:
            saved += [app for process in processes if (app := self._detach(process, generation))]
        return saved

    def _detach(self, process: ManagedProcess, generation: Path) -> dict[str, str] | None:
        name, identity = process.config.name, process.config.identity
        resume_targets = process.hold()
        _wait_for(lambda: process.is_over or registry.look_up(name), f"{name} did not get a device")
        _wait_for(
            lambda: not (now := _status(name)) or now.state not in (State.MOVING, State.PAUSED),
            f"{name} did not finish its move",
        )
        if not (before := _status(name)):
            return None
        if not self._tree.has(before.pid):
            raise CraneError(
                f"{name} (pid {before.pid}) has outlived its parent, so CRIU would leave it out. "
                "Have the job wait for what it starts."
            )
        detached = self._detached[identity] = _Detached(
            name, before.location, None, resume_targets, before.pid, process
        )
        self._save(detached, before, snapshot_in(generation, identity.hex()))
        with Control(process.control) as control:
            control.begin_move()
            control.call(Message("detach", wake=self._tree.hold_shims()))
            # The shim acts only once this connection has closed.
            process.expect_detach()
            detached.process = None
        _wait_for(
            lambda: process not in self._service.processes(), f"{name} did not close its sockets"
        )
        return {"name": name, "identity": identity.hex(), "token": detached.location.worker}

    @staticmethod
    def _save(detached: _Detached, before: Status, snapshot: Path) -> None:
        if before.state == State.SUSPENDED:
            shutil.copyfile(before.location.address, snapshot)
            with snapshot.open("rb") as copy:
                os.fsync(copy)
            return
        detached.location = Location(before.location.host, Route.NONE, str(snapshot), "", kept=True)
        detached.goes_to = before.location.target
        suspend.suspend(detached.name, snapshot, kept=True)
        status = registry.require(detached.name).status
        assert status
        detached.location = status.location

    def _has_ended(self, detached: _Detached) -> bool:
        return not (self._tree.has(detached.pid) if detached.pid else self._tree.is_alive())

    def _await(self, detached: _Detached) -> None:
        _wait_for(
            lambda: detached.is_back or self._has_ended(detached),
            f"{detached.name} did not come back",
        )

    def _resume(self, detached: _Detached, may_choose: bool) -> None:
        status = _status(detached.name)
        if not detached.goes_to or not status or status.state != State.SUSPENDED:
            return
        try:
            suspend.resume(detached.name, detached.goes_to)
        except CraneError as error:
            if isinstance(error, AppGone) or not may_choose:
                raise
            placement.place_app(detached.name, Options())

    def bring_back(self, insist: bool) -> None:
        """Without `insist`, one that gets no device stays suspended until it does."""
        self._tree.release_shims()
        for identity, detached in list(self._detached.items()):
            try:
                self._await(detached)
                self._resume(detached, insist and bool(self._service.placer.pool.targets))
            except AppGone:
                pass
            except CraneError as error:
                if insist:
                    raise
                say(f"{error} It resumes by itself when it can.")
                detached.resume_targets = (
                    [Member(detached.goes_to)] if detached.goes_to else detached.resume_targets
                )
            if detached.is_back or self._has_ended(detached):
                self._hand_over(identity)
            else:
                threading.Thread(target=self._hand_over, args=[identity], daemon=True).start()
        for process in self._service.processes():
            if not any(process is detached.process for detached in list(self._detached.values())):
                process.release()

    def _hand_over(self, identity: bytes) -> None:
        """To its controller, however long it takes to come back."""
        detached = self._detached[identity]
        while not detached.is_back and not self._has_ended(detached):
            time.sleep(0.5)
        if detached.process:
            detached.process.release(detached.resume_targets)
        del self._detached[identity]

    def whereabouts(self) -> str:
        """What the job is seen to be doing, to follow an error."""
        if not self._tree.is_alive():
            return ""
        if self._tree.is_stopped():
            return "The job is stopped."
        if missing := [each.name for each in list(self._detached.values())]:
            return f"The job is waiting for {', '.join(missing)} to get a device back."
        names = [
            process.config.name for process in self._service.processes() if not process.is_over
        ]
        # One that has yet to get its first device has no socket, and would seem to have ended.
        if listed := list(filter(registry.look_up, names)):
            return registry.whereabouts(*listed)
        return "The job is still running."

    def folders_in_use(self) -> list[Path]:
        locations = [each.location for each in list(self._detached.values())]
        locations += [process.location for process in self._service.processes() if process.location]
        return [Path(location.address).parent for location in locations if location.kept]

    def abandon(self) -> None:
        """The job has been ended, and those snapshots that are not the checkpoint's can go."""
        for detached in self._detached.values():
            workers.vacate(detached.location, 0)
        self._detached = {}
