"""The app that the benchmark moves: it holds memory, rewrites some of it, and notes the time.

``python -m crane.bench.holder PATTERN BYTES`` prints "ready" and iterates until its stdin closes.
Then it checks every byte, and prints when each iteration ended, on the monotonic clock.
"""

import json
import select
import sys
import time
from dataclasses import dataclass

import numpy as np
import pyopencl as cl

from crane.bench.session import Session, WrongResult, expect

BLOCK = 64
SMALL_BLOCKS = 64
BLOCKS_PER_CHECK = 256
GROUP = 32  # Within the limit of every driver, so that the app fits anywhere.
HOT_BYTES = 8 << 20
LARGEST_BUFFER = 128 << 20
SCATTERED_RUNS = 128


@dataclass(frozen=True)
class Layout:
    """A buffer and its evenly spread runs, in blocks."""

    blocks: int
    length: int = 0
    runs: int = 1
    first: int = 0

    @property
    def stride(self) -> int:
        return self.blocks // self.runs


def _layouts(pattern: str, size: int) -> list[Layout]:
    def pieces(total: int) -> list[int]:
        return [min(LARGEST_BUFFER, total - at) // BLOCK for at in range(0, total, LARGEST_BUFFER)]

    hot = HOT_BYTES // BLOCK
    match pattern:
        case "idle":
            return [Layout(blocks) for blocks in pieces(size)]
        case "everything":
            return [Layout(blocks, blocks) for blocks in pieces(size)]
        case "hot":
            return [*map(Layout, pieces(size - HOT_BYTES)), Layout(hot, hot)]
        case "many":
            return [Layout(SMALL_BLOCKS, SMALL_BLOCKS)] * (size // BLOCK // SMALL_BLOCKS)
        case "many-idle":
            idle = size // BLOCK // SMALL_BLOCKS - 10
            return [Layout(SMALL_BLOCKS)] * idle + [Layout(SMALL_BLOCKS, SMALL_BLOCKS)] * 10
        case "scattered":
            # An app knows nothing of the migrator's chunks, so its runs do not line up with them.
            return [Layout(size // BLOCK, hot // SCATTERED_RUNS, SCATTERED_RUNS, first=333)]
    raise ValueError(f"no pattern is called {pattern}")


class State:
    def __init__(self, pattern: str, size: int) -> None:
        self._session = session = Session()
        layouts = _layouts(pattern, size)
        self._blocks_per_check = min(BLOCKS_PER_CHECK, layouts[0].blocks // GROUP)
        program = session.build(__file__, BLOCKS_PER_CHECK=self._blocks_per_check)
        fill, self._rewrite, self._count_right = (
            cl.Kernel(program, name) for name in ("fill", "rewrite", "count_right")
        )
        self._buffers = []
        self._rewrites = 0
        origin = np.uint32(0)
        for layout in layouts:
            buffer = session.allocate(layout.blocks * BLOCK)
            session.launch(fill, (layout.blocks,), (GROUP,), buffer, origin)
            self._buffers.append((buffer, origin, layout))
            origin += np.uint32(layout.blocks)
        self._written = [each for each in self._buffers if each[2].length]
        session.queue.finish()

    def iterate(self) -> None:
        for buffer, _, layout in self._written:
            where = np.uint32(layout.first), np.uint32(layout.stride)
            items = layout.length, layout.runs
            self._session.launch(self._rewrite, items, (GROUP, 1), buffer, *where)
        self._session.queue.finish()
        self._rewrites += 1

    def check(self) -> None:
        zero = np.zeros(1, np.uint32)
        count = self._session.upload(zero)
        for buffer, origin, layout in self._buffers:
            shape = map(np.uint32, (layout.first, layout.stride, layout.length, self._rewrites))
            items = (layout.blocks // self._blocks_per_check,)
            self._session.launch(self._count_right, items, (GROUP,), buffer, origin, *shape, count)
        blocks = sum(layout.blocks for _, _, layout in self._buffers)
        wrong = blocks - int(self._session.download(count, zero)[0])
        expect(wrong == 0, f"{wrong} blocks of {blocks}")


def main(pattern: str, size: str) -> int:
    state = State(pattern, int(size))
    state.iterate()
    moments = [time.monotonic()]
    print("ready", flush=True)
    while not select.select([sys.stdin], [], [], None if pattern == "idle" else 0)[0]:
        state.iterate()
        moments.append(time.monotonic())
    try:
        state.check()
    except WrongResult as error:
        print(error, file=sys.stderr)
        return 1
    print(json.dumps(moments))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
