"""Crane's decoders under bad input: known cases, then libFuzzer from a fixed seed.

When a fuzzer fails, it prints the input. Add that to the cases here or in test_snapshot_file.py.
"""

import importlib.util
import os
import platform
import re
import shutil
import struct
import subprocess
import sys

import msgpack
import pytest

from crane.api import messages
from crane.api.generate import generate
from tests import formats
from tests.formats import FIXTURES, envelope, packet
from tests.harness import ROOT
from tests.prerequisites import require_installed

HELLO, REPLY, RELEASE, FILL, RECIPE, ENVELOPE = 1, 2, 28, 45, 101, 102
SAMPLE_VALUES = {
    messages.NUMBER: 2**64 - 1,
    messages.STATUS: -5,
    messages.BYTES: b"bytes",
    messages.WORDS: struct.pack("<2Q", 1, 2),
    messages.TRIPLE: struct.pack("<3Q", 1, 2, 3),
}
EVERY_MESSAGE = [
    [message.opcode, 7, *(SAMPLE_VALUES[kind] for kind in message.wire_fields.values())]
    for message in messages.MESSAGES
]
SOURCE = b"kernel void twice(global int *x) { x[get_global_id(0)] *= 2; }"
SOURCE_RECIPE = packet(RECIPE, 0, 0, 0, SOURCE, b"-cl-std=CL1.2", b"", b"", b"")

# Each pass is a number of runs rather than of seconds, so that a slow machine tries as many.
EFFORTS = [pytest.param(1, id="short"), pytest.param(15, id="long", marks=pytest.mark.long)]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", **options)
    assert result.returncode == 0, result.stderr[-8000:]
    return result


def has_libfuzzer():
    probe = ["clang", "-fsanitize=fuzzer,address,undefined", "-xc", "-", "-o", os.devnull]
    source = b"int LLVMFuzzerTestOneInput(void) { return 0; }"
    return shutil.which("clang") and not subprocess.run(probe, input=source).returncode


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """A folder with each C file of tests/fuzz, built under ASan and UBSan."""
    require_installed(has_libfuzzer(), "clang with libFuzzer")
    folder = tmp_path_factory.mktemp("fuzzers")
    generate(folder)
    renamed = subprocess.run(["pkg-config", "--exists", "msgpack-c"]).returncode == 0
    library = run("pkg-config", "--cflags", "--libs", "msgpack-c" if renamed else "msgpack")
    clang = ["clang", "-std=gnu11", "-D_GNU_SOURCE", "-O1", "-g", f"-I{ROOT}", f"-I{folder}"]
    clang += ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", *library.stdout.split()]
    # Newer kernels can load a movable program where clang 14's ASan keeps its heap.
    clang += ["-no-pie"]

    sources = ["crane/wire/codec.c", "crane/base/bytes.c", "shim/cl/envelope.c"]
    sources = [*(ROOT / source for source in sources), folder / "layouts.c"]
    run(*clang, "-fsanitize=fuzzer-no-link", "-c", *sources, cwd=folder)
    objects = sorted(folder.glob("*.o"))
    for name in ("message", "envelope", "verdict"):
        driver = [] if name == "verdict" else ["-fsanitize=fuzzer"]
        run(*clang, *driver, ROOT / f"tests/fuzz/{name}.c", *objects, "-o", folder / name)
    return folder


def write_files(folder, contents):
    folder.mkdir(exist_ok=True)
    paths = [folder / str(index) for index in range(len(contents))]
    for path, data in zip(paths, contents, strict=True):
        path.write_bytes(data)
    return paths


@pytest.fixture
def decode(programs, tmp_path):
    """What the C makes of each input: a message as a list, or None for a refusal."""

    def decode(kind, *inputs):
        lines = run(programs / "verdict", kind, *write_files(tmp_path, inputs)).stdout.split()
        assert len(lines) == len(inputs)
        return [
            None if line == "refused" else msgpack.unpackb(bytes.fromhex(line)[4:])
            for line in lines
        ]

    return decode


def test_every_message_decodes_to_what_was_sent(decode):
    assert decode("message", *map(msgpack.packb, EVERY_MESSAGE)) == EVERY_MESSAGE


def test_missing_fields_read_as_nothing_and_unknown_ones_are_skipped(decode):
    older, newer = [HELLO, 7], [HELLO, 7, 1, b"w", b"more", -1]
    assert decode("message", msgpack.packb(older), msgpack.packb(newer)) == [
        [HELLO, 7, 0, b""],
        [HELLO, 7, 1, b"w"],
    ]


def test_malformed_messages_are_refused(decode):
    cases = {
        "empty": b"",
        "no array": b"\x01\x01\x01",
        "no tag": b"\x91\xcc\x01",
        "opcode zero": msgpack.packb([0, 0]),
        "opcode beyond 32 bits": msgpack.packb([2**32 + HELLO, 0]),
        "negative number": msgpack.packb([HELLO, 0, -1]),
        "text for bytes": msgpack.packb([HELLO, 0, 1, "w"]),
        "ragged words": msgpack.packb([RELEASE, 0, bytes(9)]),
        "short triple": msgpack.packb([FILL, 0, 1, 1, b"", 1, bytes(16)]),
        "vast nested array": b"\x93\x01\x00\xdd\xff\xff\xff\xff",
        "vast bytes": b"\x94\x01\x00\x01\xc6\xff\xff\xff\xff",
        "more elements declared than sent": b"\xdc\xff\xff\x01\x00",
        "trailing byte": msgpack.packb([HELLO, 0]) + b"\0",
    }
    whole = msgpack.packb([REPLY, 2**40, -300, 70000, b"text"])
    cases |= {f"cut at {size}": whole[:size] for size in range(len(whole))}
    assert dict(zip(cases, decode("message", *cases.values()), strict=True)) == dict.fromkeys(cases)


def test_a_version_1_envelope_opens_even_when_padded(decode):
    binary = (FIXTURES / "envelope-v1.bin").read_bytes()
    fields = [ENVELOPE, 0, 4, SOURCE_RECIPE, b"a driver 1.0", b"its own binary"]
    assert decode("envelope", binary, binary + bytes(7)) == [fields, fields]


def test_an_envelope_cut_or_altered_anywhere_is_refused(decode):
    binary = (FIXTURES / "envelope-v1.bin").read_bytes()
    cut = [binary[:size] for size in range(len(binary))]
    altered = [binary[:at] + bytes([byte ^ 1]) + binary[at + 1 :] for at, byte in enumerate(binary)]
    assert not any(decode("envelope", *cut, *altered))


def test_an_envelope_must_be_of_this_version_and_hold_one_recipe(decode):
    good, *bad = decode(
        "envelope",
        envelope(packet(ENVELOPE, 0, 4, SOURCE_RECIPE)),
        envelope(packet(ENVELOPE, 0, 4, SOURCE_RECIPE), version=2),
        envelope(SOURCE_RECIPE),
        envelope(packet(ENVELOPE, 0, 4)),
        envelope(packet(ENVELOPE, 0, 4, packet(HELLO, 0))),
        envelope(packet(ENVELOPE, 0, 4, SOURCE_RECIPE * 2)),
    )
    assert good and not any(bad)


def fuzz(command, seeds, runs, folder):
    write_files(folder / "corpus", seeds)
    limits = ["-max_len=2048", "-timeout=20", "-malloc_limit_mb=128"]
    options = ["-seed=1", f"-runs={runs}", *limits, f"-artifact_prefix={folder}/"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    log = run(*command, *options, folder / "corpus", env=environment).stderr
    print(log[-300:])
    # A harness that lost its instrumentation would pass too, having tried nothing.
    assert int(re.findall(r"DONE +cov: (\d+)", log)[0]) > 30


@pytest.mark.parametrize("effort", EFFORTS)
def test_fuzz_messages(programs, effort, tmp_path):
    seeds = [*map(msgpack.packb, EVERY_MESSAGE), packet(HELLO, 1, 1, b"w") + SOURCE_RECIPE]
    fuzz([programs / "message"], seeds, 100_000 * effort, tmp_path)


@pytest.mark.parametrize("effort", EFFORTS)
def test_fuzz_envelopes(programs, effort, tmp_path):
    link = packet(RECIPE, 0, 3, 0, b"", b"", b"", SOURCE_RECIPE * 2)
    seeds = [(FIXTURES / "envelope-v1.bin").read_bytes(), envelope(packet(ENVELOPE, 0, 2, link))]
    fuzz([programs / "envelope"], seeds, 100_000 * effort, tmp_path)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="atheris has wheels only for x86-64")
@pytest.mark.parametrize("effort", EFFORTS)
def test_fuzz_snapshots(effort, tmp_path):
    require_installed(importlib.util.find_spec("atheris"), "atheris")
    fields = {"app": "", "token": bytes(16), "later": [{"a": 1.5}, msgpack.Timestamp(1, 1), None]}
    extended = formats.snapshot(
        formats.block(formats.MANIFEST, msgpack.packb(fields)),
        formats.block(formats.ALLOCATIONS),
        formats.block(formats.TRAILER),
    )
    seeds = [(FIXTURES / "snapshot-v1.bin").read_bytes(), extended]
    fuzz([sys.executable, "-m", "tests.fuzz.snapshot"], seeds, 8_000 * effort, tmp_path)
