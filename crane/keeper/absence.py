"""The job's OpenCL processes while a checkpoint has them detached, and their way back."""

import os
import shutil
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from crane.criu.manifest import Manifest
from crane.criu.store import snapshot_in
from crane.criu.tree import Tree
from crane.errors import CraneError
from crane.keeper.service import Service
from crane.keeper.ward import Ward
from crane.log import say
from crane.migrator import apps, placement, suspension, workers
from crane.migrator.control import AppGone, Control, Status
from crane.migrator.move import Options
from crane.migrator.pools.pool import Member
from crane.wire.address import Target
from crane.wire.codec import Message
from crane.wire.place import Origin, Place

PATIENCE_SECONDS = 60


@dataclass
class _Absentee:
    name: str
    place: Place
    goes_to: Target | None
    """None if it was suspended anyway."""
    refuge: Sequence[Member] | None = None
    pid: int = 0
    """Not known after a restore."""
    ward: Ward | None = None

    @property
    def is_back(self) -> bool:
        return bool(self.ward and (app := apps.look_up(self.name)) and app.status)


def _wait_for(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise CraneError(f"{what} within {PATIENCE_SECONDS} s. If it is stopped, continue it.")
        time.sleep(0.01)


def _status(name: str) -> Status | None:
    """None if it has ended."""
    try:
        return apps.require(name).status
    except AppGone:
        return None


class Absence:
    """Until a process has a device again, its snapshot is the only copy of its state."""

    def __init__(self, service: Service, tree: Tree) -> None:
        self._service, self._tree = service, tree
        self._absent: dict[bytes, _Absentee] = {}
        service.returning = self._readmit

    def expect(self, manifest: Manifest, generation: Path, run: str) -> None:
        """Those of a checkpoint that is being restored, under the new job's name."""
        start = Target.parse(self._service.sites.targets()[0])
        for app in manifest.apps:
            snapshot = str(snapshot_in(generation, app["identity"]))
            place = Place(str(start.host), "none", snapshot, app["token"], kept=True)
            name = run + app["name"].removeprefix(manifest.name)
            self._absent[bytes.fromhex(app["identity"])] = _Absentee(name, place, start)
        self._service.reserve([each.name for each in self._absent.values()])

    def _readmit(self, before: Origin, make: Callable[[str], Ward]) -> tuple[Ward, Place]:
        if not (absentee := self._absent.get(before.identity)):
            raise CraneError("this process is not of this job.")
        ward = make(absentee.name)
        ward.hold()
        absentee.ward = ward
        return ward, absentee.place

    def require_all_present(self) -> None:
        for absentee in list(self._absent.values()):
            raise CraneError(
                f"{absentee.name} is not back from the last. If it is stopped, continue it."
            )

    def detach_all(self, generation: Path) -> list[dict[str, str]]:
        """Returns what the manifest says of each."""
        saved = []
        # A process may make its first OpenCL call at any time.
        while wards := [ward for ward in self._service.wards() if not ward.is_over]:
            saved += [app for ward in wards if (app := self._detach(ward, generation))]
        return saved

    def _detach(self, ward: Ward, generation: Path) -> dict[str, str] | None:
        name, identity = ward.origin.name, ward.origin.identity
        refuge = ward.hold()
        _wait_for(lambda: ward.is_over or apps.look_up(name), f"{name} did not get a device")
        _wait_for(
            lambda: not (now := _status(name)) or now.state not in ("moving", "paused"),
            f"{name} did not finish its move",
        )
        if not (before := _status(name)):
            return None
        if not self._tree.has(before.pid):
            raise CraneError(
                f"{name} (pid {before.pid}) has outlived its parent, so CRIU would leave it out. "
                "Have the job wait for what it starts."
            )
        absentee = self._absent[identity] = _Absentee(
            name, before.place, None, refuge, before.pid, ward
        )
        self._save(absentee, before, snapshot_in(generation, identity.hex()))
        with Control(ward.control) as control:
            control.begin_move()
            control.call(Message("detach", wake=self._tree.hold_shims()))
            # The shim acts only once this connection has closed.
            ward.is_detaching, absentee.ward = True, None
        _wait_for(lambda: ward not in self._service.wards(), f"{name} did not close its sockets")
        return {"name": name, "identity": identity.hex(), "token": absentee.place.worker}

    @staticmethod
    def _save(absentee: _Absentee, before: Status, snapshot: Path) -> None:
        if before.state == "suspended":
            shutil.copyfile(before.place.address, snapshot)
            with snapshot.open("rb") as copy:
                os.fsync(copy)
            return
        absentee.place = Place(before.place.host, "none", str(snapshot), "", kept=True)
        absentee.goes_to = before.place.target
        suspension.suspend(absentee.name, snapshot, kept=True)
        status = apps.require(absentee.name).status
        assert status
        absentee.place = status.place

    def _has_ended(self, absentee: _Absentee) -> bool:
        return not (self._tree.has(absentee.pid) if absentee.pid else self._tree.is_alive())

    def _await(self, absentee: _Absentee) -> None:
        _wait_for(
            lambda: absentee.is_back or self._has_ended(absentee),
            f"{absentee.name} did not come back",
        )

    def _resume(self, absentee: _Absentee, may_choose: bool) -> None:
        status = _status(absentee.name)
        if not absentee.goes_to or not status or status.state != "suspended":
            return
        try:
            suspension.resume(absentee.name, absentee.goes_to)
        except CraneError as error:
            if isinstance(error, AppGone) or not may_choose:
                raise
            placement.place(absentee.name, Options())

    def bring_back(self, insist: bool) -> None:
        """Without `insist`, one that gets no device stays suspended until it does."""
        self._tree.release_shims()
        for identity, absentee in list(self._absent.items()):
            try:
                self._await(absentee)
                self._resume(absentee, insist and bool(self._service.sites.pool.targets))
            except AppGone:
                pass
            except CraneError as error:
                if insist:
                    raise
                say(f"{error} It resumes by itself when it can.")
                absentee.refuge = (
                    [Member(absentee.goes_to)] if absentee.goes_to else absentee.refuge
                )
            if absentee.is_back or self._has_ended(absentee):
                self._hand_over(identity)
            else:
                threading.Thread(target=self._hand_over, args=[identity], daemon=True).start()
        for ward in self._service.wards():
            if not any(ward is absentee.ward for absentee in list(self._absent.values())):
                ward.release()

    def _hand_over(self, identity: bytes) -> None:
        """To its ward, however long it takes to come back."""
        absentee = self._absent[identity]
        while not absentee.is_back and not self._has_ended(absentee):
            time.sleep(0.5)
        if absentee.ward:
            absentee.ward.release(absentee.refuge)
        del self._absent[identity]

    def whereabouts(self) -> str:
        """What the job is seen to be doing, to follow an error."""
        if not self._tree.is_alive():
            return ""
        if self._tree.is_stopped():
            return "The job is stopped."
        if absent := [each.name for each in list(self._absent.values())]:
            return f"The job is waiting for {', '.join(absent)} to get a device back."
        names = [ward.origin.name for ward in self._service.wards() if not ward.is_over]
        # One that has yet to get its first device has no socket, and would seem to have ended.
        if listed := list(filter(apps.look_up, names)):
            return apps.whereabouts(*listed)
        return "The job is still running."

    def folders_in_use(self) -> list[Path]:
        places = [each.place for each in list(self._absent.values())]
        places += [ward.place for ward in self._service.wards() if ward.place]
        return [Path(place.address).parent for place in places if place.kept]

    def abandon(self) -> None:
        """The job has been ended, and those snapshots that are not the checkpoint's can go."""
        for absentee in self._absent.values():
            workers.vacate(absentee.place, 0)
        self._absent = {}
