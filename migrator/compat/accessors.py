"""Appends a kernel to each source that has program-scope variables, to save and to load them."""

import itertools
from collections.abc import Iterator

from crane.migrator.compat import program_scan, programs
from crane.wire.codec import Message, decode_all, member_name

SLACK = 60 << 10
"""A driver's total leaves out the variables that no kernel uses."""
_PIECE_SIZE = 256 << 10

# The shim finds the kernel, and the size of its buffer, by this name. The array's negative size
# fails the build if the driver has reported too little.
_ACCESSOR = """

{undefine}
typedef char crane_variables_fit[{total} <= {size} ? 1 : -1];
__kernel void crane_variables_{size}_{number}(__global uchar *crane_saved, uint crane_loads)
{{
{copies}
}}
"""
_COPY = """\
    for (size_t crane_at = get_global_id(0); crane_at < sizeof({name});
         crane_at += get_global_size(0)) {{
        if (crane_loads)
            ((volatile __global uchar *)&{name})[crane_at] = crane_saved[crane_at];
        else
            crane_saved[crane_at] = ((volatile __global uchar *)&{name})[crane_at];
    }}
    crane_saved += sizeof({name});
"""


class _Unreachable(Exception):
    pass


def _accessor(recipe: Message, size: int, numbers: Iterator[int]) -> bytes:
    """The driver has reported variables, so a source with no -cl-std is of a language with them."""
    options = recipe.options.decode(errors="replace")
    options = options if "-cl-std" in options else f"-cl-std=CL3.0 {options}"
    if not (names := program_scan.program_variables_in_source(recipe.text, options)):
        return b""
    if program_scan.unreachable_variables_in_source(recipe.text, options):
        raise _Unreachable
    return _ACCESSOR.format(
        undefine="\n".join(f"#undef {name}" for name in names),
        total=" + ".join(f"sizeof({name})" for name in names),
        size=size,
        number=next(numbers),
        copies="".join(_COPY.format(name=name) for name in names),
    ).encode()


def _extend(recipes: bytes, size: int, numbers: Iterator[int]) -> Iterator[bytes]:
    for recipe in decode_all(recipes):
        form = member_name("form", recipe.form)
        if form == "link":
            inputs = b"".join(_extend(recipe.inputs, size, numbers))
            recipe.inputs = inputs  # type: ignore[attr-defined]
        elif form == "source":
            recipe.text += _accessor(recipe, size, numbers)  # type: ignore[attr-defined]
        elif programs.variables_in_module(form, recipe):
            raise _Unreachable
        yield recipe.encode()


def answer(request: Message) -> bytes:
    """To `add_accessors`. It has no recipe unless there are variables, and all can be reached."""
    numbers = itertools.count()
    try:
        recipe = b"".join(_extend(request.recipe, request.size + SLACK, numbers))
    except _Unreachable:
        recipe = b""
    starts = range(0, len(recipe) if next(numbers) else 0, _PIECE_SIZE)
    answers = (Message("answer", value=recipe[at : at + _PIECE_SIZE]) for at in starts)
    return b"".join(each.encode() for each in (*answers, Message("reply")))
