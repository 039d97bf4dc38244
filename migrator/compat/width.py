"""How many work-items a device runs in lock step, and whether an app may rely on more.

Code for a GPU often leaves out the barriers between work-items that run in lock step. It builds on
any device, and races on a narrower one. Nothing tells such a kernel from a portable one, so all
that pass data between work-items count: those that use local memory or sub-groups.
"""

from collections.abc import Iterator
from typing import NamedTuple

from crane.apps.capabilities import Device, answer_key, query_code
from crane.apps.session import Reply, Session
from crane.base.errors import printable
from crane.migrator.compat import programs
from crane.migrator.compat.compiler import spare_id
from crane.migrator.compat.fit import BeyondLimit
from crane.migrator.compat.launches import Kernel
from crane.migrator.driver_errors import (
    driver_failure,
)
from crane.migrator.records import Records
from crane.migrator.report import FORCED
from crane.wire.codec import Message, pack_words

_WIDTH_QUERIES = ("DEVICE_WARP_SIZE_NV", "DEVICE_WAVEFRONT_WIDTH_AMD")
_WIDEST = 128
"""Qualcomm's Adreno. A GPU that tells nothing of its width may be as wide."""
_KERNEL_NAMES = 0x1168


class Width(NamedTuple):
    """A range, since a compiler may choose for each kernel, or a driver may not tell."""

    least: int
    most: int
    family: bytes = b""
    """Devices of one family give a kernel the same place within their ranges."""

    def __str__(self) -> str:
        return str(self.most) if self.least == self.most else f"{self.least} to {self.most}"

    @classmethod
    def of(cls, device: Device) -> "Width":
        if device.type != "GPU":
            return cls(1, 1)
        for query in ("PORTABLE_WIDTH", *_WIDTH_QUERIES):
            if width := device.number(query):
                return cls(width, width)
        if device.is_nvidia:
            return cls(32, 32)
        vendor = device.raw("DEVICE_VENDOR")
        if sizes := device.sizes("DEVICE_SUB_GROUP_SIZES_INTEL"):
            return cls(min(sizes), max(sizes), vendor)
        # A driver prefers whole sub-groups, and may prefer several, so this is only a bound.
        # The widest is also what the executor answers for a driver that has no such query.
        if 0 < (multiple := device.number("DEVICE_PREFERRED_WORK_GROUP_SIZE_MULTIPLE")) < _WIDEST:
            return cls(1, multiple, vendor + device.raw("PLATFORM_NAME"))
        return cls(1, max(multiple, _WIDEST), device.raw("DEVICE_NAME"))

    def covers(self, other: "Width") -> bool:
        """Whether a kernel that is right on the other is right on this."""
        if self.family == other.family:
            return self.least >= other.least and self.most >= other.most
        return self.least >= other.most


def _label(device: Device) -> bytes:
    return device.raw("DRIVER_IDENTITY") + f"\n{Width.of(device)}".encode()


class WidthCheck:
    """Judges one destination. The measure is the device that the app was shown, wherever it is."""

    def __init__(
        self, records: Records, seen: list[Device], offered: list[Device], force: bool
    ) -> None:
        self._records, self._seen, self._force = records, seen, force
        pairs = {index: offered[index % len(offered)] for index in range(len(seen))}
        self._narrower = {
            index: device
            for index, device in pairs.items()
            if not Width.of(device).covers(Width.of(seen[index]))
        }
        # To stay on the narrower model that it is on, as a resume must be able to, risks no more.
        self._unchanged = {
            index
            for index, device in self._narrower.items()
            if not force and seen[index].raw("NARROWER_DEVICE") == _label(device)
        }
        self._judged = self._narrower.keys() - self._unchanged
        self._overridden = ""
        self._uses_sub_groups: dict[int, str] = {}

    def _object(self, index: int, evidence: str) -> None:
        seen = self._seen[index]
        rejection = (
            f"{evidence}, and may rely on the lock-step width of {seen.name}, which is "
            f"{Width.of(seen)}. This device's is {Width.of(self._narrower[index])}."
        )
        if not self._force:
            raise BeyondLimit(f"{rejection} If it does not, move or resume it with --force.")
        self._overridden = self._overridden or f"{rejection} If it does, its results will be wrong."

    def _sub_group_use(self, build: Message) -> str:
        if build.id not in self._uses_sub_groups:
            found = programs.sub_group_use(build, self._seen[build.device])
            self._uses_sub_groups[build.id] = found
        return self._uses_sub_groups[build.id]

    def check(self, made: list[Message]) -> None:
        """All that can be told without building anything."""
        for record in made:
            if record.op not in ("build", "device_query") or record.device not in self._judged:
                continue
            if record.op == "build" and (use := self._sub_group_use(record)):
                self._object(record.device, f"a program uses sub-groups ({printable(use)})")
            for query in _WIDTH_QUERIES:
                if record.op == "device_query" and record.param == query_code(query):
                    self._object(record.device, f"the app has asked for CL_{query}")

    def check_kernels(self, builds: list[tuple[Message, Reply]], destination: Session) -> None:
        """The destination's driver tells of local memory, whatever a program was made from."""
        for build, reply in builds:
            if build.device in self._judged and not self._overridden:
                for kernel in self._kernels(build, reply, destination):
                    if kernel.uses_local_memory:
                        self._object(build.device, f"{kernel} uses local memory")

    def _kernels(self, build: Message, built: Reply, destination: Session) -> Iterator[Kernel]:
        """All of a program's, since the app may create any of them later."""
        names = built.answers.get(_KERNEL_NAMES, b"").rstrip(b"\0").split(b";")
        requests = [
            Message("create_function", id=spare_id(), build=build.id, name=name)
            for name in filter(None, names)
        ]
        replies = list(destination.call_each(requests))
        destination.call(Message("release", ids=[request.id for request in requests]))
        for request, reply in zip(requests, replies, strict=True):
            if reply.status:
                raise driver_failure("listing a program's kernels", reply.status)
            request.arguments = reply.value  # type: ignore[attr-defined]
            yield Kernel(request, reply.answers, build.context, self._narrower[build.device])

    def waives(self, use: Message) -> bool:
        """Whether the size of sub-groups may change, which the app has not asked for."""
        if use.op != "sub_group_query" or not use.implied:
            return False
        build = self._records.live[self._records.live[use.function].build]
        if build.device in (self._narrower if self._force else self._unchanged):
            return True
        # The shim goes by the text, in which a portable path still has the branches that it skips.
        portable = self._seen[build.device].number("PORTABLE_WIDTH")
        return bool(portable) and not self._sub_group_use(build)

    def warnings(self) -> list[str]:
        if self._overridden:
            return [FORCED + self._overridden]
        for index in self._judged:
            had, has = Width.of(self._seen[index]), Width.of(self._narrower[index])
            difference = f"the lock-step width is {has}, not {had}"
            if self._force:
                return [f"{FORCED}{difference}. A kernel that relies on it will go wrong."]
            return [f"local memory and sub-groups, since {difference}"]
        return []

    def answers(self) -> dict[int, bytes]:
        """For the commit, when the records are complete. The shim judges all later programs."""
        answers, next_id = {}, max(self._records.live, default=0) + 1
        for index in set(range(len(self._seen))) - self._unchanged:
            device = self._narrower.get(index)
            answers[answer_key(query_code("NARROWER_DEVICE"), index)] = (
                _label(device) if device else b""
            )
            answers[answer_key(query_code("FIRST_UNCHECKED_BUILD"), index)] = pack_words(
                [next_id if device and not self._force else 0]
            )
        return answers
