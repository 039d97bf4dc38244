"""`crane checkpoint` and `crane restore`."""

from argparse import ArgumentParser, Namespace

import crane
from crane import child
from crane.base.errors import UsageError
from crane.base.log import say
from crane.base.units import format_duration, format_size, parse_duration
from crane.cli import values
from crane.cli.tables import print_json, wrapped
from crane.criu.store import Store
from crane.supervisor.checkpoints import CheckpointingSupervisor, Schedule
from crane.supervisor.plan import Plan


def schedule(options: Namespace, default_folder: str | None = None) -> Schedule:
    folder, every, on = options.checkpoint_dir, options.checkpoint_every, options.checkpoint_on
    if every or on:
        if not (folder := folder or default_folder):
            raise UsageError("checkpoints need a place. Name a folder with --checkpoint-dir.")
    elif folder:
        raise UsageError("--checkpoint-dir needs --checkpoint-every or --checkpoint-on. Add one.")
    return Schedule(folder, parse_duration(every) if every else None, on)


def add_checkpoint_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "example: crane checkpoint sim /scratch/sim --leave-running"
    parser.add_argument("app", metavar="APP", help="a job that was run with --checkpointable")
    parser.add_argument("folder", metavar="DIR", help="replaces this job's last checkpoint there")
    parser.add_argument("--leave-running", action="store_true", help="do not end the job")
    values.add_json(parser)


def checkpoint(options: Namespace) -> None:
    report = crane.checkpoint(options.app, options.folder, leave_running=options.leave_running)
    for warning in report.warnings:
        say(f"warning: {warning}")
    if options.json:
        print_json(report)
        return
    summary = (
        f"Saved {options.app} in {report.folder}: {format_size(report.bytes)} in "
        f"{format_duration(report.total_ms / 1e3)}. "
        + ("It runs on." if report.running else "It has ended.")
    )
    print(wrapped(summary))


def add_restore_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "example: crane restore /scratch/sim --on gpu2"
    parser.add_argument("folder", metavar="DIR", help="what `crane checkpoint` wrote")
    parser.add_argument(
        "--truncate-logs",
        action="store_true",
        help="cut the job's plain log files back to their size at the checkpoint",
    )
    values.add_placement(parser)
    values.add_schedule(parser, " (default: DIR)")


def restore(options: Namespace) -> None:
    plan = Plan((), options.name, *values.placement(options))
    supervisor = CheckpointingSupervisor(
        plan, schedule(options, options.folder), Store(options.folder), options.truncate_logs
    )
    child.exit_like(supervisor.run())
