"""Finding what differs, at a cost that does not grow with the memory."""

import random
import re
import shutil
import subprocess
import sys
from collections import Counter

import pytest

import crane
from crane.api.messages import LIMITS
from crane.api.queries import OWN_KEYS
from crane.apps.location import LaunchConfig
from crane.apps.session import BUNDLE, Session
from crane.migrator.memory.transfer import Transfer
from crane.migrator.workers import acquire
from crane.wire.address import Host, Target
from crane.wire.codec import CHUNK_SIZE, Message, member, unpack_words
from tests.drivers import DISCRETE, HOLLOW, INTEL, NVIDIA_GPU, POCL, RUSTICL
from tests.e2e.test_source_safety import reference_fingerprint
from tests.harness import MIB, ROOT, sampled
from tests.harness.ends import move_with_a_last_write, order, start_ends
from tests.harness.process import kill
from tests.prerequisites import require_installed

long = pytest.mark.long
PRINT = LIMITS["fingerprint_size"]
KERNEL = ROOT / "proxy/executor/migration/fingerprint.cl"
ENDS = MIB // 2
INVALID_VALUE, INVALID_OPERATION = -30, -59


@pytest.fixture(autouse=True)
def _migrate_from_this_process(lab, monkeypatch):
    monkeypatch.setenv("CRANE_HOME", str(lab.home))


def rewrite_requests(monkeypatch, rewrite):
    post = Session.post
    monkeypatch.setattr(Session, "post", lambda self, message: post(self, rewrite(message)))


@pytest.mark.parametrize(
    ("target", "vector", "word"),
    [
        ("nvptx64-nvidia-nvcl", r"ld\.global(\.nc)?\.v4\.[ub]32", r"ld\.global(\.nc)?\.[ub]32"),
        ("amdgcn-amd-amdhsa -mcpu=gfx90a -nogpulib", "global_load_dwordx4", r"_load_dword\b"),
    ],
    ids=["nvptx64", "amdgcn"],
)
def test_the_kernel_loads_whole_vectors(target, vector, word):
    require_installed(shutil.which("clang"), "clang")
    command = (
        f"clang -cl-std=CL1.2 -O2 -S -o - -DLANES=32 -DCHUNK_SIZE={CHUNK_SIZE} -target {target}"
    )
    assembly = subprocess.check_output([*command.split(), KERNEL], text=True)
    assert len(re.findall(vector, assembly)) >= 3, "the data, and the key twice"
    assert not re.search(word, assembly)


UNALIGNED = f"""
import sys, numpy, pyopencl as cl
source, key, data = (open(path, "rb").read() for path in sys.argv[1:])
context = cl.Context(cl.get_platforms()[0].get_devices())
queue, word, flags = cl.CommandQueue(context), numpy.uint64, cl.mem_flags
options = "-DLANES=4 -DCHUNK_SIZE={CHUNK_SIZE}"
kernel = cl.Program(context, source.decode()).build(options).fingerprint
memory = cl.Buffer(context, flags.USE_HOST_PTR, hostbuf=memoryview(bytearray(b"." + data))[1:])
key, results = (cl.Buffer(context, flags.COPY_HOST_PTR, hostbuf=key) for _ in range(2))
end, zero, found = word(len(data)), word(0), bytearray(2 * {PRINT})
kernel(queue, [4], [4], memory, zero, end, None, zero, word(2), key, None, zero, results)
cl.enqueue_copy(queue, found, results)
print(found.hex())
"""


@long
def test_the_kernel_takes_an_apps_own_memory_at_any_alignment(lab):
    generator = random.Random(1)
    key, data = generator.randbytes(LIMITS["scan_key_size"]), generator.randbytes(CHUNK_SIZE + 99)
    (lab.folder / "key").write_bytes(key)
    (lab.folder / "data").write_bytes(data)
    files = [KERNEL, lab.folder / "key", lab.folder / "data"]
    found = lab.native([sys.executable, "-c", UNALIGNED, *files])
    chunks = data[:CHUNK_SIZE], data[CHUNK_SIZE:]
    assert bytes.fromhex(found) == b"".join(reference_fingerprint(each, key) for each in chunks)


def cost_of_a_pause(lab, monkeypatch, gib):
    log = lab.folder / f"bus-{gib}"
    env = {"DISCRETE_HOLLOW": log}
    source, destination = (lab.serve(HOLLOW, env=env) for _ in range(2))
    app = start_ends(lab, gib, on=source)
    totals, marks = Counter(), []

    def count(message):
        if message.op != "hello":  # The watchdog's go by the clock.
            totals.update(requests=1, request_bytes=len(message.encode()))
        return message

    def collect(session, collect=Session.collect):
        reply = collect(session)
        totals.update(reply_bytes=len(reply.text))
        return reply

    def mark():
        commands = list(map(int, log.read_text().split()))
        marks.append(totals + Counter(commands=len(commands), bus_bytes=sum(commands)))

    with monkeypatch.context() as patch:
        rewrite_requests(patch, count)
        patch.setattr(Session, "collect", collect)
        report = move_with_a_last_write(app, destination, mark, mark)
    source.kill()
    app.finish()
    assert report.bytes_sent == 2 * ENDS
    return marks[1] - marks[0]


def test_a_pause_at_80_gib_exchanges_only_the_differences(lab, monkeypatch):
    cost = cost_of_a_pause(lab, monkeypatch, 80)
    assert cost["requests"] <= 8
    assert cost["request_bytes"] + cost["reply_bytes"] < 2048
    assert cost["commands"] <= 16
    assert 2 * ENDS < cost["bus_bytes"] < 2 * ENDS + 8192


@long
def test_a_pause_costs_the_same_at_any_size(lab, monkeypatch):
    small, large = (cost_of_a_pause(lab, monkeypatch, gib) for gib in (8, 80))
    assert small == large


def first_release(monkeypatch):
    monkeypatch.setitem(OWN_KEYS, "COMPARES", 0xC0FF)  # No worker answers that.

    def check(message):
        assert message.op not in ("compare", "note_stored")
        assert message.op != "scan" or not message.ranges
        return message

    rewrite_requests(monkeypatch, check)


def failing(op, **bad):
    def spoil(message):
        if message.op == op:
            vars(message).update(bad)
        return message

    return lambda monkeypatch: rewrite_requests(monkeypatch, spoil)


CONDITIONS = {
    "usual": lambda _: None,
    "first_release": first_release,
    "no_baseline": failing("compare", zeros=b""),
    "lost_note": failing("note_stored", fingerprints=b""),
    "short_replies": lambda monkeypatch: monkeypatch.setitem(LIMITS, "max_differences", 3),
}


@pytest.mark.parametrize("driver", sampled([POCL, DISCRETE], POCL), ids=str)
@pytest.mark.parametrize("changes", sampled(["+-", "0+", "+0"], "+-"))
@pytest.mark.parametrize("condition", sampled(CONDITIONS, "usual", "first_release"))
def test_a_change_between_the_scan_and_the_read_and_another_after(
    lab, monkeypatch, condition, changes, driver
):
    """With the first two pairs, the source ends up just as it was scanned."""
    app, destination = start_ends(lab, 4 / 1024, driver=driver), lab.serve(driver)
    source, pending, send = app.workers(), list(changes), Transfer.send
    CONDITIONS[condition](monkeypatch)

    def send_between_changes(*arguments):
        if not pending:
            return send(*arguments)
        order(app, pending.pop(0))
        unread = send(*arguments)
        order(app, pending.pop(0))
        return unread

    monkeypatch.setattr(Transfer, "send", send_between_changes)
    report = crane.migrate(app.name, destination.address)
    kill(source)
    app.finish()
    assert not pending
    assert report.bytes_sent == (ENDS if changes == "+0" else 2 * ENDS)


def start_on_a_failing_gpu(lab):
    """Gives the app, and the file that names what fails."""
    fails = lab.folder / "fails"
    return start_ends(lab, 4 / 1024, on=lab.serve(NVIDIA_GPU, env={"DISCRETE_FAILS": fails})), fails


def test_a_comparison_that_did_not_run_is_not_taken_for_no_change(lab):
    app, fails = start_on_a_failing_gpu(lab)
    with pytest.raises(crane.CraneError, match="could not be read"):
        move_with_a_last_write(
            app, lab.serve(POCL), lambda: fails.write_text("fingerprint"), fails.unlink
        )
    app.finish()


@long
def test_a_baseline_that_was_not_written_is_not_trusted(lab):
    """Such a baseline still says zeros, and the source goes back to those."""
    app, fails = start_on_a_failing_gpu(lab)
    source, pending = app.workers(), ["0"]
    fails.write_text("baseline")

    def listen(now):
        if now.phase == "pause" and pending:
            order(app, pending.pop())

    crane.migrate(app.name, lab.serve(POCL).address, progress=listen)
    kill(source)
    app.finish()
    assert not pending


@pytest.mark.parametrize(
    ("driver", "method"),
    [
        (POCL, "in_place"),
        pytest.param(RUSTICL, "read_back", marks=long),
        pytest.param(DISCRETE, "compile", marks=long),
    ],
    ids=str,
)
def test_comparing_with_a_baseline(lab, driver, method):
    """There are more chunks than work-groups, and more differences than one read brings back."""
    generator, count = random.Random(1), 2100
    key, chunk = generator.randbytes(LIMITS["scan_key_size"]), generator.randbytes(CHUNK_SIZE)
    tail = chunk[:71]
    zeros = b"".join(reference_fingerprint(bytes(len(each)), key) for each in (chunk, tail))
    whole, last = (reference_fingerprint(each, key) for each in (chunk, tail))
    size = (count - 1) * CHUNK_SIZE + len(tail)
    target = Target(Host.parse(lab.serve(driver).address))
    location = acquire(target, LaunchConfig("app", "", False, "shm", [], []), 0)

    def request(**fields):
        usual = {"count": count, "limit": 1000, "zeros": zeros}
        return Message("compare", memory=2, **usual | fields)

    def compare(**fields):
        reply = session.call(request(**fields))
        split = len(reply.text) - PRINT * reply.value if reply.text else 0
        return reply.status, reply.value, unpack_words(reply.text[:split]), reply.text[split:]

    def note(ranges, prints):
        message = Message("note_stored", memory=2, ranges=ranges, fingerprints=prints)
        return session.call(message).status

    with Session(location) as session, Session(location) as another:
        session.call(Message("select_devices"))
        session.call(Message("create_context", id=1, devices=[0]))
        session.call(Message("create_buffer", id=2, context=1, size=size))
        session.call(Message("clear", memory=2, size=size))
        code = member("scan_method", method)
        session.call(Message("prepare_scan", context=1, key=key, method=code))
        assert note([0, 1], whole) == INVALID_OPERATION
        assert compare() == (0, 0, (), b"")

        runs = [5 * CHUNK_SIZE, CHUNK_SIZE, size - len(tail), len(tail)]
        assert not session.call(Message("store", memory=2, runs=runs, bytes=chunk + tail)).status
        assert compare() == compare() == (0, 2, (5, 1, 0, count - 1, 1, 0), whole + last)
        assert compare(first=6, count=count - 7) == (0, 0, (), b"")
        assert session.call(Message("scan", memory=2, ranges=[4, 2])).text == zeros[:PRINT] + whole

        assert note([5, 301, count - 1, 1], whole * 301 + last) == 0
        assert compare() == (0, 300, (6, 300, 1), zeros[:PRINT] * 300)
        assert compare(limit=299) == (0, 300, (), b"")

        for bad in ({"count": 0}, {"first": 1}, {"first": 2**64 - 1}, {"limit": 2**20}):
            assert compare(**bad)[0] == INVALID_VALUE
        for ranges in ([count, 1], [0, 2], [0], [2**64 - 1, 1], [3, 1, 2, 0]):
            assert note(ranges, whole) == INVALID_VALUE
        assert another.call(request()).status == INVALID_OPERATION


@pytest.mark.parametrize("driver", sampled([POCL, INTEL, DISCRETE], POCL), ids=str)
def test_a_bundle_may_list_its_allocations_in_any_order(lab, driver):
    target = Target(Host.parse(lab.serve(driver).address))
    location = acquire(target, LaunchConfig("app", "", False, "shm", [], []), 0)
    with Session(location) as session:
        session.call(Message("select_devices"))
        session.call(Message("create_context", id=1, devices=[0]))
        for id in (2, 3, 4):
            session.call(Message("create_buffer", id=id, context=1, flags=1, size=2))
        session.call(Message("store", memory=BUNDLE, runs=[4, 2, 2, 2, 3, 2], bytes=b"442233"))
        assert session.call(Message("fetch", memory=2, runs=[0, 2])).text == b"22"
        fetched = session.call(Message("fetch", memory=BUNDLE, runs=[3, 2, 4, 2, 2, 2]))
        assert fetched.text == b"334422"
