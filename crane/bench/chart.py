"""The results as one picture, with a panel for each part that was measured."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from crane.base.units import format_size
from crane.bench.comparison import Comparison
from crane.bench.migration import Move, Plan
from crane.bench.results import Results
from crane.bench.routes import NATIVE
from crane.bench.sharing import Sharing
from crane.bench.tables import TITLES, duration

# Okabe and Ito's colours, which stay apart for colour-blind readers.
GREY, BLUE, GREEN, ORANGE, PINK = "#888888", "#0072b2", "#009e73", "#d55e00", "#cc79a7"
ROUTE_COLOURS = {"control": GREY, "default": BLUE, "direct": GREEN, "tcp": ORANGE, "tls": "#e69f00"}
MODES = {True: ("live", BLUE), False: ("stop-and-copy", ORANGE)}
CASE_LABELS = {
    "slow-link": "all rewritten,\nat 100 MB/s",
    "everything": "all rewritten",
    "hot-large": "8 MiB rewritten",
    "hot": "8 MiB rewritten",
    "scattered": "8 MiB rewritten\nin scattered runs",
    "far": "8 MiB rewritten,\n20 ms away",
    "many": "in small buffers,\nall rewritten",
    "many-idle": "in small buffers,\nten rewritten",
}


def _plain_log_ticks(axes: Axes, axis: str) -> None:
    scale = axes.xaxis if axis == "x" else axes.yaxis
    low, high = sorted(scale.get_view_interval())
    if high / low < 5:
        scale.set_major_locator(ticker.MaxNLocator(7))
    else:
        scale.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high / low < 1000 else (1,)))
    scale.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    scale.set_minor_locator(ticker.NullLocator())


def _ratios(part: str, comparison: Comparison, axes: Axes) -> None:
    rows = {name: row.ratios for name, row in comparison.rows.items()}
    if part in ("workloads", "apps"):
        rows["geometric mean"] = {r: s.geometric_mean for r, s in comparison.summaries.items()}
    others = [route for route in comparison.routes if route != NATIVE]
    for place, route in enumerate(others):
        shift = 0.7 * ((place + 0.5) / len(others) - 0.5)
        points = [(y + shift, row[route]) for y, row in enumerate(rows.values()) if route in row]
        colour = ROUTE_COLOURS.get(route, PINK)
        values = [ratio.value for _, ratio in points]
        axes.plot(values, [y for y, _ in points], "o", ms=4, color=colour, label=route)
        for y, ratio in points:
            if ratio.low and ratio.high:
                axes.hlines(y, ratio.low, ratio.high, color=colour, linewidth=1)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set(xscale="log", ylim=(len(rows) - 0.5, -0.5), title=TITLES[part])
    axes.set_xlabel("time ÷ native time, with 95% confidence intervals")
    _plain_log_ticks(axes, "x")


def _throughput(moves: Sequence[Move], axes: Axes) -> None:
    plan = max((m.plan for m in moves), key=lambda p: (bool(p.bandwidth), p.state_bytes))
    for move in moves:
        shown = move.plan.case, move.plan.state_bytes, move.plan.source
        if move.app and shown == (plan.case, plan.state_bytes, plan.source):
            mode, colour = MODES[move.plan.live]
            label = f"{mode}: longest stall {move.app.longest_gap_seconds * 1000:.0f} ms"
            times, rates = zip(*move.app.throughput, strict=True)
            axes.step(times, rates, where="pre", color=colour, linewidth=1.2, label=label)
            axes.axvline(move.app.move_seconds, color=colour, linestyle=":", linewidth=1)
    axes.axvline(0, color="black", linestyle=":", linewidth=1)
    axes.set_title(f"{format_size(plan.state_bytes)}, {CASE_LABELS[plan.case]}".replace("\n", " "))
    axes.set_xlabel("seconds since the move began (dotted: its start and end)")
    axes.set(ylabel="the app's iterations a second", ylim=(0, None))


def _stalls(moves: Sequence[Move], axes: Axes) -> None:
    """Of each case, only the largest state and the first way."""
    shown: dict[str, Plan] = {}
    for move in sorted(moves, key=lambda move: -move.plan.state_bytes):
        shown.setdefault(move.plan.case, replace(move.plan, live=True))
    plans = [shown[case] for case in CASE_LABELS if case in shown]
    gaps = {move.plan: move.app.longest_gap_seconds for move in moves if move.app}
    for live, (mode, colour) in MODES.items():
        seconds = [gaps.get(replace(plan, live=live), 0) for plan in plans]
        places = [row + (-0.2 if live else 0.2) for row in range(len(plans))]
        bars = axes.barh(places, seconds, height=0.38, color=colour, label=mode)
        axes.bar_label(bars, [duration(each) if each else "" for each in seconds], padding=3)
    labels = [f"{format_size(plan.state_bytes)}, {CASE_LABELS[plan.case]}" for plan in plans]
    axes.set_yticks(range(len(plans)), labels)
    axes.margins(x=0.15)
    axes.invert_yaxis()
    axes.set(title="The app's longest stall", xlabel="seconds")


def _sharing(sharing: Sharing, axes: Axes) -> None:
    speeds = sharing.speed_beside_busy
    times = {
        "beside a busy app,\nwith no priority": (1 / speeds["same priority"].value, None),
        "beside a busy app,\nwith a priority": (1 / speeds["urgent"].value, 1 / 0.9),
        "three apps by turns,\nagainst one by one": (sharing.turns_against_one_by_one, 1.15),
        "a return from swap,\nagainst a plain write": (sharing.return_against_write.value, 1.3),
        "alone, with sharing on": (sharing.cost_alone.value, 1),
    }
    bars = axes.barh(
        list(times), [time for time, _ in times.values()], 0.55, color=BLUE, label="measured"
    )
    axes.bar_label(bars, fmt="%.2f", label_type="center", color="white")
    targets = [(target, y) for y, (_, target) in enumerate(times.values()) if target]
    axes.plot(*zip(*targets, strict=True), "|", ms=26, mew=2, color=ORANGE, label="target")
    axes.invert_yaxis()
    axes.set(title="Sharing a device", xlabel="time ÷ time without sharing")


def draw_chart(results: Results, file: Path) -> bool:
    """Returns whether there was anything to draw."""
    panels: list[Callable[[Axes], None]] = [
        partial(_ratios, part, comparison)
        for part, comparison in results.comparisons.items()
        if comparison.routes[0] == NATIVE and any(row.ratios for row in comparison.rows.values())
    ]
    moves = [move for move in results.migration.moves if move.app] if results.migration else []
    if moves:
        panels += [partial(_stalls, moves), partial(_throughput, moves)]
    if results.sharing:
        panels.append(partial(_sharing, results.sharing))
    if not panels:
        return False

    columns = len(panels) if len(panels) < 3 else 2 if len(panels) == 4 else 3
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(6.4 * columns, 5 * rows), layout="constrained")
    for number, panel in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, number)
        panel(axes)
        axes.grid(alpha=0.25)
        axes.legend(fontsize="small")
    device, machine = results.device, results.machine
    caption = f"{device.name}, {device.driver} {device.driver_version}, {machine.cores} cores"
    figure.suptitle(caption, fontsize="medium")
    figure.savefig(file, format="png", dpi=110)
    return True
