"""Handing the results to the user, in the forms that the options ask for."""

import os
import sys
from argparse import Namespace
from pathlib import Path

from crane.base.errors import CraneError
from crane.bench.results import Results
from crane.bench.tables import print_tables


def check_output(options: Namespace) -> None:
    """Refuse a chart that cannot be written now, and not after minutes of measuring."""
    if options.chart:
        file = Path(options.chart)
        if file.is_dir() or not os.access(file if file.exists() else file.parent, os.W_OK):
            raise CraneError(f"cannot write the chart to {file}. Name a file in a writable folder.")


def present(results: Results, options: Namespace) -> None:
    if options.json:
        print(results.to_json())
    else:
        print_tables(results)
    for what, reason in results.failures().items():
        print(f"crane: {what} failed: {reason}", file=sys.stderr)
    if options.chart:
        from crane.bench.chart import draw_chart  # matplotlib takes a second to load.

        if not draw_chart(results, Path(options.chart)):
            print("crane: nothing that was measured has a chart", file=sys.stderr)
