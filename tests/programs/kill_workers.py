"""kill_workers.py MODEL POINTS run ...: `crane run`, whose --migrate-every kills the app's worker.

MODEL is `same` or `other`, for where it should recover. A restore point comes before each of so
many POINTS deaths, and with zero, never. The next call is let go as soon as the worker is dead.
"""

import contextlib
import itertools
import os
import sys

import psutil

from crane.apps import registry
from crane.base.errors import CraneError
from crane.cli import main
from crane.scheduler import policy
from crane.supervisor import protector
from crane.supervisor.process import ManagedProcess
from crane.wire.codec import Message

model, points = sys.argv.pop(1), int(sys.argv.pop(1))
deaths = itertools.count(1)


def kill(worker):
    for process in psutil.Process(os.getppid()).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if worker in process.cmdline():
                process.kill()
                while process.status() != psutil.STATUS_ZOMBIE:
                    pass


def kill_worker(process, _):
    if points and next(deaths) % points == 0:
        with contextlib.suppress(CraneError):
            process._protector.protection.take_restore_point()
    if (app := registry.look_up(process.config.name)) and app.status:
        kill(app.status.location.worker)
    with contextlib.suppress(ConnectionError):
        process.connection.sendall(Message("reply").encode())


ManagedProcess._move = kill_worker
protector.Protector._seconds_to_point = lambda *_: protector.TICK_SECONDS
if model == "other":
    policy.same_model_first = lambda found, last: sorted(found, key=lambda c: c.device == last)
sys.exit(main())
