"""The OpenCL drivers that stand in for GPUs of different vendors and models."""

import functools
import os
import platform
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tests.prerequisites import TOOLS, require_installed

_X86 = platform.machine() == "x86_64"


@dataclass(frozen=True)
class Driver:
    name: str
    library: str | None
    """The line of its .icd file, or None where it is not installed."""
    settings: Mapping[str, str] = field(default_factory=dict, compare=False)
    exists_for_this_cpu: bool = True

    def __str__(self) -> str:
        return self.name

    def require(self) -> None:
        if not self.exists_for_this_cpu:
            # Not a failure even in CI: no set-up could provide it.
            pytest.skip(f"the {self.name} driver is not built for {platform.machine()}")
        require_installed(self.library, f"the {self.name} driver")

    def environment(self, folder: Path, cache: Path | None = None) -> dict[str, str]:
        """The variables under which a process sees this driver and no other.

        Compiled kernels stay under `folder`, because a shared cache hides the cost of compiling.
        Hosts that only want to be quick can name a common `cache`.
        """
        self.require()
        vendors = folder / f"vendors-{self.name}"
        vendors.mkdir(parents=True, exist_ok=True)
        icd = vendors / "driver.icd"
        if not icd.exists():  # A process that is already running may be reading it.
            icd.write_text(f"{self._entry(vendors)}\n")
        cache = cache or folder / "cache"
        cache.mkdir(parents=True, exist_ok=True)
        return {"OCL_ICD_VENDORS": str(vendors), "XDG_CACHE_HOME": str(cache), **self.settings}

    def _entry(self, vendors: Path) -> str:
        return str(self.library)


class Discrete(Driver):
    """Another driver behind discrete.c, which makes it as strict as a discrete GPU's."""

    @classmethod
    def around(cls, driver: Driver, name: str, old: bool = False) -> "Discrete":
        settings = {"DISCRETE_WRAPS": str(driver.library)} | ({"DISCRETE_OLD": "1"} if old else {})
        return cls(name, driver.library, settings, driver.exists_for_this_cpu)

    @classmethod
    def playing(cls, vendor: str, driver: Driver) -> "Discrete":
        settings = {"DISCRETE_WRAPS": str(driver.library), "DISCRETE_PLAYS": vendor}
        return cls(f"{vendor}-gpu", driver.library, settings, driver.exists_for_this_cpu)

    def _entry(self, vendors: Path) -> str:
        library = vendors / "libdiscrete.so"
        library.write_bytes(_compiled_wrapper())
        return str(library)


@functools.cache
def _compiled_wrapper() -> bytes:
    tests = Path(__file__).parent
    sources = [tests / "discrete.c", *sorted(tests.glob("gpus/*.c"))]
    # Bound to its own symbols, since it is loaded into processes that may have the same names.
    flags = ["-shared", "-fPIC", "-Wl,-Bsymbolic", "-Wall", "-Wextra", "-Werror"]
    flags += [f"-I{tests.parent}", "-DCL_TARGET_OPENCL_VERSION=300"]
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "library")
        subprocess.run(["cc", *flags, *sources, "-o", library], check=True)
        return library.read_bytes()


class Gpu(Driver):
    """The driver that CRANE_TEST_GPU names, by the line of its .icd file."""

    def require(self) -> None:
        if not self.library:
            # Not a failure even in CI, which has no GPU.
            pytest.skip("set CRANE_TEST_GPU to a GPU's driver, such as libnvidia-opencl.so.1")


def _system_library(name: str) -> str | None:
    icd = Path("/etc/OpenCL/vendors", f"{name}.icd")
    return icd.read_text().strip() if icd.exists() else None


def _intel_library() -> str | None:
    library = TOOLS / "intel/lib/libintelocl.so"
    return str(library) if library.exists() else None


POCL = Driver("pocl", _system_library("pocl"))
INTEL = Driver("intel", _intel_library(), exists_for_this_cpu=_X86)
RUSTICL = Driver("rusticl", _system_library("rusticl"), {"RUSTICL_ENABLE": "llvmpipe"})

POCL_SMALL = Driver(
    "pocl-small",
    POCL.library,
    {"POCL_MAX_WORK_GROUP_SIZE": "256", "POCL_MEMORY_LIMIT": "1"}
    | ({"POCL_KERNELLIB_NAME": "avx2"} if _X86 else {}),
)
"""A lesser model from the same vendor: 1 GiB of memory, and work-groups of at most 256."""

POCL_TWO = Driver("pocl-two", POCL.library, {"POCL_DEVICES": "pthread basic"})
"""One platform with two devices."""

GPU = Gpu("gpu", os.environ.get("CRANE_TEST_GPU"))

DISCRETE = Discrete.around(POCL, "discrete")
DISCRETE_OLD = Discrete.around(POCL, "discrete-old", old=True)
INTEL_OLD = Discrete.around(INTEL, "intel-old", old=True)
"""OpenCL 1.2 with SPIR-V and sub-groups as extensions, which PoCL has neither of."""
HOLLOW = Discrete("hollow", POCL.library, {**DISCRETE.settings, "DISCRETE_HOLLOW": ""})
"""A GPU of 96 GiB, whose large buffers hold only their ends."""

NVIDIA_GPU = Discrete.playing("nvidia", POCL)
AMD_GPU = Discrete.playing("amd", INTEL)
INTEL_GPU = Discrete.playing("intel", INTEL)
PLAYED_GPUS = (NVIDIA_GPU, AMD_GPU, INTEL_GPU)

DRIVERS = {driver.name: driver for driver in (POCL, INTEL, RUSTICL, POCL_SMALL, POCL_TWO)}
