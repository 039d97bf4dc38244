"""The copy loop's ends."""

from crane.apps.session import Reply
from crane.migrator.memory.copy import PIECE_SIZE, from_worker
from crane.migrator.memory.transfer import Transfer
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


def test_a_small_batch_says_nothing_of_the_time_for_a_large_one():
    transfer = Transfer(None, None, None)
    transfer._relay = lambda _, batch: {"sent": 0, "unread": [], "status": 0}
    transfer.send([(1, [0, 4096])], lambda _: None)
    assert transfer.rate_for(4096) > 0 == transfer.rate_for(32 << 20)
    transfer.send([(1, [0, PIECE_SIZE])], lambda _: None)
    assert transfer.rate_for(32 << 20) > 0
