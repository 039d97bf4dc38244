"""Which OpenCL drivers the environment selects, by the rules of the ICD loaders."""

import os

SHIM = "libcrane-shim.so"


def _named_in(icd: str) -> list[str]:
    try:
        with open(icd, encoding="utf-8-sig", errors="surrogateescape") as file:
            return [file.readline().strip()]
    except OSError:
        return []


def _vendors() -> list[str]:
    default = os.environ.get("OPENCL_VENDOR_PATH") or "/etc/OpenCL/vendors"
    chosen = os.environ.get("OCL_ICD_VENDORS") or default
    if os.path.isdir(chosen):
        files = sorted(name for name in os.listdir(chosen) if name.endswith(".icd"))
        return [library for name in files for library in _named_in(f"{chosen}/{name}")]
    if chosen.endswith(".icd"):
        return ("/" not in chosen and _named_in(f"{default}/{chosen}")) or _named_in(chosen)
    return [] if chosen == default else [chosen]


def libraries() -> list[str]:
    found = [*os.environ.get("OCL_ICD_FILENAMES", "").split(":"), *_vendors()]
    # Under `crane run`, the real drivers are those that it was started with.
    if any(library.endswith(SHIM) for library in found):
        found += os.environ.get("CRANE_DRIVERS", "").split(os.pathsep)
    return [
        os.path.abspath(library) if "/" in library else library
        for library in dict.fromkeys(found)
        if library and not library.endswith(SHIM)
    ]


def environment_without_shim() -> dict[str, str]:
    environment = dict(os.environ)
    if SHIM in environment.get("LD_PRELOAD", ""):
        preloads = environment["LD_PRELOAD"].replace(":", " ").split()
        environment["LD_PRELOAD"] = " ".join(p for p in preloads if not p.endswith(SHIM))
    # A driver that asks the loader for platforms must not find the shim, and start a keeper.
    if environment.pop("CRANE_DRIVERS", None) is not None:
        for name in ("OCL_ICD_VENDORS", "CRANE_KEEPER", "CRANE_PYTHON"):
            environment.pop(name, None)
    return environment
