"""Running programs on several routes in turn, and comparing each route with the first."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from crane.base.errors import CraneError
from crane.bench.progress import Progress
from crane.bench.routes import Route
from crane.bench.sandbox import Finished, Sandbox
from crane.bench.statistics import Pairs, Ratio, geometric_mean, ratio

T = TypeVar("T")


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
) -> Comparison:
    """A route that fails on a subject is recorded, and left out of that subject from then on."""
    readings: dict[str, dict[str, list[Reading]]] = {}
    failures: dict[str, dict[str, str]] = {}
    baseline = routes[0].name
    progress.expect(len(subjects) * len(routes) * runs)

    for place, subject in enumerate(subjects):
        taken: dict[str, list[Reading]] = {route.name: [] for route in routes}
        failed: dict[str, str] = {}
        for run in range(runs):
            for route in order_of_round(routes, place * runs + run):
                progress.begin(f"{subject.name}, {route.name}")
                if failed.keys() & {baseline, route.name}:
                    continue
                job = subject.variants.get(route.name, subject)
                try:
                    if run == 0 and job.warm_up:
                        measure(job, route, job.warm_up)
                    taken[route.name].append(job.read(measure(job, route, job.command)))
                except CraneError as error:
                    failed[route.name] = str(error)
        if baseline not in failed:
            failed = _disagreements(taken, baseline) | failed
        if baseline not in failed:
            readings[subject.name] = {name: taken[name] for name in taken if name not in failed}
        if failed:
            failures[subject.name] = failed

    return _tabulate([route.name for route in routes], readings, failures)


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
