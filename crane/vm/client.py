"""The host's end of the conversation with Crane in the guest."""

import json
import os
import shlex
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from crane.base.errors import CraneError, printable
from crane.migrator.report import Listener, Progress
from crane.vm import protocol
from crane.vm.hypervisor import Limits
from crane.vm.protocol import GuestApp
from crane.vm.shell import Shell
from crane.wire import rpc
from crane.wire.address import Host, Target

PROGRESS_SECONDS = 1.0


class Moved(NamedTuple):
    report: dict[str, Any]
    """As `crane migrate --json` gives it."""
    finished: float
    """On the guest's monotonic clock."""


class Guest:
    """Each call that gives a list of apps gives all of them, as they are afterwards."""

    def __init__(self, shell: Shell, crane: str, proxy: Host) -> None:
        self._shell, self._crane, self._proxy = shell, crane, str(proxy)
        self._session, self._serials = os.urandom(8).hex(), count()
        self._progress_file = ""

    def survey(self, *reaching: Host, patience: float = 0) -> list[GuestApp]:
        """Requires that those hosts let in each user who has an app to move."""
        hosts = list(map(str, reaching))
        return self._apps(
            self._guest().survey(proxy=self._proxy, reaching=hosts, patience=patience)
        )

    def divert(self, to: Host | None) -> list[GuestApp]:
        """Apps that start from now on go there, or wait."""
        return self._apps(self._guest().divert(proxy=self._proxy, to=str(to) if to else None))

    def reopen(self, device: str) -> list[GuestApp]:
        """Waits for the guest's driver to find its GPU, and lets apps start on it again."""
        return self._apps(self._guest().reopen(proxy=self._proxy, device=device))

    def move(
        self, app: GuestApp, to: Target | None, limits: Limits, listener: Listener | None
    ) -> Moved | None:
        """With nowhere to go, it is parked. None means that it has ended meanwhile."""
        moved = self._guest(self._watcher(listener)).move(
            folder=app.folder,
            name=app.name,
            limits=list(limits),
            to=str(to.host) if to else "",
            device=to.selector if to else "",
        )
        return Moved(**moved) if moved else None

    def _guest(self, meanwhile: Callable[[], None] = lambda: None) -> protocol.GuestInterface:
        return rpc.client(protocol.GuestInterface, partial(self._send, meanwhile=meanwhile))

    def _apps(self, result: dict[str, Any]) -> list[GuestApp]:
        self._progress_file = result["progress_file"]
        return [GuestApp(**app) for app in result["apps"]]

    def _watcher(self, listener: Listener | None) -> Callable[[], None]:
        """The agent gives a command's output only at its end, so progress goes through a file."""
        due = time.monotonic() + PROGRESS_SECONDS
        path = self._progress_file

        def look() -> None:
            nonlocal due
            if listener and time.monotonic() > due and path == shlex.quote(path):
                with suppress(CraneError, ValueError, TypeError):
                    text = self._shell.run(["cat", path], b"", lambda: None).stdout
                    listener(Progress(**json.loads(text)))
                due = time.monotonic() + PROGRESS_SECONDS

        return look

    def _send(self, op: str, arguments: dict[str, Any], meanwhile: Callable[[], None]) -> Any:
        request = {
            "version": protocol.VERSION,
            "session": self._session,
            "serial": next(self._serials),
            "op": op,
            "arguments": arguments,
        }
        command = [self._crane, *protocol.GUEST_ARGUMENTS]
        outcome = self._shell.run(command, json.dumps(request).encode(), meanwhile)
        try:
            # A login shell may have had something to say first.
            reply = json.loads(outcome.stdout.splitlines()[-1])
            version = reply["version"]
        except (IndexError, ValueError, TypeError, KeyError):
            last = outcome.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise CraneError(
                f"`{self._crane}` gave no answer in the guest: {printable(last) or 'not a word'}\n"
                "Install this version of Crane there, and give its path with --guest-crane."
            ) from None
        if version != protocol.VERSION:
            raise CraneError("the guest has another version of Crane. Install this one there.")
        return protocol.result_of(reply)
