"""A whole job is saved through a real CRIU, and goes on elsewhere on another driver."""

import json
import os
import re
import shutil
import signal
import socket
from pathlib import Path

import pytest

from crane.base.errors import CraneError
from crane.criu.store import Store
from tests.drivers import INTEL, POCL, POCL_SMALL, RUSTICL
from tests.harness import CRANE, ROOT, is_alive, sampled, wait_until
from tests.harness.checkpoints import (
    CHECKPOINTED,
    count,
    end,
    require_criu,
    restore,
    start_job,
    wait_until_running,
)
from tests.harness.faults import check, start_steady, tenants
from tests.harness.namespaces import another_machine, ordinary_user
from tests.harness.pools import wait_until_at
from tests.harness.process import kill


@pytest.fixture
def folder(lab):
    return lab.folder / "a checkpoint's $folder"


def generation(folder):
    return json.loads((folder / "checkpoint.json").read_text())["generation"]


@pytest.mark.parametrize("program", sampled(["whole_job", "whole_job.py"], "whole_job"))
def test_a_job_goes_on_in_another_network_on_another_driver(lab, folder, program):
    host = lab.serve(POCL)
    installed = shutil.copytree(ROOT / "crane/lib", lab.folder / "lib")
    job = start_job(
        lab, "--transport", "zmq", program=program, on=host, env={"CRANE_LIB": installed}
    )
    count(job, 1)
    process = job.program()
    report = lab.crane("checkpoint", "app", folder, "--json").json
    assert (report["folder"], report["running"]) == (str(folder), False)
    assert job.wait().status == CHECKPOINTED
    assert not is_alive(process)
    wait_until(lambda: not lab.ps(host), "the device to be given back")
    host.kill()

    moved = folder.rename(lab.folder / "elsewhere")
    env = {"CRANE_HOME": lab.new_home()}
    # The other machine has its own files, and perhaps another version of Crane.
    shutil.rmtree(lab.home)
    shutil.rmtree(installed)
    with another_machine():
        job = restore(lab, moved, driver=INTEL, env=env)
    count(job, 2)
    [entry] = lab.crane("ps", "--json", env=env).json
    [device] = lab.crane("devices", "--json", driver=INTEL).json
    assert entry["device"] == device["name"]
    assert os.readlink(f"/proc/{entry['pid']}/ns/net") != os.readlink("/proc/self/ns/net")
    end(job, 2)
    assert job.stderr == ""


@pytest.mark.long
def test_restoring_twice_gives_two_jobs_beside_the_original(lab, folder):
    original = start_job(lab)
    count(original, 1)
    lab.crane("checkpoint", "app", folder, "--leave-running").succeeded()
    first = restore(lab, folder, name="first", driver=RUSTICL)
    second = restore(lab, folder, "--on", lab.serve(INTEL), name="second")
    for expected in (2, 3):
        count(first, expected)
    count(original, 2)
    end(original, 2)
    count(second, 2)

    # A restored job is a job like any other.
    second.migrate("local").succeeded()
    lab.crane("checkpoint", "second", folder).succeeded()
    assert second.wait().status == CHECKPOINTED
    assert [path.name for path in folder.glob("generation-*")] == [generation(folder)]
    lab.crane("checkpoint", "first", folder).failed(1, "another job, second", "still running")
    end(first, 3)
    lab.crane("run", "--checkpoint-dir", folder, "--checkpoint-on", "HUP", "--", "true").failed(
        1, "another job"
    )
    third = restore(lab, folder, name="third")
    count(third, 3)
    third.signal(signal.SIGTERM)
    wait_until(lambda: not third.running, "the signal to end it")
    assert third.wait().status == -signal.SIGTERM
    lab.expect_nothing_left()


def test_checkpoints_come_at_an_interval_and_on_a_signal(lab, folder):
    options = ["--checkpoint-dir", folder, "--checkpoint-on", "sigusr1"]
    job = start_job(lab, *options, "--checkpoint-every", "1s")
    count(job, 1)
    wait_until((folder / "checkpoint.json").exists, "a checkpoint")
    seen = {generation(folder)}
    wait_until(lambda: seen.add(generation(folder)) or len(seen) > 2, "two more checkpoints")
    # A crash, halfway through the next.
    wait_until(lambda: len(list(folder.glob("generation-*"))) > 1, "another to begin")
    job.kill()

    job = restore(lab, folder, "--checkpoint-on", "USR1", name="again")
    count(job, 2)
    job.signal(signal.SIGUSR1)
    wait_until(lambda: not job.running, "the signal to end it")
    job.wait().failed(CHECKPOINTED, "crane restore")
    job = restore(lab, folder, name="last")
    count(job, 3)
    end(job, 3)


@pytest.mark.parametrize(
    "cause", sampled(["connection", "broken", "missing", "foreign"], "connection")
)
def test_a_failed_checkpoint_leaves_the_job_running_and_the_last_copy_good(lab, folder, cause):
    require_criu()
    with socket.create_server(("127.0.0.1", 0)) as server:
        script = 'read -r _; [ "$1" != connection ] || exec 7<>"$0"; "${@:2}"'
        address = f"/dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        job = lab.start(
            ["bash", "-c", script, address, cause, *lab.program("whole_job")], "--checkpointable"
        )
        wait_until(lambda: job.workers(), "the job to start")
        lab.crane("checkpoint", "app", folder, "--leave-running").succeeded()
        job.go_on()
        job.expect_line("ready")

        command, words = [*CRANE, "checkpoint", "app", folder], ["network connection"]
        if cause == "broken":
            (lab.folder / "criu").symlink_to("/bin/false")
            command, words = ["env", f"PATH={lab.folder}", *command], ["CRIU 4.1 or later"]
        elif cause == "missing":
            hide = 'mount -t tmpfs none /usr/sbin && PATH=/nowhere exec "$@"'
            command, words = (
                ["unshare", "-m", "sh", "-c", hide, "sh", *command],
                ["not on the PATH"],
            )
        elif cause == "foreign":
            other = start_job(lab, name="other")
            command, words = [*CRANE, "checkpoint", "other", folder], ["another job"]
        lab.spawn(command).wait().failed(1, *words)
    if cause == "foreign":
        end(other, 0)
    count(job, 1)
    end(job, 1)
    assert [path.name for path in folder.glob("generation-*")] == ["generation-1"]

    if cause != "connection":
        # Saved before its first call, it finds the new supervisor for a program that starts later.
        job = restore(lab, folder, name="later", driver=INTEL)
        job.go_on()
        job.expect_line("ready")
        wait_until_running(job)
        end(job, 0)


@pytest.mark.long
def test_each_process_of_a_job_is_saved_and_a_suspended_one_stays_so(lab, folder):
    require_criu()
    script = (
        'mkfifo line; "$0" 1 0<>line >/dev/null & read -r _; "$0" 2; kill -INT $!; wait $!; echo $?'
    )
    job = lab.start(["bash", "-c", script, *lab.program("steady")], "--checkpointable")
    wait_until_running(job)
    job.go_on()
    job.expect_line("ready")
    lab.crane("suspend", job.program().pid).succeeded()
    lab.crane("checkpoint", "app", folder, "--leave-running").succeeded()
    assert [entry["state"] for entry in lab.ps()] == ["suspended", "running"]
    lab.crane("checkpoint", "app", folder).succeeded()
    job.wait()

    job = restore(lab, folder, name="twin", driver=INTEL)
    check(job)
    wait_until(lambda: [entry["state"] for entry in lab.ps()] == ["running"] * 2, "both to run")
    assert [entry["name"] for entry in lab.ps()] == ["twin", "twin.2"]
    assert job.finish().splitlines()[-1] == "130"
    assert list(lab.home.glob("state/*")) == []


@pytest.mark.long
def test_a_job_that_lost_its_device_during_a_checkpoint_waits_for_it(lab, folder):
    host = lab.serve()
    job = start_job(lab, on=host)
    real, gate = (
        shutil.which("criu", path=lab.environment()["PATH"] + ":/usr/sbin"),
        lab.folder / "gate",
    )
    os.mkfifo(gate)
    (lab.folder / "criu").write_text(f'#!/bin/sh\nread _ <"{gate}"\nexec "{real}" "$@"\n')
    (lab.folder / "criu").chmod(0o755)
    saving = lab.spawn(
        ["env", f"PATH={lab.folder}", *CRANE, "checkpoint", "app", folder, "--leave-running"]
    )
    with gate.open("w"):
        lab.crane("drain", host).succeeded()
    saving.wait().succeeded()
    wait_until_at(job, "suspended")
    lab.crane("drain", host, "--undo").succeeded()
    count(job, 1)
    end(job, 1)


def test_a_process_that_criu_would_leave_out_stops_the_checkpoint(lab, folder):
    require_criu()
    script = 'mkfifo line; ("$0" 1 0<>line &); read -r _; exit 0'
    job = lab.start(["sh", "-c", script, *lab.program("steady")], "--checkpointable")
    job.expect_line("ready")
    lab.crane("checkpoint", "app", folder).failed(1, "outlived its parent", "still running")
    (lab.folder / "line").write_text("\n")
    job.expect_line("sound")
    job.program().kill()
    job.wait().succeeded()


@pytest.mark.parametrize("fate", sampled(["worker killed", "stopped"], "worker killed"))
def test_a_failed_checkpoint_does_not_say_that_a_stalled_job_runs(lab, folder, fate):
    require_criu()
    job = start_steady(lab, "--checkpointable", on=lab.serve(), idle=True)
    if fate == "stopped":
        job.program().suspend()
    else:
        kill(tenants(lab, job.host))
    result = lab.crane("checkpoint", "app", folder)
    result.failed(1, "The job is stopped" if fate == "stopped" else "The app has lost its worker")
    assert "still running" not in result.stderr


@pytest.mark.long
def test_a_job_that_is_stopped_in_a_failing_checkpoint_keeps_its_snapshot(lab, folder):
    job = start_job(lab)
    process = job.program()
    (lab.folder / "criu").write_text(f"#!/bin/sh\nkill -STOP {process.pid}\nexit 1\n")
    (lab.folder / "criu").chmod(0o755)
    lab.spawn(["env", f"PATH={lab.folder}", *CRANE, "checkpoint", "app", folder]).wait().failed(1)
    lab.crane("checkpoint", "app", folder).failed(1, "not back")
    process.resume()
    count(job, 1)
    lab.crane("checkpoint", "app", folder, "--leave-running").succeeded()
    end(job, 1)


def test_a_bad_restore_says_why_and_changes_nothing(lab, folder):
    require_criu()
    job = lab.start(lab.program("needs", "work_group"), "--checkpointable")
    assert job.next_stop(), job.stderr
    lab.crane("restore", folder).failed(1, "cannot use the folder")
    lab.crane("restore", lab.folder).failed(1, "no checkpoint")
    lab.crane("checkpoint", "app", folder).succeeded()
    job.wait()
    # Its stdin stays open, or the job would not wait at its stop.
    refused = restore(lab, folder, driver=POCL_SMALL)
    wait_until(lambda: not refused.running, "the refusal")
    refused.wait().failed(3, "work-groups", "unchanged")

    pages = next(folder.glob("*/pages-*.img"))
    whole = pages.read_bytes()
    pages.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    lab.crane("restore", folder).failed(1, pages.name, "damaged")
    pages.write_bytes(whole)
    restore(lab, folder).finish()
    lab.expect_nothing_left()


def test_what_cannot_be_checkpointed_says_so(lab, folder):
    require_criu()
    app = start_steady(lab)
    lab.crane("checkpoint", "app", folder).failed(1, "--checkpointable")
    lab.crane("run", "--checkpointable", "--direct", "--", "true").failed(2, "--direct")
    lab.crane("run", "--checkpoint-every", "1h", "--", "true").failed(2, "--checkpoint-dir")
    app.finish()


def test_a_manifest_of_version_1_opens(tmp_path):
    shutil.copy(ROOT / "tests/fixtures/checkpoint-v1.json", tmp_path / "checkpoint.json")
    manifest = Store(tmp_path).read()
    assert (manifest.name, manifest.generation, len(manifest.pipes)) == ("app", "generation-1", 3)
    assert set(manifest.apps[0]) == {"name", "identity", "token"}


def edit_manifest(folder, original, **changes):
    """A change to None removes the key."""
    edited = {key: value for key, value in (original | changes).items() if value is not None}
    (folder / "checkpoint.json").write_text(json.dumps(edited))


def test_a_manifest_with_a_wrong_value_is_refused_by_name(tmp_path):
    whole = json.loads((ROOT / "tests/fixtures/checkpoint-v1.json").read_text())
    [app] = whole["apps"]
    anywhere = [None, True, -1, 1.5, "", "a\0b", "\ud800", "x" * 5000, [[]], {"a": 1}]
    particular = {
        "version": ["1", 0],
        "pid": ["11307", 1, 1 << 40],
        "mailbox": ["relative/path", "/", "/etc", "/a/.."],
        "libraries": ["lib", "/"],
        "pipes": [whole["pipes"][:2], whole["pipes"][:1] * 3, ["a", "b", "c"]],
        "apps": [[{}], [app, app], [app | {"identity": "xyz"}], [app | {"name": "../a"}]],
        "generation": ["..", "/tmp", "generation-"],
        "checksums": [{"../a": "00"}, {"a.img": 0}],
    }
    for key in whole:
        for value in anywhere + particular.get(key, []):
            edit_manifest(tmp_path, whole, **{key: value})
            with pytest.raises(CraneError, match=f"is damaged: .*{key}"):
                Store(tmp_path).read()


@pytest.mark.parametrize("content", ["", "[]", "null", '{"version": 1', "nested", "fifo"])
def test_a_manifest_that_is_no_manifest_is_refused(tmp_path, content):
    path = tmp_path / "checkpoint.json"
    if content == "fifo":
        os.mkfifo(path)
    else:
        path.write_text("[" * 100_000 if content == "nested" else content)
    with pytest.raises(CraneError, match="is damaged"):
        Store(tmp_path).read()


@pytest.mark.long
def test_a_manifest_that_is_plausible_but_wrong_is_refused(lab, folder):
    job = start_job(lab)
    lab.crane("checkpoint", "app", folder).succeeded()
    job.wait()
    whole = json.loads((folder / "checkpoint.json").read_text())
    first_release = whole | {"checksum": None, "logs": None}
    for changes in ({"pipes": whole["pipes"][::-1]}, {"mailbox": whole["mailbox"] + "0"}):
        edit_manifest(folder, whole, **changes)
        lab.crane("restore", folder).failed(1, "damaged", "checksum")
    for changes in ({"pid": whole["pid"] + 100_000}, {"apps": []}, {"checksums": {}}):
        edit_manifest(folder, first_release, **changes)
        lab.crane("restore", folder).failed(1, "checkpoint.json is damaged")
    edit_manifest(folder, first_release, a_later_key=1)
    job = restore(lab, folder)
    count(job, 1)
    end(job, 1)


def start_writer(lab, redirections, *options):
    """A job that copies each line of its stdin to descriptor 3, and then to its stdout."""
    require_criu()
    script = f'exec {redirections}; while read -r line; do echo "$line" >&3; echo "$line"; done'
    job = lab.start(["bash", "-c", script], "--checkpointable", *options)
    have_written(job, "before")
    return job


def have_written(job, line):
    job.write(f"{line}\n")
    job.expect_line(line)


def test_a_log_that_has_grown_is_cut_back_if_the_user_asks(lab, folder):
    log = lab.folder / "run.log"
    job = start_writer(lab, "3>run.log 4>>appended 5>deleted 6>/dev/null; rm deleted")
    saved = lab.crane("checkpoint", "app", folder, "--leave-running", "--json")
    [warning] = saved.json["warnings"]
    assert str(log) in warning and "--truncate-logs" in warning and warning in saved.stderr
    have_written(job, "lost")
    job.wait()

    lab.crane("restore", folder).failed(1, "run.log has grown", "--truncate-logs")
    assert log.read_text() == "before\nlost\n"
    (lab.folder / "appended").write_text("kept")
    job = restore(lab, folder, "--truncate-logs")
    have_written(job, "x")
    assert "last 5 bytes" in job.wait().succeeded().stderr
    assert (log.read_text(), (lab.folder / "appended").read_text()) == ("before\nx\n", "kept")


@pytest.mark.long
def test_nothing_is_cut_unless_every_changed_file_is_a_grown_log(lab, folder):
    log, data = lab.folder / "a.log", lab.folder / "data"
    job = start_writer(lab, "3>a.log 4<>data")
    warnings = lab.crane("checkpoint", "app", folder, "--leave-running", "--json").json["warnings"]
    assert ["--truncate-logs" in warning for warning in warnings] == [True, False]
    have_written(job, "after")

    def expect_refusal(*words):
        before = log.read_text()
        lab.crane("restore", folder, "--truncate-logs").failed(1, *words)
        assert log.read_text() == before

    expect_refusal("a.log", "still writing")
    job.wait()
    data.write_text("more")
    expect_refusal("data had 0 bytes", "put it back")
    data.unlink()
    expect_refusal("data", "same path")
    data.touch()
    log.write_text("the log of another run")
    expect_refusal("a.log", "written over")
    log.write_text("bef")
    expect_refusal("a.log", "put it back")


@pytest.mark.long
def test_scheduled_checkpoints_warn_of_a_file_once(lab, folder):
    schedule = ["--checkpoint-dir", folder, "--checkpoint-every", "1s", "--checkpoint-on", "USR1"]
    job = start_writer(lab, "3>run.log", *schedule)
    wait_until(lambda: "run.log" in job.stderr, "the warning")
    job.signal(signal.SIGUSR1)
    wait_until(lambda: not job.running, "the signal to end it")
    assert (job.wait().status, job.stderr.count("run.log")) == (CHECKPOINTED, 1)


@pytest.mark.parametrize("program", sampled(["whole_job", "whole_job.py"], "whole_job"))
def test_a_user_who_is_not_root_saves_and_restores(lab, folder, program):
    require_criu()
    with ordinary_user(lab):
        job = start_job(lab, "--protect", program=program)
        count(job, 1)
        assert job.program().uids().effective != 0
        assert "CapEff:\t0000000000000000" in Path(f"/proc/{job.program().pid}/status").read_text()
        lab.crane("checkpoint", "app", folder).succeeded()
        assert job.wait().status == CHECKPOINTED

        job = restore(lab, folder)
        count(job, 2)
        lab.crane("checkpoint", "app", folder, "--leave-running").succeeded()
        wait_until(lambda: job.listing()["protected"], "a restore point")
        count(job, 3)
        kill(job.workers())
        count(job, 4)
        end(job, 4)


@pytest.mark.long
def test_the_doctor_says_what_to_ask_for_where_user_namespaces_are_forbidden(lab, folder):
    def finding():
        return next(f for f in lab.crane("doctor", "--json").json if f["subject"] == "CRIU")

    require_criu()
    with ordinary_user(lab):
        assert finding()["verdict"] == "ok"
        lab.crane("run", "--checkpointable", "--", "/no/such/program").failed(127, "cannot run")
        # The kernel refuses a user namespace inside a chroot.
        script = 'mount --rbind / "$0" && exec chroot "$0" "$@"'
        (root := lab.folder / "root").mkdir()
        lab.as_user = ["unshare", "--mount", "sh", "-c", script, root, *lab.as_user]
        assert "Ask the administrator" in finding()["detail"]
        assert "warning" in lab.crane("run", "--checkpointable", "--", "true").succeeded().stderr
        schedule = ["--checkpoint-dir", folder, "--checkpoint-on", "USR1"]
        lab.crane("run", *schedule, "--", "true").failed(1, "user.max_user_namespaces")


def test_a_cpu_with_fewer_instructions_is_refused(lab, folder):
    job = start_job(lab)
    lab.crane("checkpoint", "app", folder).succeeded()
    job.wait()
    feature = (folder / generation(folder) / "cpu-features").read_text().split()[-1]
    lesser = lab.folder / "cpuinfo"
    lesser.write_text(re.sub(rf" {feature}\b", "", Path("/proc/cpuinfo").read_text()))
    script = 'mount --bind "$0" /proc/cpuinfo && exec "$@"'
    lab.as_user = ["unshare", "--mount", "sh", "-c", script, lesser]
    restore(lab, folder).wait().failed(1, f"this CPU lacks {feature}")
