"""What keeps an app from moving, or from some devices, as `crane ps` shows it."""

import hashlib
import time

from crane.apps import cache, registry
from crane.apps.capabilities import Device, split_devices
from crane.apps.control import Control
from crane.base.errors import CraneError
from crane.migrator.compat import programs
from crane.migrator.compat.width import Width
from crane.wire.codec import Message

_SLOW_SECONDS = 0.05
"""A program that takes longer to scan is not scanned at every listing."""


def _has_variables(build: Message, device: Device) -> bool:
    if build.saves_variables:
        return False
    name = hashlib.sha256(device.raw("DRIVER_IDENTITY") + build.recipe).hexdigest()
    if (known := cache.recall("unsaved-variables", name)) is not None:
        return bool(known)
    started = time.thread_time()
    found = programs.has_unsaved_variables(build, device)
    if time.thread_time() - started > _SLOW_SECONDS:
        cache.remember("unsaved-variables", name, found)
    return found


def _may_rely_on_width(records: list[Message], seen: list[Device]) -> bool:
    builds = {each.id: each for each in records if each.op == "build"}
    sharing = {each.build for each in records if each.op == "create_function"}
    return any(
        id in sharing or programs.sub_group_use(build, seen[build.device])
        for id, build in builds.items()
        if Width.of(seen[build.device]).most > 1
    )


def blocker_of(app: registry.App) -> str | None:
    """None if there is none, or if the app does not say."""
    try:
        with Control(app.path, registry.STATUS_SECONDS) as control:
            answers, records = control.builds()
    except CraneError:
        return None
    seen, builds = split_devices(answers), [each for each in records if each.op == "build"]
    if any(_has_variables(build, seen[build.device]) for build in builds):
        return "program-variable"
    forms = (form for build in builds for form, _ in programs.ingredients(build.recipe))
    if "binary" in forms:
        return "foreign-binary"
    return "lock-step" if _may_rely_on_width(records, seen) else None
