"""Copying while the app computes. A cap on the bandwidth is what forces further rounds."""

import signal
import sys

import pytest

import crane
from crane.apps.control import Control, Refusal
from crane.wire.codec import Message
from tests.drivers import INTEL, POCL
from tests.harness import MIB, ROUTES, memory, sampled, wait_until
from tests.harness.faults import caught_at, check, start_steady, tenants, wait_for_state
from tests.harness.process import PATIENCE, kill

MODES = [
    *("queued", "long_kernel", "new_program", "one_bit", "const_pointer", "sub_buffer"),
    *("mapping", "image", "threads", "deep_queue", "churn"),
]
QUICK = ["churn", "one_bit"]


def holding(lab, *arguments, options=(), **where):
    app = lab.start(lab.program("hold", *arguments), *options, **where)
    app.expect_line("ready")
    return app


def expect_to_be_at_home(app, destination):
    """The destination has dropped its copy, and the app has no need of it."""
    destination.wait_until_idle()
    destination.kill()
    entry = app.listing()
    assert (entry["state"], entry["host"]) == ("running", str(app.host))


@pytest.mark.parametrize("mode", sampled(MODES, *QUICK))
def test_no_write_is_lost(lab, mode, monkeypatch):
    monkeypatch.setenv("CRANE_HOME", str(lab.home))
    app = lab.start(lab.program("live", mode), driver=INTEL)
    app.expect_line("ready")
    source, sizes = app.workers(), {}

    def have_it_write_after_the_first_round(now):
        if now.round == 1 and not now.bytes_left and not sizes:
            app.write("+")
            app.expect_line("written")
        if now.round and not now.bytes_left:
            sizes[now.round] = now.bytes_in_round

    to = lab.serve(POCL).address
    crane.migrate(app.name, to, bandwidth="32MB/s", progress=have_it_write_after_the_first_round)
    kill(source)
    assert sum(sizes.values()) > sizes[1], "nothing was sent again"
    app.finish()


@pytest.mark.long
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("mode", MODES)
def test_no_write_is_lost_there_and_back(lab, mode, route):
    lab.use_cold_caches()
    app = lab.start(lab.program("live", mode), *ROUTES[route])
    app.expect_line("ready")
    for driver, bandwidth in [(INTEL, "16MB/s"), (POCL, "24MB/s"), (INTEL, "200MB/s")]:
        app.move(lab.serve(driver), "--bandwidth", bandwidth)
    app.finish()


@pytest.mark.long
def test_kernels_that_outlast_the_first_deadline_do_not_keep_an_app_from_moving(lab):
    impatient = (
        "from crane.migrator import context; context.QUIESCE_SECONDS = 0.001; import crane.__main__"
    )
    app, destination = lab.start(lab.program("live", "long_kernel")), lab.serve()
    app.expect_line("ready")
    command = [sys.executable, "-c", impatient, "migrate", app.name, "--to", destination]
    lab.spawn(command).wait().succeeded()
    assert app.listing()["host"] == destination.address
    app.finish()


@pytest.mark.long
def test_a_migrator_that_dies_while_kernels_drain_lets_go(lab):
    app = lab.start(lab.program("live", "endless"))
    app.expect_line("ready")
    [worker] = app.workers()
    busy = worker.cpu_times().user + 0.2
    wait_until(lambda: worker.cpu_times().user > busy, "the kernel to start")
    with Control(str(lab.home / "run/apps" / app.name)) as control:
        control.begin_move()
        with pytest.raises(Refusal, match="did not finish"):
            control.pause(3600)  # With no renewals, as from a migrator that has died.
    assert app.listing()["state"] == "running"


def test_zeros_are_not_sent(lab):
    app = holding(lab, "zeros", 64)
    assert app.move(lab.serve()).json["bytes_sent"] < MIB
    app.finish()


@pytest.mark.long
def test_only_what_changed_is_sent_again(lab):
    app = holding(lab, "noise", 128, 1, 1024, options=ROUTES["zmq"], on=lab.serve())
    report = app.move(lab.serve(INTEL)).json
    assert 128 * MIB <= report["bytes_sent"] <= 1.15 * 128 * MIB
    assert report["path"] == "direct"
    app.finish()


def test_stop_and_copy_sends_everything_once(lab):
    app = holding(lab, "noise", 16, 16, 1024)
    report = app.move(lab.serve(), "--stop-and-copy").json
    assert report["rounds"] <= 1
    assert 16 * MIB <= report["bytes_sent"] < 17 * MIB
    assert report["throttle"] == 0
    app.finish()


@pytest.mark.parametrize("mib", sampled([512, 2048]))
def test_a_copy_takes_bounded_memory(lab, mib):
    app = holding(lab, "noise", mib, options=ROUTES["zmq"], on=lab.serve())
    destination = lab.serve()
    before = {process: memory(process, "VmHWM") for process in lab.processes()}
    migration = app.start_migration(destination, env={"CRANE_STOP_AT": "copied"})
    assert migration.stops(), migration.stderr
    peaks = {process: memory(process, "VmHWM") for process in lab.processes()}
    migration.signal(signal.SIGCONT)
    migration.wait().succeeded()

    # The new worker is held against the old one, since both have the state and the driver.
    new_worker = max(destination.workers(), key=lambda worker: peaks.get(worker, 0))
    before[new_worker] = max(before.values())
    for process, peak in peaks.items():
        assert peak - before.get(process, 0) <= 256 * MIB, process
    app.host.kill()
    app.finish()


def test_data_is_compressed_only_on_a_slow_link(lab):
    app = holding(lab, "ramp", 32)
    assert not app.move(lab.serve()).json["compressed"]
    assert app.move(lab.serve(), "--bandwidth", "10MB/s").json["compressed"]
    app.finish()


@pytest.mark.long
def test_an_app_that_outruns_the_link_is_throttled(lab, monkeypatch):
    """Only to keep a limit, and if it has no journal for a replay."""
    monkeypatch.setenv("CRANE_HOME", str(lab.home))
    app, throttles = holding(lab, "noise", 16, 16, 16, options=ROUTES["direct"]), []
    with pytest.raises(crane.CraneError, match="changes between rounds"):
        crane.migrate(
            app.name,
            lab.serve().address,
            bandwidth="32MB/s",
            max_pause="10ms",
            progress=lambda now: throttles.append(now.throttle),
        )
    assert max(throttles) > 0
    app.finish()


def test_a_budget_that_cannot_be_met(lab):
    destination = lab.serve()
    # From a worker, a replay would meet it.
    app = holding(lab, "noise", 8, 8, 8192, options=["--direct"])
    slow = ["--bandwidth", "20MB/s"]
    app.migrate(destination, *slow, "--max-pause", "7ms").failed(1, r"\b7 ?ms")
    expect_to_be_at_home(app, destination)

    # With no budget, the same move ends.
    app.move(lab.serve(), *slow)
    app.finish()


def test_a_budget_that_can_be_met(lab):
    """All of the memory would take 1.7 s at this rate, and what keeps changing a tenth of one."""
    app = holding(lab, "noise", 16, 1, 64)
    report = app.move(lab.serve(), "--bandwidth", "10MB/s", "--max-pause", "1s").json
    assert 0 < report["pause_ms"] <= 1000
    app.finish()


@pytest.mark.parametrize("route", sampled(ROUTES, "shm"))
def test_stop_and_copy_is_held_to_the_budget(lab, route):
    destination = lab.serve()
    app = holding(lab, "noise", 8, options=ROUTES[route])
    # The link is slower than it is said to be, which shows only once the copy has begun.
    slow = "from crane.migrator.rounds import Rounds; Rounds.time_to_send = lambda *_: 0"
    command = [sys.executable, "-c", f"{slow}; import crane.__main__", "migrate", app.name]
    options = ["--stop-and-copy", "--bandwidth", "4MB/s", "--max-pause", "200ms"]
    result = lab.spawn([*command, "--to", destination, *options]).wait()
    result.failed(1, "within 200 ?ms", "still running on local")
    expect_to_be_at_home(app, destination)
    app.finish()


def test_no_renewal_keeps_a_pause_beyond_its_limit(lab):
    app = start_steady(lab, idle=True)
    with Control(str(lab.home / "run/apps" / app.name)) as control:
        control.begin_move()
        control.call(Message("connect"))
        pause = control.pause(PATIENCE, limit=1)
        # Each of these requests renews the lease.
        wait_until(lambda: control.status().state == "moving", "the gate to open")
        control.post_commit(pause, {})
        with pytest.raises(Refusal, match="ran out"):
            control.collect_commit()
    app.finish()


@pytest.mark.long
def test_a_silent_destination_holds_the_app_no_longer_than_the_budget(lab):
    app, destination = start_steady(lab), lab.serve()
    options = ["--to", destination, "--max-pause", "1s", "--json"]
    migrator = caught_at(lab, "paused", "migrate", app.name, *options)
    [worker] = tenants(lab, destination)
    worker.suspend()
    migrator.signal(signal.SIGCONT)
    wait_for_state(app, "moving")
    check(app)

    source = app.workers()
    worker.resume()
    assert migrator.wait().json["pause_ms"] <= 1000
    kill(source)
    app.finish()


def test_a_dry_run_estimates_and_moves_nothing(lab):
    destination = lab.serve()
    app = holding(lab, "noise", 32)
    estimate = app.migrate(destination, "--dry-run", "--json", "--bandwidth", "1MB/s").json
    assert estimate["dry_run"]
    assert estimate["bytes_sent"] == pytest.approx(32 * MIB, rel=0.15)
    assert 0 <= estimate["pause_ms"] <= estimate["total_ms"]
    assert estimate["total_ms"] >= estimate["bytes_sent"] / 1e3
    expect_to_be_at_home(app, destination)
    app.finish()


@pytest.mark.parametrize(
    "point", sampled(["checked", "prepared", "copying", "paused", "copied"], "paused")
)
def test_ctrl_c_cancels(lab, point):
    destination = lab.serve()
    app = holding(lab, "noise", 16, 1, 64)
    migration = app.start_migration(destination, env={"CRANE_STOP_AT": point})
    assert migration.stops(), migration.stderr
    migration.signal(signal.SIGINT)
    migration.signal(signal.SIGCONT)
    assert migration.wait().status == 130
    expect_to_be_at_home(app, destination)

    app.move(lab.serve())
    app.finish()
