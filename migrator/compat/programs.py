"""What in a program's recipe keeps it from moving."""

from collections.abc import Iterable, Iterator

from crane.apps.capabilities import Device
from crane.base.errors import DoesNotFit, printable
from crane.migrator.compat import program_scan
from crane.wire.codec import Message, decode_all, member_name


def ingredients(recipes: bytes) -> Iterator[tuple[str, Message]]:
    """Each source, IL or binary that goes into a build, with its form."""
    for recipe in decode_all(recipes):
        form = member_name("form", recipe.form)
        if form == "link":
            yield from ingredients(recipe.inputs)
        else:
            yield form, recipe


def _default_language(device: Device) -> str:
    """The specification says 1.2, which has no such variables. PoCL 6 and later take the newest."""
    major = device.text("DRIVER_VERSION").partition(".")[0]
    return "-cl-std=CL3.0 " if device.is_pocl and major.isdecimal() and int(major) >= 6 else ""


def variables_in_module(form: str, recipe: Message) -> list[str]:
    if form == "binary":
        return program_scan.program_variables_in_binary(recipe.text)
    return program_scan.program_variables_in_il(recipe.text)


def _variables_in(form: str, recipe: Message, device: Device) -> list[str]:
    """Those that are the reason why none could be saved come first."""
    if form != "source":
        return variables_in_module(form, recipe)
    options = recipe.options.decode(errors="replace")
    options = options if "-cl-std" in options else _default_language(device) + options
    names = program_scan.program_variables_in_source(recipe.text, options)
    return names and program_scan.unreachable_variables_in_source(recipe.text, options) + names


def _with_unsaved_state(build: Message) -> Iterator[tuple[str, Message]]:
    """An object or a library never runs, and so has no state."""
    (recipe,) = decode_all(build.recipe)
    runs = member_name("stage", recipe.stage) != "compile"
    if runs and b"-create-library" not in recipe.options and not build.saves_variables:
        yield from ingredients(build.recipe)


def has_unsaved_variables(build: Message, device: Device) -> bool:
    return any(_variables_in(*each, device) for each in _with_unsaved_state(build))


def check_state_is_readable(build: Message, device: Device) -> None:
    for form, recipe in _with_unsaved_state(build):
        variables = _variables_in(form, recipe, device)
        if form == "binary" and variables == [program_scan.UNREADABLE]:
            raise DoesNotFit(
                "a program came from a foreign binary of a kind that Crane cannot read, and may "
                "have program-scope variables. Have the app build from source under Crane."
            )
        if variables:
            raise DoesNotFit(
                f'a program has the program-scope variable "{printable(variables[0])}", which '
                "Crane cannot save. Keep it in a buffer, or declare it outside any function, with "
                "no pointer in it, in OpenCL C source for a device that has such variables."
            )


def sub_group_use(build: Message, device: Device) -> str:
    """The first, or nothing. A foreign binary is not read, since it cannot leave its device."""
    announced = not device.number("PORTABLE_WIDTH")
    uses = []
    for form, recipe in ingredients(build.recipe):
        if form == "il":
            uses += program_scan.sub_group_uses_in_il(recipe.text)
        elif form == "source":
            options = recipe.options.decode(errors="replace")
            uses += program_scan.sub_group_uses_in_source(recipe.text, options, announced)
    return uses[0] if uses else ""


def tested_macros(builds: Iterable[Message]) -> set[str]:
    recipes = (each for build in builds for each in ingredients(build.recipe))
    sources = {recipe.text for form, recipe in recipes if form == "source"}
    return {name for source in sources for name in program_scan.tested_macros(source)}


def uses_fp64(build: Message) -> bool:
    return any(
        form == "source" and program_scan.uses_fp64(recipe.text)
        for form, recipe in ingredients(build.recipe)
    )
