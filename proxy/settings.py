"""What a driver inherits from the process that loads it, and so a worker takes from its app."""

import os
import resource
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from crane.proxy import drivers

_OF_THE_PROCESS = ("CRANE_", "PYTHON", "LD_PRELOAD", "LD_AUDIT", "LC_CTYPE")
"""For Crane, its interpreter, or a tool that watches one process. A worker has its maker's."""
_OF_NO_DRIVER = {"_", "SHLVL", "PWD", "OLDPWD", "PYOPENCL_HOME"}
"""Shells and pyopencl set these by themselves, which must not cost the spare worker."""
_CHOOSING_A_DEVICE = ("_VISIBLE_DEVICES", "ZE_AFFINITY_MASK", "GPU_DEVICE_ORDINAL")
_OF_KNOWN_DRIVERS = (
    "CUDA_",
    "ROCR_",
    "HSA_",
    "GPU_",
    "AMD_",
    "NEO",
    "CL_CONFIG_",
    "POCL_",
    "RUSTICL_",
)

_LIMITS = range(16)
"""Linux's, from RLIMIT_CPU to RLIMIT_RTTIME."""
_MIN_DESCRIPTORS = 256
"""Besides the driver's files, a worker has sockets to its app, migrators and other workers."""


def _is_of_the_process(name: str) -> bool:
    return name.startswith(_OF_THE_PROCESS) or name.endswith("SAN_OPTIONS")


def _for_drivers(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in drivers.environment_without_shim(environment).items()
        if name and name not in _OF_NO_DRIVER and not _is_of_the_process(name)
    }


def _umask(pid: int) -> int:
    with open(f"/proc/{pid}/status", "rb") as status:
        return next((int(line.split()[1], 8) for line in status if b"Umask:" in line), 0o077)


def _lower(limit: int, other: int) -> int:
    return min(limit, other, key=lambda number: number % (1 << 64))


def _try(change: Callable[..., object], *arguments: Any) -> None:
    """The folder may be gone by now, or the CPUs or the priority be out of our reach."""
    try:
        change(*arguments)
    except (OSError, ValueError):
        return


class Settings(NamedTuple):
    variables: dict[str, str]
    libraries: list[str]
    """The drivers that it selects."""
    folder: str
    umask: int
    nice: int
    policy: list[int]
    """The scheduler's, and the priority within it."""
    cpus: list[int]
    limits: list[list[int]]

    @classmethod
    def own(cls) -> "Settings":
        return cls.of(os.getpid(), 0, os.environ)

    @classmethod
    def of(cls, pid: int, thread: int, environment: Mapping[str, str]) -> "Settings":
        """A driver's threads would inherit from the one that makes the first call."""
        if not os.path.exists(f"/proc/{pid}/task/{thread}"):  # It is numbered in another namespace.
            thread = pid
        try:
            folder = os.readlink(f"/proc/{pid}/cwd")
            limits = [list(resource.prlimit(pid, kind)) for kind in _LIMITS]
        except PermissionError:  # It has made itself undumpable, or has become root.
            folder, limits = os.getcwd(), [list(resource.getrlimit(kind)) for kind in _LIMITS]
        return cls(
            _for_drivers(environment),
            drivers.libraries(environment, folder),
            folder,
            _umask(pid),
            os.getpriority(os.PRIO_PROCESS, thread),
            [os.sched_getscheduler(thread), os.sched_getparam(thread).sched_priority],
            sorted(os.sched_getaffinity(thread)),
            limits,
        )

    def encode(self) -> bytes:
        import json

        return json.dumps(self._asdict(), ensure_ascii=False).encode(errors="surrogateescape")

    @classmethod
    def decode(cls, note: bytes) -> "Settings":
        import json

        fields = json.loads(note.decode(errors="surrogateescape"))
        return cls(**{key: value for key, value in fields.items() if key in cls._fields})

    def changes_from(self, other: "Settings") -> list[str]:
        """The names of the variables that have been set or changed since."""
        return sorted(name for name, _ in self.variables.items() - other.variables.items())

    def lost_on_a_host(self, launcher: "Settings") -> list[str]:
        """Those that were surely meant for a driver, in words."""
        names = {name for name in self.variables if name.endswith(_CHOOSING_A_DEVICE)}
        names |= {n for n in self.changes_from(launcher) if n.startswith(_OF_KNOWN_DRIVERS)}
        others = {
            "choice of driver": self.libraries != launcher.libraries,
            "CPU affinity": self.cpus != launcher.cpus,
            "resource limits": self.limits != launcher.limits,
        }
        return [*sorted(names), *(what for what, differs in others.items() if differs)]

    def environment(self) -> dict[str, str]:
        """For a worker that this process starts."""
        own = drivers.environment_without_shim()
        if home := own.get("CRANE_HOME"):
            own["CRANE_HOME"] = os.path.abspath(home)
        return self.variables | {name: own[name] for name in filter(_is_of_the_process, own)}

    def apply(self) -> None:
        """To this process, before it has threads. It may start again from the beginning."""
        stack = resource.getrlimit(resource.RLIMIT_STACK)[0]
        for kind, (soft, hard) in enumerate(self.limits):
            if kind == resource.RLIMIT_NOFILE:
                soft, hard = max(soft, _MIN_DESCRIPTORS), max(hard, _MIN_DESCRIPTORS)
            most = resource.getrlimit(kind)[1]
            resource.setrlimit(kind, (_lower(soft, most), _lower(hard, most)))
            _try(resource.setrlimit, kind, (soft, hard))
        # The C library has taken the size of new threads' stacks from the old limit.
        if resource.getrlimit(resource.RLIMIT_STACK)[0] != stack:
            os.execv(sys.executable, sys.orig_argv)
        os.umask(self.umask)
        _try(os.chdir, self.folder)
        _try(os.setpriority, os.PRIO_PROCESS, 0, self.nice)
        _try(os.sched_setscheduler, 0, self.policy[0], os.sched_param(self.policy[1]))
        _try(os.sched_setaffinity, 0, self.cpus)
