"""Scans SPIR-V."""

import struct
from collections.abc import Iterator
from itertools import takewhile

from crane.migrator.compat.program_scan.unreadable import UNREADABLE

_SPIRV_MAGIC = 0x07230203
_SPIRV_HEADER_WORDS = 5
_OP_NAME, _OP_FUNCTION, _OP_VARIABLE, _OP_DECORATE, _OP_GROUP_DECORATE = 5, 54, 59, 71, 74
_BUILT_IN, _CONSTANT, _LINKAGE_ATTRIBUTES = 11, 22, 41
_CROSS_WORKGROUP = 5

_OP_CAPABILITY, _OP_CONSTANT, _OP_CONTROL_BARRIER = 17, 43, 224
_SUB_GROUP_SCOPE = 3
_SUB_GROUP_BUILT_INS = range(36, 42)
# Groups, which a work-group's collectives need too, then SubgroupDispatch, GroupNonUniform*, the
# KHR ballots and votes, and Intel's shuffles and block transfers.
_SUB_GROUP_CAPABILITIES = {18, 58, *range(61, 69), 4423, 4431, *range(5568, 5571)}


def _instructions(il: bytes) -> Iterator[tuple[int, ...]]:
    """The opcode and operands of each."""
    order = {_SPIRV_MAGIC.to_bytes(4, "little"): "<", _SPIRV_MAGIC.to_bytes(4, "big"): ">"}
    if il[:4] not in order:
        raise ValueError("not SPIR-V")
    words = struct.unpack_from(f"{order[il[:4]]}{len(il) // 4}I", il)
    at = _SPIRV_HEADER_WORDS
    while at < len(words):
        count, opcode = divmod(words[at], 1 << 16)
        if not 0 < count <= len(words) - at:
            raise ValueError("truncated instruction")
        yield opcode, *words[at + 1 : at + count]
        at += count


def _spirv_string(words: list[int]) -> str:
    return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0].decode(errors="replace")


def program_variables_in_il(il: bytes) -> list[str]:
    """A module's mutable variables. One that has no name is called by its id, as in %7."""
    try:
        instructions = list(takewhile(lambda each: each[0] != _OP_FUNCTION, _instructions(il)))
    except ValueError:
        return [UNREADABLE]

    names: dict[int, str] = {}
    read_only: set[int] = set()
    variables = []
    for opcode, *operands in instructions:
        if len(operands) < 2:
            continue
        first, second, *rest = operands
        if opcode == _OP_NAME:
            names[first] = _spirv_string([second, *rest])
        elif opcode == _OP_DECORATE and second == _LINKAGE_ATTRIBUTES:
            names.setdefault(first, _spirv_string(rest))
        elif opcode == _OP_DECORATE and second in (_BUILT_IN, _CONSTANT):
            read_only.add(first)
        elif opcode == _OP_GROUP_DECORATE and first in read_only:
            read_only.update([second, *rest])
        elif opcode == _OP_VARIABLE and rest[:1] == [_CROSS_WORKGROUP] and second not in read_only:
            variables.append(names.get(second) or f"%{second}")
    # LLVM leaves lists of its own behind, such as llvm.used.
    return [name for name in variables if not name.startswith("llvm.")]


def sub_group_uses_in_il(il: bytes) -> list[str]:
    """The instructions by which a module depends on sub-groups."""
    try:
        instructions = list(_instructions(il))
    except ValueError:
        return [UNREADABLE]
    scopes, uses = set(), []
    for opcode, *operands in instructions:
        if opcode == _OP_CAPABILITY and _SUB_GROUP_CAPABILITIES.intersection(operands):
            uses.append(f"OpCapability {operands[0]}")
        elif opcode == _OP_DECORATE and operands[1:-1] == [_BUILT_IN]:
            uses += [f"BuiltIn {operands[2]}"] * (operands[2] in _SUB_GROUP_BUILT_INS)
        elif opcode == _OP_CONSTANT and operands[2:] == [_SUB_GROUP_SCOPE]:
            scopes.add(operands[1])
        elif opcode == _OP_CONTROL_BARRIER and scopes.intersection(operands[:1]):
            uses.append("OpControlBarrier")
    return uses
