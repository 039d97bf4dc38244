"""Random sequences of OpenCL operations, for programs/replay.py.

Every sequence is valid and has one possible outcome, because of three rules:

- A command follows the last one that used the same root allocation, so nothing races.
- The host sets the user events that a command hangs on before it waits, so nothing deadlocks.
- Nothing is released while a user event is unset, which OpenCL leaves undefined.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from hypothesis import strategies as st

T = TypeVar("T")
Operation = dict[str, Any]

WORD = 4
PAGE = 4096  # a multiple of every device's sub-buffer alignment
BUFFER_FLAGS = [["COPY_HOST_PTR"], ["COPY_HOST_PTR", "ALLOC_HOST_PTR"], ["USE_HOST_PTR"]]
MAP_FLAGS = [["READ"], ["WRITE"], ["READ", "WRITE"], ["WRITE_INVALIDATE_REGION"]]


@dataclass(eq=False)
class Queue:
    name: str
    out_of_order: bool
    # The user events that it may hang on. It counts as in-order here, as on some devices it is.
    gates: set[str] = field(default_factory=set)
    flushed: bool = True


@dataclass(eq=False)
class Event:
    name: str
    queue: Queue | None
    gates: set[str]


@dataclass(eq=False)
class Root:
    last_use: Event | None = None
    mapped: bool = False


@dataclass(eq=False)
class Memory:
    name: str
    size: int
    root: Root = field(default_factory=Root)
    shape: tuple[int, int] | None = None  # only for images
    is_sub_buffer: bool = False
    is_svm: bool = False


@dataclass(eq=False)
class Kernel:
    name: str
    function: str
    arguments: dict[int, Memory | int | None] = field(default_factory=dict)


@dataclass(eq=False)
class Mapping:
    name: str
    buffer: Memory
    size: int
    flags: list[str]
    event: Event


class Builder:
    """Follows the state of the app while it draws operations that are valid in that state."""

    def __init__(self, draw: st.DrawFn) -> None:
        self.draw = draw
        self.operations: list[Operation] = []
        self.serial = itertools.count()
        self.queues: list[Queue] = []
        self.memories: list[Memory] = []
        self.kernels: list[Kernel] = []
        self.events: list[Event] = []
        self.mappings: list[Mapping] = []
        self.unset: set[str] = set()

    # Drawing

    def number(self, low: int, high: int) -> int:
        return self.draw(st.integers(low, high))

    def flip(self) -> bool:
        return self.draw(st.booleans())

    def pick(self, choices: Sequence[T]) -> T:
        return choices[self.number(0, len(choices) - 1)]

    def span(self, length: int) -> tuple[int, int]:
        """The start and the size of a part of `length` that is not empty."""
        start = self.number(0, length - 1)
        return start, length - start - self.number(0, length - start - 1)

    def rectangle(self, image: Memory) -> tuple[list[int], list[int]]:
        assert image.shape
        (x, width), (y, height) = map(self.span, image.shape)
        return [x, y], [width, height]

    def memory(
        self, *, image: bool = False, svm: bool = False, apart_from: Memory | None = None
    ) -> Memory:
        """An object that commands may use now. One is made if there is none."""
        usable = [
            memory
            for memory in self.memories
            if (bool(memory.shape), memory.is_svm) == (image, svm)
            and not memory.root.mapped
            and not (apart_from and memory.root is apart_from.root)
        ]
        if usable:
            return self.pick(usable)
        return self.create_image() if image else self.create_svm() if svm else self.create_buffer()

    # The rules

    def emit(self, op: str, **arguments: Any) -> None:
        self.operations.append({"op": op, **arguments})

    def new_name(self, kind: str) -> str:
        return f"{kind}{next(self.serial)}"

    def seed(self) -> int:
        """No two are alike, so data that ends up in the wrong place shows."""
        return next(self.serial) + 1

    def flush_others(self, queue: Queue | None = None) -> None:
        for other in self.queues:
            if other is not queue and not other.flushed:
                self.emit("flush", name=other.name)
                other.flushed = True

    def open_gates(self, gates: Iterable[str]) -> None:
        for gate in sorted(self.unset.intersection(gates)):
            self.emit("set_user_event", name=gate)
            self.unset.remove(gate)

    def wait_for(self, events: Sequence[Event]) -> None:
        self.open_gates(gate for event in events for gate in event.gates)
        self.emit("wait", events=[event.name for event in events])

    def command(self, op: str, uses: Sequence[Memory], **arguments: Any) -> Event:
        queue = self.pick(self.queues)
        after = [
            last
            for memory in uses
            if (last := memory.root.last_use) and (last.queue is not queue or queue.out_of_order)
        ]
        if self.events and self.flip():
            after.append(self.pick(self.events))
        if self.unset and self.flip():
            gate = self.pick(sorted(self.unset))
            after.append(Event(gate, None, {gate}))
        if any(event.queue is not queue for event in after):
            self.flush_others(queue)

        queue.gates.update(*(event.gates for event in after))
        queue.flushed = False
        if arguments.get("blocking"):
            self.open_gates(queue.gates)
        event = Event(self.new_name("event"), queue, set(queue.gates))
        names = sorted({waited.name for waited in after})
        self.emit(op, queue=queue.name, event=event.name, after=names, **arguments)
        self.events.append(event)
        for memory in uses:
            memory.root.last_use = event
        return event

    # Objects

    def create_queue(self) -> None:
        queue = Queue(self.new_name("queue"), out_of_order=self.flip())
        self.emit("create_queue", name=queue.name, out_of_order=queue.out_of_order)
        self.queues.append(queue)

    def create_buffer(self) -> Memory:
        size = self.pick([1, 3, 40]) * PAGE + WORD * self.number(0, 100)
        buffer, flags = Memory(self.new_name("buffer"), size), self.pick(BUFFER_FLAGS)
        self.emit("create_buffer", name=buffer.name, size=size, seed=self.seed(), flags=flags)
        self.memories.append(buffer)
        return buffer

    def create_svm(self) -> Memory:
        size = self.pick([1, 3, 40]) * PAGE + WORD * self.number(0, 100)
        svm = Memory(self.new_name("svm"), size, is_svm=True)
        self.emit("create_svm", name=svm.name, size=size, seed=self.seed())
        self.memories.append(svm)
        return svm

    def create_sub_buffer(self) -> None:
        parent = self.memory()
        if parent.is_sub_buffer:
            return
        offset = PAGE * self.number(0, parent.size // PAGE - 1)
        size = WORD * self.number(PAGE // WORD, (parent.size - offset) // WORD)
        view = Memory(self.new_name("view"), size, parent.root, is_sub_buffer=True)
        self.emit("create_sub_buffer", name=view.name, parent=parent.name, offset=offset, size=size)
        self.memories.append(view)

    def create_image(self) -> Memory:
        # Small enough that any buffer can hold all its pixels.
        width, height = self.number(1, 40), self.number(1, 25)
        image = Memory(self.new_name("image"), width * height * WORD, shape=(width, height))
        self.emit("create_image", name=image.name, width=width, height=height, seed=self.seed())
        self.memories.append(image)
        return image

    def create_kernel(self) -> None:
        kernel = Kernel(self.new_name("kernel"), self.pick(["combine", "paint", "sample"]))
        self.emit("create_kernel", name=kernel.name, function=kernel.function)
        self.kernels.append(kernel)

    def create_user_event(self) -> None:
        name = self.new_name("gate")
        self.emit("create_user_event", name=name)
        self.unset.add(name)
        self.events.append(Event(name, None, {name}))

    def release(self) -> None:
        in_use = [memory.root.last_use for memory in self.memories]
        in_use += [mapping.event for mapping in self.mappings]
        candidates: list[tuple[list[Any], Any]] = [
            *((self.memories, memory) for memory in self.memories if not memory.root.mapped),
            *((self.kernels, kernel) for kernel in self.kernels),
            *((self.queues, queue) for queue in self.queues[1:]),
            *((self.events, event) for event in self.events[:3] if event not in in_use),
        ]
        if not candidates:
            return
        owner, victim = self.pick(candidates)
        self.open_gates(self.unset)
        self.flush_others()
        if isinstance(victim, Event):
            self.wait_for([victim])
        # No driver keeps SVM for the commands that use it.
        if isinstance(victim, Memory) and victim.is_svm and victim.root.last_use:
            self.wait_for([victim.root.last_use])
        owner.remove(victim)
        self.emit("release", name=victim.name)

    # Commands

    def transfer(self, memory: Memory, size: int, offset: int | None = None, **where: Any) -> None:
        where.update(size=size, blocking=self.flip())
        if self.flip():
            start = {} if offset is None else {"dst_offset": offset}
            self.command("write", [memory], target=memory.name, seed=self.seed(), **start, **where)
        else:
            start = {} if offset is None else {"src_offset": offset}
            self.command("read", [memory], source=memory.name, **start, **where)

    def transfer_range(self) -> None:
        buffer = self.memory()
        offset, size = self.span(buffer.size)
        self.transfer(buffer, size, offset)

    def transfer_rect(self) -> None:
        buffer, pitch = self.memory(), self.number(1, 200)
        (x, width), (y, height) = self.span(pitch), self.span(buffer.size // pitch)
        host_x, host_pitch = self.number(0, 5), width + self.number(5, 9)
        self.transfer(
            buffer,
            host_pitch * (height + 1),
            buffer_origin=[x, y],
            host_origin=[host_x, 1],
            region=[width, height],
            buffer_pitches=[pitch],
            host_pitches=[host_pitch],
        )

    def transfer_pixels(self) -> None:
        image = self.memory(image=True)
        origin, region = self.rectangle(image)
        pitch = (region[0] + self.number(0, 3)) * WORD
        self.transfer(image, pitch * region[1], origin=origin, region=region, pitches=[pitch])

    def copy(self, target: Memory, source: Memory, **where: Any) -> None:
        self.command("copy", [target, source], target=target.name, source=source.name, **where)

    def copy_range(self) -> None:
        target = self.memory()
        source = self.memory(apart_from=target)
        start, size = self.span(min(target.size, source.size))
        offset = self.number(0, source.size - size)
        self.copy(target, source, dst_offset=start, src_offset=offset, byte_count=size)

    def copy_pixels(self) -> None:
        image, buffer = self.memory(image=True), self.memory()
        if buffer.is_sub_buffer:
            return  # PoCL 3.1 crashes on copies between images and sub-buffers.
        origin, region = self.rectangle(image)
        offset = WORD * self.number(0, (buffer.size - image.size) // WORD)
        target, source = (image, buffer) if self.flip() else (buffer, image)
        self.copy(target, source, offset=offset, origin=origin, region=region)

    def fill(self) -> None:
        buffer, unit = self.memory(), self.pick([1, 4, 16, 128])
        start, count = self.span(buffer.size // unit)
        where = {"pattern_size": unit, "offset": start * unit, "size": count * unit}
        self.command("fill", [buffer], target=buffer.name, seed=self.seed(), **where)

    def use_svm(self) -> None:
        svm, how = self.memory(svm=True), self.pick(["read", "write", "copy", "fill"])
        other = self.memory(svm=True, apart_from=svm) if how == "copy" else svm
        start, count = self.span(min(svm.size, other.size) // WORD)
        where = {"name": svm.name, "offset": start * WORD, "size": count * WORD}
        more = {
            "read": {"blocking": self.flip()},
            "write": {"blocking": self.flip(), "seed": self.seed()},
            "copy": {"source": other.name},
            "fill": {"seed": self.seed()},
        }
        self.command(f"{how}_svm", [svm, other], **where, **more[how])

    def fill_image(self) -> None:
        image = self.memory(image=True)
        origin, region = self.rectangle(image)
        self.command(
            "fill_image", [image], target=image.name, seed=self.seed(), origin=origin, region=region
        )

    def map(self) -> None:
        buffer = self.memory(svm=self.flip())
        name, flags = self.new_name("mapping"), self.pick(MAP_FLAGS)
        offset, size = self.span(buffer.size)
        how = {"offset": offset, "size": size, "flags": flags, "blocking": self.flip()}
        event = self.command("map", [buffer], name=name, target=buffer.name, **how)
        buffer.root.mapped = True
        self.mappings.append(Mapping(name, buffer, size, flags, event))

    def unmap(self) -> None:
        if not self.mappings:
            return
        mapping = self.pick(self.mappings)
        self.wait_for([mapping.event])
        if mapping.flags == ["WRITE_INVALIDATE_REGION"]:
            self.emit("write_mapping", name=mapping.name, size=mapping.size, seed=self.seed())
        else:
            self.emit("show_mapping", name=mapping.name)
        if "WRITE" in mapping.flags:
            size = self.number(1, mapping.size)
            self.emit("write_mapping", name=mapping.name, size=size, seed=self.seed())
        self.command("unmap", [mapping.buffer], name=mapping.name)
        mapping.buffer.root.mapped = False
        self.mappings.remove(mapping)

    def launch(self) -> None:
        if not self.kernels:
            self.create_kernel()
        kernel = self.pick(self.kernels)
        is_image = kernel.function == "paint"
        target = self.memory(image=is_image, svm=not is_image and self.flip())
        uses = [target]
        if kernel.function != "combine" or self.flip():
            uses.append(self.memory(image=kernel.function == "sample", apart_from=target))

        # Only what differs is set, so that launches rely on arguments from before a move.
        values = [target, uses[1] if uses[1:] else None, self.number(1, 3)]
        for index, value in enumerate(values):
            if index not in kernel.arguments or kernel.arguments[index] != value:
                kernel.arguments[index] = value
                encoded = value.name if isinstance(value, Memory) else value
                self.emit("set_arg", kernel=kernel.name, index=index, value=encoded)

        # Few sizes, because some drivers compile the kernel again for each.
        words = min(memory.size for memory in uses) // WORD
        items = self.pick([size for size in (1024, 16, 1) if size <= words])
        offset = self.number(0, words - items)
        self.command("launch", uses, kernel=kernel.name, offset=offset, items=items)

    def synchronise(self) -> None:
        self.command(self.pick(["marker", "barrier"]), [])

    # The host

    def set_user_event(self) -> None:
        if self.unset:
            self.open_gates([self.pick(sorted(self.unset))])

    def wait(self) -> None:
        if self.events:
            self.wait_for([self.pick(self.events)])

    def finish(self) -> None:
        queue = self.pick(self.queues)
        self.open_gates(queue.gates)
        self.emit("finish", name=queue.name)

    def stop(self) -> None:
        self.emit("stop")

    def conclude(self) -> None:
        """Makes everything that is left show in the output."""
        while self.mappings:
            self.unmap()
        for memory in self.memories:
            where = {"origin": [0, 0], "region": list(memory.shape)} if memory.shape else {}
            how = {"size": memory.size, "blocking": False}
            if memory.is_svm:
                self.command("read_svm", [memory], name=memory.name, offset=0, **how)
            else:
                self.command("read", [memory], source=memory.name, **how, **where)
        if self.events:
            self.wait_for(self.events)


# An entry is repeated to make it likelier. Hypothesis shrinks towards the first.
STEPS = [
    *[Builder.launch] * 5,
    *[Builder.stop, Builder.create_user_event, Builder.transfer_range, Builder.release] * 2,
    Builder.create_queue,
    Builder.create_buffer,
    Builder.create_sub_buffer,
    Builder.create_image,
    Builder.create_kernel,
    Builder.transfer_rect,
    Builder.transfer_pixels,
    Builder.copy_range,
    Builder.copy_pixels,
    Builder.fill,
    Builder.fill_image,
    Builder.use_svm,
    Builder.map,
    Builder.unmap,
    Builder.synchronise,
    Builder.set_user_event,
    Builder.wait,
    Builder.finish,
]


@st.composite
def sequences(draw: st.DrawFn, min_steps: int = 10, max_steps: int = 60) -> list[Operation]:
    """Lists of operations, ready for json.dumps(), each with at least one stop."""
    builder = Builder(draw)
    builder.create_queue()
    for step in draw(st.lists(st.sampled_from(STEPS), min_size=min_steps, max_size=max_steps)):
        step(builder)
    builder.stop()
    builder.conclude()
    return builder.operations
