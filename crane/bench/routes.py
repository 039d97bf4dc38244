"""The ways in which a program can reach one device."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from crane.base.paths import library
from crane.bench.devices import Device
from crane.bench.process import Process
from crane.bench.sandbox import CRANE, Daemon, Sandbox

NATIVE = "native"
TRANSPORTS = {"tcp": "zmq", "tls": "tls"}


@dataclass(frozen=True)
class Route:
    name: str
    prefix: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    server: Process | None = None


def over_tcp(address: str, *options: str, transport: str = "zmq") -> list[str]:
    # Left to choose, Crane would notice that the worker is on this host and use shared memory.
    return [*CRANE, "run", "--on", address, "--transport", transport, *options, "--"]


def _routes(
    names: Collection[str],
    native: Mapping[str, str],
    device: Sequence[str],
    serve: Callable[[], Daemon],
) -> list[Route]:
    """The native route, and then the named ones. The control is native again, to show the noise."""
    optional = [
        Route("control", environment=native),
        Route("default", [*CRANE, "run", *device, "--"]),
        Route("direct", [*CRANE, "run", *device, "--direct", "--"]),
    ]
    routes = [Route(NATIVE, environment=native), *(each for each in optional if each.name in names)]
    if remote := [name for name in TRANSPORTS if name in names]:
        daemon = serve()
        routes += [
            Route(name, over_tcp(daemon.address, transport=TRANSPORTS[name]), server=daemon.process)
            for name in remote
        ]
    return routes


def open_routes(sandbox: Sandbox, device: Device, names: Collection[str]) -> list[Route]:
    choice = ["--device", str(device.number)]
    return _routes(names, device.native_environment, choice, lambda: sandbox.serve(device))


def simulated_environment(sandbox: Sandbox) -> dict[str, str]:
    """In which the device of simulated.c is the only one."""
    vendors = sandbox.folder / "simulated"
    vendors.mkdir(exist_ok=True)
    (vendors / "simulated.icd").write_text(library("libcrane-simulated.so") + "\n")
    return {"OCL_ICD_VENDORS": f"{vendors}/", "OCL_ICD_FILENAMES": ""}


def simulated_routes(
    sandbox: Sandbox, names: Collection[str], environment: Mapping[str, str]
) -> list[Route]:
    routes = _routes(names, {}, [], lambda: sandbox.serve(None, environment=environment))
    return [replace(route, environment=environment) for route in routes]


def protection_routes(device: Device) -> list[Route]:
    local = [*CRANE, "run", "--device", str(device.number)]
    options = {"default": [], "control": [], "protected": ["--protect"]}
    return [Route(name, [*local, *words, "--"]) for name, words in options.items()]
