"""The self-checking programs, each with the drivers on which it passes natively."""

import pytest

from tests.drivers import GPU, INTEL, PLAYED_GPUS, POCL, POCL_TWO, RUSTICL

_PORTABLE = """
    buffers sub_buffers rect flags host_ptr large_transfers images image_copies image_formats
    image_mappings samplers link rebuild build_log includes binary_cache printf kernel_args
    kernel_clones launches arg_info markers user_events failed_events callbacks destructors
    old_events lifetimes queries deprecated threads fork exit_handlers processes
"""
_BEYOND_RUSTICL = "out_of_order image_over_buffer mappings nonblocking profiling svm"

PROGRAMS = {
    **dict.fromkeys(_PORTABLE.split(), (POCL, RUSTICL, INTEL)),
    **dict.fromkeys(_BEYOND_RUSTICL.split(), (POCL, INTEL)),
    "deprecated": (POCL, INTEL),  # rusticl 22 sometimes shows a finished event as still running
    "spirv": (INTEL,),
    "usm": (INTEL,),
    "variables": (INTEL,),
    "wait_for_events": (INTEL,),
    "multi_device": (POCL_TWO,),
}


def pool_options(lab, name, drivers):
    """For the programs that use whatever their first device offers, or a GPU's local memory."""
    has_gpu = any(driver in (GPU, *PLAYED_GPUS) for driver in drivers)
    if name not in ("image_formats", "image_over_buffer", *["kernel_args", "arg_info"] * has_gpu):
        return []
    return ["--pool", ",".join(["local", *(lab.serve(driver).address for driver in drivers)])]


def sampled(cases, *sample):
    """Parameters for all the cases, of which only the sample is in the default run."""
    assert set(sample) <= set(cases)
    return [pytest.param(case, marks=[] if case in sample else pytest.mark.long) for case in cases]
