"""Outside applications give their native results while they move between PoCL and Intel."""

import contextlib
import itertools
import time

import psutil
import pytest

from tests.apps import CLINFO, CLPEAK, FFMPEG, HASHCAT, OPENCV, OPENMM, TINYGRAD
from tests.apps.numerics import NUMERICS
from tests.drivers import INTEL, POCL
from tests.harness import ROUTES, Trace, sampled, wait_until

COMPUTING = [OPENCV, TINYGRAD, OPENMM, FFMPEG, HASHCAT]


def start(lab, outside, size, *options, **where):
    outside.require()
    folder = lab.folder / outside.name
    command = outside.command(folder, size)
    return lab.start(command, *options, env=outside.environment(folder), **where)


def expect_good_result(lab, outside, app):
    outside.result(lab.folder / outside.name, app.finish(patience=1200))


def dawdle(program, migration):
    """Has the app run a quarter of the time, so that a slow move does not outlast it."""
    with contextlib.suppress(psutil.NoSuchProcess):
        while migration.running:
            program.suspend()
            time.sleep(0.06)
            program.resume()
            time.sleep(0.02)


def move_until_the_end(lab, app, drivers):
    """Begins at the app's first call, so that the first moves find it compiling."""
    wait_until(lambda: app.listing() or not app.running, "the app's first call")
    program = app.program()
    for moves, driver in enumerate(itertools.cycle(drivers)):
        destination = lab.serve(driver)
        migration = app.start_migration(destination)
        if moves < len(drivers):
            dawdle(program, migration)
        result = migration.wait()
        if result.status != 0:
            assert not app.listing(), result.stderr
            assert moves >= len(drivers), app.stderr
            return
        app.host.kill()
        app.host = destination


@pytest.mark.parametrize("outside", sampled([OPENCV, FFMPEG], FFMPEG), ids=str)
def test_a_short_job_moves_round_a_pool(lab, outside):
    interval = 20_000 if outside is OPENCV else 3_000
    profile = lab.folder / "profile.json"
    options = ["--pool", f"local,{lab.serve(POCL)}", "--migrate-every", interval]
    app = start(lab, outside, "short", *options, "--profile", profile, driver=INTEL)
    expect_good_result(lab, outside, app)
    trace = Trace(profile)
    assert trace.moves == trace.calls // interval >= 2, app.stderr


@pytest.mark.long
@pytest.mark.timeout(3600)
@pytest.mark.parametrize(("first", "second"), [(POCL, INTEL), (INTEL, POCL)], ids=str)
@pytest.mark.parametrize("outside", COMPUTING, ids=str)
def test_moves_both_ways_with_cold_caches_and_then_warm(lab, outside, first, second):
    lab.use_cold_caches()
    for _ in ("cold", "warm"):
        source = lab.serve(first)
        pool = f"{source},{lab.serve(second)}"
        app = start(lab, outside, "long", "--pool", pool, on=source)
        move_until_the_end(lab, app, [second, first])
        expect_good_result(lab, outside, app)


@pytest.mark.long
@pytest.mark.timeout(1500)
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("outside", COMPUTING, ids=str)
def test_each_route(lab, outside, route):
    expect_good_result(lab, outside, start(lab, outside, "short", *ROUTES[route], driver=INTEL))


@pytest.mark.long
@pytest.mark.timeout(1500)
@pytest.mark.parametrize(("first", "second"), [(POCL, INTEL), (INTEL, POCL)], ids=str)
@pytest.mark.parametrize("outside", NUMERICS, ids=str)
def test_a_library_gives_its_native_results(lab, outside, first, second):
    outside.require()
    folder, profile = lab.folder / outside.name, lab.folder / "profile.json"
    # With caches of its own: a binary that an app has saved natively ties it to that driver.
    environment = outside.environment(folder / "native")
    printed = lab.native(outside.command(folder, "short"), first, environment)
    native = outside.result(folder, printed)

    def expect_native_result(printed):
        assert outside.result(folder, printed) == outside.close_to(native)
        trace = Trace(profile)
        launches = trace.names("call")["clEnqueueNDRangeKernel"]
        assert launches >= outside.steps * outside.launches_per_step
        return trace

    def run(*options, **where):
        return start(lab, outside, "short", "--profile", profile, *options, **where)

    calls = expect_native_result(run(driver=first).finish(patience=600)).calls

    # Moves that come at any call, during the set-up too.
    options = ["--pool", f"local,{lab.serve(second)}", "--migrate-every", calls // 5]
    assert expect_native_result(run(*options, driver=first).finish(patience=600)).moves >= 4

    # Moves at the job's two stops, after which the source is killed.
    source = lab.serve(first)
    app = run("--pool", f"{source},{lab.serve(second)}", on=source)
    assert expect_native_result(app.tour([second, first])).moves == 2


@pytest.mark.parametrize("driver", [POCL, INTEL], ids=str)
@pytest.mark.parametrize("outside", sampled([CLINFO, CLPEAK], CLINFO), ids=str)
def test_tools_run(lab, outside, driver):
    expect_good_result(lab, outside, start(lab, outside, "long", driver=driver))
