"""Child processes: talking to them, waiting for them, and ending them."""

import contextlib
import ctypes
import json
import os
import re
import shlex
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

MIB = 1 << 20

PATIENCE = 120
"""Seconds after which a wait counts as a hang. No test passes because of how long a thing took."""

_PR_SET_CHILD_SUBREAPER = 36


def wait_until(condition, what, patience=PATIENCE):
    """Gives the first true value of `condition()`."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value


def adopt_orphans(adopt):
    """While this is on, all that a test starts stays among our descendants, where a leak shows."""
    assert ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(adopt), 0, 0, 0) == 0


def reap(processes):
    """Does init's job for those that we have adopted."""
    for process in processes:
        with contextlib.suppress(ChildProcessError):
            os.waitpid(process.pid, os.WNOHANG)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def command_line(process):
    try:
        return " ".join(process.cmdline())
    except psutil.Error:
        return ""


def memory(process, field):
    """Bytes in a field of /proc/PID/status, such as RssAnon or VmHWM."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(rf"^{field}:\s*(\d+) kB", status, re.MULTILINE)[1]) << 10


def descriptor_tables(process):
    """The process, and a thread that stands for the shim's private table if it has one."""
    for task in Path(f"/proc/{process.pid}/task").glob("*"):
        with contextlib.suppress(OSError, psutil.NoSuchProcess):
            if (task / "comm").read_text() == "crane-files\n":
                return [process, psutil.Process(int(task.name))]
    return [process]


def sockets(process):
    return [each for table in descriptor_tables(process) for each in table.net_connections()]


def kill(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    wait_until(lambda: not any(map(is_alive, processes)), "killed processes to end")


@dataclass(frozen=True)
class Result:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.succeeded().stdout)

    def succeeded(self):
        assert self.status == 0, self.stderr
        return self

    def failed(self, status, *patterns):
        """Requires this status, and one message from Crane in which every pattern is found."""
        assert self.status == status, self.stderr
        assert "Traceback" not in self.stderr
        assert len(re.findall(r"^crane: (?!warning)", self.stderr, re.MULTILINE)) == 1, self.stderr
        for pattern in patterns:
            assert re.search(pattern, self.stderr, re.IGNORECASE), f"no {pattern}: {self.stderr}"


class Process:
    """Its output goes to files, so that neither a full pipe nor a lingering child can block."""

    def __init__(self, command, env, log):
        self.command = [str(word) for word in command]
        self._stdout, self._stderr = log.with_suffix(".out"), log.with_suffix(".err")
        self._lines_read = 0
        with self._stdout.open("ab") as stdout, self._stderr.open("ab") as stderr:
            self._popen = subprocess.Popen(
                # A pytest that runs in the background would pass on an ignored SIGINT.
                ["env", "--default-signal", *self.command],
                env=env,
                cwd=log.parent,
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                bufsize=0,
                start_new_session=True,
            )
        self.pid = self._popen.pid
        self._handle = psutil.Process(self.pid)

    def __str__(self):
        return shlex.join(self.command)

    @property
    def stdout(self):
        return self._stdout.read_text(errors="replace")

    @property
    def stderr(self):
        return self._stderr.read_text(errors="replace")

    @property
    def running(self):
        return self._popen.poll() is None

    def family(self):
        """The process and its living descendants."""
        if not self.running:
            return []
        return list(filter(is_alive, [self._handle, *self._handle.children(recursive=True)]))

    def workers(self):
        return [child for child in self.family() if "crane.proxy.worker" in command_line(child)]

    def read_line(self):
        """The next line of stdout, or None once the process has ended without one."""

        def unread():
            return self.stdout.split("\n")[self._lines_read : -1]

        wait_until(lambda: not self.running or unread(), f"a line from {self}")
        if not (lines := unread()):
            return None
        self._lines_read += 1
        return lines[0]

    def expect_line(self, line):
        assert self.read_line() == line, self.stderr

    def write(self, text):
        self._popen.stdin.write(text.encode())

    def signal(self, number):
        self._popen.send_signal(number)

    def stops(self):
        """Waits until a signal stops the process or it ends, and says whether it stopped."""
        wait_until(
            lambda: not self.running or self._handle.status() == psutil.STATUS_STOPPED,
            f"{self} to stop",
        )
        return self.running

    def close_input(self):
        self._popen.stdin.close()

    def wait(self, patience=PATIENCE):
        """Closes stdin, which also lets a test program run through the rest of its stops."""
        self.close_input()
        wait_until(lambda: not self.running, f"{self} to end", patience)
        return Result(self._popen.returncode, self.stdout, self.stderr)

    def kill(self):
        """Kills its descendants too, as switching the machine off would."""
        if self.running:
            # Or it could start another worker between the listing and the kill.
            self._handle.suspend()
            self.stops()
            family = self.family()
            kill(family)
            reap(family[1:])
        self.wait()
