"""The keeper's life. The app waits for all that precedes its start, so little is imported here."""

import signal
import socket
import threading

from crane import child
from crane.keeper import names
from crane.keeper.local import LocalWorkers
from crane.keeper.plan import Plan
from crane.proxy import drivers
from crane.wire import paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crane.keeper.service import Service
    from crane.wire.codec import Message


class Keeper:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.libraries = drivers.libraries()
        self.workers = LocalWorkers(self.libraries)
        self.name, self._listener = names.claim(plan.name, plan.command[0])
        self.path = f"{paths.runtime('keepers')}/{self.name}"
        self._service: Service | None = None
        self._loading = threading.Lock()

    def _get_service(self) -> "Service":
        with self._loading:
            if not self._service:
                from crane.keeper.service import Service

                self._service = Service(self)
            return self._service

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
        if not plan.is_local or plan.is_pooled or plan.profile:
            self._get_service().prepare()

    def _close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        paths.remove(self.path)
        self.workers.close(app_has_ended=not self._service or self._service.close())

    def _start(self) -> int:
        """Returns the pid of the child that ends when the app does."""
        plan, mask = self.plan, child.hold_signals()
        variables = child.environment(self.path, self.libraries, plan.direct)
        pid = child.start(plan.command, variables, mask)
        self._begin_serving()
        return pid

    def _begin_serving(self) -> None:
        if self.plan.is_local and not self.plan.direct:
            self.workers.prepare()
        threading.Thread(target=self._accept, daemon=True).start()

    def _pass_on(self, pid: int, number: int, from_terminal: bool) -> None:
        # A terminal has signalled the whole group already.
        if not from_terminal:
            child.signal_if_there(pid, number)

    def run(self) -> int:
        """Returns the app's wait status."""
        try:
            self._prepare()
            pid = self._start()
            while (status := child.next_event(pid, self._pass_on)) is None:
                self.workers.reap()
            return status
        finally:
            self._close()

    def stand_in(self, connection: socket.socket, enrolment: "Message") -> None:
        """Keeps a process that is running already, until it ends. All signals are blocked."""

        def reap() -> None:
            while signal.sigwait([signal.SIGCHLD]):
                self.workers.reap()

        try:
            child.hold_signals()
            self._prepare()
            for task in (self._accept, reap):
                threading.Thread(target=task, daemon=True).start()
            self._get_service().admit(connection, enrolment).join()
        finally:
            self._close()
