"""`crane run`."""

from argparse import REMAINDER, ArgumentParser, Namespace

from crane import child
from crane.base.errors import UsageError
from crane.cli import values
from crane.supervisor.plan import TRANSPORTS, Plan, encode_options, protection
from crane.supervisor.run import Supervisor
from crane.wire.address import LOCAL


def add_run_arguments(parser: ArgumentParser) -> None:
    parser.usage = "crane run [options] -- COMMAND..."
    parser.epilog = "example: crane run --name sim --pool gpu1,gpu2 -- ./simulate input.dat"
    values.add_placement(parser)
    parser.add_argument(
        "--direct", action="store_true", help="load the driver in the app while it is local"
    )
    parser.add_argument(
        "--transport",
        choices=TRANSPORTS,
        default="shm",
        help="how to reach a worker (default: shm on this machine, and zmq on any other)",
    )
    parser.add_argument(
        "--host-timeout",
        type=values.duration,
        metavar="TIME",
        help="give the app's host up once it has been silent this long (default: never, or with "
        "--protect 10s)",
    )
    values.add_priority(parser)
    values.add_wait(parser)
    values.add_protection(parser)
    parser.add_argument(
        "--migrate-every",
        type=values.count,
        default=0,
        metavar="N",
        help="move the app round its pool after every Nth call",
    )
    parser.add_argument("--profile", metavar="FILE", help="write a trace that Perfetto opens")
    parser.add_argument(
        "--checkpointable", action="store_true", help="let `crane checkpoint` save the whole job"
    )
    values.add_schedule(parser)
    parser.add_argument("command", nargs=REMAINDER, metavar="COMMAND...", help="the program to run")


def _plan(options: Namespace) -> Plan:
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command or not command[0]:
        raise UsageError("there is nothing to run. Write: crane run -- COMMAND...")
    start, pool_options = values.placement(options)
    if options.migrate_every and not pool_options.pool().targets:
        raise UsageError("--migrate-every moves the app round its pool. Give one with --pool.")
    if options.direct and options.on and start and start.host != LOCAL:
        raise UsageError("--direct starts the app on a driver of this machine. Leave out --on.")
    return Plan(
        command,
        options.name,
        start,
        pool_options,
        options.direct,
        options.transport,
        options.migrate_every,
        options.profile,
        encode_options(options),
        options.host_timeout or 0,
        protection(vars(options)),
        options.priority or 0,
        options.wait,
    )


def _supervisor(options: Namespace) -> Supervisor:
    plan = _plan(options)
    schedule = options.checkpoint_dir or options.checkpoint_every or options.checkpoint_on
    if not options.checkpointable and not schedule:
        return Supervisor(plan)
    if plan.direct or plan.profile or plan.migrate_every:
        raise UsageError(
            "--direct, --profile and --migrate-every rule out checkpoints. Leave them out."
        )
    from crane.cli import checkpoints
    from crane.supervisor.checkpoints import CheckpointingSupervisor

    return CheckpointingSupervisor(plan, checkpoints.schedule(options))


def run(options: Namespace) -> None:
    child.exit_like(_supervisor(options).run())
