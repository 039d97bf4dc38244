"""SVM, USM and program-scope variables survive what buffers do, or the move is refused by name."""

import pytest

from tests.apps.numerics import DPNP
from tests.drivers import DISCRETE, INTEL, INTEL_GPU, POCL, RUSTICL
from tests.harness import LOCAL, MIB, ROUTES, Trace, sampled, wait_until
from tests.harness.checkpoints import CHECKPOINTED, require_criu, restore, wait_until_running
from tests.harness.faults import caught_at, check, release, status
from tests.harness.process import kill
from tests.harness.protection import (
    NEVER,
    OFTEN,
    recoveries,
    start_with_deaths,
    survive,
    wait_for_restore_point,
)
from tests.harness.sharing import start_sharer, wait_for_states

long = pytest.mark.long
KINDS = ["stored", "shared", "variable"]
STRAY = "seems to keep SVM or USM addresses"


def start(lab, kind, *options, mib=2, idle=False, driver=INTEL, **where):
    command = lab.program("pointers", kind, mib, *["idle"] * idle)
    app = lab.start(command, *options, driver=driver, **where)
    app.expect_line("ready")
    return app


def become(app, kind):
    app.write(f"{kind}\n")
    app.expect_line("sound")


def expect_refusal(app, destination, *words):
    app.migrate(destination, "--dry-run").failed(3, *words)
    migration = app.start_migration(destination, env={"CRANE_STOP_AT": "paused"})
    assert not migration.stops(), "the app was paused"
    migration.wait().failed(3, *words)
    check(app)


@pytest.mark.parametrize("route", sampled(list(ROUTES), "shm"))
def test_a_linked_list_moves_between_cpu_drivers(lab, route):
    command = lab.program("linked_list")
    assert lab.start(command, *ROUTES[route]).tour([INTEL, POCL]) == lab.native(command)


@long
@pytest.mark.parametrize("driver", [DISCRETE, INTEL_GPU], ids=str)
def test_a_linked_list_works_on_a_gpu_and_leaves_it_for_a_cpu(lab, driver):
    command = lab.program("linked_list")
    assert lab.start(command, driver=driver).finish() == lab.native(command)
    assert lab.start(command, driver=driver).tour([POCL, INTEL]) == lab.native(command)


@long
def test_a_linked_list_with_a_move_at_every_call(lab):
    command, profile = lab.program("linked_list"), lab.folder / "profile.json"
    options = ["--pool", f"local,{lab.serve(INTEL)}", "--migrate-every", 1, "--profile", profile]
    assert lab.start(command, *options).finish(patience=300) == lab.native(command)
    assert Trace(profile).moves >= Trace(profile).calls - 1


@long
def test_a_linked_list_with_a_death_at_every_call(lab):
    command = lab.program("linked_list")
    app = start_with_deaths(lab, command, 1, "other", 5, [LOCAL, lab.serve(INTEL)])
    assert app.finish(patience=300) == lab.native(command)
    assert recoveries(app)


@long
@pytest.mark.timeout(1500)
@pytest.mark.parametrize("route", ["shm", "direct"])
def test_sycl_gives_its_native_results_while_it_is_moved(lab, route):
    DPNP.require()
    folder, profile = lab.folder / "dpnp", lab.folder / "profile.json"
    command, env = DPNP.command(folder, "short"), DPNP.environment(folder)
    native = DPNP.result(folder, lab.native(command, INTEL, env))
    app = lab.start(command, *ROUTES[route], "--profile", profile, driver=INTEL, env=env)
    assert DPNP.result(folder, app.tour([INTEL])) == native
    trace = Trace(profile)
    assert trace.names("call")["clEnqueueNDRangeKernel"] >= DPNP.steps * DPNP.launches_per_step
    assert trace.moves == 2


@pytest.mark.parametrize("route", sampled(list(ROUTES), "direct"))
@pytest.mark.parametrize("kind", sampled([*KINDS, "value"], "shared"))
def test_live_moves_there_and_back(lab, kind, route):
    app = start(lab, kind, *ROUTES[route])
    for destination in (lab.serve(INTEL if kind == "variable" else POCL), "local"):
        app.move(destination)
        check(app)
    app.finish()
    assert app.stderr == ""


@pytest.mark.parametrize("kind", sampled(KINDS, "stored"))
def test_hot_memory_is_replayed(lab, kind):
    app = start(lab, kind, mib=24)
    assert app.move(lab.serve(INTEL), "--bandwidth", "32MB/s").json["method"] == "replay"
    check(app)
    app.finish()


@long
@pytest.mark.parametrize("kind", KINDS)
def test_a_suspend(lab, kind):
    app = start(lab, kind)
    workers = app.workers()
    lab.crane("suspend", app.name).succeeded()
    kill(workers)
    lab.crane("resume", app.name, "--to", lab.serve(INTEL)).succeeded()
    check(app)
    app.finish()


@pytest.mark.parametrize("kind", sampled(KINDS, "variable"))
def test_a_dead_worker(lab, kind):
    app = start(lab, kind, *OFTEN)
    for _ in range(2):
        before = status(app).journal.restore_point
        wait_until(lambda: status(app).journal.restore_point > before + 1, "more")  # noqa: B023
        survive(app)
        check(app)
    app.finish()


@long
@pytest.mark.parametrize(
    ("kind", "driver"), [*((kind, INTEL) for kind in KINDS), ("argument", DISCRETE)], ids=str
)
def test_a_swap(lab, kind, driver, monkeypatch):
    monkeypatch.setenv("CRANE_HOME", str(lab.home))
    host = lab.serve(driver, "--swap", "--offer-memory", 12 * MIB)
    app = start(lab, kind, mib=8, idle=True, on=host)
    other = start_sharer(lab, "other", mib=8, on=host)
    wait_for_states(host, app="spilled")
    check(app)
    app.finish()
    other.finish()


@long
def test_a_swap_does_not_take_away_addresses_that_are_in_use(lab):
    host = lab.serve(DISCRETE, "--swap", "--offer-memory", 12 * MIB)
    app = start(lab, "stored", mib=8, idle=True, on=host)
    other = start_sharer(lab, "other", mib=8, on=host, ready=False)
    wait_until(lambda: "SVM or USM address" in host.stderr, "the spill to be refused")
    check(app)
    app.finish()
    other.finish()


@long
@pytest.mark.parametrize("kind", KINDS)
def test_a_checkpoint(lab, kind):
    require_criu()
    app, folder = start(lab, kind, "--checkpointable"), lab.folder / "saved"
    lab.crane("checkpoint", app.name, folder).succeeded()
    assert app.wait().status == CHECKPOINTED
    app = restore(lab, folder, driver=INTEL)
    wait_until_running(app)
    check(app)
    app.finish()


@long
@pytest.mark.parametrize("route", ROUTES)
def test_pointer_arguments_follow_memory_to_any_address(lab, route):
    app = start(lab, "argument", *ROUTES[route], driver=DISCRETE)
    for driver in (INTEL_GPU, POCL, DISCRETE):
        app.move(lab.serve(driver))
        check(app)
    lab.crane("suspend", app.name).succeeded()
    lab.crane("resume", app.name).succeeded()
    app.finish()
    assert app.stderr == ""


@pytest.mark.parametrize("kind", sampled(["stored", "kept", "value", "unsent"], "stored"))
def test_addresses_in_data_go_only_where_they_stay_the_same(lab, kind):
    app = start(lab, kind, driver=DISCRETE)
    where = {"value": 'kernel "rewrite"', "unsent": "mapped"}.get(kind, "of 8 B")
    words = [where, "SVM or USM address"]
    expect_refusal(app, lab.serve(DISCRETE), *words, "CPU driver")
    lab.crane("suspend", app.name).failed(3, *words)
    app.move(lab.serve(POCL))
    check(app)
    app.finish()


@long
@pytest.mark.parametrize("kind", ["stored", "kept", "value", "late", "unsent"])
def test_an_address_that_is_stored_during_a_move_is_found(lab, kind):
    app = start(lab, "argument", idle=True, driver=POCL)
    migrator = caught_at(lab, "prepared", "migrate", app.name, "--to", lab.serve(DISCRETE))
    become(app, kind)
    release(migrator).failed(3, "SVM or USM address")
    check(app)
    app.finish()


@long
def test_an_address_that_only_a_replay_has_brought_is_found(lab):
    app = start(lab, "argument", mib=24, driver=DISCRETE)
    options = ["--to", lab.serve(DISCRETE), "--bandwidth", "32MB/s"]
    migrator = caught_at(lab, "frozen", "migrate", app.name, *options)
    become(app, "late")
    release(migrator).failed(3, "SVM or USM address")
    app.finish()


@long
def test_a_snapshot_with_addresses_resumes_only_where_they_stay_the_same(lab):
    app = start(lab, "stored", driver=POCL)
    lab.crane("suspend", app.name).succeeded()
    lab.crane("resume", app.name, "--to", lab.serve(DISCRETE)).failed(3, "SVM or USM address")
    lab.crane("resume", app.name).succeeded()
    app.finish()


@long
@pytest.mark.parametrize("place", ["restore point", "journal"])
def test_a_recovery_passes_over_a_device_that_would_change_the_addresses(lab, place):
    first, unfit, fit = lab.serve(POCL), lab.serve(DISCRETE), lab.serve(INTEL)
    options = [*(NEVER if place == "journal" else OFTEN), "--pool", f"{first},{unfit},{fit}"]
    app = start(lab, "stored", *options, idle=True, on=first)
    if place == "restore point":
        wait_for_restore_point(app)
    first.kill()
    check(app)
    assert app.listing()["host"] == fit.address
    app.finish()


@long
def test_force_moves_an_app_whose_data_only_looks_like_an_address(lab):
    app = start(lab, "kept", driver=POCL)
    (warning,) = (
        w for w in app.move(lab.serve(DISCRETE), "--force").json["warnings"] if "SVM" in w
    )
    assert warning.startswith("forced: ")
    app.finish()


@long
@pytest.mark.parametrize("kind", ["stored", "value"])
def test_an_address_that_is_stored_after_it_has_changed_is_never_followed_in_silence(lab, kind):
    app = start(lab, "argument", idle=True, driver=POCL)
    app.move(lab.serve(DISCRETE))
    app.write(f"{kind}\n")
    result = app.wait()
    assert result.status and STRAY in result.stderr


@long
def test_a_device_s_own_address_does_not_leave_it(lab):
    app = start(lab, "argument", idle=True, driver=POCL)
    app.move(lab.serve(DISCRETE))
    become(app, "kept")
    expect_refusal(app, lab.serve(POCL), "SVM or USM address")
    app.finish()


@long
def test_a_device_without_svm_is_refused_and_a_pool_hides_it(lab):
    app, host = start(lab, "argument", driver=POCL), lab.serve(RUSTICL)
    expect_refusal(app, host, "SVM or USM allocation", "--pool")
    app.finish()
    assert lab.start(lab.program("svm"), "--pool", f"local,{host}").wait().status == 77


@long
@pytest.mark.parametrize("name", ["svm", "linked_list", "usm"])
@pytest.mark.parametrize("driver", [INTEL, INTEL_GPU], ids=str)
def test_with_every_shortcut_off(lab, name, driver):
    command = lab.program(name)
    app = lab.start(command, driver=driver, env={"CRANE_DISABLE": "all"})
    assert app.tour([POCL]) == lab.native(command, INTEL)


@long
def test_variables_are_saved_under_crane_env(lab):
    """The fallback supervisor adds the accessors then."""
    script = 'eval "$(crane env --name app)" && exec "$0" variable 1'
    app = lab.spawn(["sh", "-c", script, *lab.program("pointers")], INTEL)
    app.expect_line("ready")
    (entry,) = lab.ps()
    lab.crane("migrate", entry["name"], "--to", lab.serve(INTEL)).succeeded()
    app.wait().succeeded()
