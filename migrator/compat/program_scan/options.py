"""What build options mean to the preprocessor."""

import re

from crane.migrator.compat.program_scan.text import Piece

_OPTION = re.compile(r"""(?:"[^"]*"|'[^']*'|\S)+""")


def _unquote(word: str) -> str:
    return re.sub(r"""\\?["']""", "", word)


def parse(options: str) -> tuple[list[Piece], str]:
    """The -D and -U options as directives, and the value of -cl-std."""
    pieces = []
    standard = ""
    words = map(_unquote, _OPTION.findall(options))
    for word in words:
        if word.startswith("-cl-std="):
            standard = word.removeprefix("-cl-std=").upper()
        elif word.startswith("-D"):
            name, equals, value = (word[2:] or next(words, "")).partition("=")
            pieces.append(Piece("define", f"{name} {value if equals else 1}"))
        elif word.startswith("-U"):
            pieces.append(Piece("undef", word[2:] or next(words, "")))
    return pieces, standard


def as_directives(options: str) -> list[Piece] | None:
    """The options as directives, or None if their language has no program-scope variables."""
    pieces, standard = parse(options)
    if not standard or standard.startswith("CL1."):
        return None

    known = [f"CL_VERSION_{v // 100}_{v // 10 % 10} {v}" for v in (100, 110, 120, 200, 300)]
    known.append("__OPENCL_VERSION__ __version_of_the_device")  # defined, but to what is open
    if version := re.fullmatch(r"CL(\d)\.(\d)", standard):
        known.append(f"__OPENCL_C_VERSION__ {version[1]}{version[2]}0")
    else:
        known.append("__cplusplus 201703L")
    return [Piece("define", text) for text in known] + pieces
