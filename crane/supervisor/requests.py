"""What commands may ask of a supervisor."""

import time
from typing import TYPE_CHECKING, Any

from crane.apps import cordon
from crane.apps.location import Notice, Route
from crane.base.errors import CraneError
from crane.wire.address import LOCAL, Target
from crane.wire.transport import unix

if TYPE_CHECKING:
    from crane.supervisor.run import Supervisor
    from crane.supervisor.service import Service


class Requests:
    def __init__(self, supervisor: "Supervisor", service: "Service") -> None:
        self._supervisor, self._service = supervisor, service

    def worker(self, *, selector: str, settings: bytes = b"", priority: int = 0) -> bytes:
        return self._service.placer.look_at(Target(LOCAL, selector), settings, priority).encode()

    def settle(self) -> None:
        self._supervisor.workers.drop_spare()
        for process in self._service.processes():
            # One that was given a worker a moment ago is not listed yet.
            while process.location and not process.is_over and not unix.is_served(process.control):
                time.sleep(0.02)

    def drain(
        self, *, seconds: float | None, offers: list[str], staying: dict[str, int]
    ) -> dict[str, str]:
        # A supervisor that was stopped reads this late, and perhaps after the drain was undone.
        seconds = seconds if cordon.current() else None
        return {
            process.config.name: process.hear(Notice(here.worker, seconds, offers).among(staying))
            for process in self._service.processes()
            if (here := process.location) and here.host == "local"
            if here.route != Route.NONE or seconds is None
        }

    def allocations(self, *, wait: bool) -> list[tuple[str, str]]:
        placer = self._service.placer
        if wait:
            placer.choose("")
        return [(str(member), str(host)) for member, host in placer.allocations()]

    def recover(
        self, *, name: str, to: str, device: str, allows_divergence: bool, force: bool
    ) -> dict[str, Any]:
        from dataclasses import asdict

        from crane.migrator.options import Options

        for process in self._service.processes():
            if process.config.name == name:
                options = Options(force=force, allows_divergence=allows_divergence)
                return asdict(process.recover(Target.parse(to) if to else None, device, options))
        raise CraneError(f"{name} has ended.")

    def checkpoint(self, *, folder: str, criu: str, leave_running: bool) -> dict[str, Any]:
        return self._supervisor.checkpoint(folder, criu, leave_running)
