"""`crane run --profile`: turns the shims' trace lines into a file for Perfetto, and a summary."""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from crane.base.errors import CraneError
from crane.base.units import format_duration

_CATEGORIES = {"call": "call", "trip": "round trip", "device": "device", "move": "move"}
_DEVICE_TRACKS = 1 << 30  # above any thread id

Span = tuple[int, int]


def _covered(spans: list[Span]) -> int:
    """The time in which at least one of them was going on."""
    total = reached = 0
    for start, end in sorted(spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


class Trace:
    def __init__(self, path: str) -> None:
        try:
            self._file = Path(path).open("w")  # noqa: SIM115 - open for as long as the app runs
        except OSError as error:
            raise CraneError(f"cannot write the profile to {path}: {error.strerror}.") from error
        self._folder = tempfile.TemporaryDirectory(prefix="crane-trace-")
        self._processes: list[tuple[str, int, Path]] = []
        self._spans: dict[str, list[Span]] = {kind: [] for kind in _CATEGORIES}
        self._started = time.monotonic_ns()

    def add_process(self, name: str, pid: int) -> str:
        """Returns where its shim is to write."""
        lines = Path(self._folder.name, name)
        lines.touch()
        self._processes.append((name, pid, lines))
        return str(lines)

    def _events(self, name: str, pid: int, lines: Path) -> Iterator[dict[str, Any]]:
        yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
        tracks = {}
        with lines.open(errors="replace") as file:
            # A process that was killed may have left half a line.
            for kind, label, *numbers in (line.split() for line in file if line.endswith("\n")):
                thread, start, end = map(int, numbers)
                self._spans[kind].append((start, end))
                if kind in ("device", "move"):
                    title = f"queue {thread}" if thread else "moves"
                    thread += _DEVICE_TRACKS
                    tracks[thread] = title
                yield {
                    "ph": "X",
                    "cat": _CATEGORIES[kind],
                    "name": label,
                    "pid": pid,
                    "tid": thread,
                    "ts": (start - self._started) / 1e3,
                    "dur": (end - start) / 1e3,
                }
        for tid, title in tracks.items():
            yield {
                "ph": "M",
                "name": "thread_name",
                "pid": pid,
                "tid": tid,
                "args": {"name": title},
            }

    def finish(self) -> None:
        total = time.monotonic_ns() - self._started
        try:
            with self._folder, self._file as file:
                file.write('{"traceEvents": [')
                events = (event for process in self._processes for event in self._events(*process))
                for index, event in enumerate(events):
                    file.write(("," if index else "") + "\n" + json.dumps(event))
                file.write("\n]}\n")
        except OSError as error:
            print(f"crane: cannot write the profile: {error.strerror}.", file=sys.stderr)
            return
        self._summarise(total)

    def _summarise(self, total: int) -> None:
        spans = self._spans
        device, busy = _covered(spans["device"]), _covered(spans["device"] + spans["call"])
        shares = [
            ("device", device, "running commands"),
            ("Crane", busy - device, "in OpenCL calls with the device idle, builds included"),
            ("app", total - busy, "outside OpenCL with the device idle"),
        ]
        print(
            f"crane: {len(spans['call'])} calls and {len(spans['trip'])} round trips in "
            f"{format_duration(total / 1e9)}. Open {self._file.name} in Perfetto.",
            *(
                f"  {name:7}{format_duration(spent / 1e9):>8} {spent / total:4.0%}  {meaning}"
                for name, spent, meaning in shares
            ),
            sep="\n",
            file=sys.stderr,
            flush=True,
        )
