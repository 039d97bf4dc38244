"""`checkpoint.json`. See docs/formats.md.

A restore mounts over the folders that it names, and waits for the processes that it lists. So
nothing in it is used before it has been checked.
"""

import json
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_hexdigest

from crane.base import paths
from crane.base.errors import CraneError

VERSION = 1
GENERATION = re.compile(r"generation-(\d{1,18})")
MAX_SIZE = 64 << 20
_MAX_PID = 1 << 22


@dataclass(frozen=True)
class Manifest:
    job: str
    """Random, and new at each restore."""
    name: str
    pid: int
    mailbox: str
    """The folder in which the job's shims look for their supervisor."""
    libraries: str
    """The folder from which it loads the shim. The checkpoint's copy outlasts upgrades."""
    pipes: list[str]
    """Its standard streams, as CRIU names them."""
    apps: list[dict[str, str]]
    """The name, the identity and the snapshot's token of each process that uses OpenCL."""
    generation: str
    checksums: dict[str, str] = field(default_factory=dict)
    """Of CRIU's images, and of the libraries. Snapshots have their own."""
    logs: dict[str, str] = field(default_factory=dict)
    """A checksum by which to know each plain log again, by its path."""

    def _checksum(self) -> str:
        return xxh3_64_hexdigest(json.dumps(asdict(self), sort_keys=True).encode())

    def encode(self) -> bytes:
        document = {"version": VERSION, **asdict(self), "checksum": self._checksum()}
        return json.dumps(document, indent=2).encode()

    @classmethod
    def read(cls, path: Path) -> "Manifest":
        try:
            found = _load(path)
            for key, is_valid in _RULES.items():
                if not is_valid(found.get(key)):
                    raise ValueError(f'"{key}" is {"not valid" if key in found else "missing"}')
            manifest = cls(**{key: found[key] for key in _RULES})
            if found.get("checksum", manifest._checksum()) != manifest._checksum():
                raise ValueError("it does not match its checksum")
        except (ValueError, RecursionError) as error:
            raise CraneError(f"{path} is damaged: {error}. Restore it from a copy.") from None
        return manifest


def _load(path: Path) -> dict[str, Any]:
    if not path.is_file() or path.stat().st_size > MAX_SIZE:
        raise ValueError(f"it is not a file of up to {MAX_SIZE >> 20} MiB")
    found = json.loads("\n".join(paths.read_lines(str(path))))
    version = found.get("version") if isinstance(found, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError('it has no valid "version"')
    if version > VERSION:
        raise CraneError(
            f"{path} has version {version}, and this Crane reads up to {VERSION}. Upgrade Crane."
        )
    # The first release wrote neither these nor a checksum.
    return {"logs": {}, **found}


_Rule = Callable[[Any], bool]


def _text(pattern: str) -> _Rule:
    return lambda value: isinstance(value, str) and bool(re.fullmatch(pattern, value))


_is_hex = _text(r"(?:[0-9a-f]{2}){1,64}")
_is_pipe = _text(r"pipe:\[[0-9]{1,20}\]")
# A byte that is not UTF-8 is one of the surrogates from U+DC80, and the others stand for nothing.
_COMPONENT = r"(?!\.\.?(?:/|$))[^/\0\ud800-\udc7f\udd00-\udfff]{1,255}"


def _is_name(value: Any) -> bool:
    return _text(_COMPONENT)(value) and value.isprintable()


def _is_folder(value: Any) -> bool:
    return _text(f"(?:/+{_COMPONENT})+")(value) and len(value) < 4096


def _are_pipes(value: Any) -> bool:
    return (
        isinstance(value, list) and all(map(_is_pipe, value)) and len({*value}) == len(value) == 3
    )


def _are_apps(value: Any) -> bool:
    rules = {"name": _is_name, "identity": _is_hex, "token": _is_hex}
    return (
        isinstance(value, list)
        and all(isinstance(app, dict) for app in value)
        and all(is_valid(app.get(key)) for app in value for key, is_valid in rules.items())
        and all(len({app[key] for app in value}) == len(value) for key in ("name", "identity"))
    )


def _are_checksums(value: Any) -> bool:
    return isinstance(value, dict) and all(map(_is_hex, value.values()))


_RULES: dict[str, _Rule] = {
    "job": _is_hex,
    "name": _is_name,
    "pid": lambda value: type(value) is int and 1 < value <= _MAX_PID,
    "mailbox": lambda value: _is_folder(value) and Path(value).parent != Path("/"),
    "libraries": _is_folder,
    "pipes": _are_pipes,
    "apps": _are_apps,
    "generation": _text(GENERATION.pattern),
    "checksums": lambda value: _are_checksums(value) and all(map(_is_name, value)),
    "logs": _are_checksums,
}
