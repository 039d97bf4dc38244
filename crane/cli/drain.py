"""`crane drain` and `crane evict`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial

import crane
from crane.base.errors import CraneError, UsageError
from crane.base.log import say
from crane.base.units import format_duration
from crane.cli import values
from crane.cli.display import live_table
from crane.cli.tables import format_table, print_json, print_table
from crane.proxy.daemon.drain import DEFAULT_SECONDS

_COLUMNS = ("name", "pid", "fate", "to", "pause_ms", "detail")


def _add_terms(parser: ArgumentParser) -> None:
    parser.add_argument("--to", metavar="HOST,HOST,...", help="offer these to apps with no pool")
    parser.add_argument(
        "--deadline", metavar="TIME", help=f"the time to leave (default: {DEFAULT_SECONDS:g}s)"
    )


def _show(options: Namespace, action: Callable[..., "crane.DrainReport"]) -> "crane.DrainReport":
    try:
        with live_table() as show:
            report = action(
                to=options.to or (),
                deadline=options.deadline or DEFAULT_SECONDS,
                progress=lambda now: show(format_table(now.apps, _COLUMNS)),
            )
    except KeyboardInterrupt:
        say(f"the drain goes on. `crane drain {options.host} --undo` stops it.")
        raise
    if options.json:
        print_json(report)
    elif report.apps:
        print_table(report.apps, _COLUMNS)
    return report


def add_evict_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "example: crane evict localhost sim --to gpu2"
    parser.add_argument("host", metavar="HOST", help="a `crane serve` of yours")
    parser.add_argument(
        "app", metavar="APP", help="a name, a pid or MACHINE:PID from `crane ps HOST`"
    )
    _add_terms(parser)
    parser.add_argument(
        "--kill",
        action="store_true",
        help="end its worker: unless it is protected, its state is lost",
    )
    values.add_json(parser)


def evict(options: Namespace) -> None:
    report = _show(options, partial(crane.evict, options.host, options.app, kill=options.kill))
    if not report.empty:
        raise CraneError(
            f"{options.app} is still on {report.host} at the deadline, and leaves as soon as it "
            "can. --kill ends it now."
        )


def add_drain_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "example: crane drain gpu1 --to gpu2,gpu3 --deadline 2m"
    parser.add_argument(
        "host",
        metavar="HOST",
        help="a `crane serve` of yours, one of its devices as HOST/DEVICE, or local",
    )
    _add_terms(parser)
    parser.add_argument("--undo", action="store_true", help="let apps stay, and admit new ones")
    values.add_json(parser)


def _undo(options: Namespace) -> None:
    if options.to or options.deadline:
        raise UsageError("--undo takes neither --to nor --deadline. Leave them out.")
    crane.undo_drain(options.host)
    if options.json:
        print_json({"host": options.host, "draining": False})
    else:
        print(f"{options.host} takes apps again.")


def drain(options: Namespace) -> None:
    if options.undo:
        _undo(options)
        return
    report = _show(options, partial(crane.drain, options.host))
    if stuck := [app.name for app in report.apps if app.fate == "running"]:
        raise CraneError(
            f"{report.host} is not empty at the deadline, and still runs {', '.join(stuck)}.\n"
            "Each leaves as soon as it can. Run this again to wait for longer."
        )
    if lost := [app.name for app in report.apps if app.fate == "lost"]:
        raise CraneError(f"the worker of {', '.join(lost)} died. The host's log may say why.")
    absent = [app.name for app in report.apps if app.fate == "disconnected"]
    if absent:
        say(
            f"warning: {report.host} keeps the state of {', '.join(absent)}, in case of a return. "
            "That is lost if the host is switched off."
        )
    if not options.json:
        outcome = "has no app on its devices" if absent else "is empty"
        print(f"{report.host} {outcome}, after {format_duration(report.total_ms / 1e3)}.")
