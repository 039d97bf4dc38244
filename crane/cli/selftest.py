"""`crane selftest`."""

from argparse import ArgumentParser, Namespace

from crane.base.errors import CraneError
from crane.cli import values
from crane.cli.tables import print_json


def add_selftest_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "example: crane selftest --device nvidia --json >selftest.json"
    values.add_device(parser)
    parser.add_argument(
        "--time", default="2m", metavar="TIME", help="start no case after this long (default: 2m)"
    )
    values.add_json(parser)


def selftest(options: Namespace) -> None:
    from rich.console import Console
    from rich.text import Text

    from crane.selfcheck import report, run

    with Console(stderr=True).status("starting") as status:
        result = run.selftest(
            options.device,
            time_limit=options.time,
            progress=lambda case: status.update(
                Text(f"{case.program}, {case.check}: {case.outcome}")
            ),
        )
    if options.json:
        print_json(result)
    else:
        print(report.describe(result), flush=True)
    if any(case.outcome == report.Outcome.FAILED for case in result.cases):
        raise CraneError("some cases failed. Please report that, with the output of --json.")
    if not result.passed:
        raise CraneError("no case ran under Crane. Check the driver, or allow more --time.")
