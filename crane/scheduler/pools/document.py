"""A TOML file as people save it, whose faults are reported with their line."""

import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from crane.base import paths
from crane.base.errors import CraneError, UsageError, printable

_T = TypeVar("_T")
Route = tuple[str | int, ...]


def spelling(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def _holds(text: str, route: Route, value: object) -> bool | None:
    """None if the text is not TOML."""
    try:
        found: Any = tomllib.loads(text)
        for step in route:
            found = found[step]
    except tomllib.TOMLDecodeError:
        return None
    except LookupError:
        return False
    return repr(found) == repr(value)


class Node(NamedTuple):
    path: str
    text: str
    route: Route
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
        """tomllib keeps no positions. So this finds the word that cannot be changed unnoticed."""
        if not self.route:
            return None
        last, value = self.route[-1], self.value
        if isinstance(last, int) and isinstance(value, dict) and value:
            return next(self.children())._line()
        for match in re.finditer(
            re.escape(last if isinstance(last, str) else str(value)), self.text
        ):
            changed = f"{self.text[: match.end()]}0{self.text[match.end() :]}"
            if _holds(changed, self.route, value) is False:
                return self.text.count("\n", 0, match.start()) + 1
        parent: Any = tomllib.loads(self.text)
        for step in self.route[:-1]:
            parent = parent[step]
        return self._replace(route=self.route[:-1], value=parent)._line() if value == {} else None

    def error(self, cause: object) -> CraneError:
        line = self._line()
        return UsageError(f"{self.path}{f', line {line}' if line else ''}: {cause}")

    @property
    def key(self) -> str:
        return printable(next((s for s in reversed(self.route) if isinstance(s, str)), "the file"))

    def children(self) -> Iterator["Node"]:
        pairs = self.value.items() if isinstance(self.value, dict) else enumerate(self.value)
        return (self._replace(route=(*self.route, key), value=value) for key, value in pairs)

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
            key = spelling(str(child.route[-1]))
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
