"""Whether a device can take a launch that another has taken, or has been said to take."""

from collections.abc import Callable, Iterator
from math import prod
from typing import Any, NamedTuple

from crane.errors import printable
from crane.units import format_size
from crane.wire.codec import Message, member, unpack_words
from crane.wire.profile import Device, answer_key, query_code
from crane.wire.session import Reply

_WORK_GROUP_SIZE, _COMPILE_WORK_GROUP_SIZE, _LOCAL_MEM_SIZE = 0x11B0, 0x11B1, 0x11B2
_ACCESS_QUALIFIER = 0x1197
_IMAGE_LIMITS = {
    0x11A0: "DEVICE_MAX_READ_IMAGE_ARGS",
    0x11A1: "DEVICE_MAX_WRITE_IMAGE_ARGS",
    0x11A2: "DEVICE_MAX_READ_WRITE_IMAGE_ARGS",
}
_SUB_GROUP_QUERIES = {
    0x2033: "CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE",
    0x2034: "CL_KERNEL_SUB_GROUP_COUNT_FOR_NDRANGE",
    0x11B8: "CL_KERNEL_LOCAL_SIZE_FOR_SUB_GROUP_COUNT",
    0x11B9: "CL_KERNEL_MAX_NUM_SUB_GROUPS",
    0x11BA: "CL_KERNEL_COMPILE_NUM_SUB_GROUPS",
}
_INT_MAX = 2**31 - 1


class Trial(NamedTuple):
    """A question for the destination's driver, where no limit settles the matter."""

    request: Message
    passes: Callable[[Reply], bool]
    objection: str


def name_of(function: Message) -> str:
    return printable(function.name.decode(errors="replace"))


def _succeeds(reply: Reply) -> bool:
    return not reply.status


class Kernel:
    """As the destination's driver describes it. Each check yields its objections."""

    def __init__(
        self, function: Message, answers: dict[int, bytes], context: int, device: Device
    ) -> None:
        self._name = f'kernel "{name_of(function)}"'
        self._id, self._arguments = function.id, function.arguments
        self._answers, self._context, self.device = answers, context, device
        self._sizes_tried: set[tuple[int, int]] = set()

    def __str__(self) -> str:
        return self._name

    @property
    def uses_local_memory(self) -> bool:
        """NVIDIA's driver may report one byte for a kernel that has none."""
        none = 1 if self.device.is_nvidia else 0
        return self._number(_LOCAL_MEM_SIZE) > none or bool(self._parameters("local"))

    def _number(self, code: int, index: int = 0) -> int:
        return int.from_bytes(self._answers.get(answer_key(code, index), b""), "little")

    def objections(self, usage: Message) -> Iterator[str]:
        if usage.promised > (allowed := self._number(_WORK_GROUP_SIZE)):
            yield (
                f"the app was told that {self._name} may run in work-groups of {usage.promised}, "
                f"and this device allows {allowed}."
            )
        if usage.dimensions:
            yield from self._check_work_group(usage)
            yield from self._check_local_memory(usage)
            yield from self._check_images()

    def _check_work_group(self, usage: Message) -> Iterator[str]:
        required = unpack_words(self._answers.get(_COMPILE_WORK_GROUP_SIZE, b""))
        group = usage.local if usage.has_local else required
        if prod(group) > (allowed := self._number(_WORK_GROUP_SIZE)):
            yield (
                f"{self._name} runs in work-groups of {prod(group)}, and this device allows "
                f"{allowed}."
            )
        widest = self.device.sizes("DEVICE_MAX_WORK_ITEM_SIZES")
        takes_uneven = self.device.number("DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT")
        for size, local, limit in zip(usage.size, group, widest, strict=False):
            if local > limit:
                yield (
                    f"{self._name} runs in work-groups {local} wide, and this device allows "
                    f"{limit}."
                )
            if local and size % local and not takes_uneven:
                yield f"{self._name} runs in uneven work-groups, which this device lacks."

    def _check_local_memory(self, usage: Message) -> Iterator[str]:
        local = self._number(_LOCAL_MEM_SIZE) + usage.local_memory
        if local > (room := self.device.number("DEVICE_LOCAL_MEM_SIZE")):
            yield (
                f"{self._name} uses {format_size(local)} of local memory, and this device has "
                f"{format_size(room)}."
            )

    def _parameters(self, kind: str) -> list[int]:
        key, wanted = query_code("ARGUMENT_KIND"), member("argument", kind)
        return [index for index in range(self._arguments) if self._number(key, index) == wanted]

    def _exceeded(self, needs: dict[str, int]) -> Iterator[str]:
        for query, need in needs.items():
            # A device before OpenCL 2.0 has no answer for images that are both read and written.
            if self.device.raw(query) and need > (limit := self.device.number(query)):
                yield f"{self._name} needs a CL_{query} of {need}, and this device's is {limit}."

    def _check_images(self) -> Iterator[str]:
        accesses = [self._number(_ACCESS_QUALIFIER, index) for index in self._parameters("image")]
        needs = {query: accesses.count(access) for access, query in _IMAGE_LIMITS.items()}
        return self._exceeded(needs | {"DEVICE_MAX_SAMPLERS": len(self._parameters("sampler"))})

    def trials(self, use: Message) -> Iterator[Trial]:
        if use.op == "sub_group_query":
            yield self._try_sub_groups(use)
        elif use.dimensions:
            yield from self._try_argument_sizes(use)
            yield from self._try_range(use)
            yield from self._try_parameters(use)

    def _try_sub_groups(self, query: Message) -> Trial:
        name = _SUB_GROUP_QUERIES.get(query.param, f"sub-group query {query.param:#x}")
        answer = " x ".join(map(str, unpack_words(query.answer)))
        fields = {"param": query.param, "input": query.input, "size": len(query.answer)}
        return Trial(
            Message("sub_group_info", function=self._id, **fields),
            # A kernel that builds on a device without sub-groups does not use them after all.
            lambda reply: bool(query.implied) if reply.status else reply.text == query.answer,
            f"{self._name} relies on a {name} of {answer}, which this device does not give.",
        )

    def _try_argument_sizes(self, usage: Message) -> Iterator[Trial]:
        for index, size in enumerate(usage.argument_sizes):
            if size and (index, size) not in self._sizes_tried:
                self._sizes_tried.add((index, size))
                words = (size << 8 | member("argument", "value"), 0)
                fields: dict[str, Any] = {"index": index, "argument": words, "values": bytes(size)}
                yield Trial(
                    Message("check_argument", function=self._id, **fields),
                    _succeeds,
                    f"{self._name} is given {size} bytes as argument {index}, and this device "
                    "takes another size.",
                )

    def _try_range(self, usage: Message) -> Iterator[Trial]:
        """Some drivers count in 32 bits, whatever their addresses are."""
        last = [at + max(size, 1) - 1 for at, size in zip(usage.offset, usage.size, strict=True)]
        if max(last) > _INT_MAX:
            fields: dict[str, Any] = {"dimensions": usage.dimensions, "size": (1, 1, 1)}
            yield Trial(
                Message("probe_launch", context=self._context, offset=last, **fields),
                lambda reply: not reply.status and reply.value == sum(last) % 2**64,
                f"{self._name} runs over a range that reaches {max(last)}, and this device cannot "
                "count so far.",
            )

    def _try_parameters(self, usage: Message) -> Iterator[Trial]:
        """CPU drivers report limits on constant memory and on parameters, and take far more."""
        constants = len(self._parameters("read_only"))
        pointer = self.device.number("DEVICE_ADDRESS_BITS") // 8
        total = sum(size or pointer for size in usage.argument_sizes)
        needs = {
            "DEVICE_MAX_CONSTANT_BUFFER_SIZE": usage.constant_size,
            "DEVICE_MAX_CONSTANT_ARGS": constants,
            "DEVICE_MAX_PARAMETER_SIZE": total,
        }
        if not (objection := next(self._exceeded(needs), None)):
            return
        sizes = [max(usage.constant_size, 1), *[1] * constants][:constants]
        rest = max(total - pointer * (1 + constants), 1)
        tables = "".join(f"constant uchar *table{index}, " for index in range(constants))
        last_bytes = "".join(f" + table{index}[{size - 1}]" for index, size in enumerate(sizes))
        source = (
            f"typedef struct {{ uchar bytes[{rest}]; }} values;\n"
            f"kernel void probe(global ulong *seen, {tables}values rest) {{\n"
            f"    *seen = rest.bytes[{rest - 1}]{last_bytes};\n"
            "}\n"
        )
        request = Message(
            "probe_launch",
            context=self._context,
            dimensions=1,
            size=(1, 1, 1),
            source=source,
            constant_sizes=sizes,
            value_size=rest,
        )
        yield Trial(request, _succeeds, objection)
