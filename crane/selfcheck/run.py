"""Choosing which cases to run in the time that a self-test has."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from crane.base.errors import CraneError
from crane.base.units import as_duration
from crane.bench.devices import choose
from crane.bench.machine import Machine
from crane.bench.sandbox import Sandbox
from crane.selfcheck.checks import Check, Checks, Inconclusive
from crane.selfcheck.report import Case, Outcome, SelftestReport

MAX_JOBS = 8
"""Each case holds up to two contexts, and a GPU's context takes hundreds of megabytes."""

GRACE_SECONDS = 30
"""For the cases that are under way when the time is up."""


class Schedule:
    """Gives each check an equal share of the time, so that a short run still tries every one."""

    def __init__(self, checks: Sequence[Check], deadline: float) -> None:
        self._checks, self._deadline = checks, deadline
        self._lock = threading.Lock()
        self._waiting = {check.name: deque(check.programs) for check in checks}
        self._running: dict[tuple[str, str], float] = {}
        self._done: dict[tuple[str, str], Case] = {}

    def _seconds_spent(self, check: Check) -> float:
        now = time.monotonic()
        running = [now - began for (name, _), began in self._running.items() if name == check.name]
        done = [case.seconds for case in self._done.values() if case.check == check.name]
        return sum(running + done)

    def take(self) -> tuple[Check, str] | None:
        with self._lock:
            checks = [check for check in self._checks if self._waiting[check.name]]
            if not checks or time.monotonic() > self._deadline:
                return None
            check = min(checks, key=self._seconds_spent)
            program = self._waiting[check.name].popleft()
            self._running[check.name, program] = time.monotonic()
            return check, program

    def finish(self, check: Check, program: str, outcome: Outcome, detail: str) -> Case:
        with self._lock:
            seconds = round(time.monotonic() - self._running.pop((check.name, program)), 3)
            case = Case(check.name, program, outcome, detail, seconds)
            return self._done.setdefault((check.name, program), case)

    def cancel(self) -> None:
        self._deadline = 0

    def cases(self) -> list[Case]:
        return [
            self._done.get((check.name, program), Case(check.name, program, Outcome.UNTRIED))
            for check in self._checks
            for program in check.programs
        ]


def _try(check: Check, program: str) -> tuple[Outcome, str]:
    try:
        check.run(program)
    except Inconclusive as ending:
        return ending.outcome, ending.detail
    except CraneError as error:
        return Outcome.FAILED, str(error)
    return Outcome.PASSED, ""


def _work(schedule: Schedule, progress: Callable[[Case], None]) -> None:
    while taken := schedule.take():
        progress(schedule.finish(*taken, *_try(*taken)))


def selftest(
    device: str = "",
    *,
    time_limit: float | str = "2m",
    progress: Callable[[Case], None] | None = None,
) -> SelftestReport:
    """Tries whether Crane works on a device of this machine, by default the best one."""
    began, machine = time.monotonic(), Machine()
    deadline = began + as_duration(time_limit)
    jobs = min(len(os.sched_getaffinity(0)), MAX_JOBS)
    # The sandbox is left first. That ends the processes for which the threads wait.
    with ThreadPoolExecutor(jobs) as threads, Sandbox() as sandbox:
        devices = sandbox.devices()
        chosen = choose(devices, device or None)
        others = [each for each in devices if each != chosen]
        schedule = Schedule(Checks(sandbox, chosen, deadline + GRACE_SECONDS).all(others), deadline)
        try:
            listener = progress or (lambda case: None)
            for thread in [threads.submit(_work, schedule, listener) for _ in range(jobs)]:
                thread.result()
        finally:
            schedule.cancel()
    cases = schedule.cases()
    outcomes = {case.outcome for case in cases if case.check != "native"}
    passed = Outcome.PASSED in outcomes and Outcome.FAILED not in outcomes
    return SelftestReport(passed, chosen, others, machine, time.monotonic() - began, cases)
