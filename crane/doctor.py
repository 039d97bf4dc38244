"""`crane doctor`: tries each thing that Crane relies on. What fails says how to mend it."""

import ctypes
import functools
import itertools
import os
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import crane
from crane import loader
from crane.apps.capabilities import no_such_device
from crane.apps.daemon import daemon_at
from crane.base import paths
from crane.base.errors import CraneError
from crane.base.units import format_duration
from crane.criu import engine, trial
from crane.proxy import drivers, spawn
from crane.scheduler.pools import settings
from crane.slurm import commands
from crane.wire import keys
from crane.wire.address import LOCAL, Host
from crane.wire.native import load

PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Finding:
    subject: str
    verdict: str
    """ok, warning or failed; or absent, for an engine that Crane can do without."""
    detail: str


def _folders() -> str:
    paths.config(), paths.cache(), paths.runtime("apps")
    free = shutil.disk_usage(paths.state()).free >> 30
    if not os.access(paths.state(), os.W_OK):
        raise CraneError(f"{paths.state()} cannot be written. Mend that, or set CRANE_HOME.")
    return f"snapshots go to {paths.state()}, with {free} GiB free"


def _shim() -> str:
    shim = paths.library(drivers.SHIM)
    for name in ("executor", "wire", "bridge"):
        load(name)
    try:
        ctypes.CDLL(shim)
    except OSError as error:
        raise CraneError(f"{error}. Install Crane again.") from error
    return shim


def _loader() -> str:
    if loader.is_installed(loader.LOADER):
        return f"{loader.LOADER} is installed"
    remedy = "Install the package ocl-icd-libopencl1"
    if folder := loader.bundled_folder():
        remedy += f", or use Crane's:\n  export LD_LIBRARY_PATH={shlex.quote(folder)}"
        remedy += "${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
    raise CraneError(
        f"there is no {loader.LOADER}, which programs need unless they bring their own.\n{remedy}"
    )


def _unlisted(vendor: str, library: str) -> Finding:
    """A folder that the user has chosen may leave a driver out on purpose."""
    chosen = os.environ.get("OCL_ICD_VENDORS", "")
    return Finding(
        f"{vendor}.icd",
        "warning",
        f"{library} is installed, but no .icd file{f' in {chosen}' if chosen else ''} names it,\n"
        "so no program finds its GPUs. As root:\n"
        f"  mkdir -p /etc/OpenCL/vendors; echo {library} >/etc/OpenCL/vendors/{vendor}.icd\n"
        "Or, without root:\n"
        f"  mkdir -p ~/vendors; echo {library} >~/vendors/{vendor}.icd\n"
        "  export OCL_ICD_VENDORS=~/vendors/",
    )


def _drivers() -> str:
    if not (devices := spawn.local_devices(drivers.libraries())):
        raise no_such_device("", "local")
    return "\n".join(f"{each['number']}: {each['name']} ({each['platform']})" for each in devices)


def _keys() -> str:
    own, clients, hosts = keys.own_key(), keys.clients().entries(), keys.hosts().entries()
    return (
        f"{keys.format_key(own.public)}; clients let in: {len(clients)}; hosts known: {len(hosts)}"
    )


def _settings() -> str:
    names = [pool.name for pool in settings.read_pools().values()]
    return f"pools: {', '.join(names)}" if names else f"no pools in {settings.path()}"


def _move(host: Host) -> str:
    """From one worker to another, with an app that checks every byte afterwards."""
    if host != LOCAL:
        daemon_at(host).devices()
    holder = spawn.python_command("crane.bench.holder", "idle", str(4 << 20))
    pipe = subprocess.PIPE
    with crane.launch(holder, on=str(host), stdin=pipe, stdout=pipe, stderr=pipe, text=True) as job:
        try:
            report = (
                crane.migrate(job.name, str(host)) if job.stdout and job.stdout.readline() else None
            )
            complaint = job.communicate(timeout=PATIENCE_SECONDS)[1].strip()
        except subprocess.TimeoutExpired:
            raise CraneError("a test app hangs. Check the driver with clinfo.") from None
        finally:
            job.terminate()
    if job.returncode or not report:
        last_words = [line for line in complaint.splitlines() if line.startswith("crane:")]
        raise CraneError(
            f"a test app failed: {(last_words or complaint.splitlines() or ['it crashed'])[-1]}\n"
            "Check the driver with clinfo. CRANE_DEBUG=1 shows more."
        )
    return (
        f"moved an app on {report.device}, with a pause of {format_duration(report.pause_ms / 1e3)}"
    )


def _criu() -> str:
    trial.try_dump()
    return f"{engine.find()} can save a process"


def _slurm() -> str:
    if not shutil.which("sbatch"):
        raise CraneError("not on the PATH. Only a pool with a Slurm partition needs it.")
    # A client with no configuration would look for one in the DNS.
    if not os.path.exists(os.environ.get("SLURM_CONF", "/etc/slurm/slurm.conf")):
        raise CraneError("installed, with no slurm.conf in the usual place. Check it with sinfo.")
    return f"partitions: {', '.join(commands.run('sinfo', '--noheader', '--format=%R').split())}"


def _program(*names: str) -> str:
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    raise CraneError(f"{names[0]} is not on the PATH. Only a host that moves VMs needs it.")


def _try(subject: str, check: Callable[[], str], otherwise: str = "failed") -> Finding:
    try:
        return Finding(subject, "ok", check())
    except (CraneError, OSError) as error:
        return Finding(subject, otherwise, str(error))


def examine(hosts: Sequence[Host]) -> Iterator[Finding]:
    """A machine that only uses other hosts' devices needs no driver."""
    is_client = any(host != LOCAL for host in hosts)
    basics = [_try("folders", _folders), _try("shim", _shim), _try("keys", _keys)]
    yield from basics
    yield _try("settings", _settings)
    yield _try("loader", _loader, "warning")
    yield from itertools.starmap(_unlisted, loader.unlisted_drivers().items())
    yield (local := _try("drivers", _drivers, "warning" if is_client else "failed"))
    if all(finding.verdict == "ok" for finding in basics):
        for host in dict.fromkeys([*[LOCAL] * (local.verdict == "ok"), *hosts]):
            yield _try(str(host), functools.partial(_move, host))
    yield _try("CRIU", _criu, "absent")
    yield _try("Slurm", _slurm, "absent")
    qemu = f"qemu-system-{os.uname().machine}"
    yield _try("QEMU", lambda: _program(qemu, "qemu-kvm"), "absent")
    yield _try("libvirt", lambda: _program("virsh"), "absent")
