"""An app that does not fit is refused before any pause, and --pool makes it fit."""

import pytest

from tests.drivers import DISCRETE_OLD, INTEL, POCL, POCL_SMALL, RUSTICL
from tests.harness import sampled

# By the arguments of needs.c: a device too small for what it takes on PoCL, and words to expect.
TOO_MUCH = {
    "work_group": (POCL_SMALL, ["advance", "4096", "256"]),
    "kernel_limit": (POCL_SMALL, ["advance", "256"]),
    "local_memory": (RUSTICL, ["advance", "local memory", "32"]),
    "allocation 512": (POCL_SMALL, ["512", "256"]),
    "total_memory 1280": (POCL_SMALL, ["memory"]),
    "fp64": (RUSTICL, ["fp64|double"]),
    "image_format": (RUSTICL, ["format"]),
    "alignment": (RUSTICL, ["sub-buffer", "512"]),
    "denormals": (RUSTICL, ["CL_FP_DENORM"]),
}
FEATURES = ["fp64", "image_format", "denormals"]
LIMITS = [need for need in TOO_MUCH if need not in FEATURES]


def expect_refusal(app, destination, *words):
    app.migrate(destination, "--dry-run").failed(3, *words)
    migration = app.start_migration(destination, env={"CRANE_STOP_AT": "paused"})
    assert not migration.stops(), "the app was paused"
    migration.wait().failed(3, *words)
    destination.kill()
    app.finish()


@pytest.mark.parametrize(
    "need", sampled(TOO_MUCH, "local_memory", "image_format", "total_memory 1280")
)
def test_a_refusal_names_object_limit_and_remedy(lab, need):
    smaller, words = TOO_MUCH[need]
    app = lab.start(lab.program("needs", *need.split()))
    assert app.next_stop(), app.stderr
    expect_refusal(app, lab.serve(smaller), *words, "--pool")


@pytest.mark.long
def test_a_range_beyond_32_bits_needs_a_device_that_counts_so_far(lab):
    app = lab.start(lab.program("needs", "late_offset"))
    app.next_stop()
    app.move(lab.serve(INTEL))
    expect_refusal(app, lab.serve(DISCRETE_OLD), "advance", str(2**33))


@pytest.mark.long
def test_correct_rounding_needs_a_device_that_gives_it(lab):
    """Neither of these two says that it does."""
    app = lab.start(lab.program("needs", "rounding"))
    app.next_stop()
    app.move(lab.serve(INTEL))
    expect_refusal(app, lab.serve(DISCRETE_OLD), "-cl-fp32-correctly-rounded-divide-sqrt")


@pytest.mark.long
def test_a_limit_that_the_driver_does_not_enforce_is_no_obstacle(lab):
    lab.start(lab.program("needs", "constant_buffer")).tour([INTEL])


@pytest.mark.long
def test_a_limit_on_constant_memory_that_it_does_enforce_is(lab):
    app = lab.start(lab.program("needs", "constant_buffer"))
    app.next_stop()
    expect_refusal(app, lab.serve(DISCRETE_OLD), "advance", "MAX_CONSTANT_BUFFER_SIZE")


@pytest.mark.parametrize(
    ("need", "driver"),
    [
        ("sub_group_query", POCL),
        pytest.param("sub_group_query", INTEL, marks=pytest.mark.long),
        pytest.param("sub_group_function", INTEL, marks=pytest.mark.long),
    ],
    ids=str,
)
def test_sub_groups_keep_their_size(lab, need, driver):
    def width(lanes):
        return {"CL_CONFIG_CPU_VECTORIZER_MODE": lanes}

    app = lab.start(lab.program("needs", need), driver=INTEL, env=width(8))
    assert app.next_stop(), app.stderr
    expect_refusal(app, lab.serve(driver, env=width(4)), "advance", "SUB_GROUP_SIZE")


def test_an_app_returns_to_a_driver_that_took_more_than_it_says(lab):
    """rusticl reports 32 as a kernel's work-group size, and runs 1024."""
    app = lab.start(lab.program("needs", "work_group"), driver=RUSTICL)
    app.next_stop()
    app.move(lab.serve(POCL))
    lab.crane("suspend", app.name).succeeded()
    lab.crane("resume", app.name, "--to", lab.serve(RUSTICL)).succeeded()
    app.finish()


@pytest.mark.long
def test_a_kernel_made_elsewhere_is_promised_only_what_the_first_device_gives(lab):
    lab.start(lab.program("needs", "late_kernel_limit"), driver=RUSTICL).tour([POCL, RUSTICL])


@pytest.mark.long
def test_local_memory_that_was_only_promised_gives_a_warning_and_then_an_error(lab):
    """PoCL itself would end the worker."""
    plenty = {"CL_CONFIG_CPU_FORCE_LOCAL_MEM_SIZE": "64MB"}
    app = lab.start(lab.program("needs", "late_local_memory"), driver=INTEL, env=plenty)
    app.next_stop()
    assert "CL_DEVICE_LOCAL_MEM_SIZE" in str(app.move(lab.serve(POCL)).json["warnings"])
    assert app.finish() == "-5\nok\n"


@pytest.mark.parametrize(
    ("kind", "source", "destination", "word"),
    [
        ([], INTEL, INTEL, "launches"),
        pytest.param(["pointer"], INTEL, INTEL, "where", marks=pytest.mark.long),
        pytest.param(["plain"], INTEL, RUSTICL, "program-scope", marks=pytest.mark.long),
    ],
    ids=["static-local", "pointer", "to-a-device-without"],
)
def test_a_variable_that_cannot_be_carried_cannot_move(lab, kind, source, destination, word):
    app = lab.start(lab.program("needs", "program_variable", *kind), driver=source)
    assert app.next_stop(), app.stderr
    expect_refusal(app, lab.serve(destination), word)


@pytest.mark.parametrize("options", ["", "-cl-std=CL2.0"])
def test_a_constant_table_moves(lab, options):
    lab.start(lab.program("needs", "constant_table", options), driver=INTEL).tour([INTEL])


def test_a_foreign_binary_pins_the_app_to_its_driver(lab):
    binary = lab.folder / "binary"
    lab.native(lab.program("needs", "write_binary", binary))
    app = lab.start(lab.program("needs", "foreign_binary", binary))
    app.next_stop()
    app.move(lab.serve(POCL))
    expect_refusal(app, lab.serve(INTEL), "binary")


@pytest.mark.long
def test_an_app_that_uses_little_moves_to_a_smaller_device(lab):
    lab.start(lab.program("queries")).tour([POCL_SMALL])


@pytest.mark.parametrize("need", sampled(LIMITS, "work_group"))
def test_a_pool_keeps_the_app_within_every_limit(lab, need):
    smaller = lab.serve(TOO_MUCH[need][0])
    app = lab.start(lab.program("needs", *need.split()), "--pool", f"local,{smaller}")
    assert app.next_stop(), app.stderr
    assert app.listing()["host"] == "local"
    app.move(smaller)
    app.finish()


def test_a_pool_lowers_the_limit_of_a_kernel(lab):
    """rusticl allows a kernel far less than its device's limit."""
    smaller = lab.serve(RUSTICL)
    app = lab.start(lab.program("needs", "kernel_limit"), "--pool", f"local,{smaller}")
    app.next_stop()
    app.move(smaller)
    app.finish()


@pytest.mark.parametrize("need", sampled(FEATURES, "fp64", "image_format"))
def test_a_pool_hides_what_one_member_lacks(lab, need):
    smaller = lab.serve(TOO_MUCH[need][0])
    result = lab.start(lab.program("needs", need), "--pool", f"local,{smaller}").wait()
    assert "SKIP the device has no" in result.stderr


def test_a_member_that_is_down_still_counts(lab):
    smaller = lab.serve(POCL_SMALL)
    command, pool = lab.program("needs", "work_group"), ["--pool", f"local,{smaller}"]
    lab.start(command, *pool).finish()
    smaller.kill()
    lab.start(command, *pool).tour([POCL_SMALL])


def test_an_app_goes_on_when_a_move_round_its_pool_fails(lab):
    pool = ["--pool", f"local,{lab.serve(RUSTICL)}", "--migrate-every", 15]
    app = lab.start(lab.program("needs", "vendor_source"), *pool)
    app.finish()
    assert "crane: " in app.stderr


def test_migrate_every_needs_a_pool(lab):
    lab.crane("run", "--migrate-every", 5, "--", "true").failed(2, "--pool")
