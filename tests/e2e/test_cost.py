"""What Crane costs, in counts: round trips, ticks while idle, and bytes of memory."""

import re
import shutil
import time
from pathlib import Path

import pytest

from tests.drivers import INTEL
from tests.harness import MIB, PROGRAMS, ROUTES, Trace, memory, pool_options, sampled, wait_until
from tests.prerequisites import require_installed

SHORTCUTS = ["stream", "batch", "eager", "zero-copy", "early", "unchanged", "lanes", "spin"]


def extra_round_trips(lab, name, route="shm", disable=""):
    """What 320 more steps of a program add, which leaves out its start and its end."""
    counts = []
    for steps in (32, 352):
        profile = lab.folder / f"{steps}.json"
        options = ["--profile", profile, *ROUTES[route]]
        lab.start(lab.program(name, steps), *options, env={"CRANE_DISABLE": disable}).finish()
        counts.append(Trace(profile).round_trips)
    assert counts[0] > 0
    return counts[1] - counts[0]


@pytest.mark.parametrize("route", ["shm", "zmq"])
def test_calls_that_need_not_block_do_not_wait(lab, route):
    # A wait whose answer has already arrived is not counted, so runs differ a little.
    assert extra_round_trips(lab, "chatty", route) <= 4


def test_only_a_finish_waits_in_a_chain_of_launches(lab):
    assert extra_round_trips(lab, "chain") <= 320 // 16 + 4


def test_every_launch_waits_when_streaming_is_off(lab):
    assert extra_round_trips(lab, "chain", disable="stream") >= 320


@pytest.mark.parametrize("name", sampled(PROGRAMS, "nonblocking"))
def test_programs_move_with_all_shortcuts_off(lab, name):
    command, drivers, off = lab.program(name), PROGRAMS[name], {"CRANE_DISABLE": "all"}
    app = lab.start(command, *pool_options(lab, name, drivers), driver=drivers[-1], env=off)
    assert app.tour(drivers, env=off) == lab.native(command, drivers[-1])


@pytest.mark.parametrize("route", sampled(ROUTES, "shm"))
@pytest.mark.parametrize("shortcut", sampled([*SHORTCUTS, "all"], "all"))
def test_no_shortcut_changes_results_or_error_codes(lab, shortcut, route):
    for name in ("errors", "large_transfers", "mappings", "callbacks"):
        command = lab.program(name)
        app = lab.start(command, *ROUTES[route], driver=INTEL, env={"CRANE_DISABLE": shortcut})
        assert app.finish() == lab.native(command, INTEL)


def activity(processes):
    """Clock ticks used, and the times that any thread went to sleep."""
    ticks = sum(round(100 * sum(process.cpu_times()[:2])) for process in processes)
    sleeps = sum(
        int(status.read_text().partition("\nvoluntary_ctxt_switches:")[2].split()[0])
        for process in processes
        for status in Path(f"/proc/{process.pid}/task").glob("*/status")
    )
    return ticks, sleeps


@pytest.mark.parametrize("route", ROUTES)
def test_an_idle_app_and_its_worker_use_no_cpu(lab, route):
    app = lab.start(lab.program("chain"), *ROUTES[route])
    app.next_stop()

    def quiet_second():
        processes = app.family()
        ticks, sleeps = activity(processes)
        time.sleep(1)
        later_ticks, later_sleeps = activity(processes)
        # A few wake-ups are heartbeats. Polling makes far more.
        return later_ticks == ticks and 0 <= later_sleeps - sleeps <= 20

    wait_until(quiet_second, "a second without work", patience=20)
    app.finish()


@pytest.mark.parametrize("route", sampled(["shm", "zmq"], "shm"))
@pytest.mark.parametrize("calls", sampled([100_000, 1_000_000], 100_000))
def test_creating_and_releasing_leaves_memory_flat(lab, calls, route):
    # Otherwise each thread that has run the driver's compiler keeps an arena of some MiB.
    app = lab.start(lab.program("churn", calls), *ROUTES[route], env={"MALLOC_ARENA_MAX": 1})
    assert app.next_stop() == "warm"
    family = app.family()
    before = {process: memory(process, "RssAnon") for process in family}
    app.go_on()
    assert app.next_stop() == "end"
    for process in family:
        assert memory(process, "RssAnon") - before[process] <= MIB, process.cmdline()
    app.finish()


@pytest.mark.parametrize("route", ["shm", "zmq"])
def test_the_shim_stays_small_across_a_move(lab, route):
    app = lab.start(lab.program("hold", "noise", 64), *ROUTES[route])
    app.expect_line("ready")
    app.move(lab.serve())
    assert memory(app.program(), "VmHWM") <= 32 * MIB
    app.finish()


def instructions(lab, mode, count):
    """Of the app's process. Unlike its time, they do not depend on what else is running."""
    counts = lab.folder / f"{mode}-{count}"
    tool = ["valgrind", "-q", "--tool=callgrind", f"--callgrind-out-file={counts}"]
    lab.start([*tool, *lab.program("backlog", mode, count)]).finish()
    return int(re.search(r"^totals: (\d+)", counts.read_text(), re.MULTILINE)[1])


@pytest.mark.parametrize("mode", sampled(["reads", "oldest", "newest"], "reads", "newest"))
def test_the_cost_of_a_backlog_is_linear(lab, mode):
    require_installed(shutil.which("valgrind"), "valgrind")
    assert instructions(lab, mode, 4000) < 2.2 * instructions(lab, mode, 2000)


def test_the_benchmark_measures_a_launch_with_svm(lab):
    options = ["--part", "calls", "--runs", 1, "--routes", "default"]
    results = lab.crane("bench", "--json", *options).json
    assert results["failed_parts"] == {}
    assert "streamed launch with SVM" in str(results["comparisons"]["calls"])


def test_the_benchmark_runs(lab):
    tiny = ["--only", "stencil", "--scale", 0.01, "--runs", 1, "--routes", "default"]
    results = lab.crane("bench", "--json", *tiny).json
    assert results["failed_parts"] == {}
    assert "stencil" in str(results["comparisons"]["workloads"])
