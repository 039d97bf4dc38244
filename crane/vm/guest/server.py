"""Answers one request from the host, on stdin and stdout."""

import fcntl
import json
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Any

from crane.base import paths
from crane.base.errors import CraneError, UsageError
from crane.migrator.report import Progress
from crane.vm import protocol
from crane.vm.guest import tasks, users
from crane.wire import rpc
from crane.wire.address import Host, Target

NEWS_SECONDS = 0.25


def _progress_file() -> str:
    return f"{paths.runtime('machine')}/vm-progress"


def _for_each(everybody: list[users.User], task: Callable[[], Any]) -> list[Any]:
    return [users.run_as(user, lambda _: task()) for user in everybody]


def _listing(everybody: list[users.User], proxy: str) -> dict[str, Any]:
    lists = _for_each(everybody, lambda: tasks.list_apps(Host.parse(proxy)))
    apps = [
        app | {"user": user.name, "folder": user.folder}
        for user, found in zip(everybody, lists, strict=True)
        for app in found
    ]
    return {"apps": apps, "progress_file": _progress_file()}


class _Requests:
    def survey(self, *, proxy: str, reaching: list[str], patience: float) -> dict[str, Any]:
        everybody, hosts = users.find(), list(map(Host.parse, reaching))
        _for_each(everybody, lambda: tasks.reach(hosts, Host.parse(proxy), patience))
        return _listing(everybody, proxy)

    def divert(self, *, proxy: str, to: str | None) -> dict[str, Any]:
        users.remember(everybody := users.find())
        _for_each(everybody, lambda: tasks.divert(to))
        return _listing(everybody, proxy)

    def reopen(self, *, proxy: str, device: str) -> dict[str, Any]:
        everybody = users.find()
        _for_each(everybody, lambda: tasks.await_devices(Host.parse(proxy), device))
        _for_each(everybody, tasks.reopen)
        users.remember([])
        return _listing(everybody, proxy)

    def move(
        self, *, folder: str, name: str, limits: list[float | None], to: str = "", device: str = ""
    ) -> Any:
        target = Target(Host.parse(to), device) if to else None

        def task(tell: users.Tell) -> Any:
            due = 0.0

            def listen(progress: Progress) -> None:
                nonlocal due
                if time.monotonic() > due:
                    due = time.monotonic() + NEWS_SECONDS
                    tell(asdict(progress))

            return tasks.move_app(name, target, limits, listen)

        def publish(news: Any) -> None:
            with suppress(OSError), open(_progress_file(), "w") as file:
                json.dump(news, file)

        user = next((user for user in users.find() if user.folder == folder), None)
        try:
            return user and users.run_as(user, task, publish)
        finally:
            paths.remove(_progress_file())


@contextmanager
def _turn(session: str, serial: int) -> Iterator[None]:
    """The host cannot signal what it has started here. So its next request, after a Ctrl-C or
    from a second try, interrupts the one before, and waits until that has undone its work."""
    path = f"{paths.runtime('machine')}/vm-turn"
    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as file:
        interrupted = set()
        while True:
            free = False
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                free = True
            last = json.loads(os.pread(file.fileno(), 256, 0) or "{}")
            if last.get("session") == session and last["serial"] > serial:
                raise CraneError("a later request has overtaken this one.")
            if free:
                break
            if (pid := last.get("pid")) and pid not in interrupted and _has_open(pid, path):
                interrupted.add(pid)
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)
            time.sleep(0.05)
        holder = {"session": session, "serial": serial, "pid": os.getpid()}
        os.pwrite(file.fileno(), json.dumps(holder).encode().ljust(256), 0)
        yield


def _has_open(pid: int, path: str) -> bool:
    """The number may be that of a holder long gone, and somebody else's by now."""
    import psutil

    with suppress(psutil.Error):
        return any(each.path == os.path.realpath(path) for each in psutil.Process(pid).open_files())
    return False


def _answer(request: dict[str, Any]) -> dict[str, Any]:
    try:
        with _turn(request["session"], request["serial"]):
            return {
                "result": rpc.dispatch(
                    protocol.GuestInterface, _Requests(), request["op"], request["arguments"]
                )
            }
    except CraneError as error:
        return protocol.failure(error)
    except KeyboardInterrupt:
        return protocol.failure(CraneError("another `crane vm-migrate` has taken over the guest."))


def serve() -> None:
    try:
        request = json.load(sys.stdin)
        version = request["version"]
    except (ValueError, TypeError, KeyError):
        raise UsageError("--in-guest is for `crane vm-migrate` on the host to run.") from None
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    reply = _answer(request) if version == protocol.VERSION else {}
    print(json.dumps({"version": protocol.VERSION, **reply}))
