"""The device that an app is shown in a pool whose members differ in lock-step width.

Apps choose their kernels by what a device says that it is. OpenMM, CLBlast and hashcat go by the
vendor and its extensions, and fall back on plain OpenCL for a vendor that they do not know. So this
device is of no known vendor. It has no sub-groups either, since their size would change in a move.
"""

import re
from collections.abc import Callable, Sequence

from crane.api.queries import VENDOR_RANGES
from crane.apps.capabilities import NAME_VERSION, Device, query_code
from crane.migrator.compat.compiler import Compiler, Macro
from crane.migrator.compat.width import Width
from crane.wire.codec import pack_words

_VENDOR = b"Crane"
_NAME = b"Crane portable GPU"
_STANDARD = (b"cl_khr_", b"cles_khr_", b"cl_ext_", b"__opencl_c_")
_VENDOR_MACROS = ("__NV", "__AMD", "__GPU__")
_VERSION = re.compile(rb"OpenCL (C )?\d\.\d")


def common_width(devices: Sequence[Device]) -> int | None:
    """What a kernel can count on with all of them. None if they are alike."""
    widths = set(map(Width.of, devices))
    if all(one.covers(other) for one in widths for other in widths):
        return None
    return min(width.least for width in widths)


def _keep_extensions(device: Device, keep: Callable[[bytes], bool]) -> dict[str, bytes]:
    kept = {
        query: b" ".join(w for w in device.raw(query).rstrip(b"\0").split() if keep(w)) + b"\0"
        for query in ("PLATFORM_EXTENSIONS", "DEVICE_EXTENSIONS")
    }
    for query in (
        "PLATFORM_EXTENSIONS_WITH_VERSION",
        "DEVICE_EXTENSIONS_WITH_VERSION",
        "DEVICE_OPENCL_C_FEATURES",
    ):
        entries = NAME_VERSION.iter_unpack(device.raw(query))
        kept[query] = b"".join(
            NAME_VERSION.pack(version, name)
            for version, name in entries
            if keep(name.partition(b"\0")[0])
        )
    return kept


def _anonymous(device: Device, width: int) -> dict[str, bytes]:
    answers = {
        "PLATFORM_VENDOR": _VENDOR + b"\0",
        "DEVICE_VENDOR": _VENDOR + b"\0",
        "DEVICE_VENDOR_ID": bytes(4),
        # An app's cache goes by the name, and may hold kernels that it chose for the real device.
        "DEVICE_NAME": _NAME + b"\0",
        "DEVICE_PREFERRED_WORK_GROUP_SIZE_MULTIPLE": pack_words([width]),
    }
    versions = ["DEVICE_VERSION", "DEVICE_OPENCL_C_VERSION"]
    # PoCL's name tells of no hardware, and the shim goes by it to keep PoCL's ways.
    if not device.is_pocl:
        answers["PLATFORM_NAME"] = _VENDOR + b"\0"
        versions.append("PLATFORM_VERSION")
    for query in versions:
        if found := _VERSION.match(device.raw(query)):
            answers[query] = found[0] + b" " + _VENDOR + b"\0"
    return answers


def portable_answers(device: Device, width: int) -> dict[int, bytes]:
    """Those that replace the device's. A CPU keeps its names, which lead to no lock-step code."""
    is_gpu = device.type == "GPU"
    changes = _keep_extensions(
        device, lambda name: b"subgroup" not in name and (name.startswith(_STANDARD) or not is_gpu)
    )
    for query in ("DEVICE_MAX_NUM_SUB_GROUPS", "DEVICE_SUB_GROUP_INDEPENDENT_FORWARD_PROGRESS"):
        changes[query] = bytes(4)
    if is_gpu:
        changes |= _anonymous(device, width)
    answers = {query_code(query): value for query, value in changes.items()}
    answers = {code: value for code, value in answers.items() if code in device.answers}
    answers[query_code("PORTABLE_WIDTH")] = pack_words([width])
    if is_gpu:
        codes = (code for first, last in VENDOR_RANGES for code in range(first, last + 1))
        answers[query_code("WITHHELD_QUERIES")] = pack_words(codes)
    return answers


def hide_vendor_macros(compiler: Compiler) -> None:
    names = (name for name in list(compiler.macros) if name.startswith(_VENDOR_MACROS))
    compiler.macros |= dict.fromkeys(names, Macro(0))
