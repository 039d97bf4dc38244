"""What a route adds to a call, in units of what its carrier alone takes in the same run."""

from collections.abc import Mapping, Sequence
from statistics import median

from crane.base.paths import library
from crane.bench.comparison import Comparison
from crane.bench.sandbox import Sandbox
from crane.bench.subjects import report_of

Floors = dict[str, list[float]]

_ROUND_TRIPS = {"tcp": "ZeroMQ round trip", "tls": "TLS round trip"}
_BLOCKING = ("launch and finish", "4-byte blocking read")


def measure_floors(sandbox: Sandbox, floors: Floors) -> None:
    """Adds one round."""
    sandbox.settle()
    for name, seconds in report_of(sandbox.run([library("crane-floors")]))["seconds"].items():
        floors.setdefault(name, []).append(seconds)


def against_floors(
    comparison: Comparison, floors: Mapping[str, Sequence[float]]
) -> dict[str, dict[str, float]]:
    """By row and route: the round trips added to a blocking call, and 64 MiB against bare TLS."""
    figures: dict[str, dict[str, float]] = {}
    for name, row in comparison.rows.items():
        native = median(row.seconds[comparison.routes[0]])
        for route in row.ratios:
            seconds = median(row.seconds[route])
            if name in _BLOCKING and route != "control":
                floor = median(floors[_ROUND_TRIPS.get(route, "futex round trip")])
                figures.setdefault(name, {})[route] = (seconds - native) / floor
            elif name.endswith(" 64 MiB") and route in _ROUND_TRIPS:
                figures.setdefault(name, {})[route] = seconds / median(floors["64 MiB over TLS"])
    return figures
