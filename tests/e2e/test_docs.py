"""The examples in the documentation work as they stand, and the reference is complete."""

import configparser
import re
import shlex
import signal
import sys

import pytest

import crane
from crane.cli import COMMANDS
from tests.harness import CRANE, ROOT, sampled
from tests.harness.checkpoints import require_criu
from tests.harness.docs import PAGES, Desk, blocks, commands, write_program
from tests.harness.faults import start_steady
from tests.harness.namespaces import Network
from tests.harness.pools import where, write_settings

JOINED = {
    "README.md": [],
    "docs/guide.md": [],
    "docs/commands.md": [],
    "docs/pools.md": ["gpu1", "gpu2", "gpu3"],
    "docs/drains.md": ["gpu1", "gpu2"],
    "docs/protection.md": ["gpu1", "gpu2"],
    "docs/sharing.md": ["gpu1", "gpu2"],
    "docs/checkpoints.md": ["gpu2"],
    "docs/services.md": ["gpu1", "gpu2"],
    "docs/python.md": ["gpu2"],
}
"""The hosts that each page takes for granted."""
WITH_THEIR_ENGINES = {"docs/slurm.md", "docs/vm.md"}


@pytest.mark.parametrize("page", sampled(JOINED, "README.md", "docs/guide.md", "docs/python.md"))
def test_a_page_can_be_followed(lab, page):
    if "checkpoints" in page:
        require_criu()
    with Network(lab) as network:
        desk = Desk(lab, network)
        for host in JOINED[page]:
            desk.join(host)
        for language, block in blocks(page, "sh", "toml", "python"):
            if language == "toml":
                write_settings(lab, block.encode())
            elif language == "python":
                script = shlex.join([sys.executable, "-c", block])
                assert "ok" in desk.type(script).stdout.split()
            elif "curl" in block:
                # The notice has come, and this is the host. Nothing is asked of any address.
                write_program(desk.tools / "curl", ["true"])
                desk.type("crane serve --listen localhost &")
                assert "is empty" in desk.type(block.strip()).stdout
            else:
                for line in commands(block):
                    desk.type(line)
        desk.finish()


def test_no_page_with_examples_is_left_out():
    pages = {page for page in PAGES if blocks(page, "sh", "toml", "python")}
    assert pages - WITH_THEIR_ENGINES == set(JOINED)


def test_stopping_the_systemd_unit_is_a_drain(lab):
    unit = configparser.ConfigParser()
    unit.read(ROOT / "docs/crane.service")
    assert unit["Service"]["OOMPolicy"] == "continue", "a worker's death would be a drain too"
    with Network(lab):
        host = lab.spawn([*CRANE, *shlex.split(unit["Service"]["ExecStart"])[1:]])
        host.expect_line("listening on tcp://0.0.0.0:7070")
        app = start_steady(lab, "--pool", "127.0.0.1,local")
        assert where(app) == "tcp://127.0.0.1:7070"
        host.signal(signal.Signals[unit["Service"]["KillSignal"]])
        host.wait().succeeded()
        assert where(app) == "local"
        app.finish()


def test_the_reference_has_every_option_and_each_help_an_example(lab):
    reference = (ROOT / "docs/commands.md").read_text().partition("\n## ")[0]
    for name in COMMANDS:
        text = lab.crane(name, "--help").succeeded().stdout
        [row] = re.findall(rf"(?m)^\| `crane {name}[ `].*", reference)
        assert set(re.findall(r"`(--[\w-]+)`", row)) == set(re.findall(r"(?m)^  (--[\w-]+)", text))
        assert "\nexample: " in text, name


def test_the_python_page_names_all_that_is_public():
    text = (ROOT / "docs/python.md").read_text()
    assert [name for name in crane.__all__ if not re.search(rf"`{name}\b", text)] == []


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
