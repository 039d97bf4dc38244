"""Numerical libraries, each driven by a small job whose result is compared with a native run's.

NAME_job.py or NAME_job.cpp takes a number of steps and a folder, stops twice on the way, and prints
a line of numbers. Every launch that changes anything feeds into those numbers.
"""

import subprocess
from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

import pytest

from tests.apps.base import App, Size
from tests.apps.libraries import opencv_environment
from tests.prerequisites import TOOLS, require_installed

_JOBS = Path(__file__).parent


@dataclass
class Numerics(App):
    name: str
    _: KW_ONLY
    steps: int
    launches_per_step: int
    """At least. With fewer, the library has done some of its work on the host."""
    tolerance: float = 0
    """How far rounding can take each number from the one that another driver gives."""

    def environment(self, folder: Path) -> dict[str, str]:
        """Boost.Compute keeps its binaries under HOME."""
        folder.mkdir(parents=True, exist_ok=True)
        return {"HOME": str(folder)}

    def command(self, folder: Path, size: Size) -> list[str]:
        folder.mkdir(parents=True, exist_ok=True)
        return [*self._program(folder), str(self.steps), str(folder)]

    def result(self, folder: Path, stdout: str) -> list[float]:
        label, *numbers = stdout.splitlines()[-1].split()
        assert label == "result", stdout
        assert numbers, stdout
        return [float(number) for number in numbers]

    def close_to(self, numbers: list[float]) -> object:
        return pytest.approx(numbers, rel=0, abs=self.tolerance)

    @abstractmethod
    def _program(self, folder: Path) -> list[str]:
        """The command that starts the job, built first if it needs that."""


@dataclass
class PythonJob(Numerics):
    package: str
    venv: Path = TOOLS / "numerics"

    def require(self) -> None:
        found = any(self.venv.glob(f"lib/*/site-packages/{self.package}"))
        require_installed(found, self.name, "--all")

    def _program(self, folder: Path) -> list[str]:
        return [str(self.venv / "bin/python"), str(_JOBS / f"{self.name}_job.py")]


@dataclass
class CppJob(Numerics):
    header: str
    flags: str = ""

    def require(self) -> None:
        require_installed(Path("/usr/include", self.header).exists(), self.name, "--all")

    def _program(self, folder: Path) -> list[str]:
        program = folder / self.name
        if not program.exists():
            source = _JOBS / f"{self.name}_job.cpp"
            flags = ["-w", "-DCL_TARGET_OPENCL_VERSION=120", *self.flags.split(), "-lOpenCL"]
            subprocess.run(["c++", source, "-o", program, *flags], check=True)
        return [str(program)]


class OpenCVJob(CppJob):
    def environment(self, folder: Path) -> dict[str, str]:
        return opencv_environment(folder)


NUMERICS = [
    OpenCVJob(
        "opencv_umat",
        "opencv4/opencv2/imgproc.hpp",
        "-I/usr/include/opencv4 -lopencv_imgproc -lopencv_core",
        steps=3000,
        launches_per_step=4,
    ),
    CppJob("viennacl", "viennacl/vector.hpp", steps=100, launches_per_step=4),
    CppJob("boost_compute", "boost/compute.hpp", steps=12, launches_per_step=4),
    CppJob("clblast", "clblast.h", "-lclblast", steps=100, launches_per_step=2),
    CppJob("clfft", "clFFT.h", "-lclFFT", steps=99, launches_per_step=2, tolerance=1e-8),
    PythonJob("lightgbm", "lightgbm", steps=12, launches_per_step=7, tolerance=1e-9),
    PythonJob("pyfai", "pyFAI", steps=30, launches_per_step=3, tolerance=1e-3),
    PythonJob("pyfr", "pyfr", steps=12, launches_per_step=28, tolerance=1e-12),
]

DPNP = PythonJob("dpnp", "dpnp", TOOLS / "sycl", steps=12, launches_per_step=5)
"""It is SPIR-V with USM, which of these drivers only Intel's takes."""
