"""Results as JSON, or as plain columns that `grep` and `awk` can take."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from crane.base.errors import printable
from crane.base.units import format_duration, format_size

_TITLES = {
    "device_bytes": "MEMORY",
    "memory_bytes": "MEMORY",
    "free_bytes": "FREE",
    "speed": "GFLOP/S",
    "pause_ms": "PAUSE",
}


def _cell(key: str, value: Any) -> str:
    if value is None or value == "":
        return "-"
    if key.endswith("_bytes"):
        return format_size(value)
    if key.endswith("_ms"):
        return format_duration(value / 1e3)
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:g}" if isinstance(value, float) else printable(str(value))


def format_table(rows: Sequence[object], keys: Sequence[str]) -> str:
    table = [[_TITLES.get(key, key.upper()) for key in keys]]
    table += [[_cell(key, getattr(row, key)) for key in keys] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in table)


def print_table(rows: Sequence[object], keys: Sequence[str]) -> None:
    print(format_table(rows, keys))


def print_json(value: object, indent: int | None = 2) -> None:
    print(json.dumps(value, indent=indent, default=asdict), flush=True)
