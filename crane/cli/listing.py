"""`crane ps` and `crane devices`."""

import sys
import time
from argparse import ArgumentParser, Namespace

import crane
from crane.base.errors import CraneError
from crane.base.log import say
from crane.cli import values
from crane.cli.tables import format_table, print_json, print_table
from crane.scheduler.pools.settings import named_pool, read_pools
from crane.wire.address import Host

WATCH_SECONDS = 0.5

_APP = ("name", "pid", "state", "host", "device", "device_bytes")
_DEVICE = (
    "host",
    "number",
    "name",
    "platform",
    "type",
    "memory_bytes",
    "free_bytes",
    "apps",
)
_CLEAR_SCREEN = "\x1b[H\x1b[J"


def add_ps_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "example: crane ps gpu2 --watch"
    parser.add_argument(
        "host", nargs="?", metavar="HOST", help="list the apps that use this host's devices"
    )
    parser.add_argument(
        "--watch", action="store_true", help="show each change until Ctrl-C; as JSON, a line each"
    )
    values.add_json(parser)


def _table(apps: list["crane.AppInfo"]) -> str:
    protection = ["protected", "restore_point_age"] * any(a.protected is not None for a in apps)
    return format_table(apps, [*_APP, *protection, *["blocker"] * any(a.blocker for a in apps)])


def _watch(options: Namespace) -> None:
    shown = None
    while True:
        if (apps := crane.list_apps(options.host)) != shown:
            table = _table(apps)
            if options.json:
                print_json(apps, indent=None)
            else:
                print(_CLEAR_SCREEN + table if sys.stdout.isatty() else f"{table}\n", flush=True)
        shown = apps
        time.sleep(WATCH_SECONDS)


def ps(options: Namespace) -> None:
    if options.watch:
        _watch(options)
    elif options.json:
        print_json(crane.list_apps(options.host))
    else:
        print(_table(crane.list_apps(options.host)))


def add_devices_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "example: crane devices local gpu2"
    parser.add_argument("hosts", nargs="*", metavar="HOST", help="(default: local, or the pool's)")
    parser.add_argument("--pool", metavar="NAME", help="show the hosts and prices of this pool")
    values.add_json(parser)


def devices(options: Namespace) -> int:
    """A host that fails does not hide the others."""
    read_pools()
    members = [target.host for target in named_pool(options.pool).targets] if options.pool else []
    hosts = list(map(str, dict.fromkeys([*map(Host.parse, options.hosts)] or members))) or ["local"]
    rows, failures = [], 0
    for host in hosts:
        try:
            rows += crane.list_devices(host, pool=options.pool)
        except CraneError as error:
            say(error)
            failures += 1
    if failures < len(hosts) and options.json:
        print_json(rows)
    elif failures < len(hosts):
        has_price = any(row.price is not None for row in rows)
        is_draining = any(row.draining for row in rows)
        print_table(rows, [*_DEVICE, *["price"] * has_price, *["draining"] * is_draining])
    return 1 if failures else 0
