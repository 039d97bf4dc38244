"""This user's key pair, the clients that are let in, and the keys by which hosts are known."""

import base64
import fcntl
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from crane.base import paths
from crane.base.errors import CraneError, UsageError
from crane.wire.address import Host

# The digit is the format's version.
PUBLIC, _SECRET = "crane1-", "crane1-secret-"


class KeyPair(NamedTuple):
    public: bytes
    secret: bytes

    @classmethod
    def generate(cls) -> "KeyPair":
        import zmq
        from zmq.utils import z85

        return cls(*map(z85.decode, zmq.curve_keypair()))


class WorkerKeys(NamedTuple):
    """For one worker. The app gets a key of its own, so that the user's is never in its memory."""

    secret: bytes
    admitted: bytes
    """The public keys of its clients. With none it speaks TLS, and `server` is the same secret."""
    server: bytes
    app: bytes
    """A public key and a secret one."""

    @classmethod
    def generate(cls, owner: bytes, tls: bool) -> "WorkerKeys":
        if tls:
            shared = os.urandom(32)
            return cls(shared, b"", shared, b"")
        worker, app = KeyPair.generate(), KeyPair.generate()
        return cls(worker.secret, owner + app.public, worker.public, b"".join(app))


def format_key(key: bytes, prefix: str = PUBLIC) -> str:
    return prefix + base64.urlsafe_b64encode(key).decode().rstrip("=")


def parse_key(text: str, prefix: str = PUBLIC) -> bytes:
    match = re.fullmatch(rf"(?a){prefix}([\w-]{{43}})", text.strip())
    if not match:
        raise UsageError(f"that is not a key. `crane key` prints one, which starts with {PUBLIC}.")
    return base64.urlsafe_b64decode(match[1] + "=")


def own_key() -> KeyPair:
    """Made on first use."""
    path = f"{paths.config()}/key"
    if not os.path.exists(path):
        pair = KeyPair.generate()
        text = f"{format_key(pair.public)}\n{format_key(pair.secret, _SECRET)}\n"
        paths.write_file(path, text.encode(), replace=False)
    if os.stat(path).st_mode & 0o077:
        raise CraneError(f"others can read your secret key. Run: chmod 600 {path}")
    try:
        public, secret = " ".join(paths.read_lines(path)).split()
        return KeyPair(parse_key(public), parse_key(secret, _SECRET))
    except (ValueError, UsageError):
        raise CraneError(
            f"{path} is damaged. Restore it, or remove it and have the new key trusted."
        ) from None


class Entry(NamedTuple):
    key: bytes
    label: str


class KeyList:
    """A file of lines "KEY LABEL", with # for comments. It is read afresh for every question."""

    def __init__(self, name: str, check_label: Callable[[str], object] = str) -> None:
        self.path = f"{paths.config()}/{name}"
        self._check_label = check_label

    def _parse(self) -> Iterator[tuple[str, Entry | None]]:
        for number, line in enumerate(paths.read_lines(self.path), 1):
            key, *label = line.split(maxsplit=1) or ["#"]
            try:
                entry = None if key[0] == "#" else Entry(parse_key(key), "".join(label).strip())
                if entry:
                    self._check_label(entry.label)
            except UsageError as error:
                raise CraneError(f"{self.path}, line {number}: {error}") from None
            yield line, entry

    def entries(self) -> list[Entry]:
        return [entry for _, entry in self._parse() if entry]

    @contextmanager
    def _locked(self) -> Iterator[None]:
        folder = os.open(os.path.dirname(self.path), os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)

    def change(self, remove: list[Entry], add: Entry | None = None) -> None:
        with self._locked():
            lines = [line for line, entry in self._parse() if entry not in remove]
            lines += [f"{format_key(add.key)} {add.label}".strip()] if add else []
            paths.write_file(self.path, "".join(f"{line}\n" for line in lines).encode())


def clients() -> KeyList:
    return KeyList("clients")


def hosts() -> KeyList:
    """Each label is a host."""
    return KeyList("hosts", Host.parse)


def is_trusted(key: bytes) -> bool:
    return key == own_key().public or any(entry.key == key for entry in clients().entries())


def label_of(key: bytes) -> str:
    """A client's, or else the key itself."""
    labels = (entry.label for entry in clients().entries() if entry.key == key and entry.label)
    return next(labels, format_key(key))


def host_key(host: Host) -> bytes | None:
    """As with ssh, each port has its own: two users may run daemons on one machine."""
    return {Host.parse(entry.label): entry.key for entry in hosts().entries()}.get(host)
