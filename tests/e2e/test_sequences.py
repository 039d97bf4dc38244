"""Random sequences of calls, with moves at random points, agree with a native run."""

import json

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from tests.drivers import INTEL, POCL
from tests.harness import ROUTES
from tests.sequences import sequences


@pytest.mark.parametrize(
    ("examples", "phases"),
    [
        # Shrinking takes minutes.
        (3, [Phase.generate]),
        pytest.param(
            100, [Phase.generate, Phase.shrink], marks=[pytest.mark.long, pytest.mark.timeout(3600)]
        ),
    ],
    ids=["sample", "many"],
)
def test_random_calls_and_moves(lab, examples, phases):
    script = lab.folder / "operations.json"
    replay = lab.program("replay.py", script)

    @seed(1)
    @settings(
        max_examples=examples,
        phases=phases,
        deadline=None,
        database=None,
        suppress_health_check=[HealthCheck.too_slow],
    )
    @given(sequences(), st.permutations([POCL, INTEL]), st.sampled_from(list(ROUTES)))
    def agrees(operations, drivers, route):
        script.write_text(json.dumps(operations))
        native = lab.native(replay, drivers[0])
        app = lab.start(replay, *ROUTES[route], driver=drivers[0])
        try:
            assert app.tour(drivers[::-1]) == native
        finally:
            app.kill()

    agrees()
