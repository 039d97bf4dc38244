"""Where Crane keeps its files: by XDG, or all under CRANE_HOME. They are the user's alone."""

import os
import stat

from crane.base.errors import CraneError


def _private(path: str) -> str:
    try:
        os.makedirs(path, 0o700, exist_ok=True)
    except OSError as error:
        raise CraneError(
            f"cannot make the folder {path}: {error.strerror}. "
            "Set CRANE_HOME to a folder that you can write to."
        ) from error
    return path


def _folder(name: str, variable: str, default: str) -> str:
    if home := os.environ.get("CRANE_HOME"):
        return _private(os.path.join(_private(os.path.abspath(home)), name))
    base = os.environ.get(variable, "")
    return _private(f"{base if os.path.isabs(base) else os.path.expanduser(default)}/crane")


def config() -> str:
    return _folder("config", "XDG_CONFIG_HOME", "~/.config")


def cache() -> str:
    return _folder("cache", "XDG_CACHE_HOME", "~/.cache")


def state() -> str:
    """Persistent storage, for snapshots and spilled memory."""
    return _folder("state", "XDG_STATE_HOME", "~/.local/state")


def _runtime_base() -> str:
    """XDG_RUNTIME_DIR comes and goes with the user's logins, which a job outlasts.

    So it serves only where it has Crane's folder already, as the first release's jobs and daemons
    leave it, or where somebody else has taken the name in /tmp.
    """
    base = f"/tmp/crane-{os.geteuid()}"
    session = os.environ.get("XDG_RUNTIME_DIR", "")
    is_taken = os.path.lexists(base) and not _is_mine(base)
    # `su` leaves XDG_RUNTIME_DIR naming somebody else's folder.
    uses_session = _is_mine(session) and (is_taken or _is_mine(f"{session}/crane"))
    if os.environ.get("CRANE_HOME") or uses_session:
        base = _folder("run", "XDG_RUNTIME_DIR", "")
    else:
        _private(base)
    if not _is_mine(base) or os.lstat(base).st_mode & 0o077:
        raise CraneError(
            f"{base} must be a folder of yours that nobody else can enter. "
            "Remove it, or set CRANE_HOME to another folder."
        )
    return base


def runtime(name: str) -> str:
    """A folder for sockets."""
    return _private(f"{_runtime_base()}/{name}")


def rosters() -> str:
    """How the paths of the files in which a device's users meet begin. They are for one boot."""
    with open("/proc/sys/kernel/random/boot_id") as boot:
        return f"{runtime('devices')}/{boot.read(8)}"


def keep_runtime() -> None:
    """Until this process ends. systemd-tmpfiles removes old files, except under a locked folder."""
    import fcntl

    fcntl.flock(os.open(_runtime_base(), os.O_RDONLY), fcntl.LOCK_SH)


def _is_mine(path: str) -> bool:
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return os.path.isabs(path) and stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()


def library(name: str) -> str:
    """One of the files that the build makes. CRANE_LIB names another build, such as a debug one."""
    package = os.path.dirname(os.path.dirname(__file__))
    path = os.path.abspath(f"{os.environ.get('CRANE_LIB') or package + '/lib'}/{name}")
    if not os.path.exists(path):
        raise CraneError(f"{path} is missing. Install Crane again, which builds it.")
    return path


def read_lines(path: str) -> list[str]:
    """Of a file as any editor may have saved it. A missing one has none."""
    try:
        with open(path, "rb") as file:
            data = file.read()
    except FileNotFoundError:
        return []
    except OSError as error:
        raise CraneError(f"cannot read {path}: {error.strerror}.") from error
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    return data.decode(encoding, "replace").splitlines()


def write_file(path: str, data: bytes, replace: bool = True) -> None:
    """Readers see all of it or none. Without `replace`, a file that is there already stays."""
    temporary = f"{path}.{os.urandom(4).hex()}.new"
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        (os.replace if replace else os.link)(temporary, path)
    except FileExistsError:
        pass
    except OSError as error:
        raise CraneError(f"cannot write {path}: {error.strerror}.") from error
    finally:
        remove(temporary)


def remove(path: str) -> None:
    try:  # noqa: SIM105 - contextlib is slow to import, and `crane run` is in a hurry.
        os.unlink(path)
    except FileNotFoundError:
        pass
