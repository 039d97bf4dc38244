"""An app's device memory as of one mark in its journal. See docs/formats.md.

Each restore point adds one snapshot file, of the chunks that have changed, and shares the older
files with the one before. They have no names, so they go with the supervisor.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from crane.apps.session import Extent
from crane.migrator.memory.chunks import Ranges
from crane.migrator.snapshot import SnapshotReader
from crane.wire.codec import CHUNK_SIZE

MAX_FILES = 64
SLACK = 16 << 20


class Contents(NamedTuple):
    """Of one allocation."""

    size: int
    prints: bytes
    """Empty if it is too small to be worth a scan."""
    files: bytes
    """For each chunk, the key of the file that has it. A chunk that is missing there is zeros."""


@dataclass(frozen=True)
class RestorePoint:
    """By default an app's first, from before it had any memory."""

    number: int = 1
    last_id: int = 0
    worker: str = ""
    version: int = 0
    """That worker's count of commands."""
    allocations: Mapping[int, Contents] = field(default_factory=dict)
    files: Mapping[int, SnapshotReader] = field(default_factory=dict)

    previous: int = 0
    changed: Mapping[int, Ranges] = field(default_factory=dict)
    newest_file: int = 0
    """The number of the restore point before, what has changed since, and the file with that."""

    @property
    def is_wasteful(self) -> bool:
        """Whether so much in its files is outdated that the next should start afresh."""
        held = sum(contents.size for contents in self.allocations.values())
        stored = sum(file.size for file in self.files.values())
        return len(self.files) >= MAX_FILES or stored > 2 * held + SLACK

    def extents(self, wanted: Collection[int], only_changed: bool = False) -> Iterator[Extent]:
        """For memory that has been cleared."""
        for key, file in self.files.items():
            if only_changed and key != self.newest_file:
                continue
            current = re.compile(re.escape(bytes([key])) + b"+")
            for memory, offset, data in file.extents():
                if memory not in wanted or memory not in self.allocations:
                    continue
                first, count = offset // CHUNK_SIZE, -(-len(data) // CHUNK_SIZE)
                for run in current.finditer(self.allocations[memory].files[first : first + count]):
                    part = memoryview(data)[run.start() * CHUNK_SIZE : run.end() * CHUNK_SIZE]
                    yield Extent(memory, (offset + run.start() * CHUNK_SIZE, len(part)), part)

    def close(self, successor: "RestorePoint") -> None:
        for key, file in self.files.items():
            if successor.files.get(key) is not file:
                file.close()
