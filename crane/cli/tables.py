"""Results as JSON, or as plain columns that `grep` and `awk` can take."""

import json
import shutil
import textwrap
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from crane.base.errors import printable
from crane.base.units import format_duration, format_size

_TITLES = {
    "device_bytes": "MEMORY",
    "memory_bytes": "MEMORY",
    "free_bytes": "FREE",
    "number": "NO",
    "speed": "GFLOP/S",
    "pause_ms": "PAUSE",
    "restore_point_age": "SAVED",
    "device_number": "NO",
    "priority": "PRI",
    "last_move": "LAST MOVE",
}


_CAN_GO_BELOW = ("detail", "reason", "blocker", "last_move", "platform", "to", "machine", "owner")
_AGES = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
_SHORTEST_NAME = 12


def width() -> int:
    return shutil.get_terminal_size().columns


def wrapped(text: str, indent: str = "") -> str:
    """Addresses and paths stay whole."""
    wrapper = textwrap.TextWrapper(
        width(), indent, indent, break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(map(wrapper.fill, text.splitlines()))


def _cell(key: str, value: Any) -> str:
    if value is None or value == "":
        return "-"
    if key.endswith("_bytes"):
        return format_size(value)
    if key.endswith("_ms"):
        return format_duration(value / 1e3)
    if key.endswith("_age"):
        return f"{value:.0f} s"
    if key == "age":
        unit, size = next(each for each in _AGES if value >= 2 * each[1] or each[1] == 1)
        return f"{value // size:.0f}{unit}"
    if key == "busy":
        return f"{value:.0%}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:g}" if isinstance(value, float) else printable(str(value))


def _widths(table: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(len, column)) for column in zip(*table, strict=True)]


def _excess(table: Sequence[Sequence[str]]) -> int:
    return sum(each + 2 for each in _widths(table)) - 2 - width()


def format_table(rows: Sequence[object], keys: Sequence[str]) -> str:
    """Where that is too wide, long text goes below its row, and then devices' names are cut."""

    def cells(columns: Sequence[str]) -> list[list[str]]:
        titles = [_TITLES.get(key, key.upper()) for key in columns]
        return [titles, *([_cell(key, getattr(row, key)) for key in columns] for row in rows)]

    below: list[str] = []
    for key in (key for key in _CAN_GO_BELOW if key in keys):
        if _excess(cells(keys)) > 0:
            keys, below = [each for each in keys if each != key], [key, *below]
    table = cells(keys)
    cut = "device" if "device" in keys else "name" if "number" in keys else None
    if cut and (excess := _excess(table)) > 0:
        at = keys.index(cut)
        room = max(_widths(table)[at] - excess, _SHORTEST_NAME)
        for line in table:
            line[at] = line[at] if len(line[at]) <= room else line[at][: room - 3] + "..."
    widths = _widths(table)
    titles, *lines = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in table)
    for index, row in enumerate(rows):
        notes = (
            f"{key.replace('_', ' ')}: {_cell(key, getattr(row, key))}"
            for key in below
            if getattr(row, key)
        )
        lines[index] += "".join(f"\n{wrapped(note, indent='  ')}" for note in notes)
    return "\n".join([titles, *lines])


def print_table(rows: Sequence[object], keys: Sequence[str]) -> None:
    print(format_table(rows, keys))


def print_json(value: object, indent: int | None = 2) -> None:
    print(json.dumps(value, indent=indent, default=asdict), flush=True)
