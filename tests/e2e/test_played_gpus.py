"""The self-checking programs on an NVIDIA, an AMD and an Intel GPU, as played by discrete.c."""

import pytest

from tests.drivers import AMD_GPU, INTEL, INTEL_GPU, NVIDIA_GPU, POCL
from tests.harness import PROGRAMS, ROUTES, pool_options

WRAPPED = {NVIDIA_GPU: POCL, AMD_GPU: INTEL, INTEL_GPU: INTEL}


def cases(*sample):
    return [
        pytest.param(
            gpu, name, id=f"{gpu}-{name}", marks=[] if (gpu, name) in sample else pytest.mark.long
        )
        for gpu, driver in WRAPPED.items()
        for name, drivers in PROGRAMS.items()
        if driver in drivers
    ]


@pytest.mark.parametrize(("gpu", "name"), cases((NVIDIA_GPU, "callbacks")))
def test_each_route(lab, gpu, name):
    command = lab.program(name)
    expected = lab.native(command, gpu)
    for route, options in ROUTES.items():
        assert lab.start(command, *options, driver=gpu).finish() == expected, route


@pytest.mark.parametrize(("gpu", "name"), cases())
def test_a_move_across_vendors_at_every_stop(lab, gpu, name):
    command = lab.program(name)
    expected = lab.native(command, gpu)
    others = [each for each in WRAPPED if each is not gpu and WRAPPED[each] in PROGRAMS[name]]
    app = lab.start(command, *pool_options(lab, name, others), driver=gpu)
    assert app.tour([*others, gpu]) == expected
