"""A driver's error codes, as errors for the user."""

from crane.base.errors import CraneError, DoesNotFit

OUT_OF_HOST_MEMORY = -6
OUT_OF_MEMORY = (-4, -5, OUT_OF_HOST_MEMORY)


def driver_failure(doing: str, status: int) -> CraneError:
    if status in OUT_OF_MEMORY:
        return DoesNotFit(
            f"the destination ran out of memory while {doing}. Free some there, or choose another."
        )
    return CraneError(f"the destination's driver failed with error {status} while {doing}.")


def short_of_memory(host: str) -> CraneError:
    return CraneError(
        f"its process on {host} has too little memory or address space left to read the app's "
        "memory safely. Free some there, or raise that process's limit with prlimit --as."
    )
