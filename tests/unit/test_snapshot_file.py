"""A snapshot file is whole or absent, and any other file is refused with the reason."""

import errno
import os
import random
import resource
import signal
import stat
import struct
import subprocess
import sys
import tracemalloc

import msgpack
import pytest

from crane.base.errors import CraneError
from crane.migrator import snapshot
from crane.migrator.snapshot import Manifest, SnapshotReader, SnapshotWriter
from tests import formats
from tests.formats import ALLOCATIONS, EXTENT, FIXTURES, MANIFEST, TRAILER, block

CHUNK = 64 << 10
TOKEN = bytes(range(16))
SMALL = Manifest("coral", TOKEN, {7: 5, 2**63 + 1: 2 * CHUNK + 3, 9: 2**40})
SMALL_EXTENTS = [(7, 0, b"hello"), (2**63 + 1, 2 * CHUNK, b"end"), (9, 2**39, b"far")]

FIELDS = block(MANIFEST, msgpack.packb({"app": "coral", "token": TOKEN}))
TABLE = block(ALLOCATIONS, struct.pack("<QQ", 7, 5))
END = block(TRAILER)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "coral.snapshot"


@pytest.fixture(autouse=True)
def no_descriptor_leaks():
    before = len(os.listdir("/proc/self/fd"))
    yield
    assert len(os.listdir("/proc/self/fd")) <= before


def fail(monkeypatch, name, code, when=lambda *_: True):
    """Makes a function of `os` fail."""
    real = getattr(os, name)

    def failing(*arguments, **options):
        if when(*arguments):
            raise OSError(code, os.strerror(code))
        return real(*arguments, **options)

    monkeypatch.setattr(os, name, failing)


@pytest.fixture(params=["as it is", "without O_TMPFILE", "without links either"])
def any_file_system(request, monkeypatch):
    def is_unnamed(_, flags, *__):
        return flags & os.O_TMPFILE == os.O_TMPFILE

    if request.param != "as it is":
        fail(monkeypatch, "open", errno.EOPNOTSUPP, is_unnamed)
    if request.param == "without links either":
        fail(monkeypatch, "link", errno.EPERM)


def save(path, manifest=SMALL, extents=SMALL_EXTENTS):
    with SnapshotWriter(path, manifest) as writer:
        for extent in extents:
            writer.write(*extent)
        writer.commit()
    assert writer.size == path.stat().st_size
    return path.read_bytes()


def load(path):
    with SnapshotReader(path) as reader:
        return reader.manifest, list(reader.extents())


def refusal(action, path):
    with pytest.raises(CraneError) as caught:
        action(path)
    assert str(path) in str(caught.value)
    return str(caught.value).replace(str(path), "")


def refusal_of(contents, path):
    path.write_bytes(contents)
    return refusal(load, path)


def test_the_version_1_fixture_opens():
    assert load(FIXTURES / "snapshot-v1.bin") == (SMALL, SMALL_EXTENTS)


def test_the_file_is_as_documented(path):
    written = save(path, Manifest("coral", TOKEN, {7: 5}), [(7, 0, b"hello")])
    assert written == formats.snapshot(FIELDS, TABLE, block(EXTENT, b"hello", 7), END)


def test_a_snapshot_appears_only_on_commit_and_is_private(path, any_file_system):
    with SnapshotWriter(path, SMALL) as writer:
        for extent in SMALL_EXTENTS:
            writer.write(*extent)
        assert not path.exists()
        writer.commit()
    assert list(path.parent.iterdir()) == [path]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert load(path) == (SMALL, SMALL_EXTENTS)


def test_an_app_without_memory(path):
    manifest = Manifest("idle", TOKEN, {})
    save(path, manifest, [])
    assert load(path) == (manifest, [])


def test_chunks_of_zeros_are_left_out(path):
    zeros, almost = bytes(CHUNK), bytes(CHUNK - 1) + b"\1"
    data = zeros + almost * 2 + zeros + almost + bytes(100)
    save(path, extents=[(9, CHUNK, memoryview(data).cast("I"))])
    assert load(path)[1] == [(9, 2 * CHUNK, almost * 2), (9, 5 * CHUNK, almost)]


def test_later_writes_win_even_when_they_are_zeros(path):
    rng = random.Random(1)
    expected, restored = bytearray(20 * CHUNK), bytearray(20 * CHUNK)
    writes = []
    for _ in range(40):
        offset = rng.randrange(16) * CHUNK
        data = b"".join(rng.choice([bytes, rng.randbytes])(CHUNK) for _ in range(4))
        data = data[: rng.randrange(len(data))]
        expected[offset : offset + len(data)] = data
        writes.append((9, offset, data))
    save(path, extents=writes)
    for _, offset, data in load(path)[1]:
        restored[offset : offset + len(data)] = data
    assert restored == expected


def test_a_large_snapshot_is_streamed_and_flushed_on_the_way(path, monkeypatch):
    syncs = []
    monkeypatch.setattr(os, "fdatasync", syncs.append)
    data = b"\1" * (4 << 20)
    tracemalloc.start()
    try:
        with SnapshotWriter(path, SMALL) as writer:
            for index in range(20):
                writer.write(9, index * len(data), data)
            assert syncs
            writer.commit()
        with SnapshotReader(path) as reader:
            assert sum(extent == data for _, _, extent in reader.extents()) == 20
        assert tracemalloc.get_traced_memory()[1] < 3 * len(data)
    finally:
        tracemalloc.stop()
        path.unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("memory", "offset", "size"),
    [(8, 0, 1), (7, 0, 6), (9, 1, 1), (9, -CHUNK, 1), (9, 0, (16 << 20) + 1)],
)
def test_an_extent_that_no_reader_would_take_is_not_written(path, memory, offset, size):
    with SnapshotWriter(path, SMALL) as writer, pytest.raises(ValueError, match="extent"):
        writer.write(memory, offset, bytes(size))


def test_too_many_allocations_are_refused(path, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_ALLOCATIONS", 2)
    assert "allows 2 allocations" in refusal(save, path)


def test_leaving_without_commit_leaves_nothing(path, any_file_system):
    with SnapshotWriter(path, SMALL) as writer:
        writer.write(7, 0, b"hello")
    assert not list(path.parent.iterdir())


def test_a_killed_writer_leaves_nothing(path):
    try:
        os.close(os.open(path.parent, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        pytest.skip("this file system has no O_TMPFILE")
    script = """
import pathlib, signal, sys
from crane.migrator.snapshot import Manifest, SnapshotWriter
writer = SnapshotWriter(pathlib.Path(sys.argv[1]), Manifest("a", bytes(16), {1: 1 << 20}))
writer.write(1, 0, b"x" * (1 << 20))
signal.raise_signal(signal.SIGKILL)
"""
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    assert not list(path.parent.iterdir())


def test_a_taken_name_is_refused_at_once(path):
    path.symlink_to("nowhere")
    assert "exists" in refusal(lambda path: SnapshotWriter(path, SMALL), path)


def test_a_name_taken_meanwhile_is_not_replaced(path, any_file_system):
    with SnapshotWriter(path, SMALL) as writer:
        path.write_text("mine")
        assert "exists" in refusal(lambda _: writer.commit(), path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text() == "mine"


def test_a_missing_folder_is_named(tmp_path):
    assert f"{tmp_path / 'gone'} does not exist" in refusal(save, tmp_path / "gone" / "file")


@pytest.mark.parametrize("code", [errno.EACCES, errno.EROFS])
def test_an_unwritable_folder_is_named(path, monkeypatch, code):
    fail(monkeypatch, "open", code, lambda _, flags, *__: flags & os.O_WRONLY)
    assert f"{path.parent} is not writable" in refusal(save, path)


@pytest.mark.parametrize("is_failing", [stat.S_ISREG, stat.S_ISDIR])
def test_a_full_disk_leaves_nothing_and_the_next_snapshot_works(path, any_file_system, is_failing):
    def is_chosen(file):
        return is_failing(os.fstat(file if isinstance(file, int) else file.fileno()).st_mode)

    with pytest.MonkeyPatch.context() as patch:
        fail(patch, "fsync", errno.ENOSPC, is_chosen)
        assert "the disk is full. Free some space" in refusal(save, path)
    assert not list(path.parent.iterdir())
    save(path)


def test_nothing_can_be_committed_after_a_failed_write(path, any_file_system):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with SnapshotWriter(path, SMALL) as writer:
        resource.setrlimit(resource.RLIMIT_FSIZE, (CHUNK, limits[1]))
        try:
            message = refusal(lambda _: writer.write(9, 0, b"x" * (1 << 20)), path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert os.strerror(errno.EFBIG) in message
        with pytest.raises(ValueError, match="closed"):
            writer.commit()
    assert not list(path.parent.iterdir())


def test_what_is_no_snapshot_is_refused(path):
    assert "no such file" in refusal(load, path)
    assert "not a regular file" in refusal(load, path.parent)
    assert "not a Crane snapshot" in refusal_of(b"#!/bin/sh\n", path)
    path.unlink()
    os.mkfifo(path)
    assert "not a regular file" in refusal(load, path)


def test_a_newer_version_names_both(path):
    message = refusal_of(formats.snapshot(b"anything", version=2), path)
    assert "version 2" in message and "version 1" in message


def test_a_cut_anywhere_is_called_truncation(path):
    whole = save(path)
    for size in range(len(whole)):
        assert f"truncated at byte {size}" in refusal_of(whole[:size], path)


def test_a_change_anywhere_is_called_damage(path):
    whole = save(path)
    for at in range(len(snapshot.MAGIC), len(whole)):
        assert "altered" in refusal_of(whole[:at] + bytes([whole[at] ^ 2]) + whole[at + 1 :], path)
    assert "follows its end" in refusal_of(whole + b"\0", path)


@pytest.mark.parametrize(
    ("order", "sound"), [("013245", 0), ("0122345", 1), ("01345", 0), ("01235", 2), ("01x345", 0)]
)
def test_blocks_out_of_place_are_refused_before_they_are_yielded(path, order, sound):
    whole = save(path)
    other = save(path.with_name("other"), Manifest("coral", bytes(16), SMALL.allocations))
    spans = [slice(*span) for span in formats.block_spans(whole)]
    blocks = {str(index): whole[span] for index, span in enumerate(spans)} | {"x": other[spans[2]]}
    path.write_bytes(whole[: formats.PREAMBLE_SIZE] + b"".join(map(blocks.get, order)))
    yielded = []
    with SnapshotReader(path) as reader, pytest.raises(CraneError, match="altered"):
        yielded.extend(reader.extents())
    assert yielded == SMALL_EXTENTS[:sound]


def manifest_of(fields):
    return [block(MANIFEST, fields if isinstance(fields, bytes) else msgpack.packb(fields)), TABLE]


MALFORMED = {
    "no manifest": [TABLE],
    "no table": [FIELDS],
    "second manifest": [FIELDS, TABLE, FIELDS],
    "unknown kind": [FIELDS, TABLE, block(99)],
    "vast block": [FIELDS, TABLE, struct.pack("<II32x", EXTENT, 2**32 - 1)],
    "unknown allocation": [FIELDS, TABLE, block(EXTENT, b"x", 8)],
    "past the allocation": [FIELDS, TABLE, block(EXTENT, b"hello!", 7)],
    "offset that would wrap": [FIELDS, TABLE, block(EXTENT, bytes(CHUNK), 7, 2**64 - CHUNK)],
    "offset within a chunk": [FIELDS, TABLE, block(EXTENT, b"x", 7, 1)],
    "empty extent": [FIELDS, TABLE, block(EXTENT, b"", 7)],
    "ragged table": [FIELDS, block(ALLOCATIONS, bytes(17))],
    "repeated allocation": [FIELDS, block(ALLOCATIONS, bytes(32))],
    "manifest that is no map": manifest_of(["app", "token"]),
    "short token": manifest_of({"app": "coral", "token": b"short"}),
    "number for a name": manifest_of({"app": 1, "token": TOKEN}),
    "name that is not UTF-8": manifest_of(b"\x81\xa3app\xa1\xff"),
    "deep nesting": manifest_of(b"\x91" * 60000),
    "vast array": manifest_of(b"\xdd\xff\xff\xff\xff"),
}


@pytest.mark.parametrize("case", MALFORMED)
def test_right_checksums_do_not_excuse_wrong_contents(path, case):
    assert "altered" in refusal_of(formats.snapshot(*MALFORMED[case], END), path)


def test_unknown_manifest_keys_are_ignored(path):
    fields = {"host": {"name": ["a", 1]}, "app": "coral", "token": TOKEN}
    path.write_bytes(formats.snapshot(*manifest_of(fields), END))
    assert load(path) == (Manifest("coral", TOKEN, {7: 5}), [])
