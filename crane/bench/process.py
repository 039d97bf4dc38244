"""A child process that is talked to in lines, and that takes its descendants with it."""

import os
import shlex
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO, NoReturn

import psutil

from crane.base.errors import CraneError

TIME_LIMIT = 600.0


class Failed(CraneError):
    def __init__(self, command: Sequence[str], status: int | None, last_words: str) -> None:
        """With no status, it was ended because it took too long."""
        self.status, self.last_words = status, last_words
        self.how = "it took too long" if status is None else f"it ended with status {status}"
        super().__init__(f"`{shlex.join(command)}` failed: {self.how}\n{last_words}".rstrip())


class Process:
    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        stdin: int = subprocess.PIPE,
        stdout: int | IO[str] = subprocess.PIPE,
    ) -> None:
        self._command = command
        self._overdue = False
        self._errors = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        try:
            # In a session of its own, Ctrl-C reaches only us, and we end it in good order.
            self._child = subprocess.Popen(
                command,
                env=environment,
                stdin=stdin,
                stdout=stdout,
                stderr=self._errors,
                errors="replace",
                start_new_session=True,
            )
        except OSError as error:
            self._errors.close()
            raise CraneError(f"cannot start {command[0]}: {error.strerror}") from error
        self.pid = self._child.pid

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        for stream in (self._child.stdin, self._child.stdout, self._errors):
            if stream:
                stream.close()

    def read_line(self, time_limit: float = TIME_LIMIT) -> str:
        assert self._child.stdout
        with self._limited_to(time_limit):
            line: str = self._child.stdout.readline()
            if not line:
                self._child.wait()
                self._fail()
        return line.rstrip("\n")

    def lines(self, time_limit: float) -> Iterator[str]:
        """All its output, until a good end. The limit is for each line."""
        assert self._child.stdout
        while True:
            with self._limited_to(time_limit):
                line: str = self._child.stdout.readline()
            if not line:
                return self.wait(time_limit)
            yield line.rstrip("\n")

    def write_line(self, text: str = "") -> None:
        """If it has ended, the next read says how."""
        assert self._child.stdin
        with suppress(BrokenPipeError):
            os.write(self._child.stdin.fileno(), f"{text}\n".encode())

    def close_input(self) -> None:
        assert self._child.stdin
        self._child.stdin.close()

    def wait(self, time_limit: float = TIME_LIMIT) -> None:
        """Wait for the end, and raise unless it was a good one."""
        with self._limited_to(time_limit):
            if self._child.wait() != 0:
                self._fail()

    def family(self) -> list[psutil.Process]:
        """This process and its descendants, so long as it runs."""
        # Once it has been reaped, its pid may be someone else's.
        if self._child.returncode is None:
            with suppress(psutil.NoSuchProcess):
                root = psutil.Process(self.pid)
                return [root, *root.children(recursive=True)]
        return []

    def kill(self) -> list[int]:
        """Kill the whole family, as a power cut would, and give the pids."""
        family = self._kill_family()
        self._child.wait()
        return [member.pid for member in family]

    def _kill_family(self) -> list[psutil.Process]:
        # Stopped first, or a daemon could make a worker after we have listed them.
        for root in self.family()[:1]:
            with suppress(psutil.NoSuchProcess):
                root.suspend()
        family = self.family()
        for member in reversed(family):
            with suppress(psutil.NoSuchProcess):
                member.kill()
        return family

    @contextmanager
    def _limited_to(self, seconds: float) -> Iterator[None]:
        # Popen's own timeout polls, which would add up to 50 ms to the times that we take.
        def give_up() -> None:
            self._overdue = True
            self._kill_family()

        timer = threading.Timer(seconds, give_up)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def _fail(self) -> NoReturn:
        self._errors.seek(0)
        last_words = "".join(self._errors.readlines()[-12:]).rstrip()
        raise Failed(self._command, None if self._overdue else self._child.returncode, last_words)
