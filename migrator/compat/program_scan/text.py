"""Source text as directives and tokens."""

import re
from dataclasses import dataclass
from functools import cached_property

_SPLICE = re.compile(r"\\[ \t]*\n")
_COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?""", re.DOTALL
)
_DIRECTIVE = re.compile(r"\n[ \t\f\v]*+#[ \t]*(\w*)(.*)")
TOKEN = re.compile(r'\d[\w.]*|[\w$]+|""|##|\.\.\.|&&|\|\||<<|>>|[<>=!]=|\S')


def strip_source(source: bytes) -> str:
    """The source without comments and line splices, and with every literal emptied."""
    text = source.decode("utf-8-sig", "replace").replace("\r\n", "\n").replace("\r", "\n")
    text = _SPLICE.sub("", text.replace("\0", " "))
    return _COMMENT_OR_LITERAL.sub(lambda match: " " if match[0][0] == "/" else '""', text)


def is_word(token: str) -> bool:
    return token.replace("$", "_").isidentifier()


@dataclass
class Piece:
    """A directive, or with the keyword None, the code between two."""

    keyword: str | None
    text: str

    @cached_property
    def tokens(self) -> list[str]:
        return TOKEN.findall(self.text)


def split_pieces(source: bytes) -> list[Piece]:
    parts = _DIRECTIVE.split("\n" + strip_source(source))
    pieces = [Piece(None, parts[0])]
    for keyword, operand, code in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        pieces.append(Piece(keyword, operand))
        if code.strip():
            pieces.append(Piece(None, code))
    return pieces
