"""Scans a driver's own program binary, by whatever module or code it holds."""

import re
import struct

from crane.migrator.compat.program_scan import bitcode, elf
from crane.migrator.compat.program_scan.spirv import program_variables_in_il
from crane.migrator.compat.program_scan.unreadable import UNREADABLE

_SPIRV = b"\x03\x02\x23\x07"
_MODULE = re.compile(re.escape(_SPIRV) + b"|" + re.escape(bitcode.MAGIC))
_POCL_MODULE = re.compile(rb"(?s)/program\.bc.{4}(?=" + re.escape(bitcode.MAGIC) + b")")
_LONGEST_HEADER = 512
"""rusticl puts one of its own ahead of the SPIR-V."""

_PTX = re.compile(rb"(?m)^\.version\s+\d.*\s+\.target\s")
_PTX_VARIABLE = re.compile(
    rb"(?m)^\s*(?:\.(?:visible|weak|common)\s+)?\.global\s+((?:\.\S+\s+(?:\d+\s+)?)*)([\w$%]+)"
)
# Samplers, printf's formats and the tables of NVIDIA's own library are in global memory too.
_PTX_HANDLE = re.compile(rb"\.(tex|sampler|surf)ref")
_PTX_CONSTANT = re.compile(rb"(_?\$_?str|__cudart_)")


def _in_ptx(text: bytes) -> list[str]:
    return [
        name.decode().replace("_$_", ".")
        for kind, name in _PTX_VARIABLE.findall(text)
        if not _PTX_HANDLE.search(kind) and not _PTX_CONSTANT.match(name)
    ]


def _in_module(binary: bytes, start: int) -> list[str]:
    if binary.startswith(_SPIRV, start):
        return program_variables_in_il(binary[start:])
    return bitcode.variables_in_bitcode(binary, start)


def _in_elf(binary: bytes) -> list[str]:
    sections = elf.sections_of(binary)
    if elf.has_code(sections):
        return elf.variables_in_elf(binary, sections)
    modules = [each for each in sections if each.size and _MODULE.match(binary, each.offset)]
    if not modules:
        return [UNREADABLE]
    return [
        name
        for each in modules
        for name in _in_module(binary[: each.offset + each.size], each.offset)
    ]


def _variables(binary: bytes) -> list[str]:
    if binary.startswith(elf.MAGIC):
        return _in_elf(binary)
    if binary.startswith(b"poclbin"):
        found = _POCL_MODULE.search(binary)
        return _in_module(binary, found.end()) if found else [UNREADABLE]
    if found := _MODULE.search(binary, 0, _LONGEST_HEADER):
        return _in_module(binary, found.start())
    return _in_ptx(binary) if _PTX.search(binary) else [UNREADABLE]


def program_variables_in_binary(binary: bytes) -> list[str]:
    """The mutable variables. A binary of an unknown kind cannot be shown to have none."""
    try:
        return list(dict.fromkeys(_variables(binary)))
    except (ValueError, LookupError, OverflowError, struct.error):
        return [UNREADABLE]
