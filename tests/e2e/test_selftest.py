"""`crane selftest` tells Crane's faults from the driver's, and ends whatever happens."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

from crane.base import paths
from crane.selfcheck.programs import FINITE, LIVE_MODES
from tests.drivers import POCL, POCL_TWO
from tests.e2e.test_live import MODES
from tests.harness import CRANE, PROGRAMS, wait_until

NARROWED = """
import sys
from crane.cli import main
from crane.selfcheck import checks

every_check, (names, programs, silence, *options) = checks.Checks.all, sys.argv[1:]
checks.FINITE, checks.LIVE_MODES = programs.split(), ["one_bit"]
checks.SILENCE_SECONDS = int(silence)
checks.Checks.all = lambda *them: [c for c in every_check(*them) if c.name in names.split(",")]
sys.exit(main(["selftest", "--time", "1h", *options]))
"""


def selftest(lab, checks, programs, *options, silence=120, **where):
    command = [sys.executable, "-c", NARROWED, checks, programs, silence, *options]
    return lab.spawn(command, **where).wait()


def outcomes(result):
    cases = json.loads(result.stdout)["cases"]
    return {(case["check"], case["program"]): case["outcome"] for case in cases}


def build_with(lab, **scripts):
    """A CRANE_LIB whose programs are these shell scripts."""
    (folder := lab.folder / "lib/selftest").mkdir(parents=True)
    for product in Path(paths.library("")).iterdir():
        if product.is_file():
            (folder.parent / product.name).symlink_to(product)
    for name, text in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / name).chmod(0o755)
    return {"CRANE_LIB": folder.parent}


def test_it_has_the_programs_of_the_tests():
    assert set(FINITE) == set(PROGRAMS) - {"multi_device"}
    assert set(LIVE_MODES) == set(MODES)


def test_a_sound_device_passes(lab):
    checks = "native,TCP,suspend,move to device 0"
    result = selftest(lab, checks, "sub_buffers", "--device", "1", "--json", driver=POCL_TWO)
    assert result.json["passed"] and result.json["device"]["number"] == 1
    assert outcomes(result) == {(check, "sub_buffers"): "passed" for check in checks.split(",")}


def test_each_fault_is_laid_where_it_belongs(lab):
    env = build_with(
        lab,
        broken="echo 'FAIL the sum' >&2; exit 1",
        lacking="exit 77",
        differing='echo "${CRANE_KEEPER:+crane}"',
    )
    result = selftest(lab, "native,default route", "broken lacking differing", env=env)
    result.failed(1, "some cases failed")
    rows = [line.split()[-6:] for line in result.stdout.splitlines()]
    assert ["1", "-", "1", "-", "1", "-"] in rows and ["-", "1", "1", "-", "1", "-"] in rows
    assert "broken fails without Crane too: on PoCL, FAIL the sum" in result.stdout
    assert "differing FAILED (default route): it printed 'crane'" in result.stdout


@pytest.mark.long
def test_a_hang_ends_its_case(lab):
    env = build_with(lab, always="sleep 999", sometimes='[ -z "$CRANE_KEEPER" ] || sleep 999')
    result = selftest(lab, "default route", "always sometimes", "--json", silence=5, env=env)
    assert list(outcomes(result).values()) == ["driver", "failed"]
    assert "took too long" in json.loads(result.stdout)["cases"][1]["detail"]


@pytest.mark.long
def test_ctrl_c_leaves_nothing(lab):
    temporary = lab.folder / "tmp"
    os.mkdir(temporary)
    run = lab.spawn([*CRANE, "selftest"], env={"TMPDIR": temporary})
    wait_until(lambda: list(temporary.glob("*/home/run/apps/*")), "a case to start")
    run.signal(signal.SIGINT)
    assert run.wait().status == 130
    lab.expect_nothing_left()


@pytest.mark.long
@pytest.mark.timeout(400)
def test_the_default_run_tries_every_check(lab):
    report = lab.spawn([*CRANE, "selftest", "--json"], POCL).wait(patience=360).json
    passed = {case["check"] for case in report["cases"] if case["outcome"] == "passed"}
    assert passed == {case["check"] for case in report["cases"]} and len(passed) == 7
