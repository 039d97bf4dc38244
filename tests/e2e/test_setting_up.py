"""`crane doctor`, `crane env`, completion, and how the command line behaves in a terminal."""

import json
import re
import shlex
import signal

import psutil
import pytest

import crane
from tests.drivers import INTEL
from tests.harness import CRANE, is_alive, sampled, wait_until
from tests.harness.faults import check, start_steady, switch_off
from tests.harness.lab import App
from tests.harness.pools import where, write_pool, write_settings
from tests.harness.users import User


def findings(result):
    return {each["subject"]: each for each in json.loads(result.stdout)}


def test_the_doctor_moves_an_app_here_and_on_a_host(lab):
    host = lab.serve(INTEL)
    found = findings(lab.crane("doctor", host, "--json").succeeded())
    assert all("moved an app" in found[location]["detail"] for location in ("local", host.address))
    assert host.stderr.count("is arriving") == 2
    assert {"CRIU", "Slurm", "QEMU", "libvirt"} <= set(found)
    assert "warning" not in [each["verdict"] for each in found.values()]
    lab.expect_nothing_left()


def test_the_doctor_gives_the_remedy_for_each_fault(lab):
    stranger = User(lab).serve()
    write_settings(lab, b"[pools.spot]\nmembers = 3\n")
    (lab.folder / "empty").mkdir()
    command = ["env", "PATH=/nowhere", *CRANE, "doctor", stranger, "127.0.0.1:1", "--json"]
    result = lab.spawn(command, env={"OCL_ICD_VENDORS": lab.folder / "empty"}).wait()
    result.failed(1, "settings")
    remedies = {
        "settings": ("failed", "line 2"),
        "drivers": ("warning", "pocl-opencl-icd"),
        stranger.address: ("failed", "crane trust"),
        "tcp://127.0.0.1:1": ("failed", "crane serve"),
        "Slurm": ("absent", "PATH"),
    }
    for subject, (verdict, remedy) in remedies.items():
        assert findings(result)[subject]["verdict"] == verdict
        assert remedy in findings(result)[subject]["detail"]

    (lab.home / "config/key").chmod(0o644)
    assert "chmod 600" in findings(lab.crane("doctor", "--json"))["keys"]["detail"]


@pytest.mark.parametrize("format", sampled(["shell", "systemd", "docker"], "shell"))
def test_a_program_under_crane_env_is_an_app_like_any_other(lab, format):
    host = lab.serve(INTEL)
    write_pool(lab, {host: 1, "local": 2})
    name = "it's a $service"
    text = lab.crane("env", "--name", name, "--pool", "spot", "--format", format).succeeded().stdout
    (lab.folder / "variables").write_text(text)
    # A shell reads double quotes as systemd does.
    load = (
        'while read -r v; do export "$v"; done <variables'
        if format == "docker"
        else "set -a; . ./variables"
    )
    app = lab.spawn(
        ["bash", "-c", f'{load}; exec "$@"', "bash", *lab.program("steady", 1)], kind=App
    )
    app.lab, app.name = lab, name
    app.expect_line("ready")
    assert (app.listing()["pid"], where(app)) == (app.pid, host.address)
    assert psutil.Process(app.pid).children() == []

    lab.crane("drain", host, "--deadline", "100s").succeeded()
    switch_off(lab, host)
    assert where(app) == "local"
    check(app)
    app.finish()
    assert app.stderr == ""
    lab.expect_nothing_left()


def test_a_program_under_crane_env_is_told_what_is_wrong(lab):
    variables = lab.crane("env", "--on", "127.0.0.1:1", "--json").json
    result = lab.spawn(lab.program("steady", 1), env=variables).wait()
    assert result.status != 0
    assert "no OpenCL device: cannot reach" in result.stderr
    lab.expect_nothing_left()


def test_ps_watches_until_ctrl_c(lab):
    watcher = lab.spawn([*CRANE, "ps", "--watch", "--json"])
    watcher.expect_line("[]")
    app = start_steady(lab)
    process = app.program()
    lab.crane("suspend", "app").succeeded()
    wait_until(lambda: '"suspended"' in watcher.read_line(), "the change to show")
    process.kill()
    wait_until(lambda: not is_alive(process) and watcher.read_line() == "[]", "the end to show")
    watcher.signal(signal.SIGINT)
    assert (watcher.wait().status, watcher.stderr) == (130, "")


def test_bash_completes_commands_options_apps_and_pools(lab):
    write_pool(lab, {"gpu7": 1})
    app = start_steady(lab, name="simulation")

    def complete(line):
        script = (
            f'eval "$(crane completion bash)"; '
            f"COMP_LINE={shlex.quote(line)}; COMP_POINT={len(line)}; "
            'COMP_TYPE=9; $(complete -p crane | grep -o "_[a-z_]*") crane; echo "${COMPREPLY[@]}"'
        )
        return lab.spawn(["bash", "-c", script]).wait().succeeded().stdout.split()

    assert complete("crane mig") == ["migrate"]
    assert complete("crane migrate sim") == ["simulation"]
    assert complete("crane migrate simulation --dry") == ["--dry-run"]
    assert complete("crane run --pool s") == ["spot"]
    app.finish()


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_a_live_display_and_a_pipe_plain_text(lab, no_color):
    app = start_steady(lab, mib=8)
    move = [*CRANE, "migrate", "app", "--to", "local", "--bandwidth", "20MB/s"]
    terminal = {"TERM": "xterm-256color", "NO_COLOR": no_color, "COLUMNS": 120}
    shown = lab.spawn(["script", "-qec", shlex.join(move), "/dev/null"], env=terminal)
    wait_until(lambda: not shown.running, "the move")
    text = shown.wait().succeeded().stdout
    assert re.search(r"app: copying.*round 1", text)
    assert bool(re.search(r"\x1b\[(38;|[39][0-7]m)", text)) != bool(no_color)

    piped = lab.spawn(move, env=terminal).wait().succeeded()
    assert re.match(
        r"Moved app within local .* pause of .*\nIts longest stall .*\nSent .*: check .* commit",
        piped.stdout,
    )
    assert piped.stderr == ""
    app.finish()


def test_one_switch_makes_the_shim_and_python_explain_themselves(lab):
    app = lab.start(
        lab.program("chain"), "--pool", "local", "--migrate-every", 200, env={"CRANE_DEBUG": 1}
    )
    app.finish()
    assert "commit phase" in app.stderr
    assert "shim: the app now lives at" in app.stderr


def test_the_version(lab):
    assert lab.crane("--version").succeeded().stdout == f"crane {crane.__version__}\n"
