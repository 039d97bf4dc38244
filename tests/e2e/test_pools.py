"""An app goes where its pool is cheapest or fastest, and follows the settings as they change."""

import sys
import time

import pytest

from crane.proxy.worker.__main__ import VISITOR_SECONDS
from tests.drivers import INTEL, POCL, POCL_SMALL, POCL_TWO, RUSTICL
from tests.harness import LOCAL, MIB, wait_until
from tests.harness.faults import check, start_steady, status, switch_off
from tests.harness.pools import wait_until_at, where, write_pool, write_settings

POLLS = 1.5
"""Seconds in which a supervisor looks at its pool several times."""


def expect_to_stay(*apps):
    workers = [status(app).location.worker for app in apps]
    time.sleep(POLLS)
    assert [status(app).location.worker for app in apps] == workers


@pytest.mark.long
def test_a_price_moves_an_app_down_and_another_moves_it_back(lab):
    fast, slow = lab.serve(INTEL), lab.serve(POCL_SMALL)

    def set_price(price):
        members = [{"host": slow, "price": 0.2, "speed": 1}]
        write_pool(lab, [*members, {"host": fast, "price": price, "speed": 10}])

    set_price(0.9)
    app = start_steady(lab, "--pool", "SPOT", "--prefer", "fast", "--max-price", 1)
    assert where(app) == fast.address
    set_price(1.1)
    wait_until_at(app, slow)
    wait_until(lambda: not lab.ps(fast), "the dear host to be left")
    check(app)
    set_price(1)
    wait_until_at(app, fast)
    switch_off(lab, slow)
    app.finish()
    assert app.stderr == ""
    lab.expect_nothing_left()


def test_an_app_follows_the_cheapest_and_waits_out_prices_over_its_bid(lab):
    host = lab.serve(INTEL)
    write_pool(lab, {LOCAL: 2, host: 1}, max_price=5)
    app = start_steady(lab, "--pool", "spot")
    assert where(app) == host.address
    write_pool(lab, {LOCAL: 2, host: 3}, max_price=5)
    wait_until_at(app, LOCAL)

    write_pool(lab, {LOCAL: 6, host: 7}, max_price=5)
    wait_until_at(app, "suspended")
    wait_until(lambda: "costs 6, and the bid is 5" in app.stderr, "the reason")
    write_settings(lab, b"[pools.spot]\nmembers = oops\n")
    wait_until(lambda: "settings.toml, line 2" in app.stderr, "a warning")
    write_pool(lab, {LOCAL: 6, host: 4}, max_price=5)
    wait_until_at(app, host)
    app.finish()
    assert app.stderr.count("line 2") == 1
    lab.expect_nothing_left()


@pytest.mark.long
def test_what_the_user_did_by_hand_stands(lab):
    host = lab.serve()
    write_pool(lab, {LOCAL: 2, host: 1}, min_stay="1ms")
    app = start_steady(lab, "--pool", "spot")
    app.migrate(LOCAL).succeeded()
    expect_to_stay(app)
    lab.crane("suspend", "app").succeeded()
    expect_to_stay(app)
    assert lab.crane("resume", "app", "--to", "auto", "--json").json["to"] == host.address
    app.finish()


@pytest.mark.long
def test_one_of_two_apps_moves_up_when_the_faster_device_comes_free(lab):
    fast, slow, spare = lab.serve(), lab.serve(), lab.serve()
    speeds = {fast: 15, slow: 10, spare: 10}
    write_pool(
        lab, [{"host": h, "speed": s} for h, s in speeds.items()], prefer="fast", min_stay="1ms"
    )
    tenant = start_steady(lab, on=fast, name="tenant")
    apps = [start_steady(lab, "--pool", "spot", name=name) for name in ("one", "two")]
    assert [where(app) for app in apps] == [slow.address, spare.address]
    expect_to_stay(*apps)

    tenant.finish()
    wait_until(lambda: fast.address in map(where, apps), "an app to move up")
    wait_until(lambda: "moving" not in map(where, apps), "the other to settle")
    expect_to_stay(*apps)
    assert fast.stderr.count("is arriving") == 2
    for app in apps:
        app.finish()


@pytest.mark.long
def test_speeds_are_measured_once_and_decide_the_choice(lab):
    hosts = [lab.serve(RUSTICL), lab.serve(POCL)]
    app = start_steady(lab, "--pool", ",".join(map(str, hosts)), "--prefer", "fast", idle=True)
    first, second = (app.migrate("auto", "--dry-run", "--json").json["choices"] for _ in range(2))
    assert first == second
    chosen, other = first
    assert chosen["speed"] >= other["speed"] > 0
    assert chosen["chosen"]
    assert chosen["host"] == where(app)
    app.finish()


def test_auto_takes_the_cheapest_that_fits_and_explains_the_rest(lab):
    down = "tcp://127.0.0.1:1"
    weak, full = lab.serve(POCL_SMALL), lab.serve(POCL, "--offer-memory", "1")
    right, dear, start = lab.serve(POCL), lab.serve(POCL), lab.serve(POCL)
    write_pool(lab, {start: 9})
    app = lab.start(lab.program("needs", "work_group"), "--pool", "spot")
    assert app.next_stop(), app.stderr
    # The supervisor would move it by itself, were it there to look.
    app.program().parent().suspend()
    write_pool(lab, {start: 9, dear: 5, right: 4, full: 3, weak: 2, down: 1})

    report = app.migrate("auto", "--dry-run", "--json").json
    reasons = {choice["host"]: choice["reason"] for choice in report["choices"]}
    assert (report["to"], where(app)) == (right.address, start.address)
    assert "cannot reach" in reasons[down]
    assert "work-groups of" in reasons[weak.address]
    assert "1 B is free" in reasons[full.address]
    assert reasons[right.address] == "the cheapest that fits"
    assert reasons[dear.address] == "it costs more"
    assert "the cheapest that fits" in app.migrate("auto", "--dry-run").succeeded().stdout

    assert app.migrate("auto", "--json").json["to"] == right.address
    assert "stays on" in app.migrate("auto").succeeded().stdout
    write_pool(lab, {full: 3, weak: 2})
    app.migrate("auto").failed(
        3, "nothing in its pool", "work-groups of", "is free", "still running"
    )
    write_pool(lab, {right: 1})
    app.program().parent().resume()
    start.kill()
    app.finish()


@pytest.mark.long
def test_each_device_of_a_host_has_its_own_price_and_memory(lab):
    host = lab.serve(POCL_TWO)
    write_pool(lab, [{"host": host, "price": 2}, {"host": host, "device": 1, "price": 1}])
    app = start_steady(lab, "--pool", "spot", mib=8)
    rows = lab.crane("devices", "--pool", "spot", "--json").json
    used = [(row["memory_bytes"] - row["free_bytes"]) // MIB for row in rows]
    assert [(row["price"], row["apps"]) for row in rows] == [(2, 0), (1, 1)]
    assert used == [0, 8]
    assert [entry["device"] for entry in lab.ps(host)] == [rows[1]["name"]] == [status(app).device]
    app.finish()


@pytest.mark.parametrize(
    ("need", "limit"), [("work_group", {"work_group_size": 256}), ("fp64", {"fp64": False})]
)
def test_a_member_that_has_never_been_seen_counts_as_declared(lab, need, limit):
    write_pool(lab, [{"host": LOCAL}, {"host": "127.0.0.1:1", **limit}])
    app = lab.start(lab.program("needs", need), "--pool", "spot")
    if need == "fp64":
        assert "SKIP the device has no" in app.wait().stderr
    else:
        app.tour([POCL_SMALL])
    assert "never been seen" not in app.stderr


def test_options_that_need_a_pool_say_so(lab):
    lab.crane("run", "--max-price", 1, "--pool", "local", "--", "true").failed(2, "needs prices")
    lab.crane("run", "--prefer", "fast", "--", "true").failed(2, "--pool")
    write_pool(lab, {LOCAL: 2})
    lab.crane("run", "--pool", "spot", "--max-price", 1, "--", "true").failed(1, "over the bid")
    app = start_steady(lab)
    app.migrate("auto").failed(2, "no pool")
    app.finish()


@pytest.mark.long
def test_a_first_run_starts_however_long_the_look_at_a_member_takes(lab):
    """To a worker, a slow build is as silent as this."""
    slow = (
        "import time; from crane.migrator.compat.compiler import Probe; read = Probe.read; "
        f"Probe.read = lambda *given: time.sleep({VISITOR_SECONDS + 3}) or read(*given)"
    )
    command = [sys.executable, "-c", f"{slow}; import crane.__main__", "run", "--pool", LOCAL]
    assert lab.spawn([*command, "--", "echo", "started"]).wait().succeeded().stdout == "started\n"
