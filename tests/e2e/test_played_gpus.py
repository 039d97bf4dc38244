"""The self-checking programs on an NVIDIA, an AMD and an Intel GPU, as played by discrete.c."""

import pytest

from tests.drivers import AMD_GPU, INTEL, INTEL_GPU, NVIDIA_GPU, POCL
from tests.harness import PROGRAMS, ROUTES, pool_options

WRAPPED = {NVIDIA_GPU: POCL, AMD_GPU: INTEL, INTEL_GPU: INTEL}


def runs(gpu, name):
    """The SPIR-V program sets specialisation constants, which AMD's OpenCL 2.0 lacks."""
    return WRAPPED[gpu] in PROGRAMS[name] and (gpu, name) != (AMD_GPU, "spirv")


def native(lab, gpu, name):
    """The stub maps CL_MEM_USE_HOST_PTR elsewhere, and flushes no queue for an SVM or USM call."""
    is_played = name not in ("host_ptr", "svm", "usm")
    return lab.native(lab.program(name), gpu if is_played else WRAPPED[gpu])


def cases(*sample):
    return [
        pytest.param(
            gpu, name, id=f"{gpu}-{name}", marks=[] if (gpu, name) in sample else pytest.mark.long
        )
        for gpu in WRAPPED
        for name in PROGRAMS
        if runs(gpu, name)
    ]


@pytest.mark.parametrize(("gpu", "name"), cases((NVIDIA_GPU, "callbacks")))
def test_each_route(lab, gpu, name):
    command = lab.program(name)
    expected = native(lab, gpu, name)
    for route, options in ROUTES.items():
        assert lab.start(command, *options, driver=gpu).finish() == expected, route


@pytest.mark.parametrize(("gpu", "name"), cases())
def test_a_move_across_vendors_at_every_stop(lab, gpu, name):
    command = lab.program(name)
    expected = native(lab, gpu, name)
    others = [each for each in WRAPPED if each is not gpu and runs(each, name)]
    app = lab.start(command, *pool_options(lab, name, others), driver=gpu)
    assert app.tour([*others, gpu]) == expected
