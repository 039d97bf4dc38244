"""The snapshot file: what a suspended app's root allocations held. See docs/formats.md.

The app's shim keeps the records of its objects, so the file says only whose it is, and the bytes.
"""

import errno
import os
import secrets
import stat
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from enum import IntEnum
from itertools import groupby
from pathlib import Path
from typing import Self

import msgpack
from xxhash import xxh3_64_intdigest as checksum

from crane.base.errors import CraneError

MAGIC = b"CRANESNP"
VERSION = 1

TOKEN_SIZE = 16
CHUNK_SIZE = 64 << 10
MAX_EXTENT = 16 << 20
MAX_ALLOCATIONS = 4 << 20
MAX_MANIFEST = 64 << 10
MAX_MANIFEST_ARRAY = 4096  # msgpack allocates for an array's declared length, at every depth

_WORD = struct.Struct("<Q")
_PREAMBLE = struct.Struct("<8sQ")  # magic, version
_HEADER = struct.Struct("<IIQQQ")  # kind, payload's size, memory, offset, payload's checksum
_ALLOCATION = struct.Struct("<QQ")  # id, size

_WRITE_BACK_EVERY = 8 << 20
_SYNC_EVERY = 64 << 20
_ZEROS = bytes(CHUNK_SIZE)


class _Kind(IntEnum):
    MANIFEST = 1
    ALLOCATIONS = 2
    EXTENT = 3
    TRAILER = 4


_MAX_PAYLOAD = {
    _Kind.MANIFEST: MAX_MANIFEST,
    _Kind.ALLOCATIONS: MAX_ALLOCATIONS * _ALLOCATION.size,
    _Kind.EXTENT: MAX_EXTENT,
    _Kind.TRAILER: 0,
}


@dataclass(frozen=True)
class Manifest:
    app: str
    token: bytes  # 16 random bytes naming this one suspension
    allocations: dict[int, int]  # id -> size in bytes

    def covers(self, memory: int, offset: int, size: int) -> bool:
        return memory in self.allocations and 0 <= offset <= self.allocations[memory] - size


class _Draft:
    """A private file that gets its name only once it is whole and on the disk."""

    def __init__(self, path: Path) -> None:
        with suppress(FileNotFoundError):
            path.lstat()
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
        self._name = path.name
        self._temporary: str | None = None
        self.size = self._written_back = self._synced = 0
        with ExitStack() as cleanup:
            self._folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
            cleanup.callback(os.close, self._folder)
            self._file = cleanup.enter_context(os.fdopen(self._create(), "wb"))
            cleanup.callback(self._remove_temporary)
            self._cleanup = cleanup.pop_all()

    def _open(self, name: str, flags: int) -> int:
        return os.open(name, os.O_WRONLY | flags, 0o600, dir_fd=self._folder)

    def _create(self) -> int:
        try:
            # With no name, not even SIGKILL leaves anything behind.
            return self._open(".", os.O_TMPFILE)
        except OSError as error:
            if error.errno not in (errno.EOPNOTSUPP, errno.EISDIR, errno.EINVAL):
                raise
        self._temporary = f".crane-{secrets.token_hex(8)}.partial"
        return self._open(self._temporary, os.O_CREAT | os.O_EXCL)

    def _remove_temporary(self) -> None:
        if self._temporary:
            with suppress(FileNotFoundError):
                os.unlink(self._temporary, dir_fd=self._folder)
            self._temporary = None

    def append(self, data: bytes | memoryview) -> None:
        self.size += self._file.write(data)
        if self.size - self._synced >= _SYNC_EVERY:
            os.fdatasync(self._file)
            self._synced = self.size
        if self.size - self._written_back >= _WRITE_BACK_EVERY:
            # This starts writing the dirty pages without waiting, and drops the clean ones.
            os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            self._written_back = self.size

    def publish(self) -> None:
        self._file.flush()
        os.fsync(self._file)
        self._take_name()
        with self._name_removed_on_failure():
            self._remove_temporary()
            try:
                os.fsync(self._folder)
            except OSError as error:
                if error.errno != errno.EINVAL:  # some file systems cannot sync a folder
                    raise

    def sync(self) -> Path:
        """Returns a path by which this process can open it, for as long as the draft is open."""
        self._file.flush()
        os.fdatasync(self._file)
        return Path(f"/proc/self/fd/{self._file.fileno()}")

    def _take_name(self) -> None:
        """Unlike a rename, a link never replaces what is there."""
        source = self._temporary or f"/proc/self/fd/{self._file.fileno()}"
        folders = {"src_dir_fd": self._folder, "dst_dir_fd": self._folder}
        try:
            os.link(source, self._name, follow_symlinks=True, **folders)
        except OSError as error:
            no_links = error.errno in (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS)
            if not (no_links and self._temporary):
                raise
            # Claim the name first, so that the rename replaces only the claim.
            os.close(self._open(self._name, os.O_CREAT | os.O_EXCL))
            with self._name_removed_on_failure():
                os.rename(source, self._name, **folders)

    @contextmanager
    def _name_removed_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            with suppress(OSError):
                os.unlink(self._name, dir_fd=self._folder)
            raise

    def close(self) -> None:
        # Closing flushes, which on a full disk fails once more.
        with suppress(OSError):
            self._cleanup.close()


def _cannot_write(path: Path, error: OSError) -> CraneError:
    cause, remedy = error.strerror, "Choose another place for it."
    match error.errno:
        case errno.EEXIST:
            cause, remedy = "a file of that name exists", "Remove it, or choose another name."
        case errno.ENOSPC | errno.EDQUOT:
            cause = "the disk is full" if error.errno == errno.ENOSPC else "your quota is used up"
            remedy = "Free some space, or choose a place on another disk."
        case errno.ENOENT:
            cause = f"the folder {path.parent} does not exist"
            remedy = "Create it, or choose another place."
        case errno.EACCES | errno.EPERM | errno.EROFS:
            cause = f"the folder {path.parent} is not writable ({error.strerror})"
            remedy = "Choose a place that you can write to."
    return CraneError(f"cannot write the snapshot {path}: {cause}. {remedy}")


class SnapshotWriter:
    """Writes a new snapshot. Nothing is at `path` until `commit`, or after any failure."""

    def __init__(self, path: Path, manifest: Manifest) -> None:
        if len(manifest.token) != TOKEN_SIZE:
            raise ValueError(f"a token has {TOKEN_SIZE} bytes")
        fields = msgpack.packb({"app": manifest.app, "token": manifest.token})
        if len(fields) > MAX_MANIFEST or len(manifest.allocations) > MAX_ALLOCATIONS:
            raise CraneError(
                f"cannot write the snapshot {path}: the format allows {MAX_ALLOCATIONS} "
                f"allocations and a name under {MAX_MANIFEST >> 10} KiB. Migrate the app instead."
            )
        table = bytearray()
        for allocation in manifest.allocations.items():
            table += _ALLOCATION.pack(*allocation)

        self._path = path
        self._manifest = manifest
        self._chain = 0
        self._stored: dict[int, int] = {}  # for each allocation, a bit per chunk in the file
        try:
            self._draft = _Draft(path)
        except OSError as error:
            raise _cannot_write(path, error) from error
        with self._abandoned_on_failure():
            self._append_chained(_PREAMBLE.pack(MAGIC, VERSION))
            self._append_block(_Kind.MANIFEST, fields)
            self._append_block(_Kind.ALLOCATIONS, memoryview(table))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._draft.close()

    @property
    def size(self) -> int:
        """The bytes written so far."""
        return self._draft.size

    def write(self, memory: int, offset: int, data: bytes | memoryview) -> None:
        """Stores part of an allocation. Where writes overlap, the later one holds."""
        view = memoryview(data).cast("B")
        if len(view) > MAX_EXTENT or offset % CHUNK_SIZE:
            raise ValueError("an extent starts on a chunk, and holds at most 16 MiB")
        if not self._manifest.covers(memory, offset, len(view)):
            raise ValueError(f"the extent is not within allocation {memory}")
        first = offset // CHUNK_SIZE
        stored = (self._stored.get(memory, 0) >> first) % (1 << MAX_EXTENT // CHUNK_SIZE)

        def chunks(index: int, count: int) -> memoryview:
            return view[index * CHUNK_SIZE : (index + count) * CHUNK_SIZE]

        def is_needed(index: int) -> bool:
            # A reader starts from cleared memory, so zeros matter only on top of something else.
            return bool(stored >> index & 1) or not _ZEROS.startswith(chunks(index, 1))

        with self._abandoned_on_failure():
            for needed, group in groupby(range(_chunk_count(view)), is_needed):
                if needed:
                    run = list(group)
                    self._append_extent(memory, first + run[0], chunks(run[0], len(run)))

    def commit(self) -> None:
        """Gives the file its name. Once this returns, the snapshot survives a power cut."""
        with self._abandoned_on_failure():
            self._append_block(_Kind.TRAILER, b"")
            self._draft.publish()
        self._draft.close()

    def commit_unnamed(self) -> "SnapshotReader":
        """For a file that is of use to this process alone. It goes when the reader is closed."""
        with self._abandoned_on_failure():
            self._append_block(_Kind.TRAILER, b"")
            reader = SnapshotReader(self._path, self._draft.sync())
        self._draft.close()
        return reader

    @contextmanager
    def _abandoned_on_failure(self) -> Iterator[None]:
        """A file that lacks a block must never be committed."""
        try:
            yield
        except BaseException as error:
            self._draft.close()
            if isinstance(error, OSError):
                raise _cannot_write(self._path, error) from error
            raise

    def _append_extent(self, memory: int, chunk: int, data: memoryview) -> None:
        self._append_block(_Kind.EXTENT, data, memory, chunk * CHUNK_SIZE)
        bits = (1 << _chunk_count(data)) - 1
        self._stored[memory] = self._stored.get(memory, 0) | bits << chunk

    def _append_block(
        self, kind: _Kind, payload: bytes | memoryview, memory: int = 0, offset: int = 0
    ) -> None:
        self._append_chained(_HEADER.pack(kind, len(payload), memory, offset, checksum(payload)))
        self._draft.append(payload)

    def _append_chained(self, fields: bytes) -> None:
        self._chain = checksum(fields, self._chain)
        self._draft.append(fields + _WORD.pack(self._chain))


def _chunk_count(data: memoryview) -> int:
    return (len(data) + CHUNK_SIZE - 1) // CHUNK_SIZE


@dataclass(frozen=True)
class _Place:
    """Where a block starts, and the checksum that seeds its own."""

    position: int
    chain: int


@dataclass(frozen=True)
class _Block:
    kind: _Kind
    memory: int
    offset: int
    payload: bytes
    following: _Place


class SnapshotReader:
    """Reads a snapshot. It is known to be whole only once `extents` has run to its end."""

    def __init__(self, path: Path, by_way_of: Path | None = None) -> None:
        self._path = path
        with ExitStack() as cleanup:
            descriptor = self._open(by_way_of or path)
            self._file = cleanup.enter_context(os.fdopen(descriptor, "rb", buffering=0))
            self.size = os.fstat(descriptor).st_size
            fields = self._read_block(self._read_preamble(), _Kind.MANIFEST)
            table = self._read_block(fields.following, _Kind.ALLOCATIONS)
            self.manifest = self._parse_manifest(fields.payload, table.payload)
            self._first_extent = table.following
            cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()

    def extents(self) -> Iterator[tuple[int, int, bytes | memoryview]]:
        """Each memory id, offset and data, to be stored in this order into cleared memory."""
        place = self._first_extent
        while (block := self._read_block(place, _Kind.EXTENT, _Kind.TRAILER)).kind == _Kind.EXTENT:
            fits = self.manifest.covers(block.memory, block.offset, len(block.payload))
            if not fits or not block.payload or block.offset % CHUNK_SIZE:
                raise self._altered(f"the block at byte {place.position} fits no allocation")
            yield block.memory, block.offset, block.payload
            place = block.following
        if self._read_up_to(block.following.position, 1):
            raise self._altered(f"something follows its end at byte {block.following.position}")

    def _refusal(self, cause: str | None, remedy: str) -> CraneError:
        return CraneError(f"cannot read the snapshot {self._path}: {cause}. {remedy}")

    def _not_this_file(self, cause: str) -> CraneError:
        return self._refusal(cause, "Use the file that crane suspend wrote.")

    def _altered(self, evidence: str) -> CraneError:
        return self._refusal(f"it is damaged or altered ({evidence})", "Put back an intact copy.")

    def _open(self, path: Path) -> int:
        try:
            if not stat.S_ISREG(path.stat().st_mode):
                raise self._not_this_file("it is not a regular file")
            # It could have become a pipe since, whose opening would wait for a writer.
            return os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except (FileNotFoundError, NotADirectoryError):
            raise self._refusal("there is no such file", "Put it back, and try again.") from None
        except OSError as error:
            raise self._refusal(error.strerror, "Check its owner and its folder.") from error

    def _read_up_to(self, position: int, size: int) -> bytes:
        data = b""
        try:
            while more := os.pread(self._file.fileno(), size - len(data), position + len(data)):
                data += more
        except OSError as error:
            raise self._refusal(error.strerror, "Check the disk, and try again.") from error
        return data

    def _read(self, position: int, size: int) -> bytes:
        data = self._read_up_to(position, size)
        if len(data) < size:
            cause = f"it is truncated at byte {position + len(data)}"
            raise self._refusal(cause, "Put back a complete copy.")
        return data

    def _read_chained(self, place: _Place, size: int) -> tuple[bytes, _Place]:
        data = self._read(place.position, size + _WORD.size)
        chain = checksum(data[:size], place.chain)
        if data[size:] != _WORD.pack(chain):
            raise self._altered(f"the header at byte {place.position} fails its checksum")
        return data[:size], _Place(place.position + len(data), chain)

    def _read_preamble(self) -> _Place:
        if not MAGIC.startswith(self._read_up_to(0, len(MAGIC))):
            raise self._not_this_file("it is not a Crane snapshot")
        fields, following = self._read_chained(_Place(0, 0), _PREAMBLE.size)
        _, version = _PREAMBLE.unpack(fields)
        if version > VERSION:
            raise self._refusal(
                f"it has format version {version}, and this Crane reads up to version {VERSION}",
                "Upgrade Crane.",
            )
        if not version:
            raise self._altered("there was never a version 0")
        return following

    def _read_block(self, place: _Place, *expected: _Kind) -> _Block:
        header, start = self._read_chained(place, _HEADER.size)
        kind, size, memory, offset, payload_checksum = _HEADER.unpack(header)
        if kind not in expected or size > _MAX_PAYLOAD[kind]:
            raise self._altered(f"the block at byte {place.position} is of a wrong kind or size")
        payload = self._read(start.position, size)
        if checksum(payload) != payload_checksum:
            raise self._altered(f"the data at byte {start.position} fails its checksum")
        following = _Place(start.position + size, start.chain)
        return _Block(_Kind(kind), memory, offset, payload, following)

    def _parse_manifest(self, packed: bytes, table: bytes) -> Manifest:
        try:
            fields = msgpack.unpackb(packed, max_array_len=MAX_MANIFEST_ARRAY)
            allocations: dict[int, int] = dict(_ALLOCATION.iter_unpack(table))
        except (ValueError, struct.error):
            raise self._altered("its manifest is malformed") from None
        if len(allocations) * _ALLOCATION.size != len(table):
            raise self._altered("it lists an allocation twice")
        match fields:
            case {"app": str(app), "token": bytes(token)} if len(token) == TOKEN_SIZE:
                return Manifest(app, token, allocations)
        raise self._altered("its manifest lacks the app or the token")
