"""Options that several commands have."""

import signal
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from crane.base.errors import UsageError
from crane.base.units import parse_duration, parse_number
from crane.scheduler.pools.pool import PREFERENCES, PoolOptions
from crane.supervisor import plan
from crane.wire.address import Target

CHECKPOINT_SIGNALS = ("TERM", "INT", "HUP", "USR1", "USR2", "ALRM")


def count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 1 << 63:
        raise ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def duration(text: str) -> float:
    try:
        return parse_duration(text)
    except UsageError as error:
        raise ArgumentTypeError(error) from None


def add_device(parser: ArgumentParser, default: str = "the best one") -> None:
    parser.add_argument(
        "--device",
        default="",
        help=f"a number from `crane devices`, or part of a device's or platform's name "
        f"(default: {default})",
    )


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def price(text: str) -> float:
    try:
        return parse_number(text)
    except UsageError as error:
        raise ArgumentTypeError(error) from None


def add_placement(parser: ArgumentParser) -> None:
    parser.add_argument("--name", help="what to call the app (default: the command's name)")
    parser.add_argument(
        "--on", metavar="HOST", help="where to start (default: in the pool, or local)"
    )
    add_device(parser)
    parser.add_argument(
        "--pool",
        help="where it may go, and so all that it is shown: a pool's name from the settings, or a "
        "list of HOST, HOST/DEVICE and slurm:PARTITION with commas",
    )
    parser.add_argument(
        "--max-price", type=price, metavar="PRICE", help="leave a device that costs more than this"
    )
    parser.add_argument(
        "--prefer",
        type=str.lower,
        choices=PREFERENCES,
        help="what makes a device of the pool better (default: cheap)",
    )


def priority(text: str) -> int:
    try:
        return plan.priority(text)
    except UsageError as error:
        raise ArgumentTypeError(error) from None


def add_priority(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--priority",
        type=priority,
        metavar="N",
        help="a larger one is more urgent, and gets a shared device first (default: 0)",
    )


def add_wait(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--wait", action="store_true", help="queue for a device, by priority and then by arrival"
    )


def add_protection(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--protect", action="store_true", help="recover the app if its worker or its host dies"
    )
    parser.add_argument(
        "--protect-every",
        type=duration,
        metavar="TIME",
        help="the same, with a restore point this often (default: as often as is cheap)",
    )
    parser.add_argument(
        "--standby", metavar="HOST", help="keep a worker ready there, for a recovery or a drain"
    )
    parser.add_argument(
        "--allow-divergence",
        action="store_true",
        help="recover even if no device gives the results that the app has had",
    )


def placement(options: Namespace) -> tuple[Target | None, PoolOptions]:
    return plan.placement(
        options.on, options.device, options.pool, options.max_price, options.prefer or ""
    )


def _signal(text: str) -> int:
    name = text.strip().upper().removeprefix("SIG")
    if name not in CHECKPOINT_SIGNALS:
        raise ArgumentTypeError(f"{text!r} is not one of {', '.join(CHECKPOINT_SIGNALS)}")
    return signal.Signals[f"SIG{name}"]


def add_schedule(parser: ArgumentParser, default_folder: str = "") -> None:
    parser.add_argument(
        "--checkpoint-every",
        metavar="TIME",
        help="checkpoint the job this often, and let it run on",
    )
    parser.add_argument(
        "--checkpoint-on",
        type=_signal,
        metavar="SIGNAL",
        help="on this signal, checkpoint the job and exit with 75",
    )
    parser.add_argument("--checkpoint-dir", metavar="DIR", help=f"where those go{default_folder}")
