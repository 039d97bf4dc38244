"""Choosing devices, and making a native run use the one that Crane uses."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from crane.apps.capabilities import matching
from crane.base.errors import CraneError

# Read by session.py, calls.c and check.c. Without them, those take the first device that they see.
PLATFORM_VARIABLE = "CRANE_BENCH_PLATFORM"
INDEX_VARIABLE = "CRANE_BENCH_DEVICE"


@dataclass(frozen=True)
class Device:
    number: int
    """As `crane devices` numbers it."""
    name: str
    platform: str
    type: str
    memory_bytes: int
    index: int
    """Its place among its own platform's devices."""
    driver_version: str
    largest_allocation: int
    has_images: bool

    @property
    def driver(self) -> str:
        return "PoCL" if self.platform == "Portable Computing Language" else self.platform

    @property
    def native_environment(self) -> dict[str, str]:
        return {PLATFORM_VARIABLE: self.platform, INDEX_VARIABLE: str(self.index)}


def _preference(device: Device) -> tuple[bool, bool, int]:
    emulated = "llvmpipe" in device.name or "Oclgrind" in device.name
    return emulated, "gpu" not in device.type.lower(), device.number


def choose(devices: Sequence[Device], wanted: str | None = None) -> Device:
    """The best of the devices that `wanted`, a number or part of a name, stands for."""
    if not devices:
        raise CraneError("there is no OpenCL device here. `crane doctor` says what to install.")
    matches = list(devices)
    if wanted is not None:
        numbers = {each["number"] for each in matching(list(map(asdict, devices)), wanted)}
        matches = [device for device in devices if device.number in numbers]
    if not matches:
        raise CraneError(f'no device matches "{wanted}". `crane devices` lists them.')
    return min(matches, key=_preference)


def partner(devices: Sequence[Device], first: Device) -> Device:
    """The best device of another driver, or the same device where there is only one driver."""
    return choose([device for device in devices if device.platform != first.platform] or [first])
