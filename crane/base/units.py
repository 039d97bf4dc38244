"""Sizes, rates and durations, as people write them."""

import math
import re

from crane.base.errors import UsageError

_PREFIXES = "kmgt"
_SECONDS = {"us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "sec": 1.0, "m": 60.0, "min": 60.0}
_SECONDS |= {"h": 3600.0, "d": 86400.0}

LONGEST_DAYS = 10_000
"""Longer than anything runs, and well within the 292 years that a thread or a socket can wait."""


def _split(text: str) -> tuple[float, str]:
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(\S*)\s*", text)
    return (float(match[1]), match[2]) if match else (0.0, "?")


def _bytes(number: float, unit: str) -> float | None:
    match = re.fullmatch(rf"(?:([{_PREFIXES}])(i?))?(b|bit|bits|bps)?", unit.lower())
    if not match:
        return None
    power = _PREFIXES.index(match[1]) + 1 if match[1] else 0
    scale: int = (1024 if match[2] else 1000) ** power
    size = number * scale / (1 if match[3] in (None, "b") else 8)
    return size if math.isfinite(size) else None


def parse_size(text: str) -> int:
    """Bytes in `4GB`, `4 GiB` or `512m`. Nobody sizes memory in bits, so `4Gb` is bytes too."""
    size = _bytes(*_split(text))
    if size is None:
        raise UsageError(f"{text!r} is not a size. Write it like 4GB or 512 MiB.")
    return round(size)


def parse_rate(text: str) -> float:
    """Bytes a second in `100MB/s`, `100MBps`, `800Mb/s` or `1 Gbit/s`."""
    number, unit = _split(re.sub(r"(?i)/s\s*$", "", text))
    # Only in a unit of mixed case does the case of the B tell bytes from bits.
    if unit.endswith("Bps"):
        unit = unit.removesuffix("ps")
    elif unit.endswith("b") and not unit.islower():
        unit += "it"
    rate = _bytes(number, unit)
    if not rate:
        raise UsageError(f"{text!r} is not a rate above zero. Write it like 100MB/s or 1Gbit/s.")
    return rate


def parse_duration(text: str) -> float:
    """Seconds in `50ms`, `0.05 s` or `1h`. A bare number could mean either, and is refused."""
    number, unit = _split(text)
    seconds = number * _SECONDS.get(unit.lower(), 0)
    if not seconds > 0:
        raise UsageError(f"{text!r} is not a duration above zero. Write it like 50ms, 2s or 1h.")
    if seconds > LONGEST_DAYS * _SECONDS["d"]:
        raise UsageError(f"{text!r} is too long a duration. Write at most {LONGEST_DAYS}d.")
    return seconds


def _digits(value: float) -> str:
    """An int may be too large for a float."""
    return str(value) if isinstance(value, int) else f"{value:.9f}"


def as_duration(value: float | str) -> float:
    """The Python API takes seconds as well as text."""
    return parse_duration(value if isinstance(value, str) else _digits(value) + "s")


def as_rate(value: float | str) -> float:
    return parse_rate(value if isinstance(value, str) else _digits(value))


def parse_number(text: str) -> float:
    """A price or a speed. Crane only compares them, so any currency will do."""
    if not (match := re.fullmatch(r"\s*[$€£]?\s*((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d\d?)?)\s*", text)):
        raise UsageError(f"{text!r} is not a number of zero or more. Write it like 0.45.")
    return float(match[1])


def format_size(size: float) -> str:
    power = next((power for power in range(4) if size < 1024 ** (power + 1)), 4)
    size, unit = size / 1024**power, ("B", "KiB", "MiB", "GiB", "TiB")[power]
    return f"{size:.0f} {unit}" if size >= 100 or size == int(size) else f"{size:.1f} {unit}"


def format_duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.1f} s"
    return f"{seconds * 1e3:.0f} ms" if seconds >= 0.01 else f"{seconds * 1e3:.2g} ms"
