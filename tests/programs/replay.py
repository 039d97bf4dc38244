"""replay.py FILE: carries out a JSON list of operations, and prints a digest of all that is read.

Each operation is an object whose "op" names a method of Replay, and whose other members are that
method's arguments. Objects are known by name. tests/sequences.py generates such lists.
"""

import hashlib
import json
import mmap
import sys
from pathlib import Path

import numpy as np
import pyopencl as cl
from check import first_device, noise, stop

# Every kernel takes what it writes, what it reads, and a salt.
SOURCE = """
uint stir(uint word, uint salt) { return (word ^ word >> 15) * 0x2c1b3c6du + salt; }

int2 pixel_at(int i, int width) { return (int2)(i % width, i / width); }

kernel void combine(global uint *to, global const uint *from, uint salt) {
    size_t i = get_global_id(0);
    to[i] = stir(to[i], salt) + (from ? from[i] : 0);
}

kernel void paint(write_only image2d_t to, global const uint *from, uint salt) {
    int i = get_global_id(0);
    uint4 pixel = convert_uint4(as_uchar4(stir(from[i], salt)));
    write_imageui(to, pixel_at(i, get_image_width(to)), pixel);
}

kernel void sample(global uint *to, read_only image2d_t from, uint salt) {
    int i = get_global_id(0);
    uint4 pixel = read_imageui(from, pixel_at(i, get_image_width(from)));
    to[i] = stir(to[i], salt) + as_uint(convert_uchar4(pixel));
}
"""
RGBA8 = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.UNSIGNED_INT8)
PIXEL = 4


def show(name, data):
    print(name, hashlib.sha256(data.tobytes()).hexdigest()[:16])


class Replay:
    """The live objects, by name, and the operations on them."""

    def __init__(self):
        self.device = first_device()
        self.context = cl.Context([self.device])
        self.program = cl.Program(self.context, SOURCE).build()
        self.objects = {}
        # The host memory of reads that have not been waited for, by the id of their event.
        self.reads = {}
        self.sources = []

    def run(self, op, **arguments):
        """Commands, which are the operations with a queue, leave an event behind."""
        if "queue" not in arguments:
            getattr(self, op)(**arguments)
            return
        queue, event = self.objects[arguments.pop("queue")], arguments.pop("event")
        wait_for = [self.objects[name] for name in arguments.pop("after")]
        self.objects[event] = getattr(self, op)(queue, **arguments, wait_for=wait_for)

    def create_queue(self, name, out_of_order):
        # An in-order queue gives the same results, since it only adds order.
        wanted = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE if out_of_order else 0
        self.objects[name] = cl.CommandQueue(
            self.context, properties=wanted & self.device.queue_properties
        )

    def create_buffer(self, name, size, seed, flags):
        bits = sum(getattr(cl.mem_flags, flag) for flag in flags)
        # Page-aligned, or Intel's runtime would refuse sub-buffers of a USE_HOST_PTR buffer.
        host = np.frombuffer(mmap.mmap(-1, size), np.uint8)
        host[:] = noise(size, seed)
        self.objects[name] = cl.Buffer(self.context, bits, hostbuf=host)
        # Only the driver knows when it has finished with the memory behind USE_HOST_PTR.
        self.objects[f"{name} host"] = host

    def create_svm(self, name, size, seed):
        array = cl.csvm_empty(self.context, size, np.uint8)
        self.objects[name] = cl.SVM(array)
        cl.enqueue_copy(cl.CommandQueue(self.context), self.objects[name], noise(size, seed))

    def part(self, name, offset, size):
        return cl.SVM(self.objects[name].mem[offset : offset + size])

    def create_sub_buffer(self, name, parent, offset, size):
        self.objects[name] = self.objects[parent].get_sub_region(offset, size)

    def create_image(self, name, width, height, seed):
        pixels = noise(width * height * PIXEL, seed)
        self.objects[name] = cl.create_image(
            self.context, cl.mem_flags.COPY_HOST_PTR, RGBA8, (width, height), hostbuf=pixels
        )

    def create_kernel(self, name, function):
        self.objects[name] = cl.Kernel(self.program, function)

    def create_user_event(self, name):
        self.objects[name] = cl.UserEvent(self.context)

    def release(self, name):
        del self.objects[name]

    def set_arg(self, kernel, index, value):
        """A string names an object, a number is a uint, and null is a null buffer."""
        if isinstance(value, int):
            self.objects[kernel].set_arg(index, np.uint32(value))
        else:
            self.objects[kernel].set_arg(index, value and self.objects[value])

    def set_user_event(self, name):
        self.objects[name].set_status(cl.command_execution_status.COMPLETE)

    def flush(self, name):
        self.objects[name].flush()

    def finish(self, name):
        self.objects[name].finish()

    def wait(self, events):
        cl.wait_for_events([self.objects[name] for name in events])
        for name in events:
            if (host := self.reads.pop(id(self.objects[name]), None)) is not None:
                show(name, host)

    def stop(self):
        stop("replay")

    def write(self, queue, target, size, seed, blocking, wait_for, **where):
        """`where` holds pyopencl's own keywords: an offset, a rectangle or a region of an image."""
        source = noise(size, seed)
        return cl.enqueue_copy(
            queue, self.objects[target], source, is_blocking=blocking, wait_for=wait_for, **where
        )

    def read(self, queue, source, size, blocking, wait_for, **where):
        # Starting from noise shows whether the gaps in a rectangle were left alone.
        host = noise(size, 0)
        event = cl.enqueue_copy(
            queue, host, self.objects[source], is_blocking=blocking, wait_for=wait_for, **where
        )
        if blocking:
            show(source, host)
        else:
            self.reads[id(event)] = host
        return event

    def write_svm(self, queue, name, offset, size, seed, blocking, wait_for):
        self.sources.append(source := noise(size, seed))
        target = self.part(name, offset, size)
        return cl.enqueue_copy(queue, target, source, is_blocking=blocking, wait_for=wait_for)

    def read_svm(self, queue, name, offset, size, blocking, wait_for):
        self.objects["part"] = self.part(name, offset, size)
        self.sources.append(event := self.read(queue, "part", size, blocking, wait_for))
        return event

    def copy_svm(self, queue, name, offset, size, source, wait_for):
        parts = self.part(name, offset, size), self.part(source, 0, size)
        return cl.enqueue_copy(queue, *parts, is_blocking=False, wait_for=wait_for)

    def fill_svm(self, queue, name, offset, size, seed, wait_for):
        target = self.part(name, offset, size)
        return cl.enqueue_svm_memfill(queue, target, noise(4, seed), wait_for=wait_for)

    def copy(self, queue, target, source, wait_for, **where):
        return cl.enqueue_copy(
            queue, self.objects[target], self.objects[source], wait_for=wait_for, **where
        )

    def fill(self, queue, target, pattern_size, seed, offset, size, wait_for):
        pattern = noise(pattern_size, seed)
        return cl.enqueue_fill_buffer(
            queue, self.objects[target], pattern, offset, size, wait_for=wait_for
        )

    def fill_image(self, queue, target, seed, origin, region, wait_for):
        colour = noise(PIXEL, seed).astype(np.uint32)
        return cl.enqueue_fill_image(
            queue, self.objects[target], colour, origin, region, wait_for=wait_for
        )

    def map(self, queue, name, target, offset, size, flags, blocking, wait_for):
        bits = sum(getattr(cl.map_flags, flag) for flag in flags)
        if isinstance(self.objects[target], cl.SVM):
            part = self.part(target, offset, size)
            self.objects[name], self.objects[f"{name} part"] = part.mem, part
            return cl._cl._enqueue_svm_map(queue, blocking, bits, part, wait_for)
        self.objects[name], event = cl.enqueue_map_buffer(
            queue,
            self.objects[target],
            bits,
            offset,
            size,
            np.uint8,
            wait_for=wait_for,
            is_blocking=blocking,
        )
        return event

    def show_mapping(self, name):
        show(name, self.objects[name])

    def write_mapping(self, name, size, seed):
        self.objects[name][:size] = noise(size, seed)

    def unmap(self, queue, name, wait_for):
        if (part := self.objects.pop(f"{name} part", None)) is not None:
            del self.objects[name]
            return cl._cl._enqueue_svm_unmap(queue, part, wait_for)
        return self.objects.pop(name).base.release(queue, wait_for)

    def launch(self, queue, kernel, offset, items, wait_for):
        return cl.enqueue_nd_range_kernel(
            queue, self.objects[kernel], (items,), None, (offset,), wait_for
        )

    def marker(self, queue, wait_for):
        return cl.enqueue_marker(queue, wait_for)

    def barrier(self, queue, wait_for):
        return cl.enqueue_barrier(queue, wait_for)


def main(path):
    replay = Replay()
    for operation in json.loads(Path(path).read_text()):
        replay.run(**operation)
    print("ok")


if __name__ == "__main__":
    main(*sys.argv[1:])
