"""Scans LLVM bitcode, which PoCL and Intel's CPU runtime keep in their binaries.

The format is in LLVM's "Bitcode File Format". Only the module's own records, its constants and the
table of names are read. Every other block is skipped by its length.
"""

from collections.abc import Iterator
from typing import NamedTuple

MAGIC = b"BC\xc0\xde"

_END_BLOCK, _ENTER_BLOCK, _DEFINE_ABBREVIATION, _UNABBREVIATED = range(4)
_LITERAL, _FIXED, _VBR, _ARRAY, _CHAR6, _BLOB = range(6)
_BLOCK_INFO, _MODULE, _CONSTANTS, _NAMES = 0, 8, 11, 23
_SET_BLOCK = _SET_TYPE = 1
_VARIABLE, _FUNCTION, _ALIAS, _IFUNC = 7, 8, 14, 15
_UNDEF, _POISON = 3, 26
_CONSTANT_SPACE, _LOCAL_SPACE = 2, 3
_POCL_VARIABLES = "_pocl_gvar_buffer"
"""PoCL 4 and later replace all of a program's variables by offsets in this."""

Abbreviation = list[tuple[int, int]]


class Record(NamedTuple):
    block: int
    code: int
    operands: list[int]
    blob: bytes


class _Stream:
    """A damaged one raises ValueError or LookupError."""

    def __init__(self, data: bytes, start: int) -> None:
        self._data, self._start = data, start
        self._at = 8 * len(MAGIC)
        self._shared: dict[int, list[Abbreviation]] = {}

    def _fixed(self, width: int) -> int:
        first, shift = divmod(self._at, 8)
        self._at += width
        end = self._start + (self._at + 7) // 8
        if end > len(self._data):
            raise ValueError("truncated bitcode")
        word = int.from_bytes(self._data[self._start + first : end], "little")
        return word >> shift & (1 << width) - 1

    def _vbr(self, width: int) -> int:
        value, more = 0, 1 << width - 1
        for shift in range(0, 128, width - 1):
            part = self._fixed(width)
            value |= (part & more - 1) << shift
            if not part & more:
                return value
        raise ValueError("an endless number")

    def _count(self) -> int:
        if (count := self._vbr(6)) > 8 * len(self._data):
            raise ValueError("a count beyond the end")
        return count

    def _align(self) -> None:
        self._at += -self._at % 32

    def _abbreviation(self) -> Abbreviation:
        fields = []
        for _ in range(self._vbr(5)):
            if self._fixed(1):
                fields.append((_LITERAL, self._vbr(8)))
            elif (kind := self._fixed(3)) in (_FIXED, _VBR):
                width = self._vbr(5)
                if width > 64 or (kind, width) == (_VBR, 1):
                    raise ValueError("a field of an impossible width")
                fields.append((kind, width) if width else (_LITERAL, 0))
            else:
                fields.append((kind, 6))
        return fields

    def _scalar(self, kind: int, number: int) -> int:
        if kind == _LITERAL:
            return number
        return self._vbr(number) if kind == _VBR else self._fixed(number)

    def _abbreviated(self, block: int, abbreviation: Abbreviation) -> Record:
        values, blob = [], b""
        for index, (kind, number) in enumerate(abbreviation):
            if kind == _ARRAY:
                values += [self._scalar(*abbreviation[index + 1]) for _ in range(self._count())]
                break
            if kind == _BLOB:
                size = self._count()
                self._align()
                blob = self._fixed(8 * size).to_bytes(size, "little")
                self._align()
            else:
                values.append(self._scalar(kind, number))
        return Record(block, values[0], values[1:], blob)

    def _block(self, wanted: tuple[int, ...]) -> Iterator[Record]:
        block, width = self._vbr(8), self._vbr(4)
        self._align()
        words = self._fixed(32)
        if not 0 < width <= 32:
            raise ValueError("a block of an impossible width")
        if block not in wanted:
            self._at += 32 * words
            return
        # Those that a BLOCKINFO block defines are for other blocks.
        abbreviations = defined = list(self._shared.get(block, ()))
        while (id := self._fixed(width)) != _END_BLOCK:
            if id == _ENTER_BLOCK:
                yield from self._block((_BLOCK_INFO, _CONSTANTS) if block == _MODULE else ())
            elif id == _DEFINE_ABBREVIATION:
                defined.append(self._abbreviation())
            elif id != _UNABBREVIATED:
                yield self._abbreviated(block, abbreviations[id - _UNABBREVIATED - 1])
            else:
                code, operands = self._vbr(6), [self._vbr(6) for _ in range(self._count())]
                if (block, code) == (_BLOCK_INFO, _SET_BLOCK):
                    defined = self._shared.setdefault(operands[0], [])
                yield Record(block, code, operands, b"")
        self._align()

    def records(self) -> Iterator[Record]:
        """Up to the table of names, which comes last. Other bytes may follow it."""
        while self._fixed(2) == _ENTER_BLOCK:
            for record in self._block((_MODULE, _NAMES)):
                yield record
                if record.block == _NAMES:
                    return
        raise ValueError("no table of names, as before LLVM 5")


def variables_in_bitcode(data: bytes, start: int) -> list[str]:
    """The mutable variables of the module that starts there."""
    *records, names = _Stream(data, start).records()
    # Values are numbered in the order of their records.
    values = [
        record
        for record in records
        if (record.block == _MODULE and record.code in (_VARIABLE, _FUNCTION, _ALIAS, _IFUNC))
        or (record.block == _CONSTANTS and record.code != _SET_TYPE)
    ]
    variables = []
    for value in values:
        if (value.block, value.code) != (_MODULE, _VARIABLE):
            continue
        offset, size, _, flags, initializer, *_ = value.operands
        name = names.blob[offset : offset + size].decode(errors="replace")
        is_constant, space = flags & 1, flags >> 2
        if name == _POCL_VARIABLES:
            variables.append(name)
        if is_constant or not initializer or space in (_CONSTANT_SPACE, _LOCAL_SPACE):
            continue
        # A CPU has one address space, and only `local` memory starts out undefined.
        first = values[initializer - 1]
        if space or first.block != _CONSTANTS or first.code not in (_UNDEF, _POISON):
            variables.append(name or "(unnamed)")
    return [name for name in variables if not name.startswith("llvm.")]
