"""Tells variables from the rest of what a preprocessed source declares."""

from itertools import takewhile

from crane.migrator.compat.program_scan.macros import Tokens
from crane.migrator.compat.program_scan.reading import Reading
from crane.migrator.compat.program_scan.text import is_word

_READ_ONLY = {"const", "constexpr", "constant", "__constant"}
_QUALIFIERS = _READ_ONLY | {
    *("typedef", "static", "extern", "inline", "__inline", "__inline__", "volatile"),
    *("restrict", "__restrict", "__restrict__", "__extension__", "_Atomic"),
    *(prefix + name for prefix in ("", "__") for name in ("global", "local", "generic", "kernel")),
}
_BASIC_TYPES = {"signed", "unsigned", "char", "short", "int", "long", "float", "double"}
_TAGS = {"struct", "union", "enum", "class"}
_ANNOTATIONS = {
    "__attribute__",
    "__attribute",
    "_Pragma",
    "_Alignas",
    "alignas",
    "__asm",
    "__asm__",
}
_TYPE_OF = {"typeof", "__typeof", "__typeof__", "decltype"}
_SOME_TYPE, _POINTER_TYPE = "int", "intptr_t"
_POINTER_TYPES = {prefix + _POINTER_TYPE for prefix in ("", "u", "atomic_", "atomic_u")}


class Declarations:
    """Reads the declarations at program scope, and the static ones within blocks."""

    def __init__(self, reading: Reading) -> None:
        self._tokens = Tokens(reading.macros, reading.code())
        self._landmarks = reading.program.landmarks
        self._read_only_types = {"sampler_t"}
        self._pointer_types = set(_POINTER_TYPES)
        self._macros, self._blocks = reading.macros, 0
        self.variables: list[str] = []
        self.unreachable: list[str] = []
        """Those that a kernel at the end of the source cannot name, or that may hold pointers."""
        while self._read_declaration():
            pass

    @property
    def _is_cplusplus(self) -> bool:
        return "__cplusplus" in self._macros.defined

    def _read_declaration(self) -> str:
        """Returns the token that ended it."""
        specifiers: list[str] | None = None
        words: list[str] = []
        depth = 0
        while token := self._tokens.take():
            if token in _ANNOTATIONS or token in _TYPE_OF:
                self._tokens.take()
                self._skip_until(")")
                words += [_POINTER_TYPE] * (token in _TYPE_OF)  # for all that is known
            elif token == "[":
                self._skip_until("]")
            elif token == "{":
                if "namespace" in words or words == ["extern", '""']:
                    break  # what is inside is at program scope too
                if {"struct", "union"}.intersection(words[-2:]) and not self._is_cplusplus:
                    self._read_members(words)
                    continue
                self._skip_block()
                if _TAGS.isdisjoint(words[-2:]):
                    break  # that was a function
                words += [_SOME_TYPE] * (words[-1] in _TAGS)  # in place of a tag
            elif token in (";", "}") or (token in ("=", ",") and not depth):
                specifiers = self._declare(specifiers, words)
                words = []
                if token == "=":
                    token = self._skip_until(",", ";")
                if token != ",":
                    break
            else:
                depth += (token == "(") - (token == ")")
                words.append(token)
        return token

    def _read_members(self, words: list[str]) -> None:
        """Of a C struct or union, which `words` lead up to. One with no tag is given a type."""
        depth, has_pointers = 1, False
        while depth:
            if not (token := self._tokens.take()):
                raise EOFError
            if token == "[":
                self._skip_until("]")
            depth += (token == "{") - (token == "}")
            has_pointers |= token == "*" or token in self._pointer_types or token in _TYPE_OF
        if words[-1] in _TAGS:
            words.append(_POINTER_TYPE if has_pointers else _SOME_TYPE)
        elif has_pointers:
            self._pointer_types.add(words[-1])

    def _skip_until(self, *ends: str) -> str:
        depth = 0
        while (token := self._tokens.take()) and (depth > 0 or token not in ends):
            depth += (token in "([") - (token in ")]")
            if token == "{":
                self._skip_block()
        return token

    def _skip_block(self) -> None:
        depth = 1
        words: list[str] = []
        while depth:
            words, token = self._tokens.skip_to(self._landmarks, words)
            if not token:
                raise EOFError
            if token == "static":
                self._tokens.push([*words, token])
                self._blocks += 1
                depth -= self._read_declaration() == "}"
                self._blocks -= 1
            elif self._tokens.expand(token):
                continue  # it may be a `static` that the words so far qualify
            depth += (token == "{") - (token == "}")
            words = []

    def _declare(self, specifiers: list[str] | None, words: list[str]) -> list[str]:
        """Judges one declarator. The first comes with the specifiers, which are returned."""
        if specifiers is None:
            end = _end_of_specifiers(words)
            specifiers, words = words[:end], words[end:]
        names = [at for at, word in enumerate(words) if is_word(word) and word not in _QUALIFIERS]
        if not names or "using" in specifiers:
            return specifiers
        # A word that nobody defined can precede the name, as a driver's own qualifier would.
        at = names[0]
        while at + 1 < len(words) and (is_word(words[at + 1]) or words[at + 1] == "*"):
            at += 1

        before = words[:at]
        if words[at + 1 : at + 2] == ["("] or "^" in before:
            read_only = True  # a function, or a block, which cannot be assigned to
        elif "*" in before:
            read_only = not _READ_ONLY.isdisjoint(takewhile("*".__ne__, reversed(before)))
        else:
            read_only = any(
                word in _READ_ONLY or word in self._read_only_types for word in specifiers + before
            )

        name = words[at]
        has_pointers = "*" in before or not self._pointer_types.isdisjoint(specifiers + before)
        if "typedef" in specifiers:
            self._read_only_types.update([name] * read_only)
            self._pointer_types.update([name] * has_pointers)
        elif not read_only:
            self.variables.append(name)
            self.unreachable += [name] * bool(has_pointers or self._blocks or self._is_cplusplus)
        return specifiers


def _end_of_specifiers(words: list[str]) -> int:
    has_type = False
    for at, word in enumerate(words):
        if word in _QUALIFIERS or word in _TAGS:
            continue
        if word not in _BASIC_TYPES and (has_type or not is_word(word)):
            return at
        has_type = True
    return len(words)
