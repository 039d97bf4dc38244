"""What CRIU's images say of a job's files. Its own reader, crit, is not always installed with it.

An image is two magic numbers, and then protocol buffers, each after its length. The field numbers
are those of images/fdinfo.proto, regfile.proto and remap-file-path.proto in CRIU's source.
"""

import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5
_FILE_REGULAR = 3
_REGULAR_ID, _REGULAR_FLAGS, _REGULAR_POSITION, _REGULAR_NAME, _REGULAR_SIZE = 1, 2, 3, 6, 8
_REMAP_ORIGINAL_ID = 1


class Opening(NamedTuple):
    """One open file description, or one mapping."""

    path: str
    flags: int
    position: int
    size: int | None
    """What CRIU will insist on. It spares a file that is open only for appending."""


def _varint(stream: io.BytesIO) -> int:
    value = shift = 0
    for (byte,) in iter(lambda: stream.read(1), b""):
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            break
    return value


def _fields(message: bytes) -> dict[int, Any]:
    stream, found = io.BytesIO(message), dict[int, Any]()
    while key := _varint(stream):
        number, kind = divmod(key, 8)
        if kind == _VARINT:
            found[number] = _varint(stream)
        else:
            size = _varint(stream) if kind == _BYTES else {_FIXED64: 8, _FIXED32: 4}[kind]
            found[number] = stream.read(size)
    return found


def _entries(image: Path) -> Iterator[dict[int, Any]]:
    """CRIU leaves out an image that would have none."""
    if not image.exists():
        return
    with image.open("rb") as file:
        file.seek(8)
        while prefix := file.read(4):
            yield _fields(file.read(int.from_bytes(prefix, "little")))


def openings(images: Path) -> Iterator[Opening]:
    """Not of deleted files, which CRIU restores by itself."""
    deleted = {entry[_REMAP_ORIGINAL_ID] for entry in _entries(images / "remap-fpath.img")}
    for entry in _entries(images / "files.img"):
        if (file := _fields(entry.get(_FILE_REGULAR, b""))) and file[_REGULAR_ID] not in deleted:
            yield Opening(
                os.fsdecode(file[_REGULAR_NAME]),
                file[_REGULAR_FLAGS],
                file[_REGULAR_POSITION],
                file.get(_REGULAR_SIZE),
            )
