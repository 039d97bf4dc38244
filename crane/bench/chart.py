"""The results as one picture, with a panel for each part that was measured."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from crane.base.units import format_size
from crane.bench.comparison import Comparison
from crane.bench.migration import Move
from crane.bench.results import Results
from crane.bench.routes import NATIVE
from crane.bench.tables import TITLES

# Okabe and Ito's colours, which stay apart for colour-blind readers.
GREY, BLUE, GREEN, ORANGE, PINK = "#888888", "#0072b2", "#009e73", "#d55e00", "#cc79a7"
ROUTE_COLOURS = {"control": GREY, "default": BLUE, "direct": GREEN, "tcp": ORANGE}
MODES = {True: ("live", BLUE), False: ("stop-and-copy", ORANGE)}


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
    plan = max((move.plan for move in moves), key=lambda p: (p.pattern == "hot", p.state_bytes))
    for move in moves:
        shown = move.plan.case, move.plan.state_bytes, move.plan.source
        if move.app and shown == (plan.case, plan.state_bytes, plan.source):
            mode, colour = MODES[move.plan.live]
            label = f"{mode}: longest gap {move.app.longest_gap_seconds * 1000:.0f} ms"
            times, rates = zip(*move.app.throughput, strict=True)
            axes.step(times, rates, where="pre", color=colour, linewidth=1.2, label=label)
            axes.axvline(move.app.move_seconds, color=colour, linestyle=":", linewidth=1)
    axes.axvline(0, color="black", linestyle=":", linewidth=1)
    axes.set_title(f"Across a move of {format_size(plan.state_bytes)}, {plan.way}")
    axes.set_xlabel("seconds since the move began (dotted: its start and end)")
    axes.set(ylabel="the app's iterations a second", ylim=(0, None))


def _pause_against_size(moves: Sequence[Move], axes: Axes) -> None:
    ways = {move.plan.source: move.plan.way for move in moves}
    for (source, way), style in zip(ways.items(), ("o-", "s--"), strict=False):
        for live, (mode, colour) in MODES.items():
            line = [m for m in moves if (m.plan.source, m.plan.live) == (source, live)]
            gaps = [1000 * move.app.longest_gap_seconds for move in line if move.app]
            sizes = [move.plan.state_bytes for move in line]
            axes.loglog(sizes, gaps, style, color=colour, label=f"{mode}, {way}")
    sizes = sorted({move.plan.state_bytes for move in moves})
    axes.set_xticks(sizes, [format_size(size) for size in sizes])
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    axes.set(title="Pause against size", ylabel="longest gap between iterations, ms")
    axes.set_xlabel("state held, of which 8 MiB are rewritten without a break")
    _plain_log_ticks(axes, "y")


def draw_chart(results: Results, file: Path) -> bool:
    """Returns whether there was anything to draw."""
    panels: list[Callable[[Axes], None]] = [
        partial(_ratios, part, comparison)
        for part, comparison in results.comparisons.items()
        if comparison.routes[0] == NATIVE and any(row.ratios for row in comparison.rows.values())
    ]
    moves = [move for move in results.migration.moves if move.app] if results.migration else []
    if moves:
        panels.append(partial(_throughput, moves))
    if hot := [move for move in moves if move.plan.pattern == "hot"]:
        panels.append(partial(_pause_against_size, hot))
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
