"""An app that shares its device: `python -m crane.bench.sharer SIZE`. It prints "ready".

Each line of stdin is a number of steps to take. It then prints the seconds that they took. With
"busy", it takes steps until the next line. At the end of stdin it checks its memory.
"""

import select
import sys
import time

import numpy as np
import pyopencl as cl

from crane.bench.session import Session, expect

BUFFER_SIZE = 16 << 20
ROUNDS = 32
QUEUE_DEPTH = 16
_SOURCE = """
kernel void advance(global uint *words, uint rounds) {
    uint word = words[get_global_id(0)];
    for (uint i = 0; i < rounds; i++)
        word = word * 2654435761u + 1;
    words[get_global_id(0)] = word;
}
"""


class Sharer:
    """A step is one kernel on one of its buffers, by turns."""

    def __init__(self, size: int) -> None:
        self._session = session = Session()
        program = cl.Program(session.context, _SOURCE)
        program.build()
        self._kernel = cl.Kernel(program, "advance")
        self._start = session.random_words(BUFFER_SIZE // 4)
        self._buffers = [session.upload(self._start) for _ in range(max(size // BUFFER_SIZE, 1))]
        self._steps = 0

    def step(self, count: int) -> None:
        for _ in range(count):
            buffer = self._buffers[self._steps % len(self._buffers)]
            self._session.launch(self._kernel, self._start.shape, None, buffer, np.uint32(ROUNDS))
            self._steps += 1
            if self._steps % QUEUE_DEPTH == 0:
                self._session.queue.finish()
        self._session.queue.finish()

    def touch(self) -> None:
        cl.enqueue_fill_buffer(
            self._session.queue, self._session.allocate(4), np.zeros(1, np.uint32), 0, 4
        )
        self._session.queue.finish()

    def write_anew(self) -> None:
        """What a return from swap cannot beat."""
        for each in [self._session.allocate(BUFFER_SIZE) for _ in self._buffers]:
            cl.enqueue_copy(self._session.queue, each, self._start)

    def check(self) -> None:
        for index, buffer in enumerate(self._buffers):
            factor, addend = 1, 0
            for _ in range(ROUNDS * len(range(index, self._steps, len(self._buffers)))):
                factor, addend = factor * 2654435761 % 2**32, (addend * 2654435761 + 1) % 2**32
            expected = self._start * np.uint32(factor) + np.uint32(addend)
            expect(np.array_equal(self._session.download(buffer, expected), expected), "a buffer")


def main() -> None:
    sharer = Sharer(int(sys.argv[1]))
    sharer.step(1)
    sharer.touch()
    print("ready", flush=True)
    with open(0, "rb", buffering=0) as orders:
        while order := orders.readline().decode().strip():
            began = time.perf_counter()
            while order == "busy" and not select.select([orders], [], [], 0)[0]:
                sharer.step(QUEUE_DEPTH)
            if order.isdecimal():
                sharer.step(int(order))
            elif order != "busy":
                {"touch": sharer.touch, "write": sharer.write_anew}[order]()
            print(time.perf_counter() - began, flush=True)
    sharer.check()


if __name__ == "__main__":
    main()
