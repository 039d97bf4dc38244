"""A Slurm partition as the pool, on a real cluster."""

import os
import shutil
import signal
import time

import psutil
import pytest

from tests.drivers import INTEL, POCL, POCL_SMALL
from tests.harness import CRANE, is_alive, wait_until
from tests.harness.checkpoints import require_criu
from tests.harness.docs import blocks, write_program
from tests.harness.faults import check, kill_alone, start_steady, status, wait_for_state
from tests.harness.namespaces import Network, ordinary_user
from tests.harness.pools import wait_until_at, where, write_pool, write_settings
from tests.harness.process import command_line, kill
from tests.harness.slurm import Cluster

OTHER = {"n1": "n2", "n2": "n1"}


@pytest.fixture
def slurm(lab):
    with Network(lab), Cluster(lab, [POCL, INTEL]) as cluster:
        write_pool(lab, [{"slurm": "gpu"}], poll="0.5s")
        yield cluster


def only_job(slurm):
    wait_until(lambda: len(slurm.jobs()) == 1 == len(slurm.jobs("running")), "one job to be left")
    [(job, node)] = slurm.jobs().items()
    return job, node


def wait_until_moved(app, away_from):
    wait_until(lambda: (now := where(app)).startswith("tcp") and now != away_from, "a move")
    check(app)


@pytest.mark.long
@pytest.mark.timeout(600)
def test_a_job_survives_a_preemption_a_time_limit_and_a_full_cluster(lab, slurm):
    app = start_steady(lab, "--pool", "spot", "--transport", "zmq", mib=16, env=slurm.env)
    _, node = only_job(slurm)
    host, device = where(app), status(app).device

    rival = slurm.occupy(node)
    wait_until_moved(app, host)
    slurm.wait_until_running(rival)
    job, second_node = only_job(slurm)
    assert second_node == OTHER[node]
    assert status(app).device != device
    slurm.run("scancel", rival)

    host = where(app)
    slurm.run("scontrol", "update", f"JobId={job}", "TimeLimit=1")
    wait_until_moved(app, host)
    assert only_job(slurm)[1] == node
    assert status(app).device == device
    assert app.stderr == ""

    host = where(app)
    rivals = [slurm.occupy(OTHER[node])]
    slurm.wait_until_running(rivals[0])
    rivals.append(slurm.occupy(node))
    queued = list(wait_until(lambda: slurm.jobs("pending"), "another job to be asked for"))
    wait_until_at(app, "suspended")
    slurm.wait_until_running(rivals[1])
    assert list(slurm.jobs()) == list(slurm.jobs("pending")) == queued
    slurm.run("scancel", rivals[0])
    wait_until_moved(app, host)
    assert only_job(slurm)[1] == OTHER[node]

    assert app.finish().endswith("sound\nok\n")
    wait_until(lambda: not slurm.jobs(), "its jobs to be cancelled", patience=20)
    assert list(lab.home.glob("state/*")) == []


@pytest.mark.long
@pytest.mark.parametrize("victim", ["app", "supervisor", "both", "waiting supervisor"])
def test_no_job_is_left_however_the_app_ends(lab, slurm, victim):
    if victim == "waiting supervisor":
        for node in OTHER:
            slurm.wait_until_running(slurm.occupy(node))
        supervisor = lab.spawn([*CRANE, "run", "--pool", "slurm:gpu", "--", "true"], env=slurm.env)
        wait_until(slurm.jobs, "a job to be submitted")
        supervisor.signal(signal.SIGTERM)
    else:
        app = start_steady(lab, "--pool", "slurm:gpu", "--transport", "zmq", env=slurm.env)
        program = app.program()
        if victim != "app":
            kill_alone(app)
        if victim == "supervisor":
            app.go_on()
            wait_until(lambda: "sound" in app.stdout, "the app to go on without its supervisor")
            assert slurm.jobs("running")
            app.wait()
        else:
            program.kill()
        wait_until(lambda: not is_alive(program), "the app to end")
    wait_until(lambda: not slurm.jobs(), "its jobs to be cancelled")


@pytest.mark.long
def test_scancel_and_a_suspend_both_give_the_gpu_back(lab, slurm):
    app = start_steady(lab, "--pool", "spot", env=slurm.env)
    host = where(app)
    slurm.run("scancel", only_job(slurm)[0])
    wait_until_moved(app, host)
    lab.crane("suspend", "app").succeeded()
    wait_until(lambda: not slurm.jobs(), "the job to be given back")
    lab.crane("resume", "app").succeeded()
    check(app)
    only_job(slurm)
    app.finish()


@pytest.mark.long
def test_a_job_hears_of_its_preemption_without_polling(lab, slurm):
    """The grace time ends long before the job's next look."""
    write_pool(lab, [{"slurm": "gpu"}], poll="5s")
    (lab.folder / "bin").mkdir()
    log, squeue = lab.folder / "questions", lab.folder / "bin/squeue"
    squeue.write_text(f'#!/bin/sh\necho "$*" >>{log}\nexec {shutil.which("squeue")} "$@"\n')
    squeue.chmod(0o755)
    env = {**slurm.env, "PATH": f"{squeue.parent}:{os.environ['PATH']}"}
    app = start_steady(lab, "--pool", "spot", env=env)
    (job, node), host = only_job(slurm), where(app)
    assert slurm.run("squeue", "-h", "-j", job, "-o", "%C") == "2"
    wait_until(lambda: f"--jobs={job} " in log.read_text(), "the job's first look")
    started = time.monotonic()
    time.sleep(11)
    assert log.read_text().count(f"--jobs={job} ") <= 1 + (time.monotonic() - started + 20) // 60
    slurm.occupy(node)
    wait_until_moved(app, host)
    assert app.stderr == ""
    app.finish()


@pytest.mark.long
def test_a_node_that_is_too_small_is_passed_over(lab):
    signals = "SlurmctldParameters=preempt_send_user_signal\n"
    with Network(lab), Cluster(lab, [POCL, POCL_SMALL], signals) as slurm:
        write_pool(lab, [{"slurm": "gpu", "options": ["--signal=B:TERM@1"]}], poll="0.5s")
        app = lab.start(lab.program("needs", "work_group"), "--pool", "spot", env=slurm.env)
        assert app.next_stop(), app.stderr
        assert only_job(slurm)[1] == "n1"
        rival = slurm.occupy("n1")
        wait_until_at(app, "suspended")
        slurm.wait_until_running(rival)
        assert not slurm.jobs("running")
        slurm.run("scancel", rival)
        app.finish()


@pytest.mark.long
def test_an_app_does_not_wait_for_a_job_that_was_killed_outright(lab, slurm):
    app = start_steady(lab, "--pool", "spot", "--transport", "zmq", idle=True, env=slurm.env)
    # Even `scancel --signal=KILL` would leave it time to drain.
    [daemon] = [each for each in lab.processes() if "crane.slurm.job" in command_line(each)]
    kill([daemon, *daemon.children()])
    wait_for_state(app, "lost")
    assert "this app's worker has ended" in app.wait().stderr


@pytest.mark.long
def test_what_slurm_refuses_is_said_at_once(lab, slurm):
    result = lab.crane("run", "--pool", "slurm:nowhere", "--", "true", env=slurm.env)
    result.failed(1, "Slurm refused", "invalid partition")


def test_a_machine_without_slurm_says_so(lab):
    (lab.folder / "sh").symlink_to(shutil.which("sh"))
    run = lab.spawn(["env", f"PATH={lab.folder}", *CRANE, "run", "--pool", "slurm:gpu", "--", "sh"])
    run.wait().failed(1, "sbatch is not on the PATH")


@pytest.mark.long
def test_the_guide_s_pools_run(lab, slurm):
    [command], [settings] = blocks("docs/slurm.md", "sh"), blocks("docs/slurm.md", "toml")
    write_program(lab.folder / "simulate", lab.program("steady", 1))
    write_settings(lab, settings.encode())
    for line in (command, command.replace("slurm:gpu", "cluster")):
        result = lab.spawn(["bash", "-c", line], env=slurm.env).wait().succeeded()
        assert (result.stdout, result.stderr) == ("ready\nok\n", "")


@pytest.fixture
def nobody(lab):
    require_criu()
    with ordinary_user(lab, [POCL, INTEL]):
        yield


@pytest.mark.long
@pytest.mark.timeout(600)
def test_the_guide_s_batch_script_requeues_and_carries_on(lab, nobody, slurm):
    [script] = blocks("docs/slurm.md", "bash")
    (lab.folder / "job.sh").write_text(script)
    os.mkfifo(lab.folder / "input.dat")
    (lab.folder / "input.dat").chmod(0o666)
    shutil.rmtree(lab.home / "config")
    write_program(lab.folder / "simulate", lab.program("whole_job"), '0<>"$1"')
    job = slurm.run(*lab.as_user, "sbatch", "--parsable", "-x", "n2", "job.sh")
    output = lab.folder / f"slurm-{job}.out"

    def count(expected):
        with (lab.folder / "input.dat").open("w") as line:
            line.write("\n")
        wait_until(lambda: f"sound {expected}" in output.read_text(), "the job to check itself")

    count(1)
    device = lab.ps()[0]["device"]
    slurm.run("scancel", "--batch", "--signal=USR1", job)
    wait_until(lambda: job in slurm.jobs("pending"), "the job to be requeued")
    # Or Slurm would hold it back for two minutes, and might choose the same node.
    slurm.run("scontrol", "update", f"JobId={job}", "StartTime=now", "ExcNodeList=n1")
    count(2)
    assert lab.ps()[0]["device"] != device
    assert psutil.Process(lab.ps()[0]["pid"]).uids().effective != 0
    assert output.read_text().count("ready") == 1
    psutil.Process(lab.ps()[0]["pid"]).terminate()
    wait_until(lambda: not slurm.jobs(), "the job to end")
