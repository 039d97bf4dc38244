"""The fallback supervisor, which a shim starts when it has no other. Its stdin leads to that shim.

It supervises that one process: under `crane env`, or if by the first OpenCL call `crane run` has
ended or is another user's. For an app whose supervisor dies later, it does what cannot wait: it
suspends the app when its host is drained, and asks after a worker that has gone silent.
"""

import json
import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

from crane.api.messages import LIMITS
from crane.apps.location import Notice
from crane.base.errors import CraneError
from crane.base.log import say
from crane.supervisor.plan import Plan, placement, priority, protection
from crane.supervisor.run import Supervisor
from crane.wire.codec import Message
from crane.wire.transport import unix


def _plan(options: dict[str, Any], pid: int) -> Plan:
    start, pool_options = placement(
        options.get("on"),
        options.get("device", ""),
        options.get("pool"),
        options.get("max_price"),
        options.get("prefer", ""),
    )
    # It is a stem, since a service may have many processes and each has a supervisor of its own.
    name = options.get("name") or Path(f"/proc/{pid}/comm").read_text().strip()
    direct, transport = options.get("direct", False), options.get("transport", "shm")
    host_timeout = float(options.get("host_timeout", 0))
    plan = Plan([name], None, start, pool_options, direct, transport)
    return plan._replace(
        host_timeout=host_timeout,
        protection=protection(options),
        priority=priority(options.get("priority", 0)),
    )


def _names_anothers_folder(variable: str) -> bool:
    try:
        return os.stat(os.environ.get(variable, "")).st_uid != os.geteuid()
    except OSError as error:
        return isinstance(error, PermissionError)


def _leave_the_launchers_files(options: dict[str, Any]) -> None:
    """Its keys and pools are not this user's, so the app starts locally, and as this user's."""
    for name in ("CRANE_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME", "HOME"):
        if _names_anothers_folder(name):
            del os.environ[name]
    options.pop("standby", None)
    if options.get("on", "local") != "local" or "pool" in options:
        say("warning: this program has changed its user, so it starts on a local device.")
        for name in ("on", "device", "pool", "max_price", "prefer"):
            options.pop(name, None)


def _read_plan(pid: int) -> Plan:
    try:
        options = json.loads(os.environ.get("CRANE_OPTIONS") or "{}")
        # That folder belongs to whoever ran `crane run` or `crane env`.
        if _names_anothers_folder("CRANE_VENDORS"):
            _leave_the_launchers_files(options)
        return _plan(options, pid)
    except (ValueError, TypeError, AttributeError):
        raise CraneError("CRANE_OPTIONS is damaged. Take it from `crane env` again.") from None


def _keep(connection: socket.socket, enrolment: Message) -> None:
    try:
        Supervisor(_read_plan(enrolment.pid)).adopt(connection, enrolment)
    except CraneError as error:
        connection.sendall(Message("reply", status=1, text=str(error).rstrip(".")).encode())


def _rescue(name: str, notice: Notice) -> None:
    from crane.apps import registry
    from crane.scheduler.controller import Controller

    status = registry.require(name).status
    if status and status.location.worker == notice.worker and notice.seconds is not None:
        Controller.unsupervised(name, status.location, notice).join()


def main() -> None:
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    connection = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with suppress(OSError):
        request = Message.decode(unix.receive_packet(connection, LIMITS["max_packet"]))
        try:
            if request.op == "enrol":
                _keep(connection, request)
            elif request.op == "add_accessors":
                from crane.migrator.compat import accessors

                connection.sendall(accessors.answer(request))
            elif request.op == "silence":
                from crane.supervisor.silence import investigate

                investigate(request, os.path.basename(os.fsdecode(request.control)))
            else:
                _rescue(os.path.basename(os.fsdecode(request.control)), Notice.decode(request.note))
        except CraneError as error:
            say(error)
    os._exit(0)
