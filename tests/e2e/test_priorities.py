"""Priorities on a shared device, the queue for one, and the operator's commands."""

import re
import time

import pytest

from tests.drivers import POCL, POCL_TWO
from tests.harness import CRANE, LOCAL, ROOT, ROUTES, sampled, wait_until
from tests.harness.faults import status, wait_for_state
from tests.harness.pools import wait_until_at
from tests.harness.sharing import ask, rows, scrape, start_sharer


@pytest.fixture(autouse=True)
def _home(lab, monkeypatch):
    monkeypatch.setenv("CRANE_HOME", str(lab.home))


def launches_side_by_side(first, second):
    before = [ask(app, "n") for app in (first, second)]
    for app in (first, second):
        app.write("b\n")
    time.sleep(1.5)
    return [
        ask(app, "n") - count for app, count in zip((second, first), before[::-1], strict=True)
    ][::-1]


def colleague(lab, host, label):
    """The environment of another key, which the host trusts."""
    env = {"CRANE_HOME": lab.new_home()}
    lab.crane("trust", lab.crane("key", env=env).stdout, "--name", label).succeeded()
    if host:
        lab.crane("trust", lab.crane("key").stdout, "--host", host, env=env).succeeded()
    return env


@pytest.mark.parametrize("route", sampled(["shm", "direct"], "shm"))
def test_a_local_app_yields_to_an_urgent_one_and_does_not_starve(lab, route):
    urgent = start_sharer(lab, "urgent", "--priority", 5, *ROUTES[route])
    other = start_sharer(lab, "other", *ROUTES[route])
    many, few = launches_side_by_side(urgent, other)
    assert many > 5 * few > 0
    assert [app["priority"] for app in lab.ps()] == [0, 5]

    # Its claim ends with it.
    urgent.write("b\n")
    urgent.kill()
    same = start_sharer(lab, "same", *ROUTES[route])
    one, another = launches_side_by_side(same, other)
    assert one < 3 * another
    other.finish(), same.finish()


@pytest.mark.long
def test_priorities_hold_between_keys_and_the_operator_caps_them(lab):
    lab.crane("serve", "--max-priority", "nobody=1").failed(2, "no trusted key is called 'nobody'")
    anna, ben = colleague(lab, None, "anna"), colleague(lab, None, "ben")
    host = lab.serve(POCL, "--max-priority", 0, "--max-priority", "anna=3")
    for env in (anna, ben):
        lab.crane("trust", lab.crane("key").stdout, "--host", host, env=env).succeeded()
    hers = start_sharer(lab, "hers", "--priority", 7, on=host, env=anna)
    his = start_sharer(lab, "his", "--priority", 9, on=host, env=ben)
    assert [(row["owner"], row["priority"]) for row in lab.ps(host)] == [("anna", 3), ("ben", 0)]
    assert "gives his the priority 0, not 9" in his.stderr
    many, few = launches_side_by_side(hers, his)
    assert many > 5 * few > 0
    hers.finish(), his.finish()


@pytest.mark.long
@pytest.mark.parametrize("route", ROUTES)
def test_an_app_that_yields_can_be_moved_and_keeps_its_priority(lab, route):
    urgent = start_sharer(lab, "urgent")
    other = start_sharer(lab, "other", "--priority=-5", *ROUTES[route])
    urgent.write("b\n"), other.write("b\n")
    host = lab.serve()
    other.move(host)
    assert rows(host)["other"]["priority"] == -5
    ask(urgent), ask(other)
    many, few = launches_side_by_side(urgent, other)
    assert many > 5 * few > 0
    urgent.finish(), other.finish()


@pytest.mark.long
def test_work_between_two_urgent_apps_is_not_held_against_an_app(lab):
    other, first = start_sharer(lab, "other"), start_sharer(lab, "first", "--priority", 1)
    launches_side_by_side(first, other)
    other.write("b\n")
    first.finish()
    time.sleep(6)  # It would rest for 24 times as long, and the test would time out.
    ask(other, "n")
    second = start_sharer(lab, "second", "--priority", 1)
    second.write("b\n")
    time.sleep(0.3)
    ask(other)
    second.finish(), other.finish()


def test_a_priority_out_of_range_is_refused(lab):
    for text in ("high", "1001", "1.5"):
        result = lab.crane("run", f"--priority={text}", "--", "true")
        assert result.status == 2 and "from -1000 to 1000" in result.stderr


def test_waiters_start_by_priority_and_then_by_arrival(lab):
    host = lab.serve(POCL, "--max-apps", 1)
    holder = start_sharer(lab, "holder", on=host)
    marker = lab.folder / "started"
    for where in ("--on", "--pool"):
        lab.crane("run", where, host, "--", "touch", marker).failed(1, "limit", "--wait")
    assert not marker.exists()

    waiters = {}
    for name, priority in (("dead", 9), ("first", 0), ("second", 0), ("urgent", 1)):
        options = "--wait", "--priority", priority
        waiters[name] = app = start_sharer(lab, name, *options, on=host, ready=False)
        wait_until(lambda app=app: "waits for a device" in app.stderr, f"{name} to queue")
    waiters["dead"].kill()
    for name in ("urgent", "first", "second"):
        holder.finish()
        holder = waiters[name]
        holder.expect_line("ready")
        assert list(rows(host)) == [name]
    holder.finish()


@pytest.mark.long
def test_a_drained_pool_is_refused_before_the_start_or_waited_for(lab):
    host, marker = lab.serve(), lab.folder / "started"
    for drained in (host, LOCAL):
        lab.crane("drain", drained).succeeded()
    for options in ([], ["--pool", f"local,{host}"], ["--on", host, "--pool", f"local,{host}"]):
        lab.crane("run", *options, "--", "touch", marker).failed(1, "--wait")
    assert not marker.exists()
    app = start_sharer(lab, "app", "--wait", "--pool", f"{host},local", ready=False)
    wait_until(lambda: "waits for a device" in app.stderr, "it to queue")
    lab.crane("drain", LOCAL, "--undo").succeeded()
    app.expect_line("ready")
    app.finish()


@pytest.mark.long
def test_a_resume_waits_for_memory(lab):
    host = lab.serve(POCL, "--offer-memory", "12MiB")
    app = start_sharer(lab, "app", mib=8, on=host)
    lab.crane("suspend", "app").succeeded()
    holder = start_sharer(lab, "holder", mib=8, on=host)
    small = lab.serve(POCL, "--offer-memory", "4MiB")
    lab.crane("resume", "app", "--wait", "--to", small).failed(1, "can ever be free")
    resume = lab.spawn([*CRANE, "resume", "app", "--wait"])
    wait_until(lambda: "is free there" in resume.stderr, "it to queue")
    assert status(app).state == "suspended"
    holder.finish()
    resume.wait().succeeded()
    app.finish()


def test_the_operator_sees_evicts_and_ends_anybody_s_app(lab):
    host, other = (
        lab.serve(POCL, "--metrics", "127.0.0.1:0"),
        lab.serve(POCL, "--metrics", "127.0.0.1:0"),
    )
    here, there = (each.read_line().split()[-1] for each in (host, other))
    env = colleague(lab, host, 'a "b"\\c')
    mine = start_sharer(lab, "mine", "--priority", 2, on=host)
    theirs = start_sharer(lab, 'their "app"', on=host, env=env)
    mine.write("b\n")
    wait_until(lambda: rows(host)["mine"]["busy"] > 0, "it to count as busy")
    lab.crane("evict", host, "mine", env=env).failed(1, "only the key that runs it")
    lab.crane("evict", host, "absent").failed(1, "no app there is called")

    [fate] = lab.crane("evict", host, "mine", "--to", other, "--json").json["apps"]
    assert (fate["fate"], fate["to"]) == ("moved", other.address)
    mine.migrate(host).failed(1, "has evicted this app")
    left, moved = lab.crane("ps", "--pool", f"{host},{other}", "--json").json
    assert (left["owner"], left["device_number"], left["last_move"]) == ('a "b"\\c', "0", None)
    assert moved["last_move"] == f"from {host}: its host's operator has evicted it"
    assert moved["age"] > left["age"] > 0 and moved["priority"] == 2 and moved["machine"]
    labels = left["name"], left["device_number"], left["machine"], left["owner"], str(left["pid"])
    assert any(
        key[0] == "crane_app_priority" and set(key[1:]) == set(labels) for key in scrape(here)
    )
    assert scrape(here)["crane_refusals_total", "evicted"] == 1
    assert scrape(here)["crane_busy_seconds_total", "0"] > 0
    assert scrape(here)["crane_moves_total", "out"] == 1
    assert (
        scrape(there)["crane_moves_total", "in"] == scrape(there)["crane_pause_seconds_count",] == 1
    )
    used = set(re.findall(r"crane_\w+", (ROOT / "docs/crane-alerts.yml").read_text()))
    assert used <= {key[0] for key in scrape(here)}

    [fate] = lab.crane("evict", host, left["pid"], "--kill", "--json").json["apps"]
    assert fate["fate"] == "killed" and not rows(host)
    assert theirs.wait().status
    host.kill()
    assert lab.crane("ps", host, other).status == 1
    mine.finish()


@pytest.mark.long
def test_an_evicted_app_with_nowhere_to_go_stays_away_until_it_is_let_back(lab):
    host = lab.serve()
    app = start_sharer(lab, "app", on=host)
    assert lab.crane("evict", host, "app", "--json").json["apps"][0]["fate"] == "suspended"
    time.sleep(2)
    assert status(app).state == "suspended"
    lab.crane("drain", host, "--undo").succeeded()
    wait_for_state(app, "running")
    app.finish()


@pytest.mark.long
def test_a_protected_app_survives_being_killed_by_the_operator(lab):
    host, other = lab.serve(), lab.serve(POCL, "--metrics", "127.0.0.1:0")
    url = other.read_line().split()[-1]
    app = start_sharer(lab, "app", "--protect", "--pool", f"{host},{other}")
    app.write("b\n")
    lab.crane("evict", host, "app", "--kill").succeeded()
    wait_until_at(app, other)
    wait_until(lambda: scrape(url)["crane_recoveries_total",] == 1, "the recovery to be counted")
    app.finish()


def test_one_device_of_several_is_drained(lab):
    host = lab.serve(POCL_TWO)
    pool = "--pool", host
    leaver = start_sharer(lab, "leaver", "--device", 0, "--pool", f"{host}/0,{host}/1", on=host)
    stayer = start_sharer(lab, "stayer", "--device", 1, on=host)
    worker = status(stayer).location.worker
    [fate] = lab.crane("drain", f"{host}/0", "--json").json["apps"]
    assert (fate["name"], fate["fate"]) == ("leaver", "moved")
    assert [each["draining"] for each in lab.crane("devices", host, "--json").json] == [True, False]
    lab.crane("run", "--on", f"{host}/0", "--", "true").failed(1, "being drained")
    late = start_sharer(lab, "late", *pool, on=host)
    assert {row["device_number"] for row in rows(host).values()} == {"1"}
    assert status(stayer).location.worker == worker
    lab.crane("drain", f"{host}/0", "--undo").succeeded()
    lab.crane("run", "--on", f"{host}/0", "--", "true").succeeded()
    lab.crane("drain", "local/0").failed(2, "all together")
    for app in (leaver, stayer, late):
        app.finish()


@pytest.mark.long
def test_an_automatic_move_keeps_an_app_s_devices_apart(lab):
    source, single, double = lab.serve(POCL_TWO), lab.serve(), lab.serve(POCL_TWO)
    app = lab.start(lab.program("multi_device"), on=source)
    for _ in app.each_stop():
        if app.host is source and rows(source)["app"]["device_number"] == "0+1":
            lab.crane("drain", source, "--to", f"{single},{double}").succeeded()
            assert rows(double)["app"]["device_number"] == "0+1"
            source.kill()
            app.host = double
    assert app.host is double
    app.finish()
