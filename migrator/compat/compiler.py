"""The predefined macros of the compiler that the app knows, which every other must be made to show.

No query lists them, and they do not follow from the device's answers: PoCL's default language is
OpenCL C 3.0 though it reports 1.2, and rusticl lists extensions for which it has no macro. So a
small program asks the preprocessor, and spells what it finds in the names of its kernels.
"""

from __future__ import annotations

import re
import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

from crane.api import queries
from crane.apps.capabilities import Device
from crane.apps.session import Reply
from crane.wire.codec import Message, decode_all, member

# fmt: off
_NUMBERS = [
    "__OPENCL_VERSION__", "__OPENCL_C_VERSION__", "CL_VERSION_2_0", "CL_VERSION_3_0",
    "CL_VERSION_3_1", "__clang_major__", "__clang_minor__", "__GNUC__", "__AMDGCN_WAVEFRONT_SIZE",
    "__AMDGCN_WAVEFRONT_SIZE__",
]
"""Macros whose value counts. Of the others, it only counts whether they are defined."""

_FLAGS = [
    "__IMAGE_SUPPORT__", "__EMBEDDED_PROFILE__", "__ENDIAN_LITTLE__", "FP_FAST_FMA", "FP_FAST_FMAF",
    "FP_FAST_FMA_HALF", "__clang__", "__x86_64__", "__aarch64__", "__SSE2__", "__AVX__", "__AVX2__",
    "__AVX512F__", "__SPIR__", "__SPIR64__", "__SPIRV__", "__NVPTX__", "__AMD__", "__AMDGCN__",
    "__AMDGPU__", "__GPU__", "__CPU__", "POCL_DEVICE_ADDRESS_BITS", "cl_khr_int64",
    "cles_khr_int64", "cl_khr_fp16", "cl_khr_fp64", "cl_khr_subgroups", "cl_khr_depth_images",
    "cl_clang_storage_class_specifiers", "__opencl_c_int64", "__opencl_c_fp64", "__opencl_c_images",
    "__opencl_c_generic_address_space", "__opencl_c_program_scope_global_variables",
    "__opencl_c_subgroups", "__NV_CL_C_VERSION", *queries.HIDDEN_FEATURES,
]
"""Asked about besides those that the device lists, for programs that are yet to be built."""

_PORTABLE = [
    "__OPENCL_*VERSION__", "CL_VERSION_*", "FP_FAST_*", "__EMBEDDED_PROFILE__", "__ENDIAN_LITTLE__",
    "__clang*", "__llvm__", "__GNUC*", "__x86_64*", "__amd64*", "__aarch64__", "__SSE*", "__AVX*",
    "__FMA__", "__ARM_*", "__linux*", "__unix*", "__SPIR*", "__CPU__", "cl_khr_spir",
    "cl_khr_int64", "cles_khr_int64", "__opencl_c_int64",
]
"""Any device can be given these: the code that they guard either means the same, or fails to build.

The rest need a device that has them. Code for a GPU may build anywhere, and rely on its warps.
"""
# fmt: on

_LANGUAGES = (120, 200, 300)
_BITS = 16
_FACTS_IN_A_NAME = 60
_KERNEL_NAMES, _KERNEL_WORK_GROUP_SIZE = 0x1168, 0x11B0


def _bit(language: int) -> int:
    return 1 << min(language, 300) // 100


_ALL = sum(map(_bit, _LANGUAGES))


def is_capability(name: str) -> bool:
    """An extension or a feature. The executor takes one that is not on record to be undefined."""
    return name.startswith(("cl_", "cles_", "__opencl_c_"))


class Macro(NamedTuple):
    languages: int
    """A bit for each major version of OpenCL C in which it is defined."""
    value: int | None = None


@dataclass
class Compiler:
    driver: bytes = b""
    """The driver that has just these macros by itself, if there is one."""
    default_language: int = 120
    macros: dict[str, Macro] = field(default_factory=dict)

    def encode(self) -> bytes:
        macros = b"".join(
            Message(
                "macro",
                name=name,
                languages=languages,
                value="" if value is None else str(value),
                needs_device=int(not any(fnmatchcase(name, each) for each in _PORTABLE)),
            ).encode()
            for name, (languages, value) in self.macros.items()
        )
        return Message(
            "compiler", driver=self.driver, default_language=self.default_language, macros=macros
        ).encode()

    @classmethod
    def decode(cls, packet: bytes) -> Compiler:
        (compiler,) = decode_all(packet)
        macros = {
            each.name.decode(): Macro(each.languages, int(each.value) if each.value else None)
            for each in decode_all(compiler.macros)
        }
        return cls(compiler.driver, compiler.default_language, macros)

    @classmethod
    def implied_by(cls, device: Device) -> Compiler:
        """As the specification has it, for when the compiler cannot be asked."""
        macros = dict.fromkeys(device.extensions, Macro(_ALL))
        macros |= dict.fromkeys(device.features, Macro(_bit(300)))
        macros["__OPENCL_VERSION__"] = Macro(_ALL, device.version)
        macros["__IMAGE_SUPPORT__"] = Macro(_ALL * device.number("DEVICE_IMAGE_SUPPORT"))
        return cls(device.raw("DRIVER_IDENTITY"), macros=macros)

    def within(self, device: Device) -> Compiler:
        """Less whatever a pool has taken from the device. The vendor stays, as in the queries."""
        offered = {*device.extensions, *device.features}
        # Every device has 64-bit integers, whether or not it lists them.
        offered |= {name for name in self.macros if name.endswith("_int64")}
        lacking = {name for name in self.macros if is_capability(name)} - offered
        for name, present in {
            "__IMAGE_SUPPORT__": device.number("DEVICE_IMAGE_SUPPORT"),
            "FP_FAST_FMA": "cl_khr_fp64" in offered,
            "FP_FAST_FMA_HALF": "cl_khr_fp16" in offered,
        }.items():
            lacking |= set() if present else {name}
        macros = self.macros | dict.fromkeys(lacking, Macro(0))
        language = min(self.default_language, device.version)
        macros["__OPENCL_VERSION__"] = Macro(_ALL, device.version)
        macros["__OPENCL_C_VERSION__"] = Macro(_ALL, language)
        return Compiler(b"", language, macros)


def _probe_source(conditions: list[str]) -> str:
    lines = [
        f"#if {condition}\n#define F{number} 1\n#else\n#define F{number} 0\n#endif"
        for number, condition in enumerate(conditions)
    ]
    for first in range(0, len(conditions), _FACTS_IN_A_NAME):
        numbers = range(first, min(first + _FACTS_IN_A_NAME, len(conditions)))
        parameters = [f"f{number}" for number in numbers]
        lines += [
            f"#define JOIN{first}({','.join(parameters)}) facts{first}_##{'##'.join(parameters)}",
            f"#define NAME{first}({','.join(parameters)}) JOIN{first}({','.join(parameters)})",
            f"kernel void NAME{first}({','.join(parameters).upper()})(global int *out) {{}}",
        ]
    return "\n".join([*lines, "kernel void probe(global int *out) { *out = 0; }\n"])


def _option(language: int) -> str:
    return f"-cl-std=CL{language // 100}.{language // 10 % 10}"


def _facts_in(reply: Reply, count: int) -> str:
    names = re.findall(rb"facts(\d+)_([01]+)", reply.answers.get(_KERNEL_NAMES, b""))
    facts = b"".join(facts for _, facts in sorted(names, key=lambda name: int(name[0])))
    return facts.decode() if len(facts) == count else ""


Run = Callable[[list[Message]], Iterable[Reply] | None]


class Probe:
    """Asks the compiler of one device, in a context that the executor already has.

    Each call of `run` may start a process, so it gets all the requests that can be foreseen.
    """

    def __init__(self, run: Run, context: int, index: int) -> None:
        self._run, self._place = run, {"context": context, "device": index}
        self.kernel_limit = b""
        """The work-group size that the driver reports for a simple kernel."""

    def _facts(self, questions: dict[str, list[str]]) -> dict[str, str] | None:
        """By build options, a 1 or a 0 for each condition. Empty if the program does not build."""
        builds, function = [spare_id() for _ in questions], spare_id()
        requests = []
        for id, (options, conditions) in zip(builds, questions.items(), strict=True):
            source = _probe_source(conditions)
            recipe = Message("recipe", form=member("form", "source"), text=source, options=options)
            requests.append(Message("build", id=id, recipe=recipe.encode(), **self._place))
        requests.append(Message("create_function", id=function, build=builds[0], name="probe"))
        requests.append(Message("release", ids=[function, *builds]))
        if not (replies := list(self._run(requests) or ())):
            return None
        limit = replies[len(builds)].answers.get(_KERNEL_WORK_GROUP_SIZE, b"")
        self.kernel_limit = self.kernel_limit or limit
        return {
            options: _facts_in(reply, len(conditions))
            for (options, conditions), reply in zip(questions.items(), replies, strict=False)
        }

    def read(self, device: Device, more: Iterable[str] = ()) -> Compiler | None:
        names = [*_NUMBERS, *_FLAGS, *device.extensions, *device.features, *sorted(more)]
        names = [name for name in dict.fromkeys(names) if re.fullmatch(r"\w+", name, re.ASCII)]
        defined = [f"defined {name}" for name in names]
        bits = [f"({name} + 0) >> {bit} & 1" for name in _NUMBERS for bit in range(_BITS)]
        listed = device.languages or _LANGUAGES

        def besides(default: int) -> dict[str, list[str]]:
            others = (each for each in _LANGUAGES if each in listed and _bit(each) != _bit(default))
            return {_option(language): defined for language in others}

        answers = self._facts({"": defined + bits} | besides(300 if device.is_pocl else 120))
        if not answers or not (facts := answers[""]):
            return None
        values = {
            name: int(facts[len(names) + _BITS * number :][:_BITS][::-1], 2)
            for number, name in enumerate(_NUMBERS)
        }
        default = values["__OPENCL_C_VERSION__"] or 120
        if unforeseen := besides(default).keys() - answers.keys():
            if not (rest := self._facts(dict.fromkeys(unforeseen, defined))):
                return None
            answers |= rest

        # A language that the device does not list is taken to be like the next that it does.
        languages = dict.fromkeys(names, 0)
        found = facts
        for language in reversed(_LANGUAGES):
            is_default = _bit(language) == _bit(default)
            found = facts if is_default else answers.get(_option(language)) or found
            for name, fact in zip(names, found, strict=False):
                languages[name] |= _bit(language) * int(fact)
        macros = {name: Macro(languages[name], values.get(name)) for name in names}
        return Compiler(device.raw("DRIVER_IDENTITY"), default, macros)


def spare_id() -> int:
    """For an object of the migrator's own. The shim counts up from one."""
    return 1 << 62 | secrets.randbits(62)
