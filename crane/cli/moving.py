"""`crane migrate`, `crane suspend` and `crane resume`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable

import crane
from crane.apps import registry
from crane.base.log import say
from crane.cli import values
from crane.cli.display import describe, live_display
from crane.cli.tables import print_json, print_table, wrapped
from crane.migrator.report import FORCED, Listener, Report

MAX_WARNINGS = 3

_CHOICES = ("host", "device", "price", "speed", "free_bytes", "reason")


def _add_app(parser: ArgumentParser) -> None:
    parser.add_argument("app", metavar="APP", help="a name or a pid from `crane ps`")
    values.add_json(parser)


def _add_force(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--force",
        action="store_true",
        help="allow a narrower lock-step width, on which kernels that omit barriers go wrong",
    )


def _shortfalls(report: Report, shortfalls: list[str]) -> str:
    more = len(shortfalls) - MAX_WARNINGS
    return (
        "The destination falls short in these, which the app has not used so far: "
        + "; ".join(shortfalls[:MAX_WARNINGS])
        + (f"; and {more} more, which --json lists." if more > 0 else ".")
        + f" To keep it within both, start it with --pool {report.source},{report.destination}."
    )


def _show(options: Namespace, verb: str, action: Callable[[Listener | None], Report]) -> None:
    try:
        with live_display() as listener:
            report = action(listener)
    except KeyboardInterrupt:
        names = (app.name for app in registry.find_apps(options.app))
        say(f"cancelled. {registry.whereabouts(*names)}")
        raise
    forced = [warning for warning in report.warnings if warning.startswith(FORCED)]
    for warning in forced:
        say(f"warning: {warning}")
    if options.json:
        print_json(report.as_json())
        return
    print(wrapped(describe(verb, options.app, report)))
    if report.choices and (report.dry_run or report.path == "none"):
        print()
        print_table(report.choices, _CHOICES)
    # Once the app has moved, there is nothing that its user could do about these.
    shortfalls = [warning for warning in report.warnings if warning not in forced]
    if shortfalls and report.dry_run:
        print(wrapped(_shortfalls(report, shortfalls)))


def add_migrate_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "example: crane migrate sim --to gpu2 --max-pause 50ms"
    _add_app(parser)
    parser.add_argument(
        "--to",
        required=True,
        metavar="HOST",
        help="a host, local, or auto for the best of its pool",
    )
    values.add_device(parser)
    parser.add_argument(
        "--max-pause",
        metavar="TIME",
        help="give up rather than pause for longer (default: aim for 50ms, and move anyway)",
    )
    parser.add_argument("--bandwidth", metavar="RATE", help="send no faster than this, as 100MB/s")
    parser.add_argument(
        "--stop-and-copy", action="store_true", help="copy all the memory during the pause"
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="check the fit and estimate the cost, but stay"
    )
    _add_force(parser)


def migrate(options: Namespace) -> None:
    _show(
        options,
        "Moved",
        lambda listener: crane.migrate(
            options.app,
            options.to,
            device=options.device,
            max_pause=options.max_pause,
            bandwidth=options.bandwidth,
            stop_and_copy=options.stop_and_copy,
            dry_run=options.dry_run,
            force=options.force,
            progress=listener,
        ),
    )


def add_suspend_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "example: crane suspend sim --file /scratch/sim.snapshot"
    _add_app(parser)
    parser.add_argument("--file", help="where to write it (default: under ~/.local/state/crane)")


def suspend(options: Namespace) -> None:
    _show(
        options,
        "Suspended",
        lambda hear: crane.suspend(options.app, file=options.file, progress=hear),
    )


def add_resume_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "example: crane resume sim --to gpu2"
    _add_app(parser)
    parser.add_argument(
        "--to", metavar="HOST", help="a host, local or auto (default: where it was suspended from)"
    )
    values.add_device(parser)
    parser.add_argument("--file", help="the snapshot, if it has been put elsewhere")
    parser.add_argument(
        "--allow-divergence",
        action="store_true",
        help="recover a waiting app, even if its replay differs from what it has had",
    )
    values.add_wait(parser)
    _add_force(parser)


def resume(options: Namespace) -> None:
    _show(
        options,
        "Resumed",
        lambda listener: crane.resume(
            options.app,
            options.to,
            device=options.device,
            file=options.file,
            allow_divergence=options.allow_divergence,
            wait=options.wait,
            force=options.force,
            progress=listener,
        ),
    )
