"""Requests to a host's `crane serve`."""

import os
import pwd
import socket
import time
from contextlib import suppress
from functools import partial
from typing import Any

import zmq
from zmq.utils.monitor import recv_monitor_message

from crane.api import messages
from crane.apps.interfaces import DaemonInterface
from crane.apps.location import About, Claim, LaunchConfig, Location, Route
from crane.base import paths
from crane.base.errors import CraneError, Unreachable
from crane.base.log import say
from crane.wire import keys, rpc
from crane.wire.address import LOCAL, Host, Target
from crane.wire.codec import check_version, pack, unpack
from crane.wire.transport import unix

CONNECT_SECONDS = 5
ANSWER_SECONDS = 15
INQUIRY_SECONDS = 2
REFUSAL_SECONDS = 0.5
MAX_REQUEST = 64 << 10

_REJECTED = (
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL,
    zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL,
    zmq.EVENT_DISCONNECTED,
)


def _find(host: Host, patience: float = CONNECT_SECONDS) -> Host:
    """The address at which the host answers. ZeroMQ would try only one, and not say why."""
    try:
        with socket.create_connection(host, min(patience, CONNECT_SECONDS)) as probe:
            return Host(probe.getpeername()[0], host.port)
    except (socket.gaierror, UnicodeError) as error:
        raise Unreachable(f"cannot find the host {host.name}: {error}. Check its name.") from error
    except OSError as error:
        raise Unreachable(
            f"cannot reach {host}: {error.strerror or error}. "
            f"Start `crane serve --listen {host}` there, or check the address."
        ) from error


def _unknown_client(host: Host) -> CraneError:
    key = keys.format_key(keys.own_key().public)
    return CraneError(f"{host} does not trust your key. To be let in, run there: crane trust {key}")


def _unknown_server(host: Host) -> CraneError:
    problem = (
        f"{host} does not have the key that it is known by. If that was changed on purpose, get"
        if keys.host_key(host)
        else f"the key of {host} is not known here, or no Crane listens there. Get"
    )
    return CraneError(
        f"{problem} its key with `crane key` there, and run here: crane trust KEY --host {host}"
    )


def _await_reply(
    host: Host, client: zmq.Socket[bytes], monitor: zmq.Socket[bytes], patience: float
) -> bytes:
    poller = zmq.Poller()
    poller.register(client, zmq.POLLIN)
    poller.register(monitor, zmq.POLLIN)
    deadline = time.monotonic() + patience
    admitted = False
    while ready := dict(poller.poll(max(0, int((deadline - time.monotonic()) * 1000)))):
        if client in ready:
            return client.recv()
        event = recv_monitor_message(monitor)["event"]
        admitted |= event == zmq.EVENT_HANDSHAKE_SUCCEEDED
        if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            raise _unknown_client(host)
        if event in _REJECTED and not admitted:
            raise _unknown_server(host)
        if event in _REJECTED and not client.poll(0):
            break
    raise Unreachable(f"{host} does not answer. Check that `crane serve` is running there.")


def _exchange(
    host: Host, address: Host, op: str, arguments: dict[str, Any], patience: float = ANSWER_SECONDS
) -> Any:
    own = keys.own_key()
    question = pack({"version": messages.VERSION, "op": op, "arguments": arguments})
    # The host would hang up without a word.
    if len(question) > MAX_REQUEST:
        raise CraneError(f"a request of {len(question)} bytes is over the limit of {MAX_REQUEST}.")
    with zmq.Context() as context, context.socket(zmq.DEALER) as client:
        client.linger = 0
        client.ipv6 = ":" in address.name
        client.maxmsgsize = 16 << 20
        client.curve_publickey, client.curve_secretkey = own
        # Hosts that share a home directory share a key, and need no set-up.
        client.curve_serverkey = keys.host_key(host) or own.public
        with client.get_monitor_socket() as monitor:
            client.connect(str(address))
            client.send(question)
            reply = unpack(_await_reply(host, client, monitor, patience))
    check_version(reply["version"], str(host))
    return rpc.result_of(reply, str(host))


def daemon_at(
    host: Host, patience: float = ANSWER_SECONDS, address: Host | None = None
) -> DaemonInterface:
    """`address` is where it has been found, since a name may stand for several machines."""

    def send(op: str, arguments: dict[str, Any]) -> Any:
        return _exchange(host, address or _find(host, patience), op, arguments, patience)

    return rpc.client(DaemonInterface, send)


def refuses(location: Location, timeout: float) -> bool:
    """Whether nobody listens at a worker's endpoint. Raises OSError for any other failure."""
    try:
        if location.address.startswith("ipc://@"):
            with socket.socket(socket.AF_UNIX) as probe:
                probe.connect("\0" + location.address.removeprefix("ipc://@"))
        else:
            socket.create_connection(Host.parse(location.address), timeout).close()
    except ConnectionRefusedError:
        return True
    return False


def is_closed(location: Location) -> bool:
    """The same, in a hurry. Silence is not a refusal."""
    try:
        return refuses(location, REFUSAL_SECONDS)
    except OSError:
        return False


def worker_has_ended(location: Location, app: str = "") -> bool:
    """The word of the worker's own machine. Raises CraneError if that cannot be had.

    A closed port is not enough, since a tunnel or a firewall that is restarting looks the same.
    """
    host = Host.parse(location.host)
    if host == LOCAL:
        return is_closed(location)
    address = _find(Host(Host.parse(location.address).name, host.port), INQUIRY_SECONDS)
    daemon = daemon_at(host, INQUIRY_SECONDS, address)
    try:
        return not daemon.has_worker(worker=location.worker)
    except rpc.BadRequest:
        if not app:
            raise
    # A daemon of the first release can only list its apps, and forgets them when it is restarted.
    return all(row["name"] != app for row in daemon.apps()) and is_closed(location)


def ticket_of(config: LaunchConfig) -> str:
    return f"{socket.gethostname()}/{config.run}"


def _about(config: LaunchConfig, arrival: About) -> About:
    with suppress(KeyError):
        arrival = arrival._replace(user=pwd.getpwuid(os.geteuid()).pw_name)
    return arrival._replace(
        priority=config.priority,
        machine=socket.gethostname(),
        age=max(0, time.time() - config.started_at) if config.started_at else None,
        has_pool=any(config.pool_options[:2]),
        ticket=ticket_of(config),
    )


def request_worker(
    target: Target,
    config: LaunchConfig,
    pid: int,
    claim: Claim | None,
    patience: float | None,
    arrival: About,
) -> Location:
    """A worker that nobody adopts ends by itself. With no claim, it is only for a look."""
    patience, transport = min(patience or ANSWER_SECONDS, ANSWER_SECONDS), config.transport
    address, is_tls = _find(target.host, patience), transport == Route.TLS
    daemon = daemon_at(target.host, patience, address)
    ask = partial(daemon.worker, name=config.name, pid=pid, selector=target.selector, claim=claim)
    try:
        grant = ask(tls=is_tls, about=_about(config, arrival)._asdict())
    except rpc.BadRequest as error:
        if is_tls:
            raise CraneError(
                f"{target.host} runs an earlier Crane, which has no --transport tls. Upgrade it."
            ) from error
        grant = ask()
    if claim and (priority := grant.get("priority", 0)) != config.priority:
        say(
            f"warning: {target.host} gives {config.name} the priority {priority}, "
            f"not {config.priority}."
        )
    host, worker = str(target.host), grant["worker"]
    path = f"{paths.runtime('workers')}/{worker}"
    if transport == Route.SHM and worker.isalnum() and unix.is_served(path):
        return Location(host, Route.SHM, path, worker, selector=target.selector)
    route, endpoint = Route.TLS if is_tls else Route.ZMQ, str(Host(address.name, grant["port"]))
    return Location(
        host,
        route,
        endpoint,
        worker,
        grant["key"],
        target.selector,
        app_key=grant.get("app_key", b""),
    )
