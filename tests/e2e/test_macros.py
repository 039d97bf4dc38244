"""A program sees the macros of the device that the app sees, wherever it is built."""

import pytest

from crane.migrator.compat.program_scan import tested_macros as find_tested_macros
from tests.drivers import DISCRETE_OLD, INTEL, POCL, RUSTICL
from tests.e2e.test_fit import expect_refusal

# PoCL and Intel's runtime differ in each of these, and each can be given the other's.
VERSIONS = ["__OPENCL_VERSION__", "__OPENCL_C_VERSION__", "CL_VERSION_3_1", "__clang_major__"]
TARGETS = ["__x86_64__", "__SPIR__", "__SSE4_2__", "cl_khr_int64", "__opencl_c_fp64"]
ONLY_INTEL = ["cl_intel_subgroups", "cl_khr_extended_bit_ops", "__opencl_c_subgroups"]


def values(output):
    """What every program of the run saw."""
    (line,) = {line.partition(": ")[2] for line in output.splitlines() if "=" in line}
    return {name: int(value) for name, value in (each.split("=") for each in line.split())}


@pytest.mark.parametrize(
    ("first", "second", "options", "more"),
    [
        (POCL, INTEL, "", ONLY_INTEL),
        pytest.param(POCL, INTEL, "-cl-std=CL1.2 -Werror", ONLY_INTEL, marks=pytest.mark.long),
        pytest.param(POCL, INTEL, "-D cl_intel_subgroups=7", ONLY_INTEL, marks=pytest.mark.long),
        pytest.param(INTEL, POCL, "-Werror", ["POCL_DEVICE_ADDRESS_BITS"], marks=pytest.mark.long),
        pytest.param(RUSTICL, POCL, "", ["cl_khr_fp64"], marks=pytest.mark.long),
    ],
    ids=str,
)
def test_a_move_changes_no_macro(lab, first, second, options, more):
    command = lab.program("macros", options, *VERSIONS, *TARGETS, *more)
    assert lab.start(command, driver=first).tour([second]) == lab.native(command, first)


@pytest.mark.long
def test_nor_does_a_resume_elsewhere_and_a_second_move(lab):
    command = lab.program("macros", "", *VERSIONS, *TARGETS, *ONLY_INTEL)
    app = lab.start(command)
    app.next_stop()
    lab.crane("suspend", app.name).succeeded()
    lab.crane("resume", app.name, "--to", lab.serve(INTEL)).succeeded()
    app.migrate(lab.serve(INTEL)).succeeded()
    assert app.finish() == lab.native(command)


@pytest.mark.long
def test_an_app_that_stays_keeps_the_drivers_own(lab):
    command = lab.program("macros", "-cl-std=CL3.0", *VERSIONS, "__opencl_c_pipes")
    assert lab.start(command, driver=INTEL).finish() == lab.native(command, INTEL)


@pytest.mark.parametrize(
    ("first", "second", "name", "remedy"),
    [
        (INTEL, RUSTICL, "cl_khr_fp64", "--pool"),
        pytest.param(INTEL, POCL, "cl_khr_fp16", "--pool", marks=pytest.mark.long),
        pytest.param(POCL, INTEL, "POCL_DEVICE_ADDRESS_BITS", "another", marks=pytest.mark.long),
    ],
    ids=str,
)
def test_a_device_that_cannot_honour_a_test_is_refused(lab, first, second, name, remedy):
    app = lab.start(lab.program("macros", "", name), driver=first)
    app.next_stop()
    expect_refusal(app, lab.serve(second), name, remedy)


@pytest.mark.long
def test_a_driver_of_the_same_name_may_be_set_up_otherwise(lab):
    setting = {"POCL_EXTRA_BUILD_FLAGS": "-Dcl_ext_optional"}
    app = lab.start(lab.program("macros", "", "cl_ext_optional"), env=setting)
    app.next_stop()
    expect_refusal(app, lab.serve(DISCRETE_OLD), "cl_ext_optional")


@pytest.mark.long
def test_a_later_build_fails_rather_than_change_its_types(lab):
    app = lab.start(lab.program("macros", "", "cl_khr_fp64"), env={"MACROS_LATE": 1})
    output = app.tour([RUSTICL])
    assert "cannot honour cl_khr_fp64" in output
    assert "built:" not in output


@pytest.mark.long
def test_an_extension_without_a_macro_is_honoured(lab):
    command = lab.program("macros", "", "cl_khr_global_int32_base_atomics")
    assert lab.start(command, driver=INTEL).tour([RUSTICL]) == lab.native(command, INTEL)


@pytest.mark.long
def test_a_pool_hides_macros_even_from_a_cached_binary(lab):
    names = ["cl_khr_fp64", "__opencl_c_fp64", "__opencl_c_pipes", "__OPENCL_VERSION__"]
    command = lab.program("macros", "-cl-std=CL3.0", *names)
    where = {"driver": INTEL, "env": {"MACROS_CACHE": lab.folder / "binary"}}
    assert values(lab.start(command, **where).finish())["cl_khr_fp64"] == 1
    smaller = lab.serve(RUSTICL)
    app = lab.start(command, "--pool", f"local,{smaller}", **where)
    app.next_stop()
    app.move(smaller)
    seen = values(app.finish())
    assert [seen[name] for name in names] == [-1, -1, -1, 300]


@pytest.mark.long
def test_a_binary_from_a_pool_is_built_again_outside_it(lab):
    command = lab.program("macros", "", "cl_khr_fp64")
    cache = {"MACROS_CACHE": lab.folder / "binary"}
    pooled = lab.start(command, "--pool", f"local,{lab.serve(RUSTICL)}", env=cache)
    assert values(pooled.finish())["cl_khr_fp64"] == -1
    assert values(lab.start(command, env=cache).finish())["cl_khr_fp64"] == 1


def test_only_a_drivers_macros_in_conditions_are_asked_about():
    source = b"""
        #ifndef __GUARD_H__
        #define __GUARD_H__
        #if defined(__gfx90a__) || \\
            cl_khr_fp16 /* __not_this__ */ || WIDTH > 2 // __nor_this__
        #elif __has_builtin(__builtin_clz) && __LINE__ && defined __FAST_RELAXED_MATH__
        __global int *p;
        #endif
    """
    assert find_tested_macros(source) == {"__gfx90a__", "cl_khr_fp16"}
