"""Crane moves running OpenCL programs between devices and hosts.

The names in `__all__` are the whole public interface. Each is imported when it is first used, since
every worker and every `crane run` starts by importing this.
"""

import os as _os

__version__ = "0.1.0"

if _os.environ.get("CRANE_BUG_LOG"):
    from crane.base import log as _log

    _log.record_uncaught()

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crane.base.errors import CraneError, DoesNotFit, Unreachable, UsageError
    from crane.client.checkpoints import CheckpointReport, checkpoint
    from crane.client.hosts import (
        AppInfo,
        DeviceInfo,
        drain,
        evict,
        list_apps,
        list_devices,
        undo_drain,
    )
    from crane.client.launching import Job, launch, restore
    from crane.client.moving import migrate, resume, suspend
    from crane.migrator.report import Choice, Progress, Report
    from crane.scheduler.drain import DrainReport, Fate
    from crane.selfcheck.run import selftest

__all__ = [
    "AppInfo",
    "CheckpointReport",
    "Choice",
    "CraneError",
    "DeviceInfo",
    "DoesNotFit",
    "DrainReport",
    "Fate",
    "Job",
    "Progress",
    "Report",
    "Unreachable",
    "UsageError",
    "checkpoint",
    "drain",
    "evict",
    "launch",
    "list_apps",
    "list_devices",
    "migrate",
    "restore",
    "resume",
    "selftest",
    "suspend",
    "undo_drain",
]

_MODULES = (
    "base.errors",
    "migrator.report",
    "client.moving",
    "client.hosts",
    "client.launching",
    "client.checkpoints",
    "scheduler.drain",
    "selfcheck.run",
)

if not TYPE_CHECKING:

    def __getattr__(name):
        import importlib

        for where in _MODULES if name in __all__ else ():
            found = getattr(module := importlib.import_module(f"crane.{where}"), name, None)
            if getattr(found, "__module__", None) == module.__name__:
                globals()[name] = found
                return found
        raise AttributeError(f"module 'crane' has no attribute {name!r}")

    def __dir__():
        return [*__all__, "__version__"]
