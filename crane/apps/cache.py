"""What has been found out about devices and programs. What cannot be read is found out again."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from crane.base import paths
from crane.base.errors import CraneError
from crane.wire.codec import pack, unpack

VERSION = 1


def _path(kind: str, name: object) -> Path:
    return Path(paths.cache(), f"{kind}-{hashlib.sha256(pack(str(name))).hexdigest()[:32]}")


def recall(kind: str, name: object) -> Any:
    with suppress(CraneError, OSError, ValueError, TypeError):
        version, value = unpack(_path(kind, name).read_bytes())
        if version == VERSION:
            return value
    return None


def remember(kind: str, name: object, value: object) -> None:
    with suppress(CraneError):
        paths.write_file(str(_path(kind, name)), pack([VERSION, value]))
