"""Starts or restores a job in namespaces of its own, and then ends as the job does.

In a new pid namespace the job's old pids are free, however often it is restored. In a new mount
namespace, the folder where it looks for its supervisor can be covered with the new supervisor's,
and that of Crane's libraries with the very ones that it has mapped. Without root, CRIU can save
only a job that has started in such namespaces.

Its stdin is a socket to that supervisor, descriptors 3 to 5 are the job's new standard streams, and
6 is a file with its order.
"""

import json
import os
import shutil
import signal
import socket
from pathlib import Path
from typing import Any

from crane import child
from crane.base.errors import CraneError
from crane.criu import engine, namespaces

_STREAMS = range(3, 6)
_FIRST_FREE_PID = 1000
"""The job's processes and threads keep above this, which leaves room for a restore's CRIU."""


def _skip_low_pids() -> None:
    Path("/proc/sys/kernel/ns_last_pid").write_text(str(_FIRST_FREE_PID))


def _start(order: dict[str, Any]) -> int:
    _skip_low_pids()
    for descriptor in _STREAMS:
        os.set_inheritable(descriptor, False)
    return child.start(order["command"], order["variables"], set(order["mask"]), _STREAMS)


def _restore(order: dict[str, Any]) -> int:
    os.umask(0o077)
    os.makedirs(order["covered"], exist_ok=True)
    namespaces.mount(order["cover"], order["covered"], "", namespaces.BIND)
    os.makedirs(order["libraries"], exist_ok=True)
    namespaces.mount("none", order["libraries"], "tmpfs")
    for library in Path(order["images"]).glob("*.so"):
        shutil.copy(library, order["libraries"])
    namespaces.pass_on_capabilities()
    engine.restore(order["criu"], Path(order["images"]), dict(enumerate(order["pipes"], 3)))
    _skip_low_pids()
    return int(order["pid"])


def _be_init(supervisor: socket.socket, order: dict[str, Any], outcome: int) -> None:
    namespaces.begin()
    pid = _start(order) if "command" in order else _restore(order)
    os.closerange(_STREAMS.start, _STREAMS.stop)
    news = json.dumps({"pid": pid}).encode()
    socket.send_fds(supervisor, [news], [os.pidfd_open(pid), os.pidfd_open(1)])
    while (ended := os.wait())[0] != pid:
        pass
    # The first process of a namespace cannot end by a signal of its own, so its parent does that.
    os.write(outcome, str(ended[1]).encode())


def main() -> None:
    supervisor = socket.socket(fileno=0)
    with open(_STREAMS.stop) as file:
        order = json.load(file)
    reading, writing = os.pipe()
    try:
        namespaces.create()
        if not os.fork():
            _be_init(supervisor, order, writing)
            os._exit(0)
    except (CraneError, OSError) as error:
        status = error.exit_status if isinstance(error, CraneError) else 1
        supervisor.sendall(json.dumps({"problem": str(error), "status": status}).encode())
        os._exit(1)
    os.closerange(_STREAMS.start, _STREAMS.stop)
    os.close(writing)
    os.wait()
    child.exit_like(int(os.read(reading, 32) or signal.SIGKILL))


if __name__ == "__main__":
    main()
