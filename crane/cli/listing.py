"""`crane ps` and `crane devices`."""

import sys
import time
from argparse import ArgumentParser, Namespace
from concurrent.futures import ThreadPoolExecutor

import crane
from crane.base.errors import CraneError, UsageError
from crane.base.log import say
from crane.cli import values
from crane.cli.tables import format_table, print_json, print_table
from crane.scheduler.pools.settings import named_pool, read_pools
from crane.supervisor import plan
from crane.wire.address import Host

WATCH_SECONDS = 0.5

_APP = ("name", "pid", "state", "host", "device", "device_bytes")
_SHARING = ("device_number", "owner", "machine", "age", "priority", "busy")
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
        "hosts", nargs="*", metavar="HOST", help="list the apps that use these hosts' devices"
    )
    parser.add_argument("--pool", help="or those of a pool: its name, or hosts with commas")
    parser.add_argument(
        "--watch", action="store_true", help="show each change until Ctrl-C; as JSON, a line each"
    )
    values.add_json(parser)


def _hosts(options: Namespace) -> list[str]:
    members = (
        plan.placement(None, "", options.pool, None, "")[1].pool().targets if options.pool else []
    )
    if options.pool and not members:
        raise UsageError("that pool has only Slurm partitions. `squeue` lists their jobs.")
    hosts = [*map(Host.parse, options.hosts), *(target.host for target in members)]
    return list(map(str, dict.fromkeys(hosts)))


def _list(hosts: list[str]) -> tuple[list["crane.AppInfo"], list[CraneError]]:
    """A host that fails does not hide the others."""
    apps, failures = [], []
    with ThreadPoolExecutor(32) as threads:
        for listing in [threads.submit(crane.list_apps, host) for host in hosts or [""]]:
            try:
                apps += listing.result()
            except CraneError as error:
                failures.append(error)
    if len(failures) == max(len(hosts), 1):
        raise failures[0]
    return apps, failures


def _table(apps: list["crane.AppInfo"], of_hosts: bool) -> str:
    protection = ["protected", "restore_point_age"] * any(a.protected is not None for a in apps)
    more = _SHARING if of_hosts else ["priority"] * any(a.priority for a in apps)
    moves = ["last_move"] * (of_hosts and any(a.last_move for a in apps))
    return format_table(
        apps, [*_APP, *more, *protection, *moves, *["blocker"] * any(a.blocker for a in apps)]
    )


def _watch(hosts: list[str], as_json: bool) -> None:
    shown = None
    while True:
        apps, failures = _list(hosts)
        busy = [round(app.busy or 0, 1) for app in apps]
        if (now := (apps, busy, len(failures))) != shown:
            table = _table(apps, bool(hosts))
            if as_json:
                print_json(apps, indent=None)
            else:
                print(_CLEAR_SCREEN + table if sys.stdout.isatty() else f"{table}\n", flush=True)
            for error in failures:
                say(error)
        shown = now
        time.sleep(WATCH_SECONDS)


def ps(options: Namespace) -> int:
    hosts = _hosts(options)
    if options.watch:
        _watch(hosts, options.json)
    apps, failures = _list(hosts)
    if options.json:
        print_json(apps)
    else:
        print(_table(apps, bool(hosts)))
    for error in failures:
        say(error)
    return 1 if failures else 0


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
