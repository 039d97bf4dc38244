"""`crane serve`."""

import re
import shutil
from argparse import ArgumentParser, ArgumentTypeError, Namespace

import psutil

from crane.base import paths
from crane.base.errors import UsageError
from crane.base.units import parse_duration, parse_size
from crane.cli import values
from crane.proxy.daemon.drain import DEFAULT_SECONDS
from crane.proxy.daemon.server import MAX_APPS, Daemon, Settings
from crane.proxy.daemon.swapper import Stores
from crane.wire import keys
from crane.wire.address import Host, Target


def _ports(text: str) -> range:
    match = re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?", text.strip())
    if not match or not 0 < int(match[1]) <= int(match[2] or match[1]) < 65536:
        raise ArgumentTypeError(f"{text!r} is not a range of ports, such as 7100-7199")
    return range(int(match[1]), int(match[2] or match[1]) + 1)


def _cap(text: str) -> tuple[str, int]:
    who, _, number = text.rpartition("=")
    return who.strip(), values.priority(number)


def _max_priorities(caps: list[tuple[str, int]]) -> dict[str, int]:
    """A label that is misspelt would leave its key with no cap."""
    known = {name for e in keys.clients().entries() for name in (e.label, keys.format_key(e.key))}
    for who, _ in caps:
        if who and who not in known:
            raise UsageError(f"no trusted key is called {who!r}. `crane trust` lists them.")
    return dict(caps)


def _swap(options: Namespace) -> Stores | None:
    if not options.swap:
        if options.swap_memory or options.swap_disk:
            raise UsageError("--swap-memory and --swap-disk are limits for swapping. Add --swap.")
        return None
    usual = psutil.virtual_memory().total // 2, shutil.disk_usage(paths.state()).free // 2
    given = options.swap_memory, options.swap_disk
    return Stores(
        *(parse_size(text) if text else size for text, size in zip(given, usual, strict=True))
    )


def _metrics(text: str | None) -> Host | None:
    if text is not None and not re.search(r"[^:]:\d+/?$", text.strip()):
        raise UsageError(f"{text!r} is not an address and a port. Write it like 127.0.0.1:9707.")
    return None if text is None else Host.parse(text, listening=True)


def add_serve_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "example: crane serve --listen tcp://0.0.0.0:7070 --worker-ports 7100-7199"
    parser.add_argument(
        "--listen",
        default="localhost:7070",
        metavar="HOST",
        help="the address to bind; port 0 picks one (default: %(default)s)",
    )
    values.add_device(parser, "offer them all")
    parser.add_argument(
        "--worker-ports",
        type=_ports,
        default=range(1),
        metavar="FIRST-LAST",
        help="each app needs one, and another while it moves (default: any)",
    )
    parser.add_argument(
        "--max-apps",
        type=values.count,
        default=MAX_APPS,
        metavar="N",
        help=f"(default: {MAX_APPS})",
    )
    parser.add_argument(
        "--max-app-memory", metavar="SIZE", help="for each app (default: what the driver gives)"
    )
    parser.add_argument(
        "--offer-memory",
        metavar="SIZE",
        help="how much of each device pools, drains and --swap may fill (default: all)",
    )
    parser.add_argument(
        "--swap",
        action="store_true",
        help="admit more than fits, and have apps take turns on a device",
    )
    parser.add_argument(
        "--swap-memory", metavar="SIZE", help="of this host's, for that (default: half of it)"
    )
    parser.add_argument(
        "--swap-disk",
        metavar="SIZE",
        help="likewise (default: half of what is free in Crane's state folder)",
    )
    parser.add_argument(
        "--max-priority",
        type=_cap,
        action="append",
        default=[],
        metavar="[KEY=]N",
        help="the highest that other people's keys get, or one key or label; may be repeated",
    )
    parser.add_argument(
        "--metrics", metavar="ADDRESS:PORT", help="serve Prometheus metrics there, to anybody"
    )
    parser.add_argument(
        "--orphan-timeout",
        default="1h",
        metavar="TIME",
        help="after this long, a silent app's memory goes to a file until it is back (default: 1h)",
    )
    parser.add_argument(
        "--drain-deadline",
        default=f"{DEFAULT_SECONDS:g}s",
        metavar="TIME",
        help="how long apps have to leave after a SIGTERM (default: %(default)s)",
    )
    parser.add_argument(
        "--drain-to", metavar="HOST,HOST,...", help="in a drain, offer these to apps with no pool"
    )


def serve(options: Namespace) -> None:
    settings = Settings(
        Host.parse(options.listen, listening=True),
        options.device,
        options.worker_ports,
        options.max_apps,
        min(parse_size(options.max_app_memory or "0"), (1 << 64) - 1),
        parse_duration(options.orphan_timeout),
        parse_size(options.offer_memory or "0"),
        parse_duration(options.drain_deadline),
        [str(Target.parse(text)) for text in options.drain_to.split(",")]
        if options.drain_to
        else (),
        _swap(options),
        _max_priorities(options.max_priority) if options.max_priority else {},
        _metrics(options.metrics),
    )
    Daemon(settings).serve()
