"""The supervisor's life. The app waits for all before its start, so this imports little."""

import os
import signal
import socket
import threading
import time

from crane import child
from crane.apps import cordon
from crane.base import paths
from crane.base.errors import CraneError
from crane.proxy.settings import Settings
from crane.supervisor import names, signals
from crane.supervisor.local import LocalWorkers
from crane.supervisor.plan import Plan

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from crane.apps.location import LaunchConfig, Location
    from crane.supervisor.process import ManagedProcess
    from crane.supervisor.service import Service
    from crane.wire.codec import Message


class Supervisor:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.started_at = plan, time.time()
        self.workers = LocalWorkers(Settings.own())
        self.libraries = self.workers.settings.libraries
        self.name, self._listener = names.claim(plan.name, plan.command[0])
        self.path = f"{paths.runtime('keepers')}/{self.name}"
        paths.keep_runtime()
        self._service: Service | None = None
        self._loading = threading.Lock()
        self._witness: signals.Witness | None = None
        self._asked_to_stop = 0

    def _get_service(self) -> "Service":
        with self._loading:
            if not self._service:
                from crane.supervisor.service import Service

                self._service = Service(self)
            return self._service

    def checkpoint(self, folder: str, criu: str, leave_running: bool) -> "dict[str, Any]":
        raise CraneError(
            f"{self.name} cannot be checkpointed, since it was not started with "
            "`crane run --checkpointable`. `crane suspend` still frees its device."
        )

    def readmit(
        self, before: "LaunchConfig", make: "Callable[[str], ManagedProcess]"
    ) -> "tuple[ManagedProcess, Location]":
        """Takes back a process that was detached for a checkpoint."""
        raise CraneError("another app has taken its name.")

    def _accept(self) -> None:
        service = self._get_service()
        while True:
            try:
                connection = self._listener.accept()[0]
            except OSError:
                return
            service.admit(connection)

    def _prepare(self) -> None:
        plan = self.plan
        if plan.start and plan.is_local:
            self.workers.check_selector(plan.start.selector)
        is_plain = plan.is_local and not (plan.is_pooled or plan.waits or cordon.current())
        if not is_plain or plan.profile or plan.protection.standby:
            self._get_service().prepare()

    def _close(self) -> None:
        if self._witness:
            self._witness.close()
        self._listener.shutdown(socket.SHUT_RDWR)
        paths.remove(self.path)
        self.workers.close(app_has_ended=not self._service or self._service.close())

    def _start(self) -> int:
        """Returns the pid of the child that ends when the app does."""
        plan, mask = self.plan, signals.hold()
        variables = child.environment(self.path, self.libraries, plan.options)
        pid = child.start(plan.command, variables, mask)
        self._begin_serving()
        return pid

    def _begin_serving(self) -> None:
        # Just after the app, so that the two have been sent the same signals.
        self._witness = signals.Witness()
        if self.plan.is_local and not self.plan.direct:
            self.workers.prepare()
        threading.Thread(target=self._accept, daemon=True).start()

    def _pass_on(self, pid: int, sent: signals.Signal) -> None:
        if sent.number in (*signals.STOPS, signal.SIGCONT):
            self._asked_to_stop = sent.number if sent.number in signals.STOPS else 0
        if not sent.to_group:
            sent.send(pid)
        # An app that makes itself a group's leader would have stayed in this one, had it led it.
        elif os.getpgid(pid) == pid and os.getpgrp() == os.getpid():
            sent.send(-pid)

    def _follow_stop(self, pid: int) -> None:
        """A shell sees only us. Whoever stops the app by its own pid will continue it that way."""
        if not (number := signals.is_stopped(pid)):
            return
        if self._asked_to_stop or (number in signals.STOPS and signals.is_in_foreground()):
            signals.stop_self(self._asked_to_stop or number)

    def _await(self, pid: int) -> int:
        from crane.supervisor import strays

        assert self._witness
        threading.Thread(target=strays.watch, args=[pid], daemon=True).start()
        while True:
            if sent := self._witness.next_signal():
                self._pass_on(pid, sent)
                if sent.number == signal.SIGCONT:
                    self.workers.wake()
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                return status
            self.workers.reap()
            self._follow_stop(pid)

    def run(self) -> int:
        """Returns the app's wait status."""
        try:
            self._prepare()
            return self._await(self._start())
        finally:
            self._close()

    def adopt(self, connection: socket.socket, enrolment: "Message") -> None:
        """Keeps a process that is running already, until it ends. All signals are blocked."""

        def reap() -> None:
            while signal.sigwait([signal.SIGCHLD]):
                self.workers.reap()

        try:
            signals.hold()
            self._prepare()
            for task in (self._accept, reap):
                threading.Thread(target=task, daemon=True).start()
            self._get_service().admit(connection, enrolment).join()
        finally:
            self._close()
