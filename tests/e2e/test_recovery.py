"""A protected app outlives its worker and its host, and its replay is checked."""

import json
import random
import re
import signal
import time

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from crane.migrator.faults import POINTS, PROTECTION_POINTS
from tests.apps import OPENMM, TINYGRAD
from tests.drivers import DISCRETE, INTEL, POCL, POCL_SMALL
from tests.harness import LOCAL, PROGRAMS, is_alive, sampled, wait_until
from tests.harness.faults import (
    caught_at,
    check,
    kill_alone,
    release,
    start_steady,
    status,
    tenants,
    wait_for_state,
)
from tests.harness.namespaces import Network
from tests.harness.process import kill
from tests.harness.protection import (
    NEVER,
    OFTEN,
    kill_worker,
    order,
    recoveries,
    start_replayed,
    start_with_deaths,
    survive,
    wait_for_restore_point,
    wait_until_recovered,
)
from tests.sequences import sequences


@pytest.mark.parametrize("transport", sampled(["shm", "zmq"], "zmq"))
def test_an_app_outlives_its_host(lab, transport):
    first, second = lab.serve(POCL), lab.serve(INTEL)
    options = ["--pool", f"{first},{second}", "--transport", transport, "--host-timeout", "1s"]
    app = start_steady(lab, *OFTEN, *options, mib=8)
    wait_until(lambda: status(app).journal.restore_point > 2, "restore points")
    entry, worker = app.listing(), status(app).location.worker
    assert entry["protected"] is True and entry["restore_point_age"] >= 0
    assert "PROTECTED" in lab.crane("ps").stdout
    first.kill()
    check(app)
    assert wait_until_recovered(app, worker) == second.address
    app.finish()
    assert app.stderr.splitlines() == recoveries(app) and len(recoveries(app)) == 1
    assert not list(lab.home.glob("state/*")) and not list(lab.home.glob("state/.*"))


def expect_native_output(lab, name, every, model, points):
    first, *others = PROGRAMS[name]
    command = lab.program(name)
    pool = [LOCAL, *[lab.serve((others or [first])[-1])] * (model == "other")]
    app = start_with_deaths(lab, command, every, model, points, pool, first)
    assert app.finish(patience=3600) == lab.native(command, first)
    assert recoveries(app), app.stderr


@pytest.mark.parametrize("name", sampled(PROGRAMS, "callbacks"))
def test_a_death_at_some_calls(lab, name):
    expect_native_output(lab, name, 9, "other", points=2)


@pytest.mark.long
@pytest.mark.timeout(3700)
@pytest.mark.parametrize(("model", "points"), [("same", 0), ("other", 5)])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_death_at_every_call(lab, name, model, points):
    expect_native_output(lab, name, 1, model, points)


@pytest.mark.long
@pytest.mark.timeout(7200)
def test_random_calls_with_a_death_at_each(lab):
    script = lab.folder / "operations.json"
    replay, pool = lab.program("replay.py", script), [LOCAL, lab.serve(INTEL)]

    @seed(1)
    @settings(
        max_examples=10,
        phases=[Phase.generate],
        deadline=None,
        database=None,
        suppress_health_check=[HealthCheck.too_slow],
    )
    @given(sequences(), st.sampled_from(["same", "other"]), st.sampled_from([0, 3, 7]))
    def agrees(operations, model, points):
        script.write_text(json.dumps(operations))
        app = start_with_deaths(lab, replay, 1, model, points, pool)
        try:
            assert app.finish(patience=3600) == lab.native(replay)
            assert recoveries(app)
        finally:
            app.kill()

    agrees()


MODES = ["queued", "const_pointer", "sub_buffer", "mapping", "image", "threads", "churn"]


@pytest.mark.parametrize("driver", sampled([INTEL, DISCRETE], INTEL), ids=str)
@pytest.mark.parametrize("mode", sampled([*MODES, "deep_queue", "new_program"], "threads"))
def test_deaths_while_it_computes_without_a_break(lab, mode, driver):
    app = lab.start(lab.program("live", mode), *OFTEN, driver=driver)
    app.expect_line("ready")
    for _ in range(2):
        taken = status(app).journal.restore_point
        wait_until(lambda n=taken: status(app).journal.restore_point > n + 1, "restore points")
        time.sleep(random.uniform(0, 0.2))
        survive(app)
    app.finish()


def test_what_is_printed_refused_freed_or_undefined_replays_as_it_was(lab):
    first, second = lab.serve(POCL_SMALL), lab.serve(POCL)
    app = start_replayed(lab, *NEVER, on=first)
    printed = order(app, "uprnupc")
    worker = status(app).location.worker
    first.kill()
    printed += order(app, "pc")
    wait_until_recovered(app, worker)
    second.kill()
    app.finish()
    assert len(printed) == len(set(printed)) == 3 * 64


def test_a_replay_that_differs_waits_for_the_user(lab):
    first, other = lab.serve(POCL), lab.serve(INTEL)
    app = start_replayed(lab, *NEVER, "--pool", f"{first},{other}")
    order(app, "fc")
    first.kill()
    app.write("c")
    wait_until(lambda: "--allow-divergence" in app.stderr, "a word on the difference")
    assert "a read gives other bytes" in app.stderr and not recoveries(app)
    wait_for_state(app, "waiting")
    lab.crane("migrate", "app", "--to", other).failed(1, "waits to be recovered")
    lab.crane("resume", "app").failed(1, "other bytes")
    assert app.stdout.count("done") == 2

    result = lab.crane("resume", "app", "--allow-divergence", "--json")
    assert result.json["to"] == other.address and "other bytes" in result.stderr
    app.expect_line("done")
    order(app, "f")
    app.finish()
    assert len(set(re.findall("floats .*", app.stderr))) == 2


@pytest.mark.long
@pytest.mark.parametrize("remedy", ["offered", "allowed", "same model"])
def test_other_ways_out_of_a_difference(lab, remedy):
    first, other, twin = lab.serve(POCL), lab.serve(INTEL), lab.serve(POCL)
    pool = [first, other, *[twin] * (remedy == "same model")]
    options = ["--pool", ",".join(map(str, pool)), *["--allow-divergence"] * (remedy != "offered")]
    app = start_replayed(lab, *NEVER, *options)
    order(app, "f")
    worker = status(app).location.worker
    first.kill()
    if remedy == "offered":
        wait_for_state(app, "waiting")
        lab.crane("resume", "app", "--to", twin).succeeded()
    assert wait_until_recovered(app, worker) == (other if remedy == "allowed" else twin).address
    app.finish()
    assert ("other bytes" in "".join(recoveries(app))) == (remedy == "allowed")


@pytest.mark.long
def test_with_nowhere_to_go_it_waits_for_its_host(lab):
    host = lab.serve()
    app = start_steady(lab, "--protect", "--pool", host)
    worker = status(app).location.worker
    host.kill()
    wait_for_state(app, "waiting")
    assert app.listing()["host"] is None
    lab.serve(POCL, "--listen", host.address)
    wait_until_recovered(app, worker)
    check(app)
    app.finish()
    assert app.stderr.count("waits for a device") == 1


@pytest.mark.long
def test_a_host_that_comes_back_from_a_partition_has_its_worker_ended(lab):
    with Network(lab) as network:
        far = network.serve()
        app = start_steady(lab, *OFTEN, "--host-timeout", "2s", on=far)
        [stranded], worker = tenants(lab, far), status(app).location.worker
        far.cut()
        assert wait_until_recovered(app, worker) == LOCAL
        check(app)
        assert is_alive(stranded)
        far.mend()
        wait_until(lambda: not is_alive(stranded), "the old worker to end")
        check(app)
        app.finish()


@pytest.mark.parametrize("point", sampled(PROTECTION_POINTS, "saving"))
def test_a_death_during_a_restore_point_or_a_recovery(lab, point):
    host = lab.serve()
    app = start_steady(lab, *OFTEN, "--pool", host, mib=8, env={"CRANE_STOP_AT": point})
    worker = status(app).location.worker
    if point in ("loading", "replaying"):
        kill_worker(app)
    assert app.stops()
    victims = tenants(lab, host)
    assert victims
    kill(victims)
    app.signal(signal.SIGCONT)
    wait_until_recovered(app, worker)
    check(app)
    survive(app)
    check(app)
    app.finish()


@pytest.mark.parametrize("point", sampled(POINTS, "paused"))
def test_a_death_during_a_move(lab, point):
    """Of the worker that has the app: once the move has committed, that is the destination's."""
    app = start_steady(lab, *OFTEN, mib=8, on=lab.serve())
    migrator = caught_at(lab, point, "migrate", "app", "--to", lab.serve(INTEL))
    worker = kill_worker(app)
    release(migrator)
    wait_until_recovered(app, worker)
    check(app)
    app.finish()


@pytest.mark.long
def test_protection_carries_on_across_a_move_a_suspend_and_a_drain(lab):
    hosts = lab.serve(POCL), lab.serve(INTEL)
    app = start_replayed(lab, *NEVER, "--pool", ",".join(map(str, hosts)))
    for command in (["migrate", "app", "--to", hosts[1]], ["suspend", "app"], ["drain", hosts[1]]):
        order(app, "fsn")
        lab.crane(*command).succeeded()
        if command[0] == "suspend":
            lab.crane("resume", "app").succeeded()
        # Without a new one, the floats from before the move would differ.
        wait_for_restore_point(app)
        order(app, "fs")
        survive(app)
        order(app, "c")
    app.finish()


@pytest.mark.long
def test_a_kernel_that_crashes_every_worker_is_given_up(lab):
    app = start_steady(lab, "--protect", "--pool", f"local,{lab.serve()},{lab.serve()}")
    app.write("!")
    assert app.wait().status == 1
    assert "Check its kernels" in app.stderr and "state is lost" in app.stderr


@pytest.mark.long
def test_an_app_does_not_wait_for_a_supervisor_that_has_ended(lab):
    app = start_steady(lab, "--protect", on=lab.serve())
    program = app.program()
    kill_alone(app)
    kill_worker(app)
    wait_until(lambda: not is_alive(program), "the app's calls to fail")
    assert "`crane run` has ended" in app.stderr and "state is lost" in app.stderr


@pytest.mark.long
@pytest.mark.parametrize("knows_macros", [True, False])
def test_a_recovery_changes_no_macro(lab, knows_macros):
    names = ["cl_intel_subgroups", "__opencl_c_subgroups", "__x86_64__"]
    first, other = lab.serve(POCL), lab.serve(INTEL)
    command = lab.program("macros", "", *names)
    app = lab.start(command, *(OFTEN if knows_macros else NEVER), on=first, driver=INTEL)
    app.next_stop()
    if knows_macros:
        wait_for_restore_point(app)
    worker = status(app).location.worker
    first.kill()
    if not knows_macros:
        wait_for_state(app, "waiting")
        lab.crane("resume", "app", "--to", other).failed(1, "has not been asked")
        lab.serve(POCL, "--listen", first.address)
    assert wait_until_recovered(app, worker) == (LOCAL if knows_macros else first.address)
    assert app.finish() == lab.native(command, POCL)


@pytest.mark.long
@pytest.mark.timeout(1500)
@pytest.mark.parametrize("outside", [OPENMM, TINYGRAD], ids=str)
def test_an_outside_app_ends_with_its_native_bits(lab, outside):
    outside.require()
    folder = lab.folder / outside.name
    command = outside.command(folder, "long")
    native = lab.native(command, INTEL, outside.environment(folder / "native"))
    first, second = lab.serve(INTEL), lab.serve(INTEL)
    options = ["--protect-every", "1s", "--pool", f"{first},{second}"]
    app = lab.start(command, *options, env=outside.environment(folder))
    wait_until(app.listing, "its first call")
    wait_until(lambda: status(app).journal.restore_point > 3, "restore points", 600)
    first.kill()
    assert app.finish(patience=1200) == native
    assert len(recoveries(app)) == 1


@pytest.mark.parametrize(
    ("options", "env", "words"),
    [
        (["--protect", "--direct"], {}, "--direct"),
        (["--allow-divergence"], {}, "Add --protect"),
        (["--standby", "not a host"], {}, "not a host"),
        (["--protect"], {"CRANE_JOURNAL_LIMIT": "lots"}, "CRANE_JOURNAL_LIMIT"),
    ],
)
def test_bad_options(lab, options, env, words):
    lab.crane("run", *options, "--", "true", env=env).failed(2, words)
