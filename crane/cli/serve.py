"""`crane serve`."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from crane.base.units import parse_duration, parse_size
from crane.cli import values
from crane.proxy.daemon.drain import DEFAULT_SECONDS
from crane.proxy.daemon.server import MAX_APPS, Daemon, Settings
from crane.wire.address import Host, Target


def _ports(text: str) -> range:
    match = re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?", text.strip())
    if not match or not 0 < int(match[1]) <= int(match[2] or match[1]) < 65536:
        raise ArgumentTypeError(f"{text!r} is not a range of ports, such as 7100-7199")
    return range(int(match[1]), int(match[2] or match[1]) + 1)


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
        help="how much of each device pools and drains may fill (default: all)",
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
    )
    Daemon(settings).serve()
