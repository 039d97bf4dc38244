"""The ring and the resumable stream, driven by streams.c."""

import subprocess

import pytest

from tests.harness import ROOT


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    program = tmp_path_factory.mktemp("streams") / "streams"
    sources = ["tests/unit/streams.c", "crane/wire/channel.c", *ROOT.glob("crane/base/*.c")]
    sources += [
        "crane/wire/transport/ring.c",
        "crane/wire/transport/spin.c",
        "crane/wire/bridge/mirror.c",
    ]
    flags = ["-O1", "-D_GNU_SOURCE", "-I.", "-Ibuild/generated", "-pthread"]
    flags += ["-ffunction-sections", "-Wl,--gc-sections"]
    subprocess.run(["cc", *flags, *sources, "-ldl", "-o", program], cwd=ROOT, check=True)
    return lambda case, seed=0: subprocess.check_output([program, case, str(seed)], text=True)


@pytest.mark.parametrize("seed", range(3))
def test_a_ring_carries_every_byte_and_loses_no_wake_up(run, seed):
    assert run("two_threads", seed) == "ok\n"


def test_a_reader_is_woken_only_as_it_has_asked(run):
    assert run("doorbell") == "ok\n"


@pytest.mark.parametrize("seed", range(3))
def test_each_byte_arrives_once_though_frames_are_lost_repeated_and_reordered(run, seed):
    assert run("lossy_link", seed) == "ok\n"


def test_an_impossible_frame_breaks_the_stream(run):
    assert run("bad_frames") == "ok\n"


@pytest.mark.parametrize("seed", range(6))
def test_each_byte_arrives_once_over_lanes_that_overtake_each_other_and_close(run, seed):
    assert run("lanes", seed) == "ok\n"
