"""Restore points and the journal stay within their bounds, and a standby follows them."""

import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from tests.drivers import DISCRETE, INTEL, POCL
from tests.harness import MIB, App, is_alive, memory, sampled, wait_until
from tests.harness.faults import check, start_steady, status, tenants, wait_for_state
from tests.harness.namespaces import SmallDisk
from tests.harness.pools import wait_until_at
from tests.harness.process import descriptor_tables, kill
from tests.harness.protection import (
    NEVER,
    OFTEN,
    kill_worker,
    order,
    start_replayed,
    survive,
    wait_for_restore_point,
    wait_until_recovered,
    workers_called,
)

STATE = 33 * MIB
"""What tests/programs/replayed.c holds, rounded up."""


def files_of(lab, process):
    """Those that it has open in the state folder, by way of its descriptors."""
    links = (
        link
        for table in descriptor_tables(process)
        for link in Path(f"/proc/{table.pid}/fd").iterdir()
    )
    folder = f"{lab.home}/state/"
    return [link for link in links if os.path.realpath(link).startswith(folder)]


def stored(app):
    return [link.stat() for link in files_of(app.lab, psutil.Process(app.pid))]


def step(app, orders):
    order(app, orders)
    wait_for_restore_point(app)


def test_a_restore_point_stores_only_what_has_changed(lab):
    app = start_replayed(lab, *OFTEN)
    step(app, "c")
    before = sum(file.st_size for file in stored(app))
    for orders in ("s", "s", "z", "n", "s"):
        step(app, orders)
    assert before > 32 * MIB and sum(file.st_size for file in stored(app)) < before + 2 * MIB
    assert {(file.st_mode & 0o777, file.st_nlink) for file in stored(app)} == {(0o600, 0)}
    order(app, "ns")
    survive(app)
    app.finish()


@pytest.mark.long
def test_its_files_stay_few_and_small(lab):
    app = start_replayed(lab, *OFTEN)
    for orders in ["s"] * 80 + ["w", "sz"] * 4:
        step(app, orders)
        assert len(stored(app)) <= 64
        assert sum(file.st_size for file in stored(app)) <= 3 * STATE + 16 * MIB
    survive(app)
    app.finish()


@pytest.mark.long
@pytest.mark.parametrize("fate", ["whole", "damaged"])
def test_a_long_journal_goes_to_a_file(lab, fate):
    app = start_replayed(lab, *NEVER)
    before = memory(app.program(), "RssAnon")
    order(app, "wc" * 12)
    assert memory(app.program(), "RssAnon") - before < 256 * MIB
    [file] = files_of(lab, app.program())
    assert (file.stat().st_mode & 0o777, file.stat().st_nlink) == (0o600, 0)
    if fate == "whole":
        survive(app)
        app.finish()
        return
    with file.open("r+b") as journal:
        journal.seek(50 * MIB)
        byte = journal.read(1)
        journal.seek(50 * MIB)
        journal.write(bytes([byte[0] ^ 1]))
    kill_worker(app)
    assert app.wait().status == 1
    assert "is damaged" in app.stderr and "state is lost" in app.stderr


@pytest.mark.long
def test_a_damaged_restore_point_is_never_loaded(lab):
    app = start_replayed(lab, *OFTEN)
    step(app, "c")
    largest = max(files_of(lab, psutil.Process(app.pid)), key=lambda link: link.stat().st_size)
    with largest.open("r+b") as file:
        file.seek(MIB)
        file.write(b"damage")
    kill_worker(app)
    wait_for_state(app, "waiting")
    wait_until(lambda: "damaged or altered" in app.stderr, "the reason")


def test_a_journal_that_outgrows_its_limit_costs_only_the_protection(lab):
    app = start_replayed(lab, *OFTEN, env={"CRANE_JOURNAL_LIMIT": "8MiB"})
    step(app, "w")
    step(app, "w")
    order(app, "s")
    survive(app)
    app.finish()
    assert app.stderr.count("unprotected") == 1


@pytest.mark.long
def test_a_full_disk_costs_only_the_protection(lab):
    disk = SmallDisk(lab, lab.home / "state", "80m")
    filler = disk.from_outside / "filler"
    filler.write_bytes(bytes(70 * MIB))
    app = disk.spawn("run", "--name", "app", *OFTEN, "--", *lab.program("replayed"), kind=App)
    app.lab, app.name = lab, "app"
    app.expect_line("ready")
    wait_until(lambda: "the disk is full" in app.stderr, "a warning")
    survive(app)
    order(app, "wwwwwc")
    assert app.listing()["protected"] is False
    filler.unlink()
    step(app, "s")
    survive(app)
    app.finish()
    disk.unmount()
    assert app.stderr.count("unprotected") == app.stderr.count("the disk is full") == 1


def start_frozen(lab, has_room):
    """Its supervisor has stopped just after the mark."""
    script = "import crane.migrator.preflight as p\n"
    script += f"p.Preflight.has_room = lambda _: {has_room}\nimport crane.__main__"
    options = ["run", "--name", "app", "--protect-every", "1s"]
    command = [sys.executable, "-c", script, *options, "--", *lab.program("steady", 8, "idle")]
    app = lab.spawn(command, env={"CRANE_STOP_AT": "marked"}, kind=App)
    app.lab, app.name = lab, "app"
    app.expect_line("ready")
    assert app.stops()
    return app


@pytest.mark.parametrize("room", sampled(["some", "none"], "some"))
def test_frozen_memory_is_saved_as_it_was(lab, room):
    """The app rewrites all of it while the supervisor is stopped, or else waits for it."""
    app = start_frozen(lab, has_room=room == "some")
    app.go_on()
    if room == "some":
        app.expect_line("sound")
    app.signal(signal.SIGCONT)
    wait_until(lambda: status(app).journal.restore_point > 1, "that restore point")
    survive(app)
    app.finish()


@pytest.mark.long
def test_a_write_that_comes_while_the_reader_pins_memory_is_not_saved(lab):
    gate = lab.folder / "gate"
    env = {"CRANE_STOP_AT": "marked", "DISCRETE_PIN_GATE": gate}
    app = start_steady(lab, "--protect-every", "2s", idle=True, driver=DISCRETE, env=env)
    assert app.stops()
    os.mkfifo(gate)
    app.signal(signal.SIGCONT)
    [worker] = workers_called(lab, status(app).location.worker)
    channels = Path(f"/proc/{worker.pid}/task")
    wait_until(
        lambda: any("partner" in each.read_text() for each in channels.glob("*/wchan")),
        "the worker to wait at the gate",
    )
    gate = gate.rename(lab.folder / "passed")
    check(app)
    gate.write_text("")
    # Fingerprints of the later bytes would have the next restore point skip them.
    wait_for_restore_point(app)
    survive(app)
    app.finish()


@pytest.mark.long
def test_a_stopped_supervisor_does_not_stop_an_app_that_has_no_room_for_a_copy(lab):
    app = start_frozen(lab, has_room=False)
    check(app)
    app.signal(signal.SIGCONT)
    wait_for_restore_point(app)
    survive(app)
    app.finish()


@pytest.mark.long
def test_a_program_scope_variable_is_replayed_from_its_start(lab):
    command = lab.program("needs", "program_variable")
    app = lab.start(command, *OFTEN, driver=INTEL)
    app.next_stop()
    wait_until(lambda: "program-scope variable" in app.stderr, "a warning")
    survive(app)
    assert app.finish() == lab.native(command, INTEL)


@pytest.mark.long
def test_a_freed_program_with_a_variable_is_no_obstacle(lab):
    app = start_replayed(lab, *OFTEN, driver=INTEL)
    step(app, "v")
    step(app, "s")
    app.finish()


@pytest.mark.long
def test_a_replay_holds_no_more_memory_than_the_app_did(lab):
    app = start_replayed(lab, *NEVER)
    order(app, "t")
    [first] = workers_called(lab, status(app).location.worker)
    peak = memory(first, "VmHWM")
    survive(app)
    [second] = workers_called(lab, status(app).location.worker)
    assert memory(second, "VmHWM") < peak + 128 * MIB
    app.finish()


def wait_for_standby(lab, host, size=0):
    wait_until(
        lambda: [row["device_bytes"] >= size for row in lab.ps(host)] == [True], "the standby"
    )
    return wait_until(lambda: tenants(lab, host), "its worker")[0]


def test_a_recovery_takes_the_standby_that_has_followed_the_restore_points(lab):
    host = lab.serve(INTEL)
    app = start_replayed(lab, *OFTEN, "--standby", host)
    standby = wait_for_standby(lab, host, 32 * MIB)
    for orders in ("s", "n", "z", "s"):
        step(app, orders)
    order(app, "ns")
    assert survive(app) == host.address
    assert tenants(lab, host) == [standby]
    app.finish()


@pytest.mark.parametrize("protection", sampled(["--protect", "--name=app"], "--name=app"))
def test_a_drain_takes_the_standby(lab, protection):
    source, host = lab.serve(POCL), lab.serve(INTEL)
    app = start_steady(lab, protection, "--standby", host, on=source, mib=4)
    standby = wait_for_standby(lab, host)
    lab.crane("drain", source).succeeded()
    wait_until_at(app, host)
    source.kill()
    assert tenants(lab, host) == [standby]
    check(app)
    app.finish()


@pytest.mark.long
def test_a_standby_is_replaced_leaves_a_drained_host_and_ends_with_the_app(lab):
    host = lab.serve()
    app = start_steady(lab, *OFTEN, "--standby", host)
    kill([wait_for_standby(lab, host)])
    wait_until(lambda: tenants(lab, host), "another")
    assert lab.crane("drain", host, "--json").json["empty"]
    lab.crane("drain", host, "--undo").succeeded()
    standby = wait_for_standby(lab, host)
    app.finish()
    wait_until(lambda: not is_alive(standby), "the standby to end")


@pytest.mark.long
def test_a_recovery_goes_to_the_standbys_host_even_if_the_standby_has_died(lab):
    source, host = lab.serve(POCL), lab.serve(INTEL)
    app = start_steady(lab, "--protect", "--standby", host, "--pool", source)
    standby, worker = wait_for_standby(lab, host), status(app).location.worker
    app.signal(signal.SIGSTOP)
    kill([standby])
    source.kill()
    app.signal(signal.SIGCONT)
    assert wait_until_recovered(app, worker) == host.address
    app.finish()
