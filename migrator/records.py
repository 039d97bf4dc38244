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


class Records:
    def __init__(self, control: Control) -> None:
        self._control = control
        self._serial = 0
        self._taken: set[int] = set()
        self.live: dict[int, Message] = {}

    def refresh(self) -> None:
        reply, made = self._control.call(Message("records", after=self._serial))
        self._serial = reply.value
        self.live.update((record.id, record) for record in made)
        if len(self.live) != len(reply.text) // 8:
            self.live = {id: self.live[id] for id in unpack_words(reply.text)}

    def changes(self) -> Changes:
        """Since they were last taken."""
        made = [record for id, record in self.live.items() if id not in self._taken]
        return Changes(made, sorted(self._taken - self.live.keys(), reverse=True))

    def take_changes(self) -> Changes:
        changes = self.changes()
        self._taken = set(self.live)
        return changes

    def allocations(self) -> dict[int, int]:
        sizes = ((id, allocation_size(record)) for id, record in self.live.items())
        return {id: size for id, size in sizes if size}
