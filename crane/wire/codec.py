"""Messages to packets and back, by the same table from which the C is generated."""

import struct
from collections.abc import Iterable, Iterator
from typing import Any

import msgpack

from crane.api import messages
from crane.base.errors import CraneError

PREFIX = struct.Struct("<I")
CHUNK_SIZE = messages.LIMITS["chunk_size"]

_BY_NAME = {message.name: message for message in messages.MESSAGES}
_BY_OPCODE = {message.opcode: message for message in messages.MESSAGES}
_FIELDS = {message.name: message.wire_fields for message in messages.MESSAGES}
_BLANK: dict[str, Any] = {
    messages.NUMBER: 0,
    messages.STATUS: 0,
    messages.BYTES: b"",
    messages.WORDS: (),
    messages.TRIPLE: (0, 0, 0),
}
_PACKED = (messages.WORDS, messages.TRIPLE)


def pack_words(words: Iterable[int]) -> bytes:
    values = tuple(words)
    return struct.pack(f"<{len(values)}Q", *values)


def unpack_words(data: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(data) // 8}Q", data)


def member(enum: str, name: str) -> int:
    """The number on the wire of a member of one of the table's enums."""
    return messages.ENUMS[enum].index(name)


def member_name(enum: str, number: int) -> str:
    return messages.ENUMS[enum][number]


class Message:
    """Its fields are attributes. Words and triples are sequences of numbers."""

    def __init__(self, op: str, /, tag: int = 0, **fields: Any) -> None:
        self.op = op
        self.tag = tag
        for name, kind in _FIELDS[op].items():
            setattr(self, name, fields.pop(name, _BLANK[kind]))
        if fields:
            raise TypeError(f"{op} has no field {', '.join(fields)}")

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{self.op} has no field {name}")

    def encode(self, tag: int = 0) -> bytes:
        values: list[Any] = [_BY_NAME[self.op].opcode, tag or self.tag]
        for name, kind in _FIELDS[self.op].items():
            value = getattr(self, name)
            if isinstance(value, str):
                value = value.encode(errors="surrogateescape")
            values.append(pack_words(value) if kind in _PACKED else value)
        body = msgpack.packb(values)
        return PREFIX.pack(len(body)) + body

    @classmethod
    def decode(cls, body: bytes | memoryview) -> "Message":
        """`body` is a packet without its length."""
        try:
            opcode, tag, *values = msgpack.unpackb(body, max_array_len=64, max_map_len=0)
            op = _BY_OPCODE[opcode].name
            fields = {}
            for (name, kind), value in zip(_FIELDS[op].items(), values, strict=False):
                if not isinstance(value, int if _BLANK[kind] == 0 else bytes):
                    raise TypeError(name)
                fields[name] = unpack_words(value) if kind in _PACKED else value  # type: ignore[arg-type]
        except (ValueError, TypeError, KeyError, struct.error) as error:
            raise CraneError(
                "a message was malformed. Install the same Crane on every host."
            ) from error
        return cls(op, tag, **fields)


def decode_all(packets: bytes) -> Iterator[Message]:
    at = 0
    while at < len(packets):
        start = at + PREFIX.size
        at = start + int.from_bytes(packets[at:start], "little")
        yield Message.decode(packets[start:at])


def pack(value: object) -> bytes:
    """For what only Python reads. Text may be a path, which need not be UTF-8."""
    return msgpack.packb(value, unicode_errors="surrogateescape")


def unpack(data: bytes) -> Any:
    return msgpack.unpackb(data, unicode_errors="surrogateescape")


def check_version(theirs: object, who: str) -> None:
    if theirs != messages.VERSION:
        raise CraneError(
            f"{who} speaks version {theirs} of Crane's protocol, and this program version "
            f"{messages.VERSION}. Install the same Crane on both."
        )
