"""Python libraries that use OpenCL. Their jobs run in a virtual environment of their own."""

import functools
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from tests.apps.base import App, Size
from tests.prerequisites import TOOLS, require_installed

_VENV = TOOLS / "apps"


@functools.cache
def _reference_output(*command: str) -> str:
    return subprocess.check_output([*command, "--reference"], text=True)


class _Library(App):
    """NAME_job.py takes a number of steps, and prints it and then the result."""

    package: str
    steps: ClassVar[dict[Size, int]]

    def require(self) -> None:
        require_installed(any(_VENV.glob(f"lib/*/site-packages/{self.package}")), self.name)

    def command(self, folder: Path, size: Size) -> list[str]:
        return self._job(str(self.steps[size]))

    def result(self, folder: Path, stdout: str) -> object:
        assert stdout.strip(), f"{self.name} printed no result"
        # OpenMM first prints a warning about drivers that it does not know.
        steps, *words = stdout.splitlines()[-1].split()
        actual = self._value(words)
        expected = self._value(_reference_output(*self._job(steps)).split()[1:])
        assert actual == expected, f"{self.name} gave {actual}, and {expected} without OpenCL"
        return actual

    def _job(self, steps: str) -> list[str]:
        script = Path(__file__).with_name(f"{self.name}_job.py")
        return [str(_VENV / "bin/python"), str(script), steps]

    def _value(self, words: list[str]) -> object:
        return " ".join(words)


def opencv_environment(folder: Path) -> dict[str, str]:
    (folder / "opencv").mkdir(parents=True, exist_ok=True)
    return {
        "OPENCV_OPENCL_DEVICE": ":ALL:",  # By default it takes only a GPU.
        "OPENCV_OPENCL_RAISE_ERROR": "1",  # By default it redoes a failed call on the host.
        "OPENCV_OPENCL_CACHE_DIR": str(folder / "opencv"),
        # Or it deletes the binaries of every other driver version, such as the native ones.
        "OPENCV_OPENCL_CACHE_CLEANUP": "0",
    }


class OpenCV(_Library):
    name = "opencv"
    package = "cv2"
    steps: ClassVar = {"short": 1000, "long": 10000}

    def environment(self, folder: Path) -> dict[str, str]:
        return opencv_environment(folder)

    def result(self, folder: Path, stdout: str) -> object:
        # An operation that dislikes the device runs on the host with no error, and builds nothing.
        for program in ("morph", "lut", "transpose", "arithm"):
            built = any((folder / "opencv").rglob(f"*--{program}*.bin"))
            assert built, f"OpenCV did not use OpenCL for {program}"
        return super().result(folder, stdout)


class Tinygrad(_Library):
    name = "tinygrad"
    package = "tinygrad"
    steps: ClassVar = {"short": 400, "long": 5000}

    def environment(self, folder: Path) -> dict[str, str]:
        return {"DEV": "CL", "CACHEDB": str(folder / "tinygrad" / "cache.db")}


@dataclass(frozen=True, eq=False)
class _Coordinates:
    values: list[float]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Coordinates) or len(self.values) != len(other.values):
            return False
        # Rounding reaches 2e-9 in a long job, and losing the weakest force once gives 7e-7.
        return all(abs(a - b) < 3e-8 for a, b in zip(self.values, other.values, strict=True))


class OpenMM(_Library):
    name = "openmm"
    package = "openmm"
    steps: ClassVar = {"short": 2000, "long": 40000}

    def _value(self, words: list[str]) -> object:
        return _Coordinates([float(word) for word in words])
