"""The namespaces in which a job is saved and restored.

A user who is not root also gets a user namespace, with the same user and group id inside. CRIU has
there the capabilities that it needs, and the job has none.

`python -m crane.criu.namespaces PID COMMAND...` runs CRIU in those of that process.
"""

import ctypes
import os
import sys
from pathlib import Path

from crane.base.errors import CraneError
from crane.child import exit_like

_NEWNS, _NEWUSER, _NEWPID = 0x20000, 0x10000000, 0x20000000
BIND, _REC, _SLAVE = 0x1000, 0x4000, 0x80000
_CAPABILITY_VERSION = 0x20080522
_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE = 47, 2
_CAP_SETUID = 7
"""With it CRIU would try to become root, whom the namespace does not have."""

_FORBIDDEN = (
    "Without root, checkpoints need user namespaces. Ask the administrator to set "
    "user.max_user_namespaces above 0 and, where they exist, kernel.unprivileged_userns_clone=1 "
    "and kernel.apparmor_restrict_unprivileged_userns=0."
)

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int, doing: str) -> None:
    if result:
        remedy = _FORBIDDEN if os.getuid() else "As root, that needs CAP_SYS_ADMIN."
        raise CraneError(f"cannot {doing}: {os.strerror(ctypes.get_errno())}. {remedy}")


def mount(source: str, target: str, kind: str, flags: int = 0) -> None:
    names = map(os.fsencode, (source, target, kind))
    _check(_libc.mount(*names, ctypes.c_ulong(flags), None), f"mount {target}")


def create() -> None:
    """This process's next child is their first, and must call `begin`."""
    user, group = os.geteuid(), os.getegid()
    _check(_libc.unshare(_NEWNS | _NEWPID | _NEWUSER * bool(user)), "make namespaces for the job")
    if not user:
        return
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    try:
        for name, text in maps.items():
            Path("/proc/self", name).write_text(text)
    except OSError as error:
        raise CraneError(f"cannot set up a user namespace: {error}. {_FORBIDDEN}") from error


def begin() -> None:
    mount("none", "/", "", _REC | _SLAVE)
    mount("proc", "/proc", "proc")


def pass_on_capabilities() -> None:
    """A program that is not run by root would lose them."""
    if not os.geteuid():
        return
    header, words = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    _check(_libc.capget(header, words), "read its capabilities")
    # Each half is the effective, the permitted and the inheritable set.
    words[2], words[5] = words[1], words[4]
    _check(_libc.capset(header, words), "keep its capabilities")
    for number in {*range((words[4] << 32 | words[1]).bit_length())} - {_CAP_SETUID}:
        arguments = map(ctypes.c_ulong, (_PR_CAP_AMBIENT_RAISE, number, 0, 0))
        _check(_libc.prctl(_PR_CAP_AMBIENT, *arguments), "keep its capabilities")


def _run_inside(pid: str, *command: str) -> None:
    kinds = [*["user"] * bool(os.geteuid()), "pid", "mnt"]
    for descriptor in [os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY) for kind in kinds]:
        _check(_libc.setns(descriptor, 0), "enter the job's namespaces")
    pass_on_capabilities()
    exit_like(os.waitpid(os.posix_spawn(command[0], command, os.environ), 0)[1])


if __name__ == "__main__":
    try:
        _run_inside(*sys.argv[1:])
    except (CraneError, OSError) as error:
        sys.exit(str(error))
