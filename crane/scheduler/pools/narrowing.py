"""What an app in a pool sees: only what every member can do."""

import functools
import operator
import re
from collections.abc import Callable, Sequence

from crane.api import queries
from crane.apps.capabilities import NAME_VERSION, Device, answer_key, query_code
from crane.migrator.compat import limits
from crane.migrator.compat.compiler import Compiler
from crane.scheduler.pools import portable
from crane.wire.codec import pack_words, unpack_words

_ACCESSES = (1 << 0, 1 << 1, 1 << 2, 1 << 12)  # in the order of the keys of IMAGE_FORMATS
_IMAGE_TYPES = range(0x10F1, 0x10F7)
FORMAT_KEYS = {
    query_code("IMAGE_FORMATS") + 8 * index + type % 8: (flags, type)
    for index, flags in enumerate(_ACCESSES)
    for type in _IMAGE_TYPES
}
KERNEL_LIMIT = query_code("KERNEL_WORK_GROUP_LIMIT")
_VERSION = re.compile(rb"\d\.\d")


def _split(value: bytes, size: int) -> list[bytes]:
    return [value[at : at + size] for at in range(0, len(value), size)]


def _common(values: Sequence[bytes], size: int, identify: Callable[[bytes], object]) -> bytes:
    """The first's entries of `size` bytes that all the others have too."""
    lists = [_split(value, size) for value in values]
    shared = set.intersection(*({identify(entry) for entry in each} for each in lists))
    return b"".join(entry for entry in lists[0] if identify(entry) in shared)


def _name_and_version(entry: bytes) -> tuple[bytes, int]:
    version, name = NAME_VERSION.unpack(entry)
    return name.partition(b"\0")[0], version


def _narrow(rule: str, values: Sequence[bytes]) -> bytes:
    own = values[0]
    if rule == queries.COMMON_NAMES:
        return _common(values, NAME_VERSION.size, lambda entry: _name_and_version(entry)[0])
    if rule == queries.COMMON_VERSIONS:
        return _common(values, NAME_VERSION.size, _name_and_version)
    if rule == queries.COMMON_WORDS:
        lists = [value.rstrip(b"\0").split() for value in values]
        return b" ".join(word for word in lists[0] if all(word in each for each in lists)) + b"\0"
    if rule == queries.OLDEST:
        oldest = min(
            (found[0] for value in values if (found := _VERSION.search(value))), default=b""
        )
        return _VERSION.sub(oldest, own, count=1)
    if rule == queries.LEAST_EACH:
        return pack_words(map(min, zip(*map(unpack_words, values), strict=False)))
    numbers = [int.from_bytes(value, "little") for value in values]
    # For an alignment, zero means that the feature is absent.
    most = max(numbers) if all(numbers) else 0
    combined = {
        queries.LEAST: min(numbers),
        queries.MOST: most,
        queries.COMMON_BITS: functools.reduce(operator.and_, numbers),
    }
    return combined[rule].to_bytes(len(own), "little")


def narrow(seen: Sequence[Device], others: Sequence[Device]) -> dict[int, bytes]:
    """The answers that replace those of the devices on which the app starts."""
    rules = {code: rule for code, rule in queries.QUERIES.values() if rule != queries.OWN}
    rules[KERNEL_LIMIT] = queries.LEAST
    rules[query_code("POINTERS")] = queries.COMMON_BITS
    answers: dict[int, bytes] = {}
    width = portable.common_width([*seen, *others])
    for index, device in enumerate(seen):
        narrowed = {
            code: _narrow(rules[code], [each.answers.get(code, b"") for each in (device, *others)])
            for code in rules.keys() & device.answers.keys()
        }
        for query, pair in {
            "BUFFER_LIMITS": limits.common_buffer_limits(device, others),
            "WORK_GROUP_LIMITS": limits.common_work_group_limits([device, *others]),
        }.items():
            narrowed[query_code(query)] = pack_words(pair)
        packet = device.raw("COMPILER")
        compiler = Compiler.decode(packet) if packet else Compiler.implied_by(device)
        if width:
            narrowed |= portable.portable_answers(Device(device.answers | narrowed), width)
            portable.hide_vendor_macros(compiler)
        narrowed[query_code("COMPILER")] = compiler.within(Device(narrowed)).encode()
        answers |= {answer_key(code, index): value for code, value in narrowed.items()}
    for key in FORMAT_KEYS:
        answers[key] = _common([each.answers[key] for each in (*seen, *others)], 8, bytes)
    return answers


def without_fp64(device: Device) -> Device:
    answers = dict(device.answers)
    words = device.raw("DEVICE_EXTENSIONS").rstrip(b"\0").split()
    answers[query_code("DEVICE_EXTENSIONS")] = b" ".join(w for w in words if b"fp64" not in w)
    for query in ("DEVICE_EXTENSIONS_WITH_VERSION", "DEVICE_OPENCL_C_FEATURES"):
        entries = _split(device.raw(query), NAME_VERSION.size)
        answers[query_code(query)] = b"".join(each for each in entries if b"fp64" not in each)
    for query in filter(lambda name: "DOUBLE" in name, queries.QUERIES):
        answers[query_code(query)] = bytes(len(device.raw(query)))
    return Device(answers)
