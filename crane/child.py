"""The app's process: its environment, its signals and its exit status."""

import os
import signal
import sys
import zlib
from collections.abc import Callable, Sequence

from crane.errors import CraneError
from crane.proxy.drivers import SHIM, environment_without_shim
from crane.wire import paths

_FORWARDED = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
    signal.SIGCONT,
    signal.SIGWINCH,
}
_AWAITED = {*_FORWARDED, signal.SIGCHLD}
_FROM_TERMINAL = {signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH}
_SI_KERNEL = 0x80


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


def shim_variables(libraries: list[str]) -> dict[str, str]:
    """Apps that dlopen the loader never see a preload, but every loader obeys OCL_ICD_VENDORS.

    These stay good across a reboot. With no keeper named, the shim starts its own.
    """
    shim = paths.library(SHIM)
    vendors = f"{paths.state()}/vendors-{zlib.crc32(os.fsencode(shim)):08x}"
    os.makedirs(vendors, 0o700, exist_ok=True)
    return _variables("", write_vendors(vendors), libraries)


def _variables(keeper: str, vendors: str, libraries: list[str]) -> dict[str, str]:
    return {
        "OCL_ICD_VENDORS": vendors,
        "OCL_ICD_FILENAMES": "",
        "CRANE_KEEPER": keeper,
        "CRANE_PYTHON": sys.executable,
        "CRANE_DRIVERS": os.pathsep.join(libraries),
    }


def environment(keeper: str, libraries: list[str], direct: bool) -> dict[str, str]:
    shim = paths.library(SHIM)
    vendors = write_vendors(paths.runtime(f"vendors-{zlib.crc32(os.fsencode(shim)):08x}"))
    variables = environment_without_shim() | _variables(keeper, vendors, libraries)
    del variables["OCL_ICD_FILENAMES"]
    # A preload would also catch the calls that a driver inside the app makes to itself. And
    # LD_PRELOAD has no way to quote a path.
    if not direct and not {" ", ":"} & set(shim):
        variables["LD_PRELOAD"] = f"{variables.get('LD_PRELOAD', '')} {shim}".strip()
    return variables


def hold_signals() -> set[int]:
    """Before any thread starts, since each inherits this. Returns the mask that the app gets."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    return set(signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED))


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


def signal_if_there(pid: int, number: int) -> None:
    try:
        os.kill(pid, number)
    except ProcessLookupError:
        return


def next_event(pid: int, pass_on: Callable[[int, int, bool], None]) -> int | None:
    """Hands over signals until a child ends. Returns the wait status, if that was the app."""
    while (info := signal.sigwaitinfo(_AWAITED)).si_signo != signal.SIGCHLD:
        pass_on(pid, info.si_signo, info.si_code == _SI_KERNEL and info.si_signo in _FROM_TERMINAL)
    ended, status = os.waitpid(pid, os.WNOHANG)
    return status if ended else None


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
