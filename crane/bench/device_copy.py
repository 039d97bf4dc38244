"""`python -m crane.bench.device_copy BYTES` prints how long a copy into new buffers takes."""

import sys
import time

import numpy as np
import pyopencl as cl

from crane.bench.holder import LARGEST_BUFFER
from crane.bench.session import Session


def main(size: int) -> None:
    session = Session()
    sizes = [min(LARGEST_BUFFER, size - at) for at in range(0, size, LARGEST_BUFFER)]
    originals = [session.upload(np.ones(each, np.uint8)) for each in sizes]
    session.queue.finish()
    started = time.perf_counter()
    copies = [session.allocate(each) for each in sizes]
    for copy, original in zip(copies, originals, strict=True):
        cl.enqueue_copy(session.queue, copy, original)
    session.queue.finish()
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main(int(sys.argv[1]))
