"""What the commands print for people."""

import pytest

from crane.cli import COMMANDS
from tests.drivers import INTEL
from tests.harness import CRANE
from tests.harness.faults import start_steady
from tests.harness.namespaces import Network


@pytest.mark.long
def test_tables_and_summaries_fit_80_columns_and_warn_of_nothing_idle(lab):
    source, destination = lab.serve(), lab.serve(INTEL)
    app = start_steady(lab, "--pool", f"{source},{destination}")
    commands = [
        ["ps"],
        ["devices", "local", source, destination],
        ["migrate", "app", "--to", "auto", "--dry-run"],
        ["migrate", "app", "--to", destination],
        ["drain", source],
        ["drain", destination],
    ]
    for command in commands:
        result = lab.crane(*command).succeeded()
        assert result.stderr == ""
        # A snapshot's path is one word, however long.
        assert all(len(line) <= 80 or len(line.split()) == 1 for line in result.stdout.splitlines())
    lab.crane("drain", source, "--undo").succeeded()
    app.finish()


@pytest.mark.long
def test_only_a_dry_run_tells_what_a_destination_lacks(lab):
    app, host = start_steady(lab), lab.serve(INTEL)
    assert f"local,{host}" in app.migrate(host, "--dry-run").succeeded().stdout
    result = app.migrate(host).succeeded()
    assert "CL_DEVICE" not in result.stdout + result.stderr
    app.finish()


def test_the_help_has_each_command_in_a_group(lab):
    text = lab.crane("--help").succeeded().stdout
    groups = [part.splitlines() for part in text.split("\n\n") if ":\n  " in part]
    listed = [line.split()[0] for group in groups[:-1] for line in group[1:]]
    assert listed == list(COMMANDS) and len(groups) > 3
    assert max(map(len, text.splitlines())) <= 80


def test_a_daemon_listens_on_localhost_by_default(lab):
    with Network(lab):
        lab.spawn([*CRANE, "serve"]).expect_line("listening on tcp://localhost:7070")
        lab.crane("devices", "localhost").succeeded()
