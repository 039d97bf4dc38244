"""piglit and pyopencl's suite lose no test under Crane, unless it needs an absent feature."""

import re

import pytest

from tests.drivers import INTEL, POCL
from tests.harness import CRANE, sampled
from tests.suites import PIGLIT, PYOPENCL, lost, warm_cache

NEEDS_AN_ABSENT_FEATURE = re.compile(
    r"fine_grain_svm|pipe|sub_?device|native_?kernel", re.IGNORECASE
)
WHOLE = [pytest.mark.long, pytest.mark.timeout(3 * 3600)]


@pytest.mark.parametrize("suite", sampled([PIGLIT, PYOPENCL]), ids=str)
@pytest.mark.parametrize(
    ("driver", "sample"),
    [
        pytest.param(POCL, True, id="sample"),
        pytest.param(POCL, False, id="pocl", marks=WHOLE),
        pytest.param(INTEL, False, id="intel", marks=WHOLE),
    ],
)
def test_no_test_is_lost(lab, suite, driver, sample):
    native = suite.native(driver, lab.folder / "native", sample)
    passing = [name for name, outcome in native.items() if outcome == "pass"]
    assert len(passing) > len(native) / 2

    env = lab.environment(driver, {"XDG_CACHE_HOME": warm_cache(driver)})
    outcomes = suite.run([*CRANE, "run", "--"], env, lab.folder / "crane", only=passing)
    unexplained = {
        name: outcome
        for name, outcome in lost(native, outcomes).items()
        if not (outcome == "skip" and NEEDS_AN_ABSENT_FEATURE.search(name))
    }
    assert unexplained == {}, f"the logs are in {lab.folder / 'crane'}"
