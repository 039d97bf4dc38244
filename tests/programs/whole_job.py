"""whole_job.c on pyopencl, with the same input and output."""

import os
import sys
import threading
import time

import numpy as np
import pyopencl as cl
from check import first_device, noise

SOURCE = "kernel void next(global uint *data, uint salt) { data[get_global_id(0)] *= salt; }"

context = cl.Context([first_device()])
program = cl.Program(context, SOURCE).build()
over = threading.Event()


def expect(found, model):
    if not np.array_equal(found, model):
        print("FAIL the memory differs from its model", file=sys.stderr, flush=True)
        os._exit(100)


class Lane(threading.Thread):
    def __init__(self, size):
        super().__init__()
        self.queue, self.kernel = cl.CommandQueue(context), cl.Kernel(program, "next")
        self.model = noise(size, seed=1).view(np.uint32)
        self.buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=self.model)
        self.rounds = 0

    def step(self):
        salt, found = np.uint32(2 * self.rounds + 3), np.empty_like(self.model)
        self.kernel(self.queue, self.model.shape, None, self.buffer, salt)
        self.model *= salt
        cl.enqueue_copy(self.queue, found, self.buffer)
        expect(found, self.model)
        self.rounds += 1

    def run(self):
        while not over.wait(0.005):
            self.step()


def main():
    mapped, lanes = Lane(1 << 20), [Lane(16 << 10), Lane(16 << 10)]
    flags = cl.map_flags.READ | cl.map_flags.WRITE
    window, _ = cl.enqueue_map_buffer(mapped.queue, mapped.buffer, flags, 0, 1 << 18, np.uint32)
    for lane in lanes:
        lane.start()
    print("ready", flush=True)

    lines = 0
    while os.read(0, 1):
        window[lines] = mapped.model[lines] = lines
        for lane in lanes:
            due = lane.rounds + 2
            while lane.rounds < due:
                time.sleep(0.001)
        expect(window, mapped.model)
        lines += 1
        print("sound", lines, flush=True)
    over.set()
    for lane in lanes:
        lane.join()
    window.base.release(mapped.queue)
    mapped.step()
    print("ok")
    return lines


sys.exit(main())
