"""Any file is either read within its allocations, or refused with a CraneError.

Usage: python -m tests.fuzz.snapshot [LIBFUZZER OPTIONS] [CORPUS]
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["crane.migrator.snapshot"]):
    from crane.migrator.snapshot import SnapshotReader

from crane.base.errors import CraneError
from tests.formats import repair_snapshot

FILE = os.memfd_create("snapshot")


def check(contents):
    os.ftruncate(FILE, 0)
    os.pwrite(FILE, contents, 0)
    with suppress(CraneError), SnapshotReader(Path(f"/proc/self/fd/{FILE}")) as reader:
        manifest = reader.manifest
        assert isinstance(manifest.app, str) and len(manifest.token) == 16
        for memory, offset, data in reader.extents():
            assert offset < offset + len(data) <= manifest.allocations[memory]


def check_both_ways(contents):
    check(contents)
    # No mutation would get past the checksums by itself.
    check(repair_snapshot(contents))


if __name__ == "__main__":
    atheris.Setup(sys.argv, check_both_ways)
    atheris.Fuzz()
