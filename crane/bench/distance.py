"""A daemon that is reached through a link with latency."""

import random
import socket
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from crane.base.errors import CraneError
from crane.bench.devices import Device
from crane.bench.sandbox import Daemon, Sandbox, module_command

WORKER_PORTS = 8


def _free_ports(count: int) -> range:
    for _ in range(100):
        # Below the ports that the kernel hands out, so that they stay free.
        first = random.randrange(20000, 32000)
        ports = range(first, first + count)
        with suppress(OSError), ExitStack() as held:
            for port in ports:
                held.enter_context(socket.create_server(("127.0.0.1", port)))
            return ports
    raise CraneError(f"cannot find {count} free ports in a row on loopback")


@contextmanager
def serve_through_relays(
    sandbox: Sandbox, device: Device, relays: Mapping[float, str]
) -> Iterator[Daemon]:
    """`relays` has a loopback address for each delay, in seconds each way.

    An app reaches its worker at the address by which it reached the daemon, so relaying the same
    ports on another address catches all of its traffic.
    """
    ports = _free_ports(WORKER_PORTS)
    daemon = sandbox.serve(device, ["--worker-ports", f"{ports[0]}-{ports[-1]}"])
    with daemon.process, ExitStack() as running:
        for delay, address in relays.items():
            command = module_command("crane.bench.relay", address, delay, daemon.port, *ports)
            running.enter_context(sandbox.start(command)).read_line()
        yield daemon
