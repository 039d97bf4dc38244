"""Starting a program under Crane. Its supervisor is a `crane run`, which takes over signals."""

import os
import subprocess
import time
from collections.abc import Sequence
from typing import Any

from crane.apps import registry
from crane.apps.control import State
from crane.base.errors import CraneError, UsageError
from crane.base.units import as_duration
from crane.criu.store import Store
from crane.proxy.spawn import python_command
from crane.supervisor import names, plan
from crane.supervisor.plan import TRANSPORTS, placement, protection


class Job(subprocess.Popen[Any]):
    """The program's streams, signals and exit status are this process's."""

    name: str

    def _is_running(self) -> bool:
        return bool(registry.look_up(self.name))

    def wait_until_running(self, timeout: float | None = None) -> None:
        """Until the program has made its first OpenCL call, and so can be moved."""
        started = time.monotonic()
        while not self._is_running():
            if self.poll() is not None:
                raise CraneError(f"{self.name} has ended, with status {self.returncode}.")
            if timeout is not None and time.monotonic() - started > timeout:
                raise CraneError(f"{self.name} is not using OpenCL yet.")
            time.sleep(0.02)


class _RestoredJob(Job):
    def _is_running(self) -> bool:
        app = registry.look_up(self.name)
        return bool(app and app.status and app.status.state == State.RUNNING)


def _placement_words(
    on: str | None,
    device: str,
    pool: str | Sequence[str] | None,
    max_price: float | None,
    prefer: str,
) -> list[str]:
    pool = pool if pool is None or isinstance(pool, str) else ",".join(pool)
    placement(on, device, pool, max_price, prefer)
    values = {"on": on, "device": device, "pool": pool, "prefer": prefer}
    words = [f"--{option}={value}" for option, value in values.items() if value]
    return words + [f"--max-price={max_price}"] * (max_price is not None)


def _start(
    kind: type[Job],
    command: str,
    name: str,
    options: Sequence[str],
    operands: Sequence[str | os.PathLike[str]],
    popen: dict[str, Any],
) -> Job:
    names.check_free(name)
    job = kind(
        [*python_command("crane", command, f"--name={name}", *options, "--"), *operands], **popen
    )
    job.name = name
    return job


def launch(
    command: Sequence[str | os.PathLike[str]],
    *,
    name: str | None = None,
    on: str | None = None,
    device: str = "",
    pool: str | Sequence[str] | None = None,
    max_price: float | None = None,
    prefer: str = "",
    direct: bool = False,
    checkpointable: bool = False,
    host_timeout: float | str | None = None,
    protect: bool = False,
    protect_every: float | str | None = None,
    standby: str | None = None,
    allow_divergence: bool = False,
    priority: int = 0,
    wait: bool = False,
    transport: str = "shm",
    **popen: Any,
) -> Job:
    """As `crane run`, in the background. Further arguments go to subprocess.Popen."""
    if isinstance(command, str) or not command:
        raise UsageError('the command is a list of words, such as ["./simulate", "input.dat"].')
    words = _placement_words(on, device, pool, max_price, prefer)
    times = {"host-timeout": host_timeout, "protect-every": protect_every}
    words += [f"--{option}={as_duration(t):.9f}s" for option, t in times.items() if t is not None]
    protect = protect or protect_every is not None
    switches = {"direct": direct, "protect": protect, "allow_divergence": allow_divergence}
    protection({**switches, "standby": standby})
    words += [f"--{option.replace('_', '-')}" for option, is_on in switches.items() if is_on]
    words += [f"--standby={standby}"] * bool(standby) + ["--checkpointable"] * checkpointable
    words += [f"--priority={plan.priority(priority)}"] * bool(priority) + ["--wait"] * wait
    if transport not in TRANSPORTS:
        raise UsageError(f"{transport!r} is not a transport. Give one of {', '.join(TRANSPORTS)}.")
    words += [f"--transport={transport}"]
    name = name or names.unique(os.fspath(command[0]))
    return _start(Job, "run", name, words, command, popen)


def restore(
    folder: str | os.PathLike[str],
    *,
    name: str | None = None,
    on: str | None = None,
    device: str = "",
    pool: str | Sequence[str] | None = None,
    max_price: float | None = None,
    prefer: str = "",
    truncate_logs: bool = False,
    **popen: Any,
) -> Job:
    """As `crane restore`, in the background. Further arguments go to subprocess.Popen."""
    words = _placement_words(on, device, pool, max_price, prefer)
    words += ["--truncate-logs"] * truncate_logs
    folder = os.path.abspath(folder)
    saved = Store(folder).read()
    return _start(_RestoredJob, "restore", name or names.unique(saved.name), words, [folder], popen)
