"""Scans OpenCL C, on both sides of every condition that is up to the driver."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise

from crane.migrator.compat.program_scan.declarations import Declarations
from crane.migrator.compat.program_scan.macros import Tokens
from crane.migrator.compat.program_scan.options import as_directives, parse
from crane.migrator.compat.program_scan.program import Program
from crane.migrator.compat.program_scan.reading import Branch, Reading
from crane.migrator.compat.program_scan.text import Piece, strip_source
from crane.migrator.compat.program_scan.unreadable import UNREADABLE

_SPARE_EFFORT = 200_000  # tokens to spend on mixes of branches that were each read already

# Those that may differ between drivers, and not with the options or the place in the source.
_PREDEFINED = re.compile(
    rb"\b(?!__(?:has_|is_|building_|cplusplus|OPENCL_CPP|(?:FAST|FINITE)\w*_MATH|OPTIMIZE|NO_INLINE"
    rb"|(?:LINE|FILE|COUNTER|INCLUDE_LEVEL|VA_ARGS|VA_OPT)__))"
    rb"(?:__|cl_(?=\w+_)|cles_|POCL_|DBL_|HALF_)\w+"
)
_CONDITION = re.compile(rb"#[ \t]*(?:el)?if(?:n?def)?\b((?:[^\\\n]|\\\r?\n?)*)")
_DEFINITION = re.compile(rb"#[ \t]*define[ \t]+((?:__|cl_|cles_|POCL_|DBL_|HALF_)\w+)")
_COMMENT_OR_QUERY = re.compile(rb"(?m)//.*|/\*.*?(?:\*/|$)|__has_\w+\s*\([^)]*\)")
_SUB_GROUP_FUNCTION = re.compile(
    r"(intel_|qcom_)?sub_group_\w+|get_(\w+_)?sub_group(s|_size|_id|_local_id|_[a-z]{2}_mask)"
)
_SUB_GROUP_MACRO = re.compile(r"\b(?:cl_\w+_subgroup|__opencl_c_subgroup)\w*")


def _readings(
    program: Program, read: Callable[[Reading], list[str]]
) -> Iterator[tuple[list[str], bool]]:
    """What `read` finds under each set of guesses, and whether it got past every #error.

    Every branch is read at least once, and small programs are read in every mix of branches.
    """
    seen: set[Branch] = set()
    queue: list[tuple[Branch, dict[str, bool]]] = [((-1, True), {})]
    tried: set[frozenset[tuple[str, bool]]] = set()
    effort = 0
    while queue:
        unseen = next((entry for entry in queue if entry[0] not in seen), None)
        if not unseen and effort > _SPARE_EFFORT:
            return
        branch, guesses = entry = unseen or queue[0]
        queue.remove(entry)
        reading = Reading(program, guesses, seen)
        try:
            found = read(reading)
            builds = reading.guessed_before_error is None
        except EOFError:  # these guesses leave a brace open
            found, builds = [UNREADABLE], False
        yield found, builds

        # A reading that does not build vouches for none of its branches.
        taken = [branch for branch, _ in reading.guessed]
        culprit = taken[: reading.guessed_before_error][-1:]
        seen.update([branch], taken if builds else culprit)
        effort += reading.effort + 100
        for branch, guesses in reading.alternatives():
            if branch not in seen or frozenset(guesses.items()) not in tried:
                tried.add(frozenset(guesses.items()))
                queue.append((branch, guesses))


def _scan(source: bytes, prelude: list[Piece], read: Callable[[Reading], list[str]]) -> list[str]:
    try:
        readings = list(_readings(Program(source, prelude), read))
    except (OverflowError, RecursionError):
        return [UNREADABLE]
    # The program did build. If no reading does, a driver knows a macro that is unknown here.
    plausible = [names for names, builds in readings if builds] or [names for names, _ in readings]
    return list(dict.fromkeys(name for names in plausible for name in names))


def program_variables_in_source(source: bytes, options: str) -> list[str]:
    """The mutable program-scope variables and static locals that any driver may find.

    The source must have its headers inlined already.
    """
    prelude = as_directives(options)
    if prelude is None:
        return []
    return _scan(source, prelude, lambda reading: Declarations(reading).variables)


def unreachable_variables_in_source(source: bytes, options: str) -> list[str]:
    """Those among them that cannot be saved: static locals, pointers, and all of C++'s."""
    prelude = as_directives(options)
    if prelude is None:
        return []
    return _scan(source, prelude, lambda reading: Declarations(reading).unreachable)


def _sub_group_calls(reading: Reading) -> list[str]:
    tokens = iter(Tokens(reading.macros, reading.code()).take, "")
    return [
        name
        for name, following in pairwise(tokens)
        if following == "(" and _SUB_GROUP_FUNCTION.fullmatch(name)
    ]


def sub_group_uses_in_source(source: bytes, options: str, announced: bool = True) -> list[str]:
    """The sub-group functions that it may call.

    Unless sub-groups are `announced`, the macros that would tell of them are undefined.
    """
    text = f"{source.decode(errors='replace')} {options}"
    if "sub_group" not in text:
        return []
    absent = set() if announced else set(_SUB_GROUP_MACRO.findall(text))
    # A name that the program has defined is no longer up to the driver.
    prelude = [Piece(keyword, name) for name in absent for keyword in ("define", "undef")]
    return _scan(source, prelude + parse(options)[0], _sub_group_calls)


def tested_macros(source: bytes) -> set[str]:
    """The names in any condition that a driver may define, and that the source does not."""
    conditions = _COMMENT_OR_QUERY.sub(b" ", b"\n".join(_CONDITION.findall(source)))
    names = set(_PREDEFINED.findall(conditions)) - set(_DEFINITION.findall(source))
    return {name.decode() for name in names}


def uses_fp64(source: bytes) -> bool:
    """Whether any branch mentions doubles: enough to explain a failed build, not to predict one."""
    pattern = r"\b(cl_khr_fp64|(as_|convert_)?double(2|3|4|8|16)?(_rt[enpz])?)\b"
    return re.search(pattern, strip_source(source)) is not None
