"""A checkpoint's folder. See docs/formats.md.

Each checkpoint is a numbered generation. The manifest names the good one, and is replaced only when
the next is whole and on the disk.
"""

import fcntl
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from xxhash import xxh3_64

from crane.base import paths
from crane.base.errors import CraneError
from crane.criu.manifest import GENERATION, Manifest

MANIFEST = "checkpoint.json"


def snapshot_in(generation: Path, identity: str) -> Path:
    return generation / f"{identity}.snapshot"


def _checksum(path: Path, sync: bool = False) -> str:
    digest = xxh3_64()
    with path.open("rb") as file:
        while data := file.read(1 << 20):
            digest.update(data)
        if sync:
            os.fsync(file)
    return digest.hexdigest()


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Store:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).absolute()

    @contextmanager
    def locked(self, writing: bool) -> Iterator[None]:
        try:
            if writing:
                self.folder.mkdir(0o700, parents=True, exist_ok=True)
            lock = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise CraneError(
                f"cannot use the folder {self.folder}: {error.strerror}. Check its name."
            ) from error
        try:
            fcntl.flock(lock, fcntl.LOCK_EX if writing else fcntl.LOCK_SH)
            yield
        finally:
            os.close(lock)

    def read(self) -> Manifest:
        path = self.folder / MANIFEST
        if not path.exists():
            raise CraneError(
                f"there is no checkpoint in {self.folder}. `crane checkpoint` makes one."
            )
        return Manifest.read(path)

    def verify(self, manifest: Manifest) -> Path:
        """CRIU would restore damaged pages without a word. Returns the generation's folder."""
        generation = self.folder / manifest.generation
        checksums = {generation / name: value for name, value in manifest.checksums.items()}
        snapshots = {snapshot_in(generation, app["identity"]) for app in manifest.apps}
        for path in [*checksums, *snapshots]:
            try:
                is_whole = path.is_file() and (
                    path in snapshots or _checksum(path) == checksums[path]
                )
            except OSError as error:
                raise CraneError(f"cannot read {path}: {error.strerror}.") from error
            if not is_whole:
                raise CraneError(f"{path} is missing or damaged. Copy the whole checkpoint again.")
        # A manifest of the first release has no checksum, and may have lost an entry.
        present = {*generation.glob("[!.]*.img"), *generation.glob("[!.]*.snapshot")}
        if generation / f"core-{manifest.pid}.img" not in checksums or present - {
            *checksums,
            *snapshots,
        }:
            raise CraneError(
                f"{self.folder / MANIFEST} is damaged: it does not describe what {generation} "
                "holds. Restore it from a copy."
            )
        return generation

    def check_is_free_for(self, job: str, parent: Manifest | None) -> None:
        """A job may replace its own checkpoint, or the very one that it was restored from."""
        earlier = self.read() if (self.folder / MANIFEST).exists() else None
        if earlier and earlier.job != job and earlier != parent:
            raise CraneError(
                f"{self.folder} holds the checkpoint of another job, {earlier.name}. Continue that "
                "with `crane restore`, remove it, or choose another folder."
            )

    def _generations(self) -> dict[int, Path]:
        return {int(m[1]): p for p in self.folder.iterdir() if (m := GENERATION.fullmatch(p.name))}

    def begin(self) -> Path:
        generation = self.folder / f"generation-{max(self._generations(), default=0) + 1}"
        generation.mkdir(0o700)
        return generation

    def publish(self, manifest: Manifest) -> None:
        generation = self.folder / manifest.generation
        images = (path for path in generation.iterdir() if path.suffix != ".snapshot")
        checksums = {path.name: _checksum(path, sync=True) for path in images}
        _sync(generation)
        manifest = replace(manifest, checksums=checksums)
        paths.write_file(str(self.folder / MANIFEST), manifest.encode())
        _sync(self.folder)

    def prune(self, in_use: Collection[Path]) -> None:
        """Removes earlier generations and failed ones."""
        good = self.read().generation if (self.folder / MANIFEST).exists() else None
        for generation in self._generations().values():
            if generation.name != good and generation not in in_use:
                shutil.rmtree(generation, ignore_errors=True)
