"""What holds for a source whichever branches are taken."""

import re
from collections import defaultdict

from crane.migrator.compat.program_scan.macros import END_OF_MACRO, Macro
from crane.migrator.compat.program_scan.text import Piece, split_pieces

_DRIVER_MACRO = re.compile(r"__|(cl|CLK?|_CL|POCL|FP|FLT|DBL|HALF|M|U?(CHAR|SHRT|INT|LONG))_")
_OTHER_LANGUAGE_MACRO = re.compile(r"__(CUDA|NVCC|HIP|METAL|cplusplus)")


class Program:
    """A source split at its directives, behind the ones that its options amount to."""

    def __init__(self, source: bytes, prelude: list[Piece]) -> None:
        self.pieces = prelude + split_pieces(source)
        self.definitions = {
            piece.text: Macro.parse(piece.text)
            for piece in self.pieces
            if piece.keyword == "define"
        }
        self.own_macros = {macro.name for macro in self.definitions.values()}
        self.landmarks = self._find_landmarks()

    def _find_landmarks(self) -> set[str]:
        """The tokens to stop at within a block: braces, `static`, and macros that may hide them."""
        users = defaultdict(list)
        found = []
        for macro in self.definitions.values():
            for token in set(macro.body):
                users[token].append(macro.name)
            if "static" in macro.body or macro.body.count("{") != macro.body.count("}"):
                found.append(macro.name)
        if found:
            found += users["##"]  # which can spell the name of any of the others
        landmarks = {"{", "}", "static", END_OF_MACRO}
        while found:
            if (name := found.pop()) not in landmarks:
                landmarks.add(name)
                found += users[name]
        return landmarks

    def driver_may_define(self, name: str) -> bool:
        return (
            bool(_DRIVER_MACRO.match(name))
            and not _OTHER_LANGUAGE_MACRO.match(name)
            and name not in self.own_macros  # such as the include guard __TABLES_H__
        )
