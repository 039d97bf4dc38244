"""The copy loop's ends."""

from crane.apps.session import Reply
from crane.migrator.memory.copy import from_worker
from crane.proxy.embedded import EmbeddedExecutor

FREED = 2


class Memory(EmbeddedExecutor):
    """Each allocation is full of its own id."""

    def __init__(self):
        pass

    def call(self, message, bulk=None):
        if message.memory != FREED:
            bulk[:] = bytes([message.memory]) * len(bulk)
        return Reply(-38 * (message.memory == FREED), 0, b"", {})


def test_reading_ahead_past_a_freed_allocation_leaves_the_last_extent_whole():
    unread = []
    pieces = [(memory, [0, 4]) for memory in (1, FREED, 3)]
    first, second = from_worker(Memory(), pieces, lambda memory, _: unread.append(memory))
    assert (bytes(first.data), bytes(second.data), unread) == (b"\1" * 4, b"\3" * 4, [FREED])
