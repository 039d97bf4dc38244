"""Scans ELF files: AMD's code objects, and the containers of Intel's drivers."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

MAGIC = b"\x7fELF"

_HEADER = struct.Struct("<4x2s34xQ10xHHH")
_SECTION = struct.Struct("<II16xQQI20x")
_SYMBOL = struct.Struct("<IBxH16x")
_LITTLE_64 = b"\2\1"
_SYMBOL_TABLES, _OBJECT = (2, 11), 1

# Intel's GPU driver gives its sections no flags, so their names must tell.
_VARIABLES = re.compile(r"\.[ls]?(data|bss)(?!\.const|\.rel\.ro)(\..*)?")
_CODE = re.compile(r"\.l?text(\..*)?")


class Section(NamedTuple):
    name: str
    type: int
    offset: int
    size: int
    link: int


def _string(data: bytes, at: int) -> str:
    return data[at : data.index(0, at)].decode(errors="replace")


def sections_of(data: bytes) -> list[Section]:
    """A damaged file raises ValueError, LookupError or struct.error."""
    kind, start, step, count, names = _HEADER.unpack_from(data)
    if kind != _LITTLE_64:
        raise ValueError("not 64 bits and little-endian")
    headers = [_SECTION.unpack_from(data, start + step * index) for index in range(count)]
    return [Section(_string(data, headers[names][2] + name), *rest) for name, *rest in headers]


def has_code(sections: list[Section]) -> bool:
    return any(_CODE.fullmatch(section.name) for section in sections)


def _objects(data: bytes, sections: list[Section]) -> Iterator[tuple[int, str]]:
    """The number of its section, and its name."""
    for table in (section for section in sections if section.type in _SYMBOL_TABLES):
        for name, info, section in _SYMBOL.iter_unpack(data[table.offset :][: table.size]):
            if info & 15 == _OBJECT:
                yield section, _string(data, sections[table.link].offset + name)


def variables_in_elf(data: bytes, sections: list[Section]) -> list[str]:
    """Where the symbols have been stripped, a section's name stands for its variables."""
    objects = list(_objects(data, sections))
    return [
        name
        for number, section in enumerate(sections)
        if section.size and _VARIABLES.fullmatch(section.name)
        for name in [name for home, name in objects if home == number] or [section.name]
    ]
