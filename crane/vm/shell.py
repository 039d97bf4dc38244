"""Two ways to run a command in the guest: through its agent, or through a prefix such as ssh."""

import base64
import subprocess
import tempfile
import time
from collections.abc import Callable
from typing import NamedTuple, Protocol

from crane.base.errors import CraneError
from crane.vm.hypervisor import POLL_SECONDS, Hypervisor


class Outcome(NamedTuple):
    stdout: bytes
    stderr: bytes


class Shell(Protocol):
    def run(self, command: list[str], stdin: bytes, meanwhile: Callable[[], None]) -> Outcome:
        """After Ctrl-C, the command may run on in the guest."""


def _wait_until(done: Callable[[], bool], meanwhile: Callable[[], None]) -> None:
    delay = 0.01
    while not done():
        meanwhile()
        time.sleep(delay)
        delay = min(delay * 2, POLL_SECONDS)


class AgentShell:
    def __init__(self, hypervisor: Hypervisor) -> None:
        self._ask = hypervisor.ask_agent

    def run(self, command: list[str], stdin: bytes, meanwhile: Callable[[], None]) -> Outcome:
        request = {"path": command[0], "arg": command[1:], "capture-output": True}
        if stdin:
            request["input-data"] = base64.b64encode(stdin).decode()
        try:
            process = self._ask("guest-exec", request)
        except CraneError as error:
            raise CraneError(
                f"{error}\nThe agent must allow guest-exec, and find {command[0]}: "
                "see --guest-crane, or use --guest-shell instead."
            ) from error
        status: dict[str, str] = {}

        def has_exited() -> bool:
            status.update(self._ask("guest-exec-status", process))
            return bool(status["exited"])

        _wait_until(has_exited, meanwhile)
        return Outcome(*(base64.b64decode(status.get(key, "")) for key in ("out-data", "err-data")))


class PrefixShell:
    """ssh joins its arguments for a shell and other prefixes do not, so none may need quoting."""

    def __init__(self, prefix: list[str]) -> None:
        self._prefix = prefix

    def run(self, command: list[str], stdin: bytes, meanwhile: Callable[[], None]) -> Outcome:
        with (
            tempfile.TemporaryFile() as given,
            tempfile.TemporaryFile() as stdout,
            tempfile.TemporaryFile() as stderr,
        ):
            given.write(stdin)
            given.seek(0)
            try:
                child = subprocess.Popen(
                    self._prefix + command, stdin=given, stdout=stdout, stderr=stderr
                )
            except OSError as error:
                raise CraneError(
                    f"cannot run {self._prefix[0]!r}: {error.strerror}. Check --guest-shell."
                ) from error
            with child:
                try:
                    _wait_until(lambda: child.poll() is not None, meanwhile)
                finally:
                    child.kill()
            stdout.seek(0)
            stderr.seek(0)
            return Outcome(stdout.read(), stderr.read())
