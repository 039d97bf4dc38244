"""The app's process: its environment, its start and its exit status."""

import os
import signal
import sys
import zlib
from collections.abc import Sequence

from crane.base import paths
from crane.base.errors import CraneError
from crane.proxy.drivers import PRELOAD, SHIM, environment_without_shim

_ANY_ORDER = "verify_asan_link_order=0"


class CannotStart(CraneError):
    """Its exit status is a shell's."""

    def __init__(self, command: str, error: OSError) -> None:
        super().__init__(f"cannot run {command!r}: {error.strerror}.")
        self.exit_status = 127 if isinstance(error, FileNotFoundError) else 126


def write_vendors(folder: str) -> str:
    """Makes it a folder in which a loader finds the shim as its only driver.

    Returns the value for OCL_ICD_VENDORS. Older Khronos loaders, such as the CUDA toolkit's, append
    a file's name to that with no slash.
    """
    if not os.path.exists(f"{folder}/crane.icd"):
        paths.write_file(f"{folder}/crane.icd", os.fsencode(f"{paths.library(SHIM)}\n"))
    return f"{folder}/"


def shim_variables(libraries: list[str], options: str) -> dict[str, str]:
    """These stay good across a reboot. With no supervisor named, the shim starts its own."""
    vendors = f"{paths.state()}/{_vendors_name()}"
    os.makedirs(vendors, 0o700, exist_ok=True)
    return _variables("", vendors, libraries, options)


def _vendors_name() -> str:
    return f"vendors-{zlib.crc32(os.fsencode(paths.library(SHIM))):08x}"


def _variables(supervisor: str, folder: str, libraries: list[str], options: str) -> dict[str, str]:
    """Every loader obeys OCL_ICD_VENDORS. The preload is for an app that changes or clears it."""
    native, vendors, preload = (
        environment_without_shim(),
        write_vendors(folder),
        paths.library(PRELOAD),
    )
    variables = {
        "OCL_ICD_VENDORS": vendors,
        "CRANE_VENDORS": vendors,
        "CRANE_APP_VENDORS": native.get("OCL_ICD_VENDORS", ""),
        "CRANE_DRIVERS": os.pathsep.join(libraries),
        "CRANE_KEEPER": supervisor,
        "CRANE_PYTHON": sys.executable,
        "CRANE_OPTIONS": options,
    }
    if home := native.get("CRANE_HOME"):
        variables["CRANE_HOME"] = os.path.abspath(home)
    # LD_PRELOAD has no way to quote a path.
    if not {" ", ":"} & set(preload):
        variables["LD_PRELOAD"] = f"{native.get('LD_PRELOAD', '')} {preload}".strip()
        # The preload says this too, but an app's own default options replace the preload's.
        if _ANY_ORDER not in (asan := native.get("ASAN_OPTIONS", "")):
            variables["ASAN_OPTIONS"] = f"{_ANY_ORDER}:{asan}".rstrip(":")
    return variables


def environment(
    supervisor: str, libraries: list[str], options: str, vendors: str = ""
) -> dict[str, str]:
    variables = environment_without_shim()
    # In the C locale, Python has set this for itself.
    with open("/proc/self/environ", "rb") as initial:
        if b"\0LC_CTYPE=" not in b"\0" + initial.read():
            variables.pop("LC_CTYPE", None)
    variables |= _variables(
        supervisor, vendors or paths.runtime(_vendors_name()), libraries, options
    )
    if PRELOAD not in variables.get("LD_PRELOAD", ""):
        variables.pop("OCL_ICD_FILENAMES", None)
    return variables


def start(
    command: Sequence[str], variables: dict[str, str], mask: set[int], streams: Sequence[int] = ()
) -> int:
    """With streams of its own, it also gets a session of its own."""
    ignored_by_python = signal.SIGPIPE, signal.SIGXFSZ
    try:
        return os.posix_spawnp(
            command[0],
            list(command),
            variables,
            file_actions=[(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(streams)],
            setsid=bool(streams),
            setsigmask=mask,
            setsigdef=ignored_by_python,
        )
    except OSError as error:
        raise CannotStart(command[0], error) from error


def exit_like(status: int) -> None:
    """Ends this process in the way that the app ended."""
    code = os.waitstatus_to_exitcode(status)
    if code < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-code])
        signal.raise_signal(-code)
    os._exit(code if code >= 0 else 128 - code)
