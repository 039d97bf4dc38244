"""The options of `crane bench`."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Sequence

from crane.bench.workloads import WORKLOADS

PARTS = (
    "calls",
    "bandwidth",
    "simulated",
    "counts",
    "workloads",
    "overheads",
    "migration",
    "drain",
    "protection",
    "sharing",
)
ROUTES = ("control", "default", "direct", "tcp", "tls")
CASES = (
    *("hot", "hot-large", "scattered", "everything", "idle"),
    *("slow-link", "many", "many-idle", "far"),
)


def names_from(known: Sequence[str]) -> Callable[[str], list[str]]:
    """An argparse type for a comma-separated choice among `known`."""

    def parse(text: str) -> list[str]:
        names = [name.strip() for name in text.split(",")]
        for name in names:
            if name not in known:
                raise ArgumentTypeError(f'"{name}" is not one of {", ".join(known)}')
        return names

    return parse


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f'"{text}" is not a whole number above 0')
    return int(text)


def _factor(text: str) -> float:
    try:
        if 0 < float(text) < float("inf"):
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f'"{text}" is not a number above 0')


def add_comparison_arguments(parser: ArgumentParser, routes: Sequence[str] = ROUTES) -> None:
    """The options of anything that compares routes with a native run."""
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument("--chart", metavar="FILE", help="draw the results in this PNG file")
    parser.add_argument(
        "--routes",
        type=names_from(["native", *routes]),
        default=list(routes),
        metavar="NAMES",
        help=f"what to compare with native, of {', '.join(routes)} (default: all)",
    )
    parser.add_argument(
        "--runs",
        type=_count,
        metavar="N",
        help="runs on each route (default: until the control is steady, within a limit)",
    )


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "example: crane bench --part migration,drain --chart moves.png"
    add_comparison_arguments(parser)
    parser.add_argument("--device", help="the device to measure (default: the best)")
    parser.add_argument(
        "--to-device",
        metavar="DEVICE",
        help="the other end of the moves (default: the best device of another driver)",
    )
    parser.add_argument(
        "--part",
        type=names_from(PARTS),
        action="extend",
        metavar="NAMES",
        help=f"only these parts, of {', '.join(PARTS)}",
    )
    parser.add_argument(
        "--only",
        type=names_from([*WORKLOADS, *CASES]),
        action="extend",
        metavar="NAMES",
        help=f"only these workloads ({', '.join(WORKLOADS)}) or moves ({', '.join(CASES)})",
    )
    parser.add_argument(
        "--full",
        action="store_true",
        help="10 runs, not 3, of workloads four times as long, and moves of up to 4 GiB both ways",
    )
    parser.add_argument(
        "--scale",
        type=_factor,
        metavar="FACTOR",
        help="the workloads' length, to raise on a fast GPU (default: 0.25, or 1 with --full)",
    )
