"""Each signal reaches the app exactly once, and job control works."""

import ctypes
import os
import shlex
import signal
import sys

import psutil
import pytest

from tests.harness import CRANE, sampled, wait_until
from tests.harness.checkpoints import require_criu

# It takes signals in order of their numbers, so the highest shows that no other is on its way.
REPORT_SIGNALS = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
print("ready", flush=True)
while True:
    info = signal.sigwaitinfo(signal.valid_signals())
    print(info.si_signo, *[info.si_status] * (info.si_code == -1), flush=True)
"""
FENCE = signal.SIGRTMAX
CATCHABLE = sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, FENCE})
KINDS = {"plain": [], "checkpointable": ["--checkpointable"]}


def start(lab, command, kind):
    if kind == "checkpointable":
        require_criu()
    return lab.start(command, *KINDS[kind])


def start_reporter(lab, kind="plain", first=""):
    app = start(lab, [sys.executable, "-c", first + REPORT_SIGNALS], kind)
    app.expect_line("ready")
    expect_no_more(app)
    return app


def expect_no_more(app):
    os.kill(app.pid, FENCE)
    app.expect_line(str(int(FENCE)))


def is_stopped(process):
    return process.status() == psutil.STATUS_STOPPED


@pytest.mark.parametrize("kind", sampled(KINDS, "plain"))
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_each_signal_arrives_once(lab, send, kind):
    app = start_reporter(lab, kind)
    for number in CATCHABLE:
        send(app.pid, number)
        app.expect_line(str(int(number)))
        expect_no_more(app)


def test_real_time_signals_queue_and_keep_their_values(lab):
    app, number = start_reporter(lab), int(signal.SIGRTMIN)
    for send in [os.kill, os.killpg, os.killpg] * 10:
        send(app.pid, number)
    for _ in range(30):
        app.expect_line(str(number))
    assert ctypes.CDLL(None).sigqueue(app.pid, number, ctypes.c_void_p(1234)) == 0
    app.expect_line(f"{number} 1234")
    expect_no_more(app)


def test_an_app_that_leads_a_group_still_hears_the_jobs(lab):
    app = start_reporter(lab, first="import os; os.setpgid(0, 0)")
    os.killpg(app.pid, signal.SIGTERM)
    app.expect_line(str(int(signal.SIGTERM)))
    expect_no_more(app)


def test_a_stopped_group_goes_on_when_its_leader_is_continued(lab):
    app = lab.start(lab.program("chain"))
    app.next_stop()
    family = app.family()
    os.killpg(app.pid, signal.SIGSTOP)
    wait_until(lambda: all(map(is_stopped, family)), "the group to stop")
    os.kill(app.pid, signal.SIGCONT)
    app.finish()


def test_no_signal_to_the_group_ends_the_worker(lab):
    numbers = [signal.SIGALRM, signal.SIGXCPU, signal.SIGTSTP, signal.SIGRTMIN]
    ignoring = ",".join(str(int(number)) for number in numbers)
    app = lab.start(["env", f"--ignore-signal={ignoring}", *lab.program("chain")])
    app.next_stop()
    for number in numbers:
        os.killpg(app.pid, number)
    app.finish()


@pytest.mark.parametrize("kind", sampled(KINDS, "plain"))
def test_job_control_in_a_terminal(lab, kind):
    if kind == "checkpointable":
        require_criu()
    shell = lab.spawn(["script", "-qec", "bash --norc --noediting", "/dev/null"])

    def expect(text, times=1):
        wait_until(lambda: shell.stdout.count(text) >= times, f"{text} in the terminal")

    command = [*CRANE, "run", "--name", "app", *KINDS[kind], "--", *lab.program("steady", 1)]
    shell.write(f"set -b; {shlex.join(command)}\n")
    expect("ready")
    program = psutil.Process(lab.ps()[0]["pid"])
    supervisor = program.parent()
    for stops, stop in enumerate(
        [lambda: shell.write("\x1a"), lambda: supervisor.send_signal(signal.SIGTSTP)], 1
    ):
        stop()
        expect("Stopped", stops)
        wait_until(lambda: is_stopped(program), "the app to stop")
        shell.write("fg\n")
        wait_until(lambda: not is_stopped(program), "the app to go on")
        shell.write("\n")
        expect("sound", stops)
    shell.write("\x03")
    expect("interrupted")
    wait_until(lambda: not supervisor.is_running(), "the job to end")
    shell.write("exit\n")
    assert shell.wait().status == 128 + signal.SIGINT
