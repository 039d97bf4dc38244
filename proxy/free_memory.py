"""How much of a device other programs hold. OpenCL cannot tell, but AMD's driver and NVML can."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from crane.apps.capabilities import Device, split_devices
from crane.apps.session import Executor
from crane.base.log import debug
from crane.wire.codec import Message

Measurement = Sequence[int | None]
"""The bytes of each device that nobody holds, or None where nothing tells."""

_CGROUP_FILES = {
    "": ("memory.max", "memory.current"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes"),
}


def _ask_nvml(device_uuid: bytes) -> int | None:
    import pynvml

    try:
        pynvml.nvmlInit()
        try:
            handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid.UUID(bytes=device_uuid)}")
            return int(pynvml.nvmlDeviceGetMemoryInfo(handle).free)
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        debug(f"NVML does not tell the free memory: {error}")
        return None


def _measure(device: Device) -> int | None:
    if kibibytes := device.sizes("DEVICE_GLOBAL_FREE_MEMORY_AMD"):
        return kibibytes[0] << 10
    if "NVIDIA" in device.text("PLATFORM_NAME") and device.raw("DEVICE_UUID_KHR"):
        return _ask_nvml(device.raw("DEVICE_UUID_KHR"))
    return None


def measure(executor: Executor) -> Measurement:
    """In a worker that holds no app's state, since it may load another library."""
    return list(map(_measure, split_devices(executor.call(Message("list_devices")).answers)))


def held_by_others(size: int, unused: int | None, held_by_apps: int) -> int:
    """Too little, if a driver has yet to back what apps hold. The apps still count in full."""
    return 0 if unused is None else max(0, size - unused - held_by_apps)


def _room_in_cgroups() -> Iterator[int]:
    """A Slurm job or a container is killed at its own limit, however much the machine has."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if names := _CGROUP_FILES.get(controllers):
            for each in (Path(group), *Path(group).parents):
                with suppress(OSError, ValueError):  # It has no such controller, or says "max".
                    limit, used = (
                        int(Path(f"/sys/fs/cgroup/{controllers}{each}/{name}").read_text())
                        for name in names
                    )
                    yield limit - used


def on_host() -> int:
    available = Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0]
    return max(0, min([int(available) << 10, *_room_in_cgroups()]))
