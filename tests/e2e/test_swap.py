"""A host that admits more than fits. Each app holds 8 MiB, and there is room for one."""

import signal
import time
from contextlib import suppress

import psutil
import pytest

from crane.apps.daemon import daemon_at
from crane.apps.location import Claim
from crane.migrator.faults import SWAP_POINTS
from crane.wire.address import Host
from crane.wire.rpc import BadRequest
from tests.drivers import DISCRETE, POCL
from tests.harness import MIB, ROUTES, sampled, wait_until
from tests.harness.faults import kill_alone, status, switch_off
from tests.harness.process import kill
from tests.harness.protection import OFTEN, workers_called
from tests.harness.sharing import ask, rows, scrape, start_sharer, wait_for_states

ROOM = 12 * MIB
SWAP = ["--swap", "--offer-memory", ROOM]


@pytest.fixture(autouse=True)
def _home(lab, monkeypatch):
    monkeypatch.setenv("CRANE_HOME", str(lab.home))


def start(lab, name, host, *options, **more):
    return start_sharer(lab, name, *options, mib=8, on=host, **more)


def on_the_device(host):
    now = rows(host)
    assert sum(row["device_bytes"] for row in now.values()) <= ROOM
    return {name for name, row in now.items() if row["device_bytes"] == 8 * MIB}


@pytest.mark.parametrize("driver", sampled([POCL, DISCRETE], POCL), ids=str)
@pytest.mark.parametrize("store", sampled(["memory", "disk"], "memory"))
def test_an_idle_app_s_memory_leaves_and_comes_back(lab, store, driver):
    limits = ["--swap-memory", "1MiB"] * (store == "disk")
    host = lab.serve(driver, *SWAP, *limits, "--metrics", "127.0.0.1:0")
    url = host.read_line().split()[-1]
    first, second = start(lab, "first", host), start(lab, "second", host, *ROUTES["zmq"])
    assert on_the_device(host) == {"second"} and rows(host)["first"]["state"] == "spilled"
    wait_until(lambda: scrape(url)["crane_swap_used_bytes", store] == 8 * MIB, "the figures")
    ask(first)
    assert on_the_device(host) == {"first"}
    assert [scrape(url)["crane_swaps_total", way] for way in ("out", "in")] == [2, 1]
    assert ask(first, "g") == "refused" or first.wait().status, "it may hold no more than the room"
    first.kill(), second.finish()


@pytest.mark.long
def test_busy_apps_take_long_turns(lab):
    host = lab.serve(POCL, *SWAP)
    apps, turns = [start(lab, name, host) for name in "abc"], []
    for app in apps:
        app.write("b\n")
    began = time.monotonic()
    while len(turns) < 7:
        turns += [name for name in on_the_device(host) if turns[-1:] != [name]]
    assert len(set(turns[-3:])) == 3 and turns[-6:-3] == turns[-3:]
    assert time.monotonic() - began > 2 * (len(turns) - 2)
    for app in apps:
        assert ask(app) > 0
        app.finish()


@pytest.mark.parametrize("has_pool", sampled([False, True], False))
def test_a_less_urgent_app_makes_room(lab, has_pool):
    host, other = lab.serve(POCL, *SWAP), lab.serve() if has_pool else None
    low = start(lab, "low", host, *["--pool", f"{host},{other}"] * has_pool)
    low.write("b\n")
    urgent = start(lab, "urgent", host, "--priority", 1, ready=False)
    urgent.write("b\n")
    urgent.expect_line("ready")
    if has_pool:
        assert rows(other)["low"]["last_move"].endswith("a more urgent app needed its memory")
    else:
        time.sleep(2.5)
        assert on_the_device(host) == {"urgent"}
    urgent.finish(), low.finish()


@pytest.mark.long
def test_one_that_cannot_move_is_swapped_out(lab):
    host, full = lab.serve(POCL, *SWAP), lab.serve(POCL, "--offer-memory", "1MiB")
    low = start(lab, "low", host, "--pool", f"{host},{full}")
    low.write("b\n")
    urgent = start(lab, "urgent", host, "--priority", 1)
    assert status(low).location.host == host.address and "suspended" not in low.stderr
    urgent.finish(), low.finish()


@pytest.mark.long
def test_what_could_never_be_swapped_out_is_refused(lab):
    host = lab.serve(POCL, *SWAP, "--swap-memory", "6MiB", "--swap-disk", "8MiB")
    first = start(lab, "first", host)
    assert start(lab, "second", host, ready=False).wait().status
    first.finish()
    lab.crane("serve", "--swap-disk", "1GiB").failed(2, "Add --swap")


@pytest.mark.long
def test_a_host_that_swaps_is_drained_onto_another(lab):
    host, other = lab.serve(POCL, *SWAP), lab.serve(POCL, *SWAP)
    apps = [
        start(lab, name, host, f"--priority={n}") for n, name in enumerate(["idle", "low", "high"])
    ]
    for app in apps[1:]:
        app.write("b\n")
    apps[2].write("n\nb\n")
    assert lab.crane("drain", host, "--to", lab.serve(), "--json").json["empty"]
    switch_off(lab, host)
    for app in apps:
        app.move(other) if app is apps[0] else app.migrate(other).succeeded()
        on_the_device(other)
    for app in apps[::-1]:
        app.finish()


@pytest.mark.long
def test_a_swapped_app_is_suspended_and_protected(lab):
    host, other = lab.serve(POCL, *SWAP), lab.serve()
    app = start(lab, "app", host, *OFTEN, "--pool", f"{host},{other}")
    rival = start(lab, "rival", host)
    lab.crane("suspend", "app").succeeded()
    lab.crane("resume", "app").succeeded()
    for each in (app, rival):
        each.write("b\n")
    wait_for_states(host, app="spilled", rival="running")
    kill(workers_called(lab, status(app).location.worker))
    wait_until(lambda: "has recovered" in app.stderr, "a recovery")
    rival.finish(), app.finish()


@pytest.mark.parametrize(
    "case",
    sampled(
        [f"{v}-{p}" for v in ("daemon", "leaver", "comer") for p in SWAP_POINTS], "daemon-spilling"
    ),
)
def test_nobody_waits_for_the_dead(lab, case):
    """The leaver's worker stops itself at the point, on its way out or on its way back."""
    victim, point = case.split("-")
    host = lab.serve(POCL, *SWAP, env={"CRANE_STOP_AT": point})
    leaver = start(lab, "leaver", host)
    [worker] = workers_called(lab, status(leaver).location.worker)
    comer = start(lab, "comer", host, ready=False)

    def keep_going(*apps):
        for each in lab.processes():
            with suppress(psutil.NoSuchProcess):
                if each.status() == "stopped" and (apps or each != worker):
                    each.send_signal(signal.SIGCONT)
        return not any(app.running for app in apps)

    if point == "restoring":
        comer.expect_line("ready")
        leaver.write("c\n")
    wait_until(lambda: keep_going() and worker.status() == "stopped", f"the worker to be {point}")
    if victim == "daemon":
        kill_alone(host)
    else:
        {"leaver": leaver, "comer": comer}[victim].kill()
    if victim == "leaver":
        kill([worker])
    survivors = [app for app in (leaver, comer) if app.running]
    for app in survivors:
        app.close_input()
    wait_until(lambda: keep_going(*survivors), "the others to end")
    assert len(survivors) == 1 + (victim == "daemon")
    for app in survivors:
        app.finish()
    if victim != "daemon":
        wait_until(lambda: keep_going(host) or not rows(host), "the host to be empty")


@pytest.mark.long
def test_a_new_daemon_keeps_to_the_limit_again(lab):
    host = lab.serve(POCL, *SWAP)
    first, second = start(lab, "first", host), start(lab, "second", host)
    kill_alone(host)
    ask(first), ask(second)
    host = lab.serve(POCL, *SWAP, "--listen", host.address)
    wait_until(lambda: sum(row["device_bytes"] for row in rows(host).values()) <= ROOM, "a spill")
    third = start(lab, "third", host)
    assert on_the_device(host) == {"third"}
    for app in (first, second, third):
        app.finish()


@pytest.mark.long
def test_an_app_that_is_stopped_in_a_read_gives_up_the_device(lab):
    host = lab.serve(POCL, *SWAP)
    stopped, other = start(lab, "stopped", host), start(lab, "other", host)
    stopped.write("r\n")
    wait_for_states(host, stopped="running", other="spilled")
    for _ in range(5):
        wait_for_states(host, stopped="running")
        time.sleep(0.1)
        stopped.program().suspend()
        ask(other)
        stopped.program().resume()
    stopped.finish(), other.finish()


@pytest.mark.long
def test_a_standby_takes_no_app_s_room(lab):
    host = lab.serve(POCL, *SWAP)
    resident = start(lab, "resident", host)
    app = start_sharer(lab, "app", *OFTEN, "--standby", host, mib=8)
    wait_until(lambda: "keeps no standby" in app.stderr, "a warning")
    ask(resident)
    kill(workers_called(lab, status(app).location.worker))
    ask(app), ask(resident)
    app.finish(), resident.finish()


@pytest.mark.long
def test_a_claim_that_no_device_could_hold_is_refused(lab):
    daemon = daemon_at(Host.parse(lab.serve(POCL, *SWAP).address))
    for size in (-1, 2**64 - 1):
        with pytest.raises(BadRequest):
            daemon.worker(name="app", pid=1, selector="", claim=Claim(size))
