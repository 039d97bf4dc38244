"""Passing the supervisor's signals on, so that the app gets each exactly once.

The two share a process group, as job control needs. So a signal that was sent to the group has
reached the app already, and one that was sent to the supervisor's pid has not.
"""

import os
import signal
import socket
import struct
from typing import NamedTuple

from crane.base import paths

STOPS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
"""Those of job control. SIGSTOP, like SIGKILL, cannot be caught and so is not passed on."""

_ALL = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_SI_QUEUE = -1
_INT = struct.Struct("i")


class Signal(NamedTuple):
    number: int
    to_group: bool
    value: int | None = None
    """What sigqueue() sent with it."""

    def send(self, pid: int) -> None:
        """A negative pid is a process group, as for kill()."""
        if self.value is not None and pid > 0:
            import ctypes

            ctypes.CDLL(None).sigqueue(pid, self.number, ctypes.c_ssize_t(self.value))
            return
        try:
            os.kill(pid, self.number)
        except (ProcessLookupError, PermissionError):
            return


def hold() -> set[int]:
    """Before any thread starts, since each inherits this. Returns the mask that the app gets."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    return set(signal.pthread_sigmask(signal.SIG_BLOCK, _ALL))


def is_stopped(child: int) -> int:
    """The signal that has stopped it, or zero."""
    try:
        stop = os.waitid(os.P_PID, child, os.WSTOPPED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:  # It has ended.
        return 0
    return stop.si_status if stop else 0


def stop_self(number: int) -> None:
    """Returns once continued, or at once in an orphaned group, which job control cannot stop."""
    if signal.SIGCONT not in signal.sigpending():
        signal.raise_signal(number)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        signal.pthread_sigmask(signal.SIG_BLOCK, [number])


def is_in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def has_default_action(pid: int, number: int) -> bool:
    try:
        with open(f"/proc/{pid}/status", "rb") as status:
            masks = [line for line in status if line.startswith((b"SigBlk", b"SigIgn", b"SigCgt"))]
        # A signal does not show as blocked while sigwait() is waiting for it.
        with open(f"/proc/{pid}/wchan", "rb") as sleeping_in:
            is_waiting = b"sigtimedwait" in sleeping_in.read()
    except OSError:
        return False
    return not is_waiting and not any(
        int(line.split()[1], 16) >> (number - 1) & 1 for line in masks
    )


def _is_about_the_supervisor(info: signal.struct_siginfo) -> bool:
    from_kernel = info.si_code > 0
    return info.si_pid == os.getpid() or (
        from_kernel and info.si_signo in (signal.SIGCHLD, signal.SIGXCPU)
    )


def _is_overtaken(number: int) -> bool:
    """A stop and a SIGCONT each cancel the other while it is pending, in the witness too."""
    opposites = STOPS if number == signal.SIGCONT else {signal.SIGCONT} if number in STOPS else ()
    return not signal.sigpending().isdisjoint(opposites)


class Witness:
    """A process of our group that is sent nothing by itself. It runs crane/witness.c."""

    def __init__(self) -> None:
        self._line, theirs = socket.socketpair()
        with theirs:
            # Its name is one that `pkill crane` does not match, which would look like a group's.
            self._pid = os.posix_spawn(
                paths.library("signal-witness"),
                ["signal-witness"],
                {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ},
                file_actions=[(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)],
                setsigmask=_ALL,
            )

    def _take(self, number: int) -> int | None:
        """The sender of that signal, if the witness has one."""
        if is_stopped(self._pid):
            os.kill(self._pid, signal.SIGCONT)
        try:
            self._line.sendall(_INT.pack(number))
            (sender,) = _INT.unpack(self._line.recv(_INT.size))
        except (OSError, struct.error):  # It has been killed.
            return None
        return None if sender < 0 else int(sender)

    def _was_sent_to_group(self, info: signal.struct_siginfo) -> bool:
        number, sender = info.si_signo, self._take(info.si_signo)
        if number >= signal.SIGRTMIN:
            return sender is not None
        if sender != info.si_pid:
            return False
        # These do not queue, so the witness may have had the next one merged with this.
        while number != signal.SIGCHLD and signal.sigtimedwait([number], 0):
            self._take(number)
        return True

    def next_signal(self) -> Signal | None:
        """Waits for one. It is None unless it is for the app, as when a child of ours has ended."""
        info = signal.sigwaitinfo(_ALL)
        if _is_about_the_supervisor(info):
            return None
        # A queued signal's value lies where a child's status would.
        value = info.si_status if info.si_code == _SI_QUEUE else None
        to_group = value is None and self._was_sent_to_group(info)
        return None if _is_overtaken(info.si_signo) else Signal(info.si_signo, to_group, value)

    def close(self) -> None:
        self._line.close()
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
