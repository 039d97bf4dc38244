"""The results as tables for a terminal."""

from collections.abc import Iterator
from dataclasses import astuple, replace
from statistics import median

from rich import box
from rich.console import Console
from rich.table import Table

from crane.base.units import format_size, parse_size
from crane.bench.comparison import STEADY, Comparison
from crane.bench.counts import Counts
from crane.bench.drain import Drain
from crane.bench.floors import Floors, against_floors
from crane.bench.migration import Migration, Move
from crane.bench.overheads import Overheads
from crane.bench.protection import Protection
from crane.bench.results import Results
from crane.bench.routes import NATIVE
from crane.bench.sharing import Sharing
from crane.bench.statistics import Ratio

TITLES = {
    "calls": "Single calls",
    "bandwidth": "Blocking transfers",
    "simulated": "On a simulated GPU, whose kernels only wait",
    "workloads": "Workloads, start-up included",
    "apps": "Applications, start-up included",
    "protection": "With --protect, as ratios to the same route without",
}


def _digits(value: float) -> str:
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{_digits(seconds / size)} {unit}"
    return f"{_digits(seconds * 1e9)} ns"


def _ratio(ratio: Ratio | None) -> str:
    if ratio is None:
        return "[red]failed[/]"
    if ratio.low is None or ratio.high is None:
        return _digits(ratio.value)
    return f"{_digits(ratio.value)} [dim]{_digits(ratio.low)}-{_digits(ratio.high)}[/]"


def _table(title: str, first: str, *others: str) -> Table:
    table = Table(title=title, title_justify="left", title_style="bold", box=box.SIMPLE_HEAD)
    table.pad_edge, table.collapse_padding = False, True
    table.add_column(first)
    for heading in others:
        table.add_column(heading, justify="right")
    return table


def _comparison(part: str, comparison: Comparison) -> Table:
    baseline, *others = comparison.routes
    table = _table(TITLES[part], "", baseline, *others)
    for name, row in comparison.rows.items():
        seconds = median(row.seconds[baseline])
        native = duration(seconds)
        if part == "bandwidth":
            _, amount, unit = name.split()
            native = f"{_digits(parse_size(amount + unit) / seconds / 1e9)} GB/s"
        table.add_row(name, native, *(_ratio(row.ratios.get(route)) for route in others))
    if part in ("workloads", "apps", "protection") and comparison.summaries:
        summaries = [comparison.summaries.get(route) for route in others]
        table.add_section()
        table.add_row(
            "geometric mean", "", *(_ratio(s.geometric_mean) if s else "" for s in summaries)
        )
        table.add_row("worst", "", *(_ratio(s.worst) if s else "" for s in summaries))
        table.add_row("", "", *(s.worst_row if s else "" for s in summaries), style="dim")
    return table


def _call_rates(comparison: Comparison) -> Iterator[str]:
    for subject, notes in comparison.notes.items():
        if NATIVE in notes and "calls_per_second" in notes[NATIVE][0]:
            calls = median(note["calls_per_second"] for note in notes[NATIVE])
            blocking = median(note["blocking_per_second"] for note in notes[NATIVE])
            yield f"Natively, {subject}: {calls:,.0f} calls a second, {blocking:,.0f} blocking."


def _steadiness(comparison: Comparison) -> Iterator[str]:
    if comparison.is_steady is False:
        control = _ratio(comparison.summaries["control"].geometric_mean)
        yield (
            f"After {comparison.runs} runs the control is at {control}, and not within "
            f"{STEADY:.0%}: this machine cannot tell smaller differences than that.\n"
        )


def _against_floors(comparison: Comparison, floors: Floors) -> Iterator[Table]:
    if floors and (figures := against_floors(comparison, floors)):
        routes = list(dict.fromkeys(route for row in figures.values() for route in row))
        table = _table("In round trips added, or against bare TLS", "", *routes)
        table.min_width = 50
        for name, row in figures.items():
            table.add_row(name, *(_digits(row[each]) if each in row else "" for each in routes))
        yield table


def _floors(floors: Floors) -> Table:
    table = _table("Floors: two bare processes", "", "median", "least", "most")
    for name, seconds in floors.items():
        table.add_row(name, *(duration(pick(seconds)) for pick in (median, min, max)))
    return table


def _counts(counts: dict[str, Counts]) -> Table:
    table = _table("Counts, on the simulated GPU with no spinning", "", *counts)
    names = "wake-ups for a blocking call", "system calls for it", "copies of each byte"
    for name, figures in zip(names, zip(*map(astuple, counts.values()), strict=True), strict=True):
        table.add_row(name, *("no strace" if each is None else f"{each:.1f}" for each in figures))
    return table


def _overheads(overheads: Overheads) -> Iterator[Table | str]:
    footprints = overheads.footprints.values()
    table = _table("Overheads", "", *overheads.footprints)
    table.add_row("running `true`", *(duration(f.start_up_seconds) for f in footprints))
    table.add_row("CPU when idle", *(f"{f.idle_cpu_share:.1%}" for f in footprints))
    table.add_row("memory added to the app", *(format_size(f.added_rss_bytes) for f in footprints))
    yield table
    if latency := overheads.latency:
        yield (
            f"100,000 small writes and launches over TCP take "
            f"{duration(median(latency.seconds_without))}, and "
            f"{duration(median(latency.seconds_with))} with "
            f"{duration(latency.delay_each_way_seconds)} of delay each way: "
            f"a ratio of {_ratio(latency.ratio)}.\n"
        )


def _figures(move: Move | None) -> tuple[str, str, str]:
    """The longest stall, the work lost, and the whole move's length."""
    if not move:
        return "", "", ""
    whole = duration(move.report["total_ms"] / 1000)
    if not move.app:
        return "", "", whole
    return duration(move.app.longest_gap_seconds), duration(move.app.work_lost_seconds), whole


def _copy_rate(move: Move) -> float:
    """With the scans at both ends, and without the preparation."""
    return float(move.report["bytes_sent"] / move.report["phases_ms"]["copy"] * 1000)


def _migration(migration: Migration) -> Iterator[Table | str]:
    figures = "longest\nstall", "work\nlost", "whole\nmove"
    stopped = {replace(m.plan, live=True): m for m in migration.moves if not m.plan.live}
    live = [move for move in migration.moves if move.plan.live]
    for way in dict.fromkeys(move.plan.way for move in live):
        title = f"Moves, {way}: live, and then with stop-and-copy"
        table = _table(title, "", "state", "usual\nstep", *figures, "sent ÷\nstate", *figures)
        for move in (move for move in live if move.plan.way == way):
            stall, *others = _figures(move)
            table.add_row(
                move.plan.case,
                format_size(move.plan.state_bytes),
                duration(move.app.usual_gap_seconds) if move.app else "",
                f"[bold]{stall}[/]",
                *others,
                _digits(move.sent_per_state),
                *(f"[dim]{each}[/]" for each in _figures(stopped.get(move.plan))),
            )
        yield table
    for move in live:
        if not move.app:
            rate = _digits(_copy_rate(move) / 1e9)
            yield f"With the app idle, the copy runs at {rate} GB/s, {move.plan.way}.\n"
    for plan, reason in migration.skipped.items():
        yield f"Skipped {plan}: {reason}."


def _drain(drain: Drain) -> Table:
    total = format_size(sum(app.state_bytes for app in drain.apps))
    table = _table(
        f"A drain of {total}: empty after {duration(drain.seconds)}",
        "",
        "state",
        "longest gap",
        "pause",
    )
    table.min_width = 50
    for app in drain.apps:
        gap, pause = duration(app.longest_gap_seconds), duration(app.pause_ms / 1000)
        table.add_row(app.name, format_size(app.state_bytes), gap, pause)
    return table


def _protection(protection: Protection) -> Iterator[Table | str]:
    title = f"Restore points of {format_size(protection.state_bytes)}"
    table = _table(title, "rewritten", "usual gap", "longest gap", "one copy")
    for each in protection.stalls:
        seconds = each.usual_gap_seconds, median(each.longest_gap_seconds), each.copy_seconds
        table.add_row(format_size(each.rewritten_bytes), *map(duration, seconds))
    yield table
    stall, work = protection.recovery.stall_seconds, protection.recovery.replayed_seconds
    yield f"A recovery onto a standby took {duration(stall)}, for {duration(work)} of work."
    yield f"A full journal adds {format_size(protection.added_rss_bytes)} to the app.\n"


def _sharing(sharing: Sharing) -> Table:
    table = _table("Sharing the device", "", "")
    for who, speed in sharing.speed_beside_busy.items():
        table.add_row(f"speed beside a busy app, against alone: {who}", _ratio(speed))
    table.add_row("one kernel of the busy app", duration(sharing.kernel_seconds))
    for where, seconds in sharing.first_command_seconds.items():
        table.add_row(f"an urgent app's first command: {where}", duration(seconds))
    returned, turns = format_size(sharing.return_bytes), format_size(sharing.turns_bytes)
    table.add_row(
        f"a return of {returned} from swap, against a native write",
        _ratio(sharing.return_against_write),
    )
    table.add_row(
        f"three apps of {turns} by turns, against one by one",
        _digits(sharing.turns_against_one_by_one),
    )
    table.add_row("an app alone, against no sharing", _ratio(sharing.cost_alone))
    return table


def print_tables(results: Results) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = max(console.width, 110)
    device, machine = results.device, results.machine
    console.print(
        f"{device.name}, {device.driver} {device.driver_version}\n"
        f"{machine.processor}, {machine.cores} cores, {format_size(machine.memory_bytes)}, "
        f"load {machine.load_at_start:.1f} at the start",
        markup=False,
    )
    if results.comparisons:
        console.print(
            f"Times as ratios to native, with 95% intervals, of at least {results.runs} runs."
        )
    if any("control" in comparison.routes for comparison in results.comparisons.values()):
        console.print("The control is native again, and so shows the noise.")
    console.print()
    blocks: list[Table | str] = [*_migration(results.migration)] if results.migration else []
    for part, comparison in results.comparisons.items():
        blocks += [_comparison(part, comparison), *_steadiness(comparison)]
        blocks += _against_floors(comparison, results.floors)
        if rates := list(_call_rates(comparison)):
            blocks += [*rates, ""]
    blocks += [_floors(results.floors)] if results.floors else []
    blocks += [_counts(results.counts)] if results.counts else []
    blocks += _overheads(results.overheads) if results.overheads else []
    blocks += [_drain(results.drain)] if results.drain else []
    blocks += _protection(results.protection) if results.protection else []
    blocks += [_sharing(results.sharing)] if results.sharing else []
    for block in blocks:
        console.print(block)
