"""Restores a job in namespaces of its own, and then ends as the job does.

In a new pid namespace the job's old pids are free, however often it is restored. In a new mount
namespace, the folder where it looks for its supervisor can be covered with the new supervisor's,
and that of Crane's libraries with the very ones that it has mapped.

Its stdin is a socket to that supervisor, and descriptors 3 to 5 are the job's new standard streams.
"""

import ctypes
import json
import os
import shutil
import signal
import socket
from pathlib import Path
from typing import Any

from crane.base.errors import CraneError
from crane.child import exit_like
from crane.criu import engine

_CLONE_NEWNS, _CLONE_NEWPID = 0x20000, 0x20000000
_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000
_FIRST_FREE_PID = 1000
"""The job's later threads keep above this, which leaves room for the next restore's CRIU."""

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int, doing: str) -> None:
    if result:
        cause = os.strerror(ctypes.get_errno())
        raise CraneError(f"cannot {doing}: {cause}. A restore needs root, with CAP_SYS_ADMIN.")


def _mount(source: str, target: str, kind: str, flags: int) -> None:
    names = map(os.fsencode, (source, target, kind))
    _check(_libc.mount(*names, ctypes.c_ulong(flags), None), f"mount {target}")


def _restore(order: dict[str, Any]) -> None:
    _mount("none", "/", "", _MS_REC | _MS_SLAVE)
    _mount("proc", "/proc", "proc", 0)
    os.umask(0o077)
    os.makedirs(order["covered"], exist_ok=True)
    _mount(order["cover"], order["covered"], "", _MS_BIND)
    os.makedirs(order["libraries"], exist_ok=True)
    _mount("none", order["libraries"], "tmpfs", 0)
    for library in Path(order["images"]).glob("*.so"):
        shutil.copy(library, order["libraries"])
    engine.restore(order["criu"], Path(order["images"]), dict(enumerate(order["pipes"], 3)))
    Path("/proc/sys/kernel/ns_last_pid").write_text(str(_FIRST_FREE_PID))


def _be_init(supervisor: socket.socket, order: dict[str, Any], outcome: int) -> None:
    _restore(order)
    os.closerange(3, 6)
    socket.send_fds(supervisor, [b"\0"], [os.pidfd_open(order["pid"]), os.pidfd_open(1)])
    while (ended := os.wait())[0] != order["pid"]:
        pass
    # The first process of a namespace cannot end by a signal of its own, so its parent does that.
    os.write(outcome, str(ended[1]).encode())


def main() -> None:
    supervisor = socket.socket(fileno=0)
    order = json.loads(supervisor.recv(1 << 20))
    reading, writing = os.pipe()
    try:
        _check(_libc.unshare(_CLONE_NEWNS | _CLONE_NEWPID), "make namespaces for the job")
        if not os.fork():
            _be_init(supervisor, order, writing)
            os._exit(0)
    except (CraneError, OSError) as error:
        supervisor.sendall(os.fsencode(str(error)))
        os._exit(1)
    os.closerange(3, 6)
    os.close(writing)
    os.wait()
    exit_like(int(os.read(reading, 32) or signal.SIGKILL))


if __name__ == "__main__":
    main()
