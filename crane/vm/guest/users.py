"""Whose apps there are in this guest, and doing something as one of those users."""

import glob
import json
import os
import pwd
import signal
import socket
import stat
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from crane.base import paths
from crane.base.errors import CraneError
from crane.base.log import report_bug
from crane.vm import protocol
from crane.wire.transport import unix


class User(NamedTuple):
    """An account has several of these if it runs apps under several CRANE_HOMEs."""

    folder: str
    uid: int
    gid: int
    environment: dict[str, str]

    @property
    def name(self) -> str:
        with suppress(KeyError):
            return pwd.getpwuid(self.uid).pw_name
        return str(self.uid)


def _environment(pid: int | str, owner: int | None = None) -> dict[str, str]:
    with open(f"/proc/{pid}/environ", "rb") as file:
        if owner not in (None, os.fstat(file.fileno()).st_uid):
            raise PermissionError("the number has passed to somebody else's process")
        entries = (os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0"))
    return {name: value for name, _, value in entries if name}


def _folders() -> Iterator[str]:
    """Hints only, since anybody can make these up."""
    yield from glob.glob("/run/user/*/crane") + glob.glob("/tmp/crane-[0-9]*")
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError, KeyError):
            yield os.path.dirname(os.path.dirname(_environment(pid)["CRANE_KEEPER"]))


def _owner(folder: str) -> int | None:
    with suppress(OSError):
        status = os.lstat(folder)
        private = stat.S_ISDIR(status.st_mode) and not status.st_mode & 0o077
        if private and os.geteuid() in (0, status.st_uid):
            return status.st_uid
    return None


def _active_user(folder: str, uid: int) -> User | None:
    """The environment comes from a process that the kernel says is the owner's and listens here.
    One that merely names the folder could be a setuid program, with what its caller chose."""
    for kind in ("keepers", "apps"):
        for path in glob.glob(f"{glob.escape(folder)}/{kind}/*"):
            with suppress(OSError), unix.connect(path, 1) as connection:
                credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                pid, peer, gid = struct.unpack("iII", credentials)
                if peer == uid:
                    return User(folder, uid, gid, _environment(pid, uid))
    return None


def _idle_user(folder: str, uid: int) -> User | None:
    """Somebody who has run an app since the boot, and may start another during the move."""
    with suppress(KeyError):
        account = pwd.getpwuid(uid)
        environment = {"HOME": account.pw_dir}
        if folder == f"/run/user/{uid}/crane":
            environment["XDG_RUNTIME_DIR"] = os.path.dirname(folder)
        elif folder != f"/tmp/crane-{uid}":
            return None
        return User(folder, uid, account.pw_gid, environment)
    return None


def _roll_path() -> str:
    return f"{paths.runtime('machine')}/vm-users"


def remember(users: list[User]) -> None:
    """A cordon has to be ended even where the last app, and so the last hint, has gone since."""
    paths.write_file(_roll_path(), json.dumps(users).encode())


def find() -> list[User]:
    """Everybody for root, and otherwise only the caller."""
    own = os.path.realpath(os.path.dirname(paths.runtime("machine")))
    known = {own: User(own, os.geteuid(), os.getegid(), dict(os.environ))}
    with suppress(FileNotFoundError), open(_roll_path()) as file:
        known |= {user[0]: User(*user) for user in json.load(file)}
    found = []
    for folder in sorted({*known, *map(os.path.realpath, _folders())}):
        if (uid := _owner(folder)) is not None:
            user = _active_user(folder, uid) or known.get(folder) or _idle_user(folder, uid)
            found += [user] if user and user.uid == uid else []
    return found


def _become(user: User) -> None:
    if user.uid != os.geteuid():
        os.initgroups(user.name, user.gid)
        os.setgid(user.gid)
        os.setuid(user.uid)
    os.chdir("/")
    os.environ.clear()
    os.environ.update(user.environment)
    os.environ.pop("CRANE_KEEPER", None)
    if os.environ.get("CRANE_HOME"):  # It may be relative.
        os.environ["CRANE_HOME"] = os.path.dirname(user.folder)


Tell = Callable[[Any], None]


def _work(user: User, task: Callable[[Tell], Any], pipe: int) -> None:
    with open(pipe, "w") as parent:

        def send(message: dict[str, Any]) -> None:
            print(json.dumps(message), file=parent, flush=True)

        try:
            _become(user)
            send({"result": task(lambda news: send({"news": news}))})
        except CraneError as error:
            send(protocol.failure(error))
        except Exception as error:
            report_bug(error)
            send(protocol.failure(CraneError(f"{type(error).__name__}: {error}")))


def run_as(user: User, task: Callable[[Tell], Any], hear: Tell = lambda _: None) -> Any:
    """In a child with that user's identity, keys and drivers. Only JSON comes back from it."""
    ours, theirs = os.pipe()
    if not (pid := os.fork()):
        try:
            os.close(ours)
            _work(user, task, theirs)
        finally:
            os._exit(0)
    os.close(theirs)
    with open(ours) as child:
        try:
            for message in map(json.loads, child):
                if "news" not in message:
                    return protocol.result_of(message)
                hear(message["news"])
            raise CraneError("Crane's process in the guest was killed. Try again.")
        except CraneError as error:
            error.args = (f"in the guest, for {user.name}: {error}",)
            raise
        except KeyboardInterrupt:
            os.kill(pid, signal.SIGTERM)
            raise
        finally:
            os.waitpid(pid, 0)
