"""Hosts, as users write them."""

import errno
import re
import socket
from typing import NamedTuple

from crane.base.errors import CraneError, UsageError

DEFAULT_PORT = 7070

_FORM = r"(?ai)(?:tcp://)?(?:\[([0-9a-f:.]+(?:%[\w.-]+)?)\]|(\w[\w.-]*|\*))(?::(\d{1,5}))?/?"


class Host(NamedTuple):
    name: str
    port: int

    def __str__(self) -> str:
        if self == LOCAL:
            return "local"
        return f"tcp://{f'[{self.name}]' if ':' in self.name else self.name}:{self.port}"

    @classmethod
    def parse(cls, text: str, listening: bool = False) -> "Host":
        if text.strip().lower() == "local" and not listening:
            return LOCAL
        match = re.fullmatch(_FORM, text.strip())
        port = int(match[3] or DEFAULT_PORT) if match else -1
        if not match or port > 65535 or (not listening and (not port or match[2] == "*")):
            raise UsageError(
                f"{text!r} is not a host. Write it like tcp://gpu2:{DEFAULT_PORT}, "
                + (
                    "or tcp://0.0.0.0:0 for any address and port."
                    if listening
                    else "gpu2 or local."
                )
            )
        name = (match[1] or match[2]).lower()
        return cls("0.0.0.0" if name == "*" else name, port)


LOCAL = Host("", 0)
"""This machine, with no daemon."""


class Target(NamedTuple):
    """A host, and which of its devices. No selector means the best."""

    host: Host
    selector: str = ""

    def __str__(self) -> str:
        return f"{self.host}/{self.selector}" if self.selector else str(self.host)

    @classmethod
    def parse(cls, text: str, device: str = "") -> "Target":
        scheme, separator, rest = text.rpartition("://")
        host, _, selector = rest.partition("/")
        return cls(Host.parse(scheme + separator + host), device or selector.strip())


def listen_on(name: str, ports: range, after: int = 0) -> socket.socket:
    """Listens on that address alone, at the next free port. Port 0 is any."""
    try:
        family, *_, address = socket.getaddrinfo(name, 0, type=socket.SOCK_STREAM)[0]
        for port in sorted(ports, key=lambda port: port <= after):
            try:
                return socket.create_server((address[0], port, *address[2:]), family=family)
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
    except (OSError, UnicodeError) as error:
        raise CraneError(
            f"cannot listen on {name}: {error}. Give an address of this machine."
        ) from error
    which = f"port {ports[0]} is" if len(ports) == 1 else f"ports {ports[0]}-{ports[-1]} are all"
    raise CraneError(f"cannot listen on {name}: {which} in use. Choose others.")
