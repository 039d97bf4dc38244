"""A migrator's copy of the shim's records: the messages that would make the app's objects again."""

from typing import NamedTuple

from crane.apps.control import Control
from crane.wire.codec import Message, unpack_words


def allocation_size(record: Message) -> int:
    """Zero for all but a root allocation. An image counts as its packed pixels."""
    if record.op == "create_buffer":
        return int(record.size)
    if record.op == "create_image" and not record.parent:
        width, height, depth = record.extent
        return int(width * height * depth * record.pixel_size)
    return 0


class Changes(NamedTuple):
    made: list[Message]
    """Oldest first, so each comes after whatever it depends on."""
    freed: list[int]


_PROGRAMS = ("create_context", "build", "create_function")
_REPLAYED = ("create_buffer", "create_sub_buffer", "create_image", "create_queue", "create_sampler")


class Records:
    def __init__(self, control: Control, last_id: int | None = None) -> None:
        """With a restore point's `last_id`, they are what a replay from there needs: the objects
        of that time, and all programs since. Some of those the app may have freed."""
        self.control, self.last_id = control, last_id
        self._serial = 0
        self._taken: set[int] = set()
        self.live: dict[int, Message] = {}

    def refresh(self) -> None:
        request = Message("records", after=self._serial, retired=int(self.last_id is not None))
        reply, made = self.control.call(request)
        self._serial = reply.value
        self.live.update((record.id, record) for record in made)
        # A record may have been retired before `last_id` was set, and so never have been sent.
        if len(self.live) != len(reply.text) // 8 or self.last_id is not None:
            self.live = {id: self.live[id] for id in unpack_words(reply.text) if id in self.live}

    def retired(self) -> set[int]:
        """Those that the app has freed."""
        reply, _ = self.control.call(Message("records", after=(1 << 64) - 1))
        return self.live.keys() - unpack_words(reply.text)

    def _needed(self) -> dict[int, Message]:
        if (last := self.last_id) is None:
            return self.live
        return {id: r for id, r in self.live.items() if id <= last or r.op not in _REPLAYED}

    def changes(self) -> Changes:
        """Since they were last taken."""
        needed = self._needed()
        made = [record for id, record in needed.items() if id not in self._taken]
        return Changes(made, sorted(self._taken - needed.keys(), reverse=True))

    def take_changes(self) -> Changes:
        self.take(changes := self.changes())
        return changes

    def take(self, changes: Changes) -> None:
        self._taken.difference_update(changes.freed)
        self._taken.update(record.id for record in changes.made)

    def everything(self) -> Changes:
        return Changes(list(self._needed().values()), [])

    def programs(self) -> list[int]:
        """Those that have been taken, with their contexts and functions."""
        return [id for id, r in self.live.items() if r.op in _PROGRAMS and id in self._taken]

    def builds(self) -> list[Message]:
        return [record for record in self.live.values() if record.op == "build"]

    def allocations(self) -> dict[int, int]:
        sizes = ((id, allocation_size(record)) for id, record in self._needed().items())
        return {id: size for id, size in sizes if size}
