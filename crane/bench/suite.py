"""`crane bench` from start to finish."""

import sys
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

from crane.base.errors import CraneError
from crane.bench.arguments import CASES, PARTS
from crane.bench.comparison import Subject, compare, run_in
from crane.bench.counts import measure_counts
from crane.bench.devices import Device, choose, partner
from crane.bench.drain import measure_drain
from crane.bench.floors import measure_floors
from crane.bench.migration import measure_moves, plan_moves
from crane.bench.output import check_output, present
from crane.bench.overheads import measure_overheads
from crane.bench.progress import Progress, progress_of
from crane.bench.protection import measure_protection
from crane.bench.results import Results
from crane.bench.routes import (
    Route,
    open_routes,
    protection_routes,
    simulated_environment,
    simulated_routes,
)
from crane.bench.sandbox import Sandbox
from crane.bench.sharing import measure_sharing
from crane.bench.subjects import calls_subject, workload_subject
from crane.bench.workloads import WORKLOADS

PATIENCE = 2
"""How many times the usual runs may be spent on a control that is not steady."""


def _chosen(options: Namespace, known: list[str]) -> list[str]:
    """Those of `known` that --only names, or all if it names none of them."""
    return [name for name in known if name in (options.only or ())] or known


def _parts(options: Namespace) -> list[str]:
    # The protection part runs workloads too.
    of_workloads = "protection" if "protection" in (options.part or ()) else "workloads"
    implied = [of_workloads if name in WORKLOADS else "migration" for name in options.only or ()]
    asked = [*(options.part or ()), *implied] or PARTS
    return [part for part in PARTS if part in asked]


@dataclass
class _Suite:
    options: Namespace
    sandbox: Sandbox
    other_device: Device
    results: Results

    @cached_property
    def routes(self) -> list[Route]:
        return open_routes(self.sandbox, self.results.device, self.options.routes)

    def measure(self, part: str, progress: Progress) -> None:
        results, device, runs = self.results, self.results.device, self.results.runs
        if part == "migration":
            cases = _chosen(self.options, list(CASES))
            plans = plan_moves(device, self.other_device, cases, self.options.full)
            results.migration = measure_moves(self.sandbox, plans, progress)
        elif part == "drain":
            full = self.options.full
            results.drain = measure_drain(self.sandbox, device, self.other_device, full, progress)
        elif part == "protection":
            self._compare(part, self._workloads(), protection_routes(device), progress)
            results.protection = measure_protection(self.sandbox, device, self.options.full)
        elif part == "overheads":
            results.overheads = measure_overheads(self.sandbox, device, self.routes, runs, progress)
        elif part == "sharing":
            results.sharing = measure_sharing(
                self.sandbox, device, runs, self.options.full, progress
            )
        elif part == "counts":
            results.counts = measure_counts(self.sandbox, self.options.routes, progress)
        elif part == "workloads":
            self._compare(part, self._workloads(), self.routes, progress)
        else:
            routes = self._simulated_routes() if part == "simulated" else self.routes
            floors = partial(measure_floors, self.sandbox, results.floors)
            self._compare(part, [calls_subject(part)], routes, progress, floors)

    def _simulated_routes(self) -> list[Route]:
        environment = simulated_environment(self.sandbox)
        return simulated_routes(self.sandbox, self.options.routes, environment)

    def _compare(
        self,
        part: str,
        subjects: list[Subject],
        routes: list[Route],
        progress: Progress,
        each_round: Callable[[], None] = lambda: None,
    ) -> None:
        runs, measure = self.results.runs, run_in(self.sandbox)
        most = self.options.runs or PATIENCE * runs
        self.results.comparisons[part] = compare(
            subjects, routes, runs, measure, progress, most, each_round
        )

    def _workloads(self) -> list[Subject]:
        names = _chosen(self.options, list(WORKLOADS))
        if "images" in names and not self.results.device.has_images:
            print("crane: skipping the images workload: the device has none", file=sys.stderr)
            names.remove("images")
        self.results.scale = self.options.scale or (1 if self.options.full else 0.25)
        return [workload_subject(name, self.results.scale) for name in names]


def run_suite(options: Namespace) -> int:
    check_output(options)
    with Sandbox() as sandbox:
        devices = sandbox.devices()
        device = choose(devices, options.device)
        other = (
            choose(devices, options.to_device) if options.to_device else partner(devices, device)
        )
        results = Results(device, options.runs or (10 if options.full else 3))
        suite = _Suite(options, sandbox, other, results)
        for part in _parts(options):
            with progress_of(part) as progress:
                try:
                    suite.measure(part, progress)
                except CraneError as error:
                    results.failed_parts[part] = str(error)
    present(results, options)
    return 1 if results.failures() else 0
