"""This machine's devices. No daemon keeps their accounts, so only this user's apps are known."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from crane.apps import cordon, registry
from crane.apps.capabilities import matching
from crane.apps.control import State
from crane.proxy.free_memory import Measurement, held_by_others
from crane.proxy.spawn import idle_worker

MEASURE_SECONDS = 30
"""How long a measure of other programs' memory is good for. Each one loads the drivers."""

Row = dict[str, Any]


class _Survey(NamedTuple):
    devices: list[Row]
    held_by_others: list[int]
    expires_at: float


_surveys: dict[tuple[tuple[str, ...], bytes], _Survey] = {}


def _apps_on(devices: list[Row]) -> list[list[int]]:
    """For each device, the bytes that each of its apps holds."""
    sizes: list[list[int]] = [[] for _ in devices]
    for status in (app.status for app in registry.list_apps() if app.status):
        if status.location.host == "local" and status.state != State.SUSPENDED:
            for found in matching(devices, status.location.selector)[:1]:
                sizes[found["number"]].append(status.device_bytes)
    return sizes


def _survey(libraries: Sequence[str], settings: bytes) -> _Survey:
    with idle_worker(list(libraries), settings=settings) as worker:
        devices = worker.devices()
        unused: Measurement = [None] * len(devices)
        expires_at = time.monotonic() + MEASURE_SECONDS
        with suppress(OSError):
            unused = worker.free_memory()
            if all(each is None for each in unused):
                return _Survey(devices, [0] * len(devices), math.inf)
    others = [
        held_by_others(device["memory_bytes"], free, sum(sizes))
        for device, free, sizes in zip(devices, unused, _apps_on(devices), strict=True)
    ]
    return _Survey(devices, others, expires_at)


def rows(libraries: Sequence[str], settings: bytes, fresh: bool = False) -> list[Row]:
    """As a daemon lists its devices."""
    key = tuple(libraries), settings
    survey = _surveys.get(key)
    if not survey or survey.expires_at < time.monotonic() + (MEASURE_SECONDS if fresh else 0):
        survey = _surveys[key] = _survey(libraries, settings)
    closed = bool(cordon.current())
    return [
        device
        | {
            "free_bytes": max(0, device["memory_bytes"] - others - sum(sizes)),
            "apps": len(sizes),
            "draining": closed,
        }
        for device, others, sizes in zip(
            survey.devices, survey.held_by_others, _apps_on(survey.devices), strict=True
        )
    ]
