"""Whether a device can take a launch that another has taken, or has been said to take."""

from collections.abc import Callable, Iterator
from math import prod
from typing import Any, NamedTuple

from crane.apps.capabilities import Device, answer_key, query_code
from crane.apps.session import Reply
from crane.base.errors import printable
from crane.base.units import format_size
from crane.migrator.compat.compiler import spare_id
from crane.migrator.compat.limits import widest_work_group
from crane.wire.codec import Message, member, member_name, unpack_words

_WORK_GROUP_SIZE, _COMPILE_WORK_GROUP_SIZE, _LOCAL_MEM_SIZE = 0x11B0, 0x11B1, 0x11B2
_ACCESS_QUALIFIER, _TYPE_NAME = 0x1197, 0x1198
_IMAGE_2D = 0x10F1
_IMAGE_TYPES = {b"image3d_t": 0x10F2, b"image2d_array_t": 0x10F3, b"image1d_t": 0x10F4}
_RGBA_FLOAT = {"order": 0x10B5, "data_type": 0x10DE, "pixel_size": 16}
_NEAREST_TEXEL = {"addressing": 0x1130, "filter": 0x1140}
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
    rejection: str


class Excess(NamedTuple):
    """A launch beyond what the destination reports, for a disposable process to put to it.

    How many work-items fit depends on the kernel, so only the app's own will do.
    """

    function: int
    requests: list[Message]
    """They set stand-ins as its arguments. The reply to the last is the verdict."""
    rejection: str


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
        self._required = unpack_words(answers.get(_COMPILE_WORK_GROUP_SIZE, bytes(24)))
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

    def rejections(self, usage: Message) -> Iterator[str]:
        # Whatever the app was told, a kernel that requires a size runs in no other.
        settled = 0 < prod(self._required) <= widest_work_group(self.device)
        if usage.promised > (allowed := self._number(_WORK_GROUP_SIZE)) and not settled:
            yield (
                f"the app was told that {self._name} may run in work-groups of {usage.promised}, "
                f"and this device allows {allowed}."
            )
        if usage.dimensions:
            yield from self._check_work_group(usage)
            yield from self._check_local_memory(usage)
            yield from self._check_images()

    def _group(self, usage: Message) -> tuple[int, ...]:
        return tuple(usage.local) if usage.has_local else self._required

    def _too_large(self, group: tuple[int, ...]) -> str:
        return (
            f"{self._name} runs in work-groups of {prod(group)}, and this device allows "
            f"{self._number(_WORK_GROUP_SIZE)}."
        )

    def _check_work_group(self, usage: Message) -> Iterator[str]:
        group = self._group(usage)
        if prod(group) > widest_work_group(self.device):
            yield self._too_large(group)
        for local, limit in zip(
            group, self.device.sizes("DEVICE_MAX_WORK_ITEM_SIZES"), strict=False
        ):
            if local > limit:
                yield (
                    f"{self._name} runs in work-groups {local} wide, and this device allows "
                    f"{limit}."
                )

    def excess(self, usage: Message) -> Excess | None:
        if not usage.dimensions:
            return None
        group = self._group(usage)
        uneven = any(local and size % local for size, local in zip(usage.size, group, strict=True))
        if prod(group) > self._number(_WORK_GROUP_SIZE):
            rejection = self._too_large(group)
        elif uneven and not self.device.number("DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT"):
            rejection = f"{self._name} runs in uneven work-groups, which this device lacks."
        else:
            return None
        requests = [each for i in range(self._arguments) for each in self._stand_in(usage, i)]
        fields = {
            name: getattr(usage, name) for name in ("dimensions", "has_local", "size", "local")
        }
        launch = Message("check_launch", function=self._id, **fields)
        return Excess(self._id, [*requests, launch], rejection)

    def _stand_in(self, usage: Message, index: int) -> Iterator[Message]:
        """Sets an argument to something of the right kind: a null pointer, zeros, a tiny image."""
        kind = member_name("argument", self._number(query_code("ARGUMENT_KIND"), index))
        size, id = self.device.number("DEVICE_ADDRESS_BITS") // 8, 0
        made: dict[str, Any] = {"id": spare_id(), "context": self._context}
        if any(usage.argument_sizes[index : index + 1]):
            kind, size = "value", usage.argument_sizes[index]
        elif kind == "local":
            size = max(usage.local_memory // len(self._parameters("local")), 1)
        elif kind == "sampler":
            id = made["id"]
            yield Message("create_sampler", **made, **_NEAREST_TEXEL)
        elif kind == "image":
            kind, id = "memory", made["id"]
            name = self._answers.get(answer_key(_TYPE_NAME, index), b"").rstrip(b"\0")
            type = _IMAGE_TYPES.get(name, _IMAGE_2D)
            extent = (1, 1, 2 if name == b"image3d_t" else 1)
            yield Message("create_image", type=type, extent=extent, **made, **_RGBA_FLOAT)
        yield self._set_argument(index, kind, size, id)

    def _set_argument(self, index: int, kind: str, size: int, id: int = 0) -> Message:
        words = (size << 8 | member("argument", kind), id)
        values = bytes(size if kind == "value" else 0)
        return Message(
            "check_argument", function=self._id, index=index, argument=words, values=values
        )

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
                yield Trial(
                    self._set_argument(index, "value", size),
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
        if not (rejection := next(self._exceeded(needs), None)):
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
        yield Trial(request, _succeeds, rejection)
