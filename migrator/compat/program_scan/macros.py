"""Macros, and their expansion.

Expanding all of the megabytes that some apps build is slow in Python, so a stream can skip ahead,
and within function bodies expands only the macros that could matter.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

from crane.migrator.compat.program_scan.text import TOKEN, is_word

END_OF_MACRO = "\n"  # no token of the source can be this

_DEFINITION = re.compile(r"\s*([\w$]+)(?:\(([^)]*)\))?(.*)", re.DOTALL)
_MAX_EXPANSION = 3_000_000  # tokens made by macros in one reading


@dataclass(frozen=True)
class Macro:
    name: str
    parameters: list[str] | None
    variadic: bool
    body: list[str]

    @classmethod
    def parse(cls, text: str) -> Macro:
        match = _DEFINITION.match(text)
        name, listed, body = match.groups() if match else ("(no name)", None, "")
        if listed is None:
            return cls(name, None, False, TOKEN.findall(body))
        parameters = [part.strip(" \t.") or "__VA_ARGS__" for part in listed.split(",")]
        return cls(name, parameters, "..." in listed, TOKEN.findall(body))


class Macros:
    """The macros that are defined at some point of a reading."""

    def __init__(self) -> None:
        self.defined: dict[str, Macro] = {}
        self.tokens_made = 0

    def spend(self, tokens: int) -> None:
        self.tokens_made += tokens
        if self.tokens_made > _MAX_EXPANSION:
            raise OverflowError

    def expand_all(self, tokens: list[str], expanding: tuple[str, ...] = ()) -> list[str]:
        if self.defined.keys().isdisjoint(tokens):
            return tokens
        return list(iter(Tokens(self, iter([tokens]), expanding).take, ""))


class Tokens:
    """A stream of tokens that expands macros on the way out."""

    def __init__(
        self, macros: Macros, code: Iterator[list[str]], expanding: tuple[str, ...] = ()
    ) -> None:
        self._macros = macros
        self._code = code
        self._stack: list[str] = []  # the next token is the last
        self._expanding = list(expanding)

    def push(self, tokens: list[str]) -> None:
        self._stack += reversed(tokens)

    def _refill(self) -> bool:
        self.push(next(self._code, []))
        return bool(self._stack)

    def take_raw(self) -> str:
        """The next token, or "" at the end."""
        while self._stack or self._refill():
            if (token := self._stack.pop()) != END_OF_MACRO:
                return token
            self._expanding.pop()
        return ""

    def take(self) -> str:
        while (token := self.take_raw()) in self._macros.defined and self.expand(token):
            pass
        return token

    def skip_to(self, landmarks: set[str], words: list[str]) -> tuple[list[str], str]:
        """The run of words before the next landmark, and the landmark. Nothing is expanded.

        `words` is the run that came just before the current position.
        """
        stack = self._stack
        while stack or self._refill():
            at = len(stack) - 1
            while at >= 0 and stack[at] not in landmarks:
                at -= 1
            skipped = stack[at + 1 :]
            del stack[at + 1 :]
            last = list(takewhile(is_word, skipped))[::-1]
            words = words + last if len(last) == len(skipped) else last
            if stack and (token := stack.pop()) != END_OF_MACRO:
                return words, token
            if at >= 0:
                self._expanding.pop()
        return [], ""

    def expand(self, name: str) -> bool:
        """Puts the text of the macro that was just taken in its place, if this is a use of it."""
        macro = self._macros.defined.get(name)
        if macro is None or name in self._expanding:
            return False
        arguments: dict[str, list[str]] = {}
        if macro.parameters is not None:
            if (following := self.take_raw()) != "(":
                self.push([following] if following else [])
                return False
            arguments = self._take_arguments(macro.parameters, macro.variadic)
        body = self._substitute(macro.body, arguments)
        self._macros.spend(len(body) + 1)
        self._expanding.append(name)
        self.push([*body, END_OF_MACRO])
        return True

    def _take_arguments(self, parameters: list[str], variadic: bool) -> dict[str, list[str]]:
        values: list[list[str]] = [[]]
        depth = 0
        while (token := self.take_raw()) and (depth or token != ")"):
            depth += (token == "(") - (token == ")")
            if token == "," and not depth and not (variadic and len(values) == len(parameters)):
                values.append([])
            else:
                values[-1].append(token)
        return dict(zip(parameters, values + [[]] * len(parameters), strict=False))

    def _substitute(self, body: list[str], arguments: dict[str, list[str]]) -> list[str]:
        result: list[str] = []
        for before, token, after in zip(["", *body], body, [*body[1:], ""], strict=False):
            if token == "##" or (token == "#" and after in arguments):
                continue
            value = arguments.get(token, [token])
            if before == "#":
                value = ['""']
            elif "##" in (before, after):
                value = value or [""]
            elif token in arguments:
                value = self._macros.expand_all(value, tuple(self._expanding))
            # GNU's ", ## __VA_ARGS__" pastes nothing.
            if before == "##" and result and result[-1] != ",":
                value = [result.pop() + value[0], *value[1:]]
            result += value
        return [token for token in result if token]
