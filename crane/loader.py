"""Machines that have a GPU's library, but not what an OpenCL program needs to find it.

Container images for CUDA are the usual case: the runtime mounts NVIDIA's library, and the image has
neither an .icd file for it nor a loader.
"""

import ctypes
import os

from crane.base import paths
from crane.base.errors import CraneError
from crane.proxy import drivers

LOADER = "libOpenCL.so.1"
_VENDORS = {"nvidia": "libnvidia-opencl.so.1", "amd": "libamdocl64.so"}


def is_installed(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def unlisted_drivers() -> dict[str, str]:
    """The GPU libraries that no .icd file names, by vendor."""
    listed = [os.path.basename(library) for library in drivers.libraries()]
    return {
        vendor: library
        for vendor, library in _VENDORS.items()
        if not any(name.startswith(library.partition(".")[0]) for name in listed)
        and is_installed(library)
    }


def bundled_folder() -> str | None:
    """Only the wheel has a loader of its own."""
    try:
        return os.path.dirname(paths.library(f"loader/{LOADER}"))
    except CraneError:
        return None


def variables() -> dict[str, str]:
    """For Crane's own programs: they use the machine's loader, and the wheel's if it has none."""
    folder = bundled_folder()
    if not folder or is_installed(LOADER):
        return {}
    return {"LD_LIBRARY_PATH": f"{os.environ.get('LD_LIBRARY_PATH', '')}:{folder}".lstrip(":")}
