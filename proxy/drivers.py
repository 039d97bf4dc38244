"""Which OpenCL drivers an environment selects, by the rules of the ICD loaders."""

import os
from collections.abc import Mapping

SHIM = "libcrane-shim.so"
PRELOAD = "libcrane-preload.so"
_OF_AN_APP = ("CRANE_DRIVERS", "CRANE_APP_VENDORS", "CRANE_KEEPER", "CRANE_PYTHON", "CRANE_OPTIONS")


def _named_in(icd: str) -> list[str]:
    try:
        with open(icd, encoding="utf-8-sig", errors="surrogateescape") as file:
            return [file.readline().strip()]
    except OSError:
        return []


def _vendors(environment: Mapping[str, str], folder: str) -> list[str]:
    default = environment.get("OPENCL_VENDOR_PATH") or "/etc/OpenCL/vendors"
    chosen = environment.get("OCL_ICD_VENDORS") or default
    path = os.path.join(folder, chosen)
    if os.path.isdir(path):
        names = os.listdir(path) if os.access(path, os.R_OK) else []
        files = sorted(name for name in names if name.endswith(".icd"))
        return [library for name in files for library in _named_in(f"{path}/{name}")]
    if chosen.endswith(".icd"):
        return ("/" not in chosen and _named_in(f"{default}/{chosen}")) or _named_in(path)
    return [] if chosen == default else [chosen]


def _names_the_shim(environment: Mapping[str, str]) -> bool:
    """Whether OCL_ICD_VENDORS is still what Crane made it. Earlier releases kept no copy."""
    vendors = environment.get("OCL_ICD_VENDORS", "")
    if ours := environment.get("CRANE_VENDORS"):
        return vendors == ours
    return "CRANE_DRIVERS" in environment and os.path.exists(f"{vendors}/crane.icd")


def libraries(environment: Mapping[str, str] = os.environ, folder: str = "") -> list[str]:
    """`folder` is where relative paths start, if not here."""
    found = environment.get("OCL_ICD_FILENAMES", "").split(":")
    # Under Crane, the real drivers are those that it was started with, or the loader's default.
    if _names_the_shim(environment) and (
        environment.get("CRANE_APP_VENDORS") or not environment.get("OPENCL_VENDOR_PATH")
    ):
        found += environment.get("CRANE_DRIVERS", "").split(os.pathsep)
    else:
        found += _vendors(environment_without_shim(environment), folder)
    return [
        os.path.abspath(os.path.join(folder, library)) if "/" in library else library
        for library in dict.fromkeys(found)
        if library and not library.endswith(SHIM)
    ]


def environment_without_shim(under_crane: Mapping[str, str] = os.environ) -> dict[str, str]:
    """A driver that asks the loader for platforms must not find the shim."""
    environment = dict(under_crane)
    if "libcrane-" in environment.get("LD_PRELOAD", ""):
        preloads = environment["LD_PRELOAD"].replace(":", " ").split()
        environment["LD_PRELOAD"] = " ".join(p for p in preloads if not p.endswith((SHIM, PRELOAD)))
    if _names_the_shim(environment):
        del environment["OCL_ICD_VENDORS"]
        if vendors := environment.get("CRANE_APP_VENDORS"):
            environment["OCL_ICD_VENDORS"] = vendors
    for name in _OF_AN_APP:
        environment.pop(name, None)
    # The preload would put a missing one back.
    if "CRANE_VENDORS" in environment:
        environment["CRANE_VENDORS"] = ""
    return environment
