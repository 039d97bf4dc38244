"""Finding the GPU that has just been plugged in, which may be another model than before."""

import time

from crane.apps.capabilities import split_devices
from crane.apps.control import Control
from crane.apps.location import LaunchConfig
from crane.base.errors import CraneError
from crane.proxy.spawn import local_devices
from crane.wire.address import LOCAL, Target

DRIVER_SECONDS = 60


def _choose(config: LaunchConfig, had_cpu: bool, wanted: str) -> str | None:
    if wanted:
        return wanted if local_devices(config.libraries, wanted, config.settings) else None
    targets = map(Target.parse, config.targets)
    usual = next((target.selector for target in targets if target.host == LOCAL), "")
    for selector in dict.fromkeys([usual, ""]):
        found = local_devices(config.libraries, selector, config.settings)
        # A CPU driver is ready before the GPU's, and must not catch an app that had a GPU.
        if devices := [device for device in found if had_cpu or device["type"] != "CPU"]:
            # An empty selector would stand for the usual one.
            best = max(devices, key=lambda device: device["type"] == "GPU")
            return usual if selector == usual else str(best["platform"])
    return None


def selector_for(path: str, wanted: str) -> str:
    """For the app with that control socket. Waits until the driver shows a device that will do."""
    with Control(path) as control:
        config = control.status().config
        had_cpu = split_devices(control.begin_move())[0].type == "CPU"
    deadline = time.monotonic() + DRIVER_SECONDS
    while (selector := _choose(config, had_cpu, wanted)) is None:
        if time.monotonic() > deadline:
            raise CraneError(
                f"no OpenCL driver shows {f'a device {wanted!r}' if wanted else 'the GPU'} after "
                f"{DRIVER_SECONDS} s. See `crane devices` there, and choose one with --device."
            )
        time.sleep(1)
    return selector
