"""The files that a job writes. CRIU refuses to restore it once one of them has another size."""

import os
import stat
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64

from crane.base.errors import CraneError, printable
from crane.base.log import say
from crane.criu.images import Opening, openings

SAMPLE_SIZE = 1 << 20
"""How much of a log's start, and of its end, is compared. The rest may be too long to read."""


class Output(NamedTuple):
    path: str
    size: int
    is_log: bool
    """The job only writes it, and was at its end."""

    def __str__(self) -> str:
        return printable(self.path)

    @property
    def warning(self) -> str:
        problem = f"the job writes to {self}, and cannot be restored once that has grown"
        if self.is_log:
            return f"{problem}, unless `crane restore --truncate-logs` cuts it back."
        return f"{problem}. Keep a copy of the file as it was at the checkpoint."

    def checksum(self) -> str:
        """Of the part that it had at the checkpoint."""
        length = min(self.size, SAMPLE_SIZE)
        with open(self.path, "rb") as file:
            digest = xxh3_64(file.read(length))
            file.seek(self.size - length)
            digest.update(file.read(length))
        return digest.hexdigest()


def find(images: Path) -> list[Output]:
    by_path: dict[str, list[Opening]] = defaultdict(list)
    for opening in openings(images):
        by_path[opening.path].append(opening)
    outputs = []
    for path, uses in sorted(by_path.items()):
        modes = {use.flags & os.O_ACCMODE for use in uses}
        sized = [use for use in uses if use.size is not None]
        if sized and modes != {os.O_RDONLY} and not path.startswith(("/proc/", "/sys/")):
            is_log = modes == {os.O_WRONLY} and all(use.position == use.size for use in sized)
            outputs.append(Output(path, sized[0].size or 0, is_log))
    return outputs


def log_checksums(outputs: list[Output]) -> dict[str, str]:
    checksums = {}
    for output in outputs:
        with suppress(OSError):  # The job may be running again, and have removed it.
            if output.is_log:
                checksums[output.path] = output.checksum()
    return checksums


def _writer_of(path: str) -> str | None:
    """The pid of a process that has it open for writing."""
    real = os.path.realpath(path)
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError):
            for link in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(OSError):
                    if os.readlink(link) == real and link.lstat().st_mode & stat.S_IWUSR:
                        return pid
    return None


def _require_grown_log(output: Output, size: int, checksum: str | None) -> None:
    change = f"{output} had {output.size} bytes at the checkpoint, and now has {size}"
    if not output.is_log or size < output.size:
        raise CraneError(f"{change}. Put it back as it was: only a log that has grown can be cut.")
    if checksum not in (None, output.checksum()):
        raise CraneError(f"{change}, and has been written over. Put it back as it was.")
    if writer := _writer_of(output.path):
        raise CraneError(f"{change}, and process {writer} is still writing to it. End that first.")


def prepare(images: Path, checksums: Mapping[str, str], truncate_logs: bool) -> None:
    """Before a restore. It cuts no file unless all can be put right."""
    grown = {}
    for output in find(images):
        try:
            if (size := os.stat(output.path).st_size) != output.size:
                _require_grown_log(output, size, checksums.get(output.path))
                grown[output] = size - output.size
        except OSError as error:
            raise CraneError(
                f"cannot read {output}: {error.strerror}. The job has it open, so it must be at "
                "the same path here."
            ) from error
    if grown and not truncate_logs:
        raise CraneError(
            f"{', '.join(map(str, grown))} {'have' if len(grown) > 1 else 'has'} grown since the "
            "checkpoint. Add --truncate-logs to drop what has been written since."
        )
    for output, excess in grown.items():
        try:
            os.truncate(output.path, output.size)
        except OSError as error:
            raise CraneError(f"cannot cut {output} back: {error.strerror}.") from error
        say(f"warning: the last {excess} bytes of {output} have been cut off.")
