"""By a drain's deadline each app has moved or is suspended, whatever else is going on."""

import json
import pkgutil

import pytest

from crane.migrator import suspend
from crane.migrator.report import Progress
from crane.scheduler.budget import WINDOW, Budget
from tests.drivers import INTEL, POCL
from tests.harness import CRANE, LOCAL, MIB, sampled, wait_until
from tests.harness.faults import (
    check,
    kill_alone,
    start_steady,
    status,
    switch_off,
    wait_for_state,
)
from tests.harness.pools import wait_until_at, write_pool

ENDLESS = ["--bandwidth", "20KB/s"]


def serve_slowly(lab, *options, slow="embedded.EmbeddedExecutor.store_each"):
    """A host at which a step of each move lasts until the file that it comes with is removed."""
    slow = f"crane.proxy.{slow}"
    assert pkgutil.resolve_name(slow), "Python would only warn of a wrong name"
    brake = lab.folder / "brake"
    brake.touch()
    (lab.folder / "sitecustomize.py").write_text(
        "import os, time\n"
        f"import {slow.rsplit('.', 2)[0]}\n"
        f"def held(*arguments, step={slow}, **keywords):\n"
        f"    open({f'{brake}.reached'!r}, 'w').close()\n"
        f"    while os.path.exists({str(brake)!r}):\n"
        "        time.sleep(0.1)\n"
        "    return step(*arguments, **keywords)\n"
        f"{slow} = held\n"
    )
    return lab.serve(POCL, *options, env={"PYTHONPATH": lab.folder}), brake


def fates(lab, host, *options):
    result = lab.crane("drain", host, "--json", *options)
    return [(app["fate"], app["detail"]) for app in json.loads(result.stdout)["apps"]]


@pytest.mark.parametrize("case", sampled(["live", "stop-and-copy", "local"], "live"))
def test_a_drain_replaces_a_slow_move(lab, case):
    source, far, target = LOCAL if case == "local" else lab.serve(), lab.serve(), lab.serve()
    app = start_steady(lab, on=source, mib=8)
    slow = app.start_migration(far, *ENDLESS, *["--stop-and-copy"] * (case == "stop-and-copy"))
    wait_for_state(app, "paused" if case == "stop-and-copy" else "moving")
    lab.spawn([*CRANE, "drain", source, "--to", target, "--deadline", "9s"])
    slow.wait().failed(1, f"{source} is being drained")
    wait_until_at(app, target)
    for host in {source, far} - {LOCAL}:
        switch_off(lab, host)
    check(app)
    app.finish()


@pytest.mark.long
@pytest.mark.parametrize("where", ["local", "host"])
def test_a_slow_move_of_an_app_with_no_supervisor_gives_way_to_a_suspend(lab, where):
    source = LOCAL if where == "local" else lab.serve()
    app = start_steady(lab, on=source, mib=8)
    kill_alone(app)
    slow = app.start_migration(lab.serve(), *ENDLESS)
    wait_for_state(app, "moving")
    assert [fate for fate, _ in fates(lab, source, "--deadline", "100s")] == ["suspended"]
    slow.wait().failed(1, "is being drained")
    lab.crane("resume", "app", "--to", lab.serve()).succeeded()
    app.wait()
    wait_until(lambda: app.stdout == "ready\nok\n", "the app to end well")


@pytest.mark.long
def test_a_move_to_a_host_is_called_off_when_that_is_drained(lab):
    app, host = start_steady(lab, mib=8), lab.serve()
    slow = app.start_migration(host, *ENDLESS)
    wait_until(lambda: "is arriving" in host.stderr, "the move to begin")
    lab.crane("drain", host, "--deadline", "100s").succeeded()
    slow.wait().failed(1, f"{host} is being drained", "still running on local")
    app.finish()


@pytest.mark.long
def test_a_move_that_has_time_is_left_alone_and_named(lab):
    source, (far, brake) = lab.serve(), serve_slowly(lab)
    app = start_steady(lab, on=source, mib=8)
    move = app.start_migration(far)
    wait_until(brake.with_suffix(".reached").exists, "the copy to begin")
    script = f"import crane; crane.drain('{source}', deadline='1h', progress=print)"
    draining = lab.spawn([CRANE[0], "-u", "-c", script])
    wait_until(lambda: "another command is moving" in draining.stdout, "the reason")
    brake.unlink()
    move.wait().succeeded()
    draining.wait().succeeded()
    switch_off(lab, source)
    app.finish()


@pytest.mark.long
def test_a_drain_replaces_a_move_of_the_supervisors_that_is_stuck(lab):
    source, target = lab.serve(), lab.serve()
    cheap, brake = serve_slowly(lab, slow="worker.warm.Warmer.warm")
    write_pool(lab, {source: 1, target: 2})
    app = start_steady(lab, "--pool", "spot", mib=8)
    write_pool(lab, {source: 1, target: 2, cheap: 0})
    wait_until(brake.with_suffix(".reached").exists, "the move to be stuck")
    write_pool(lab, {source: 1, target: 2})
    assert [fate for fate, _ in fates(lab, source, "--deadline", "60s")] == ["moved"]
    switch_off(lab, source)
    assert status(app).location.host == target.address
    app.finish()


@pytest.mark.long
@pytest.mark.parametrize("count", [1, 12])
def test_apps_whose_copies_would_be_late_are_all_suspended_in_time(lab, count):
    source, (target, brake) = lab.serve(), serve_slowly(lab)
    apps = [start_steady(lab, on=source, mib=2, idle=True, name=f"app{n}") for n in range(count)]
    found = fates(lab, source, "--to", target, "--deadline", "14s")
    assert [fate for fate, _ in found] == ["suspended"] * count
    switch_off(lab, source)
    brake.unlink()
    for app in apps:
        wait_until_at(app, target)
        app.finish()


@pytest.mark.long
def test_a_crowd_is_suspended_without_waiting_for_the_compiler(lab):
    source, _ = serve_slowly(lab, slow="disposable.Drivers.preflight")
    command = lab.program("steady", 1, "idle")
    apps = [lab.start(command, on=source, name=f"app{n}") for n in range(WINDOW + 1)]
    for app in apps:
        app.expect_line("ready")
    lab.spawn([*CRANE, "drain", source, "--deadline", "10s"])

    def suspended():
        return [app for app in apps if status(app).state == "suspended"]

    # Once one has left, the others are no crowd.
    wait_until(suspended, "one to leave")
    app = suspended()[0]
    switch_off(lab, source)
    lab.crane("resume", app.name, "--to", LOCAL).succeeded()
    app.finish()


@pytest.mark.long
def test_an_app_whose_macros_were_not_probed_resumes_only_on_its_driver(lab, monkeypatch):
    monkeypatch.setenv("CRANE_HOME", str(lab.home))
    command = lab.program("macros", "", "__OPENCL_VERSION__")
    app, other = lab.start(command), lab.serve(INTEL)
    app.next_stop()
    suspend.suspend(app.name, probe_macros=False)
    lab.crane("resume", app.name, "--to", other).failed(3, "tests __OPENCL", "Resume it on")
    lab.crane("resume", app.name).succeeded()
    app.move(other)
    assert app.finish() == lab.native(command)


@pytest.mark.long
def test_a_local_drain_names_the_kernel_that_holds_it_up(lab):
    app = start_steady(lab, idle=True)
    app.write("~")
    app.expect_line("spinning")
    held_up = [("running", "a kernel of its is still running")]
    wait_until(lambda: fates(lab, LOCAL, "--deadline", "2s") == held_up, "the kernel to be named")
    lab.crane("drain", LOCAL, "--undo").succeeded()
    app.finish()


def test_the_reserve_grows_with_the_apps_on_the_host():
    alone = Budget(elapsed=15, left=15, size=MIB)
    assert alone.for_moving == 11
    assert alone._replace(apps=32).for_moving < 0
    assert alone._replace(apps=2, total_size=1 << 30).for_preparing < 3
    assert [Budget(0, 30, MIB, 32, ahead=n).has_turn for n in (3, 4)] == [True, False]
    assert Budget(5, 25, MIB, 32, ahead=4).has_turn


@pytest.mark.parametrize(
    ("left", "apps", "probes"), [(1, 1, False), (3, 4, True), (30, 32, False), (99, 32, True)]
)
def test_the_macro_probe_is_forgone_only_when_it_would_miss_the_deadline(left, apps, probes):
    assert Budget(0, left, MIB, apps).allows_macro_probe == probes


@pytest.mark.parametrize(
    ("left", "rate", "silence", "is_too_slow"),
    [(60, 1e6, 0, False), (10, 1e6, 0, True), (10, 1e9, 0, False), (10, 1e9, 5, True)],
)
def test_a_move_is_given_up_only_when_a_suspend_is_due_and_sooner(left, rate, silence, is_too_slow):
    progress = Progress("copy", 1, 1 << 30, 1 << 29, rate)
    assert Budget(30, left, 1 << 30).is_too_slow(progress, silence) == is_too_slow
