"""Running programs on several routes in turn, and comparing each route with the first."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import TypeVar

from crane.base.errors import CraneError
from crane.bench.progress import Progress
from crane.bench.routes import Route
from crane.bench.sandbox import Finished, Sandbox
from crane.bench.statistics import Pairs, Ratio, geometric_mean, ratio

T = TypeVar("T")

STEADY = 0.02
"""The control's interval must lie this close to 1, or the ratios say less than they seem to."""


@dataclass(frozen=True)
class Reading:
    """What one run gave."""

    seconds: Mapping[str, float]
    """A time for each row of the table that this program fills."""
    answer: object
    """Must be equal on all routes."""
    notes: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Subject:
    name: str
    command: Sequence[str]
    read: Callable[[Finished], Reading]
    """Raises CraneError if the run went wrong."""
    warm_up: Sequence[str] | None = None
    """Run once on each route, untimed, to fill the caches of kernels and files."""
    environment: Mapping[str, str] = field(default_factory=dict)
    variants: Mapping[str, "Subject"] = field(default_factory=dict)
    """What stands in for this subject on a route, such as the same job with caches of its own."""


@dataclass(frozen=True)
class Row:
    seconds: dict[str, list[float]]
    ratios: dict[str, Ratio]


@dataclass(frozen=True)
class Summary:
    geometric_mean: Ratio
    worst: Ratio
    worst_row: str


@dataclass(frozen=True)
class Comparison:
    routes: list[str]
    rows: dict[str, Row]
    summaries: dict[str, Summary]
    """Only for routes that completed every row, since a mean of the survivors would flatter."""
    notes: dict[str, dict[str, list[Mapping[str, float]]]]
    """By subject, route and run."""
    failures: dict[str, dict[str, str]]
    """By subject and route."""
    runs: int = 0
    is_steady: bool | None = None
    """None without a control."""


Measure = Callable[[Subject, Route, Sequence[str]], Finished]


def order_of_round(items: Sequence[T], number: int) -> list[T]:
    """Each item takes each place in turn. Odd laps run backwards, to vary who follows whom."""
    lap, shift = divmod(number, len(items))
    rotated = [*items[shift:], *items[:shift]]
    return rotated[::-1] if lap % 2 else rotated


def run_in(sandbox: Sandbox) -> Measure:
    def measure(subject: Subject, route: Route, command: Sequence[str]) -> Finished:
        sandbox.settle()
        environment = {**subject.environment, **route.environment}
        return sandbox.run([*route.prefix, *command], environment)

    return measure


def compare(
    subjects: Sequence[Subject],
    routes: Sequence[Route],
    runs: int,
    measure: Measure,
    progress: Progress,
    most_runs: int = 0,
    each_round: Callable[[], None] = lambda: None,
) -> Comparison:
    """Goes on from `runs` to `most_runs` rounds for as long as the control is not steady.

    A route that fails on a subject is recorded, and left out of that subject from then on.
    """
    taken = {each.name: {route.name: list[Reading]() for route in routes} for each in subjects}
    failed: dict[str, dict[str, str]] = {each.name: {} for each in subjects}
    baseline = routes[0].name
    progress.expect(len(subjects) * len(routes) * max(runs, most_runs))

    for run in count():
        each_round()
        for place, subject in enumerate(subjects):
            for route in order_of_round(routes, place + run):
                progress.begin(f"{subject.name}, {route.name}")
                if failed[subject.name].keys() & {baseline, route.name}:
                    continue
                job = subject.variants.get(route.name, subject)
                try:
                    if run == 0 and job.warm_up:
                        measure(job, route, job.warm_up)
                    reading = job.read(measure(job, route, job.command))
                    taken[subject.name][route.name].append(reading)
                except CraneError as error:
                    failed[subject.name][route.name] = str(error)
        comparison = _conclude([route.name for route in routes], taken, failed, run + 1)
        if run + 1 >= (max(runs, most_runs) if comparison.is_steady is False else runs):
            break
    return comparison


def _conclude(
    routes: list[str],
    taken: Mapping[str, Mapping[str, Sequence[Reading]]],
    failed: Mapping[str, dict[str, str]],
    runs: int,
) -> Comparison:
    readings, failures = {}, {}
    for subject, by_route in taken.items():
        reasons = failed[subject]
        if routes[0] not in reasons:
            reasons = _disagreements(by_route, routes[0]) | reasons
        if routes[0] not in reasons:
            readings[subject] = {name: by_route[name] for name in by_route if name not in reasons}
        if reasons:
            failures[subject] = reasons
    comparison, is_steady = _tabulate(routes, readings, failures), None
    if control := comparison.summaries.get("control"):
        low, high = control.geometric_mean.low, control.geometric_mean.high
        is_steady = bool(low and high and low >= 1 - STEADY and high <= 1 + STEADY)
    return replace(comparison, runs=runs, is_steady=is_steady)


def _disagreements(taken: Mapping[str, Sequence[Reading]], baseline: str) -> dict[str, str]:
    expected = taken[baseline][0].answer
    return {
        route: f"it gave {reading.answer!r:.200}, where a {baseline} run gave {expected!r:.200}"
        for route, readings in taken.items()
        for reading in readings
        if reading.answer != expected
    }


def _pairs(seconds: Mapping[str, Sequence[float]], route: str, baseline: str) -> Pairs:
    return list(zip(seconds[route], seconds[baseline], strict=True))


def _tabulate(
    routes: list[str],
    readings: Mapping[str, Mapping[str, Sequence[Reading]]],
    failures: dict[str, dict[str, str]],
) -> Comparison:
    rows, baseline = {}, routes[0]
    for taken in readings.values():
        for name in taken[baseline][0].seconds:
            seconds = {route: [each.seconds[name] for each in taken[route]] for route in taken}
            ratios = {
                route: ratio(_pairs(seconds, route, baseline))
                for route in taken
                if route != baseline
            }
            rows[name] = Row(seconds, ratios)

    summaries = {}
    for route in routes:
        if rows and all(route in row.ratios for row in rows.values()):
            worst = max((row.ratios[route].value, name) for name, row in rows.items())[1]
            mean = geometric_mean([_pairs(row.seconds, route, baseline) for row in rows.values()])
            summaries[route] = Summary(mean, rows[worst].ratios[route], worst)

    notes = {
        subject: {route: [each.notes for each in taken[route]] for route in taken}
        for subject, taken in readings.items()
        if taken[baseline][0].notes
    }
    return Comparison(routes, rows, summaries, notes, failures)
