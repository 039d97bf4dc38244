"""A move as the user sees it: a live line on a terminal, and a report at the end."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from crane.base.units import format_duration, format_size
from crane.migrator.report import Listener, Progress, Report

_ACTIVITIES = {
    "check": "checking",
    "prepare": "preparing",
    "copy": "copying",
    "pause": "paused",
    "commit": "switching",
}
# That phase is only a part of the app's pause, and also counts the tries that were given up.
_PHASE_LABELS = {"pause": "last copy"}


def _details(progress: Progress) -> str:
    if not progress.round:
        return ""
    parts = [f"round {progress.round}", f"{format_size(progress.bytes_left)} left"]
    if progress.rate:
        parts.append(f"{format_size(progress.rate)}/s")
    if progress.expected_pause is not None:
        parts.append(f"pause about {format_duration(progress.expected_pause)}")
    if progress.throttle:
        parts.append(f"throttled {progress.throttle}%")
    return ", ".join(parts)


@contextmanager
def live_display() -> Iterator[Listener | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=12),
        bars.TextColumn("{task.fields[details]}", markup=False),
    )
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None, details="")

        def show(progress: Progress) -> None:
            bar.update(
                task,
                description=f"{progress.app}: {_ACTIVITIES[progress.phase]}",
                total=progress.bytes_in_round or None,
                completed=progress.bytes_in_round - progress.bytes_left,
                details=_details(progress),
            )

        yield show


@contextmanager
def live_table() -> Iterator[Callable[[str], None]]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    with Live(console=Console(stderr=True), transient=True) as live:
        yield lambda table: live.update(Text(table, no_wrap=True, overflow="ellipsis"))


def describe(verb: str, name: str, report: Report) -> str:
    way = f"from {report.source} to {report.destination}"
    if report.source == report.destination:
        way = f"within {report.source}"
    way += f" ({report.device})" if report.device else ""
    pause, total = (format_duration(ms / 1e3) for ms in (report.pause_ms, report.total_ms))
    size = format_size(report.bytes_sent)
    if report.path == "none":
        return f"{name} stays on {report.source} ({report.device}), the best of its pool."
    if report.dry_run:
        return (
            f"{name} can move {way}.\n"
            f"It would send about {size} in {total}, and pause for about {pause}."
        )
    if report.path == "file":
        return f"{verb} {name} {way}: {size} in {total}."
    notes = [f"{report.rounds} round{'s' * (report.rounds != 1)}", report.path]
    notes += {
        "replay": ["with a replay"],
        "replay-dropped": ["after a replay that was dropped"],
    }.get(report.method, [])
    notes += ["compressed"] * report.compressed
    notes += [f"throttled up to {report.throttle}%"] * bool(report.throttle)
    phases = ", ".join(
        f"{_PHASE_LABELS.get(phase, phase)} {format_duration(ms / 1e3)}"
        for phase, ms in report.phases_ms.items()
    )
    noticed = ""
    if report.longest_stall_ms and report.work_lost_ms is not None:
        stall, lost = (
            format_duration(ms / 1e3) for ms in (report.longest_stall_ms, report.work_lost_ms)
        )
        noticed = f"Its longest stall was {stall}, and it was held back for {lost} in all.\n"
    return (
        f"{verb} {name} {way}, with a pause of {pause}.\n{noticed}"
        f"Sent {size} ({', '.join(notes)}) in {total}: {phases}."
    )
