"""Judges a destination by what the app really uses. A refusal names the object and the limit."""

import re
from collections import Counter
from enum import Enum, auto

from crane.api.queries import COMMON_BITS, LEAST, LEAST_EACH, MOST, QUERIES
from crane.apps.capabilities import Device, query_code
from crane.apps.session import Reply
from crane.base.errors import DoesNotFit, printable
from crane.base.log import say
from crane.base.units import format_size
from crane.migrator.compat import programs, rounding
from crane.migrator.compat.compiler import is_capability
from crane.migrator.compat.history import History
from crane.migrator.compat.launches import Excess, Kernel, Trial, name_of
from crane.migrator.driver_errors import (
    OUT_OF_MEMORY,
    driver_failure,
)
from crane.migrator.records import Records, allocation_size
from crane.wire.codec import Message, unpack_words

_BUILD_LOG = 0x1183

# By the image's type, the limits on each dimension of its extent.
_IMAGE_LIMITS = {
    0x10F1: ("IMAGE2D_MAX_WIDTH", "IMAGE2D_MAX_HEIGHT"),
    0x10F2: ("IMAGE3D_MAX_WIDTH", "IMAGE3D_MAX_HEIGHT", "IMAGE3D_MAX_DEPTH"),
    0x10F3: ("IMAGE2D_MAX_WIDTH", "IMAGE2D_MAX_HEIGHT", "IMAGE_MAX_ARRAY_SIZE"),
    0x10F4: ("IMAGE2D_MAX_WIDTH",),
    0x10F5: ("IMAGE2D_MAX_WIDTH", "IMAGE_MAX_ARRAY_SIZE"),
    0x10F6: ("IMAGE_MAX_BUFFER_SIZE",),
}
_WARNED_OF = (
    "DEVICE_MAX_WORK_GROUP_SIZE",
    "DEVICE_LOCAL_MEM_SIZE",
    "DEVICE_MAX_MEM_ALLOC_SIZE",
    "DEVICE_GLOBAL_MEM_SIZE",
    "DEVICE_MAX_CONSTANT_BUFFER_SIZE",
    "DEVICE_IMAGE_SUPPORT",
)
assert all(QUERIES[name][1] == LEAST for name in _WARNED_OF)

# An app that has asked for one of these may rely on it in a way that no call shows.
_FP_CONFIGS = ("DEVICE_SINGLE_FP_CONFIG", "DEVICE_DOUBLE_FP_CONFIG", "DEVICE_HALF_FP_CONFIG")
_FP_BEHAVIOURS = {1: "CL_FP_DENORM", 2: "CL_FP_INF_NAN", 4: "CL_FP_ROUND_TO_NEAREST"}
_SUB_GROUPS = "DEVICE_MAX_NUM_SUB_GROUPS"
_FORWARD_PROGRESS = "DEVICE_SUB_GROUP_INDEPENDENT_FORWARD_PROGRESS"


class BeyondLimit(DoesNotFit):
    """A refusal that starting the app in a pool would have prevented."""


class Origin(Enum):
    """Where the app's state comes from."""

    WORKER = auto()
    SNAPSHOT = auto()
    RESTORE_POINT = auto()
    """None is taken while a program has unsaved variables, so the replay sets those itself."""


def _describe(record: Message) -> str:
    if record.op == "create_image":
        return f"an image of {' x '.join(map(str, record.extent))} pixels"
    if record.op == "create_buffer":
        kind = "an SVM or USM allocation" if record.address else "a buffer"
        return f"{kind} of {format_size(record.size)}"
    return f"a {record.op.removeprefix('create_').replace('_', '-')}"


def _first_error(log: bytes) -> str:
    lines = [line.strip() for line in log.rstrip(b"\0").decode(errors="replace").splitlines()]
    line = next((line for line in lines if "error" in line.lower()), "".join(lines[:1]))
    return printable(line[:300]) or "no build log"


def _numbers(answer: bytes) -> str:
    return " x ".join(map(str, unpack_words(answer)))


def _falls_short(rule: str, promised: bytes, real: bytes) -> str:
    if rule == LEAST_EACH:
        pairs = zip(unpack_words(real), unpack_words(promised), strict=False)
        short = any(has < had for has, had in pairs)
        return f"is {_numbers(real)}, not {_numbers(promised)}" if short else ""
    had, has = (int.from_bytes(each, "little") for each in (promised, real))
    if rule == COMMON_BITS and had & ~has:
        return f"is {has:#x}, not {had:#x}"
    short = (rule == LEAST and has < had) or (rule == MOST and 0 < had < has)
    return f"is {has}, not {had}" if short else ""


class Fit:
    def __init__(
        self,
        records: Records,
        seen: list[Device],
        offered: list[Device],
        history: History,
        origin: Origin,
    ) -> None:
        self._records, self._history, self._origin = records, history, origin
        self._seen, self._offered = seen, offered
        self._kernels: dict[int, Kernel] = {}
        for query in ("DEVICE_ADDRESS_BITS", "DEVICE_ENDIAN_LITTLE"):
            if seen[0].number(query) != offered[0].number(query):
                raise DoesNotFit(
                    f"the app's data is laid out for CL_{query} = {seen[0].number(query)}, and "
                    f"this device has {offered[0].number(query)}. Choose another device."
                )

    def _device(self, index: int) -> Device:
        return self._offered[index % len(self._offered)]

    def _devices_of(self, record: Message) -> list[Device]:
        live = self._records.live
        owner = live[record.parent] if record.op == "create_sub_buffer" else record
        return [self._device(index) for index in live[owner.context].devices]

    def _most(self, record: Message, query: str) -> int:
        return max(device.number(f"DEVICE_{query}") for device in self._devices_of(record))

    def _was_taken(self, record: Message, devices: list[Device]) -> bool:
        """A driver may take more than it says that it does, and then it does so again."""
        return all(record.id <= self._history.visit_to(device).newest for device in devices)

    def _has_held(self, record: Message, query: str) -> bool:
        """The same for memory, of which two devices of one model may have different amounts."""
        visits = [(each, self._history.visit_to(each)) for each in self._devices_of(record)]
        return all(
            record.id <= visit.newest and device.number(query) >= visit.memory[query]
            for device, visit in visits
        )

    def check(self, made: list[Message]) -> None:
        """All that can be told without making anything."""
        for record in made:
            if record.op == "build":
                self._check_build(record)
            elif record.op == "create_buffer" and record.address:
                self._check_pointers(record)
            elif record.op == "create_sub_buffer":
                self._check_alignment(record)
            elif record.op == "create_image":
                self._check_image(record)
                if not self._has_held(record, "DEVICE_MAX_MEM_ALLOC_SIZE"):
                    self._check_allocation(record)
            elif record.op == "device_query":
                self._check_query(record)
        if any(map(allocation_size, made)):
            self._check_total_memory()

    def _check_pointers(self, record: Message) -> None:
        if not all(device.number("POINTERS") for device in self._devices_of(record)):
            raise BeyondLimit(
                f"it holds {_describe(record)}, and this device, or its host's Crane, has no "
                "shared virtual memory."
            )

    def _check_allocation(self, record: Message) -> None:
        if allocation_size(record) > (largest := self._most(record, "MAX_MEM_ALLOC_SIZE")):
            raise BeyondLimit(
                f"it holds {_describe(record)}, and this device's largest allocation is "
                f"{format_size(largest)}."
            )

    def _check_total_memory(self) -> None:
        live, count = self._records.live, len(self._offered)
        held: Counter[frozenset[int]] = Counter()
        newest: dict[frozenset[int], Message] = {}
        for id, size in self._records.allocations().items():
            indices = frozenset(index % count for index in live[live[id].context].devices)
            held[indices] += size
            newest[indices] = live[id]
        for indices, size in held.items():
            room = sum(self._device(index).number("DEVICE_GLOBAL_MEM_SIZE") for index in indices)
            if size > room and not self._has_held(newest[indices], "DEVICE_GLOBAL_MEM_SIZE"):
                raise BeyondLimit(
                    f"it holds {format_size(size)} of memory, and this device has "
                    f"{format_size(room)}."
                )

    def _check_alignment(self, record: Message) -> None:
        alignment = (
            min(d.number("DEVICE_MEM_BASE_ADDR_ALIGN") for d in self._devices_of(record)) // 8
        )
        same = self._seen[0].raw("DRIVER_IDENTITY") == self._offered[0].raw("DRIVER_IDENTITY")
        taken = same or self._was_taken(record, self._devices_of(record))
        if alignment and record.offset % alignment and not taken:
            raise BeyondLimit(
                f"a sub-buffer starts at byte {record.offset}, and this device needs an alignment "
                f"of {alignment} bytes."
            )

    def _check_query(self, record: Message) -> None:
        seen, device = self._seen[record.device], self._device(record.device)
        if self._was_taken(record, [device]):
            return
        for query in (*_FP_CONFIGS, _FORWARD_PROGRESS):
            if record.param != query_code(query):
                continue
            had, has = seen.number(query), device.number(query)
            lost = [name for bit, name in _FP_BEHAVIOURS.items() if bit & had & ~has]
            # Where the type itself is missing, a program that has it does not build.
            if query in _FP_CONFIGS and has and lost:
                raise BeyondLimit(
                    f"the app was told that CL_{query} has {lost[0]}, and this device's does not."
                )
            if query == _FORWARD_PROGRESS and had > has and device.number(_SUB_GROUPS):
                raise BeyondLimit(f"the app was told that it has CL_{query}, which this lacks.")

    def _check_image(self, record: Message) -> None:
        if self._was_taken(record, self._devices_of(record)):
            return
        if not self._most(record, "IMAGE_SUPPORT"):
            raise BeyondLimit(f"it holds {_describe(record)}, and this device has no images.")
        for size, query in zip(record.extent, _IMAGE_LIMITS[record.type], strict=False):
            if size > self._most(record, query):
                raise BeyondLimit(
                    f"it holds {_describe(record)}, and this device's CL_DEVICE_{query} is "
                    f"{self._most(record, query)}."
                )

    def _check_build(self, build: Message) -> None:
        device = self._device(build.device)
        if self._origin == Origin.WORKER:
            programs.check_state_is_readable(build, self._seen[build.device])
        elif self._origin == Origin.SNAPSHOT and programs.has_unsaved_variables(
            build, self._seen[build.device]
        ):
            # The first release did not look into binaries. A refusal now would lose the whole job.
            say("warning: an older Crane did not save this app's program-scope variables.")
        if build.saves_variables and not device.number("DEVICE_MAX_GLOBAL_VARIABLE_SIZE"):
            raise BeyondLimit("a program has program-scope variables, and this device has none.")
        for form, recipe in programs.ingredients(build.recipe):
            # Some drivers end the process on another's binary, so it is not even tried.
            if form == "binary" and recipe.driver != device.raw("DRIVER_IDENTITY"):
                driver = printable(recipe.driver.decode(errors="replace").replace("\n", ", "))
                raise DoesNotFit(
                    f"a program came from a foreign binary, which is good only for {driver}. "
                    "Choose that device, or have the app build from source under Crane."
                )
            if form == "il" and not device.text("DEVICE_IL_VERSION"):
                raise BeyondLimit("a program is SPIR-V, and this device takes none.")

    def build_trials(self, builds: list[Message]) -> list[Trial]:
        for build in builds:
            seen, device = self._seen[build.device], self._device(build.device)
            if self._was_taken(build, [device]):
                continue
            had, has = (each.number("DEVICE_SINGLE_FP_CONFIG") for each in (seen, device))
            options = (recipe.options for _, recipe in programs.ingredients(build.recipe))
            if had & ~has & rounding.CAPABILITY and rounding.OPTION.encode() in b" ".join(options):
                return [rounding.trial(build.context)]
        return []

    def check_outcome(self, record: Message, reply: Reply) -> None:
        """The destination's verdict on a record."""
        if record.op == "create_function" and not reply.status:
            build = self._records.live[record.build]
            device = self._device(build.device)
            self._kernels[record.id] = Kernel(record, reply.answers, build.context, device)
        if reply.status in OUT_OF_MEMORY:
            raise driver_failure(f"making {_describe(record)}", reply.status)
        if record.op == "create_function" and (reply.status or reply.value != record.arguments):
            raise DoesNotFit(
                f'kernel "{name_of(record)}" is missing, or has other parameters, when its '
                "program is built for this device. Choose another device."
            )
        if not reply.status:
            return
        if record.op == "build":
            raise self._build_failure(record, reply)
        if record.op == "create_buffer":
            self._check_allocation(record)
        if record.op == "create_buffer" and record.address:
            raise DoesNotFit(
                f"it holds {_describe(record)} at {record.address:#x}, and that address is taken "
                "at the destination. Try again."
            )
        if record.op == "create_image":
            raise BeyondLimit(
                f"it holds {_describe(record)} {'over other memory, ' if record.parent else ''}in "
                f"the format {record.order:#x}/{record.data_type:#x}, and this device does not "
                f"support that (error {reply.status})."
            )
        if record.op in ("create_sampler", "create_queue"):
            raise DoesNotFit(
                f"it holds {_describe(record)} of a kind that this device lacks "
                f"(error {reply.status}). Choose another device."
            )
        raise driver_failure(f"making {_describe(record)}", reply.status)

    def _build_failure(self, build: Message, reply: Reply) -> DoesNotFit:
        log = reply.answers.get(_BUILD_LOG, b"")
        error = _first_error(log)
        # These are the words of the directives in the executor's macros.c.
        if b"poisoned" in log and (found := re.findall(rb"cannot honour (\w+)", log)):
            names = sorted({name.decode() for name in found})
            cause = f"a program tests {' or '.join(names)}, which this device cannot honour."
            if all(is_capability(name) or name == "__IMAGE_SUPPORT__" for name in names):
                return BeyondLimit(cause)
            return DoesNotFit(f"{cause} Choose another device.")
        if self._lacks_fp64(build):
            return BeyondLimit(f"a program uses double, and this device has no fp64 ({error}).")
        return DoesNotFit(f"a program does not build there ({error}). Choose another device.")

    def _lacks_fp64(self, build: Message) -> bool:
        has_fp64 = "cl_khr_fp64" in self._device(build.device).extensions
        return not has_fp64 and programs.uses_fp64(build)

    def check_use(self, use: Message) -> list[Trial]:
        """After its function has been made. Returns what only the driver can settle."""
        kernel = self._kernels[use.function]
        # A setting can change the size of sub-groups, and none of the device's answers.
        if use.op == "usage" and self._was_taken(use, [kernel.device]):
            return []
        if use.op == "usage" and (rejection := next(kernel.rejections(use), None)):
            raise BeyondLimit(rejection)
        return list(kernel.trials(use))

    def excesses(self, use: Message) -> list[Excess]:
        """Work-groups that the device says it cannot run, and may run all the same."""
        kernel = self._kernels[use.function]
        if use.op != "usage" or not (excess := kernel.excess(use)):
            return []
        return [] if self._was_taken(use, [kernel.device]) else [excess]

    def shortfalls(self) -> list[str]:
        """What the app has been promised and has not used, but might."""
        live = self._records.live.values()
        asked = {(each.device, each.param) for each in live if each.op == "device_query"}
        found: dict[str, None] = {}
        for index, seen in enumerate(self._seen):
            device = self._device(index)
            for query, (code, rule) in QUERIES.items():
                told = query in _WARNED_OF or (index, code) in asked
                if told and (difference := _falls_short(rule, seen.raw(query), device.raw(query))):
                    found[f"CL_{query} {difference}"] = None
            missing = sorted(set(seen.extensions) - set(device.extensions))
            found.update(dict.fromkeys(f"{name} is missing" for name in missing))
        return list(found)
