"""The ways in which a program can reach one device."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from crane.bench.devices import Device
from crane.bench.process import Process
from crane.bench.sandbox import CRANE, Sandbox

NATIVE = "native"


@dataclass(frozen=True)
class Route:
    name: str
    prefix: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    server: Process | None = None


def over_tcp(address: str, *options: str) -> list[str]:
    # Left to choose, Crane would notice that the worker is on this host and use shared memory.
    return [*CRANE, "run", "--on", address, "--transport", "zmq", *options, "--"]


def open_routes(sandbox: Sandbox, device: Device, names: Collection[str]) -> list[Route]:
    """The native route, and then the named ones. The control is native again, to show the noise."""
    local = [*CRANE, "run", "--device", str(device.number)]
    optional = [
        Route("control", environment=device.native_environment),
        Route("default", [*local, "--"]),
        Route("direct", [*local, "--direct", "--"]),
    ]
    routes = [Route(NATIVE, environment=device.native_environment)]
    routes += [route for route in optional if route.name in names]
    if "tcp" in names:
        daemon = sandbox.serve(device)
        routes.append(Route("tcp", over_tcp(daemon.address), server=daemon.process))
    return routes


def protection_routes(device: Device) -> list[Route]:
    local = [*CRANE, "run", "--device", str(device.number)]
    options = {"default": [], "control": [], "protected": ["--protect"]}
    return [Route(name, [*local, *words, "--"]) for name, words in options.items()]
