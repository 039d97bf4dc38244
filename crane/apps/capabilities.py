"""What devices answer to queries."""

import re
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from crane.api.queries import OWN_KEYS, QUERIES
from crane.apps.session import Executor
from crane.base.errors import CraneError, printable
from crane.wire.codec import Message, unpack_words

_TYPES = {4: "GPU", 2: "CPU", 8: "accelerator"}
NAME_VERSION = struct.Struct("<I64s")


def query_code(name: str) -> int:
    return OWN_KEYS[name] if name in OWN_KEYS else QUERIES[name][0]


def answer_key(code: int, index: int) -> int:
    return index << 32 | code


class Device(NamedTuple):
    answers: dict[int, bytes]

    def raw(self, query: str) -> bytes:
        return self.answers.get(query_code(query), b"")

    def number(self, query: str) -> int:
        return int.from_bytes(self.raw(query), "little")

    def sizes(self, query: str) -> tuple[int, ...]:
        return unpack_words(self.raw(query))

    def text(self, query: str) -> str:
        return printable(self.raw(query).partition(b"\0")[0].decode(errors="replace").strip())

    @property
    def name(self) -> str:
        return self.text("DEVICE_NAME")

    @property
    def version(self) -> int:
        """120 for OpenCL 1.2."""
        found = re.search(r"(\d)\.(\d)", self.text("DEVICE_VERSION"))
        return int(f"{found[1]}{found[2]}0") if found else 120

    @property
    def extensions(self) -> list[str]:
        return self.text("DEVICE_EXTENSIONS").split()

    @property
    def features(self) -> list[str]:
        entries = NAME_VERSION.iter_unpack(self.raw("DEVICE_OPENCL_C_FEATURES"))
        return [name.partition(b"\0")[0].decode(errors="replace") for _, name in entries]

    @property
    def languages(self) -> list[int]:
        """The versions of OpenCL C, which devices before 3.0 do not list."""
        entries = NAME_VERSION.iter_unpack(self.raw("DEVICE_OPENCL_C_ALL_VERSIONS"))
        return [(version >> 22) * 100 + (version >> 12 & 0x3FF) * 10 for version, _ in entries]

    @property
    def is_pocl(self) -> bool:
        return "Portable Computing" in self.text("PLATFORM_NAME")

    @property
    def is_nvidia(self) -> bool:
        return self.number("DEVICE_VENDOR_ID") == 0x10DE

    @property
    def type(self) -> str:
        bits = self.number("DEVICE_TYPE")
        return next((name for bit, name in _TYPES.items() if bits & bit), "custom")


def split_devices(answers: dict[int, bytes]) -> list[Device]:
    devices: dict[int, Device] = {}
    for key, value in answers.items():
        devices.setdefault(key >> 32, Device({})).answers[key & 0xFFFFFFFF] = value
    return [devices[index] for index in sorted(devices) if devices[index].raw("DEVICE_NAME")]


def list_devices(executor: Executor) -> list[dict[str, object]]:
    return [
        {
            "number": number,
            "name": device.name,
            "platform": device.text("PLATFORM_NAME"),
            "type": device.type,
            "memory_bytes": device.number("DEVICE_GLOBAL_MEM_SIZE"),
        }
        for number, device in enumerate(
            split_devices(executor.call(Message("list_devices")).answers)
        )
    ]


def matching(devices: Sequence[Mapping[str, Any]], selector: str) -> list[Mapping[str, Any]]:
    """Those of a host's listed devices that a selector stands for, by the rules of device.c.

    Only the best kind counts, so that nothing is placed on a CPU beside a GPU.
    """
    wanted = selector.lower()
    numbers = wanted.split("+")
    if all(each.isdecimal() and int(each) < max(len(devices), 100) for each in numbers):
        return [device for device in devices if device["number"] in map(int, numbers)]
    wanted = "portable computing" if wanted == "pocl" else wanted
    found = [d for d in devices if wanted in d["name"].lower() or wanted in d["platform"].lower()]
    merits = [{"GPU": 2, "CPU": 0}.get(device["type"], 1) for device in found]
    return [device for device, merit in zip(found, merits, strict=True) if merit == max(merits)]


def select_devices(executor: Executor, selector: str, host: str) -> list[Device]:
    """The app's device i will be the one at i, modulo their number."""
    if not executor.call(Message("select_devices", selector=selector)).status:
        return split_devices(executor.call(Message("describe_devices")).answers)
    raise no_such_device(selector, host)


def no_such_device(selector: str, host: str) -> CraneError:
    here = host == "local"
    if not selector:
        return CraneError(
            f"there is no OpenCL device on {'this machine' if here else host}. Install a driver, "
            "such as the package pocl-opencl-icd, and check OCL_ICD_VENDORS."
        )
    return CraneError(
        f"no device on {'this machine' if here else host} matches {selector!r}. "
        f"`crane devices{'' if here else ' ' + host}` lists them."
    )
