"""A TOML file as people save it, whose faults are reported with their line."""

import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple, TypeVar

from crane.base import paths
from crane.base.errors import CraneError, UsageError, printable

_T = TypeVar("_T")


def spelling(key: str) -> str:
    return key.strip().lower().replace("-", "_")


class Node(NamedTuple):
    path: str
    text: str
    keys: tuple[str | int, ...]
    value: Any

    @classmethod
    def read(cls, path: str) -> "Node":
        """A missing file is an empty one."""
        text = "".join(f"{line}\n" for line in paths.read_lines(path))
        try:
            return cls(path, text, (), tomllib.loads(text))
        except tomllib.TOMLDecodeError as error:
            cause, _, where = str(error).rpartition(" (at ")
            lines = text.splitlines()
            number = int(found[1]) if (found := re.match(r"line (\d+)", where)) else len(lines)
            raise UsageError(
                f"{path}, line {number}: {cause.lower()}: {printable(lines[number - 1].strip())}\n"
                'The file is TOML: text, and a number with a unit, go in straight quotes, as "4GB".'
            ) from None

    def _line(self) -> int | None:
        """tomllib keeps no positions, so a fault has the file parsed once more."""
        import spanned_toml

        if not self.keys:
            return None
        last = self.keys[-1]
        if isinstance(last, int) and isinstance(self.value, dict) and self.value:
            return next(self.children())._line()
        parent: Any = reduce(getitem, self.keys[:-1], spanned_toml.loads(self.text))
        word = (
            parent[last]
            if isinstance(last, int)
            else next(k for k in parent.inner() if k.inner() == last)
        )
        return self.text.count("\n", 0, word.span().start) + 1 if word.span().stop else None

    def error(self, cause: object) -> CraneError:
        line = self._line()
        return UsageError(f"{self.path}{f', line {line}' if line else ''}: {cause}")

    @property
    def key(self) -> str:
        return printable(next((s for s in reversed(self.keys) if isinstance(s, str)), "the file"))

    def children(self) -> Iterator["Node"]:
        pairs = self.value.items() if isinstance(self.value, dict) else enumerate(self.value)
        return (self._replace(keys=(*self.keys, key), value=value) for key, value in pairs)

    def items(self) -> list["Node"]:
        if not isinstance(self.value, list):
            raise self.error(f"{self.key} must be a list, in square brackets.")
        return list(self.children())

    def table(self, known: Mapping[str, object] | None = None) -> dict[str, "Node"]:
        """By the plain spelling of its keys."""
        if not isinstance(self.value, dict):
            raise self.error(f"{self.key} must be a table of keys and values.")
        found: dict[str, Node] = {}
        for child in self.children():
            key = spelling(str(child.keys[-1]))
            if key in found:
                raise child.error(f"{child.key} is given twice. Remove one.")
            if known is not None and key not in known:
                raise child.error(f"{child.key} is no setting here. Use {', '.join(known)}.")
            found[key] = child
        return found

    def parse(self, parser: Callable[[str], _T]) -> _T:
        """Numbers and booleans may be written with quotes or without."""
        if isinstance(self.value, dict | list):
            raise self.error(f"{self.key} must be a single value.")
        try:
            return parser(str(self.value))
        except UsageError as error:
            raise self.error(f"{self.key}: {error}") from None
