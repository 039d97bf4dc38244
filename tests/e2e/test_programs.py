"""Every kind of OpenCL state gives its native output under Crane, and across moves."""

import re

import pytest

from tests.drivers import INTEL, POCL, POCL_TWO, RUSTICL
from tests.harness import PROGRAMS, ROUTES, Trace, pool_options, sampled

SAMPLE = ["sub_buffers", "images", "mappings", "callbacks", "threads", "fork"]
SAMPLE += ["svm", "usm", "variables"]
ON_EACH_DRIVER = [
    pytest.param(name, driver, id=f"{name}-{driver}")
    for name, drivers in PROGRAMS.items()
    for driver in drivers
]


def after(driver, drivers):
    """All the drivers, starting with the one that follows `driver`."""
    place = drivers.index(driver) + 1
    return drivers[place:] + drivers[:place]


def expect_moves_round_a_pool(lab, name, interval):
    first, *others = PROGRAMS[name]
    command, profile = lab.program(name), lab.folder / "profile.json"
    pool = ",".join(["local", *(lab.serve(driver).address for driver in others or [first])])
    options = ["--pool", pool, "--migrate-every", interval, "--profile", profile]
    app = lab.start(command, *options, driver=first)
    assert app.finish(patience=3600) == lab.native(command, first)

    # Each process counts its own calls, and no program has more than two that make any.
    trace = Trace(profile)
    assert trace.moves >= max(trace.calls // interval - 1, 2), app.stderr
    lab.expect_nothing_left()


@pytest.mark.parametrize("name", sampled(PROGRAMS, *SAMPLE))
def test_a_move_at_every_stop(lab, name):
    command, drivers = lab.program(name), PROGRAMS[name]
    native = lab.native(command, drivers[-1])
    # Programs with one stop would otherwise all try the same pair.
    first = drivers[list(PROGRAMS).index(name) % len(drivers)]
    app = lab.start(command, *pool_options(lab, name, drivers), driver=first)
    assert app.tour(after(first, drivers)) == native


@pytest.mark.long
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("name", "driver"), ON_EACH_DRIVER)
def test_each_driver_and_route(lab, name, driver, route):
    if (name, driver, route) == ("fork", RUSTICL, "direct"):
        pytest.xfail("rusticl's exit handler joins threads that a forked child does not have")
    command = lab.program(name)
    native = lab.native(command, driver)
    assert lab.start(command, *ROUTES[route], driver=driver).finish() == native
    lab.expect_nothing_left()

    app = lab.start(
        command, *ROUTES[route], *pool_options(lab, name, PROGRAMS[name]), driver=driver
    )
    assert app.tour(after(driver, PROGRAMS[name][::-1])) == native


@pytest.mark.parametrize(
    "name", sampled(PROGRAMS, "large_transfers", "host_ptr", "nonblocking", "callbacks", "printf")
)
def test_the_other_routes(lab, name):
    command, driver = lab.program(name), PROGRAMS[name][-1]
    native = lab.native(command, driver)
    for route in ("zmq", "direct"):
        assert lab.start(command, *ROUTES[route], driver=driver).finish() == native


@pytest.mark.parametrize("name", sampled(["user_events", "mappings"], "user_events"))
def test_a_move_at_some_calls(lab, name):
    expect_moves_round_a_pool(lab, name, interval=11)


@pytest.mark.long
@pytest.mark.timeout(3700)
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_move_at_every_call(lab, name):
    expect_moves_round_a_pool(lab, name, interval=1)


@pytest.mark.parametrize("driver", [POCL, INTEL, RUSTICL], ids=str)
def test_bad_calls_give_the_drivers_own_codes(lab, driver):
    command = lab.program("errors")
    assert lab.start(command, driver=driver).tour([driver]) == lab.native(command, driver)


@pytest.mark.parametrize("driver", sampled([INTEL, POCL, RUSTICL], INTEL), ids=str)
def test_absent_features_are_absent_everywhere(lab, driver):
    lab.start(lab.program("absent"), driver=driver).tour([POCL])


@pytest.mark.parametrize("driver", sampled([INTEL, POCL, RUSTICL], POCL), ids=str)
def test_an_app_is_told_once_of_what_its_driver_has_and_crane_hides(lab, driver):
    app = lab.start(lab.program("absent"), driver=driver)
    app.finish()
    told = re.findall(r"asks for (.*) \(", app.stderr)
    assert told.count("fine-grain SVM") == (driver != RUSTICL)
    assert told.count("native kernels") == (driver != RUSTICL)
    assert driver != INTEL or told.count("system SVM") == 1
    assert not {"sharing with GL", "shared virtual memory", "unified shared memory"} & set(told)


@pytest.mark.long
def test_a_move_waits_for_a_launch_that_another_device_is_still_compiling(lab):
    lab.use_cold_caches()
    command = lab.program("multi_device")
    hosts = [lab.serve(POCL_TWO) for _ in range(3)]
    app = lab.start(command, driver=POCL_TWO)
    for host, _ in zip(hosts, app.each_stop(), strict=True):
        app.move(host)
    assert app.finish() == lab.native(command, POCL_TWO)


def test_a_cached_binary_runs_on_another_vendor(lab):
    command = lab.program("binary_cache", lab.folder / "binary")
    assert lab.start(command, driver=POCL).finish() == lab.start(command, driver=INTEL).finish()


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "variant", "drivers"),
    [
        ("includes", "quoted", [INTEL, POCL]),
        ("failed_events", "status", [POCL, INTEL]),
        ("rebuild", "after_failure", [POCL, INTEL]),
        ("samplers", "typedef", [INTEL, RUSTICL]),
    ],
)
def test_variants_that_some_driver_fails_natively(lab, name, variant, drivers):
    command = lab.program(name, variant)
    native = lab.native(command, drivers[0])
    assert lab.start(command, driver=drivers[0]).tour(drivers[::-1]) == native


@pytest.mark.long
def test_2d_images_over_buffers_move_between_devices_that_have_them(lab):
    command = lab.program("image_over_buffer")
    assert lab.start(command, driver=INTEL).tour([INTEL]) == lab.native(command, INTEL)


@pytest.mark.long
@pytest.mark.parametrize(("source", "destination"), [(POCL, INTEL), (INTEL, POCL)], ids=str)
def test_an_allocation_over_4_gib(lab, source, destination):
    command = lab.program("huge")
    native = lab.native(command, source)
    lab.native(command, destination)
    assert lab.start(command, driver=source).tour([destination]) == native
