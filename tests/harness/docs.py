"""The examples in the documentation, and a few machines on which they can be typed."""

import os
import re
import shlex
import subprocess

from tests.harness.process import wait_until
from tests.harness.programs import ROOT

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]


def blocks(page, *languages):
    """With several languages, each comes with its own."""
    found = re.findall(r"(?ms)^```(\w*)\n(.*?)^```", (ROOT / page).read_text())
    found = [(language, text) for language, text in found if language in languages]
    return found if len(languages) > 1 else [text for _, text in found]


def commands(block):
    """Each is the fewest lines that the shell takes for complete."""
    pending = ""
    for line in block.splitlines(keepends=True):
        pending += line
        syntax = subprocess.run(["bash", "-n"], input=pending, text=True, capture_output=True)
        if not syntax.returncode and not line.endswith("\\\n"):
            yield re.sub(r"\s+# .*", "", pending).strip()
            pending = ""
    assert not pending


def write_program(path, command, rest=""):
    path.write_text(f"#!/bin/sh\nexec {shlex.join(map(str, command))} {rest}\n")
    path.chmod(0o755)


class Desk:
    """A terminal on a machine that knows gpu1 to gpu3 by name, and reaches them with `ssh`."""

    def __init__(self, lab, network):
        self._lab, self._background = lab, []
        self.tools = lab.folder / "bin"
        self.tools.mkdir()
        names = ["127.0.0.1 localhost"]
        for name in ("gpu1", "gpu2", "gpu3"):
            address, _, namespace = network.add_machine()
            names.append(f"{address} {name}")
            enter = ["nsenter", f"--net=/proc/{os.getpid()}/fd/{namespace.fileno()}"]
            write_program(
                self.tools / name, [*enter, "env", f"CRANE_HOME={lab.new_home()}"], '"$@"'
            )
        write_program(self.tools / "ssh", ["env"], '"$@"')
        write_program(lab.folder / "simulate", lab.program("steady", 1))
        (lab.folder / "hosts").write_text("\n".join([*names, ""]))

    def start(self, line):
        script = f"mount --bind hosts /etc/hosts && PATH=$0:$PATH && {{ {line}\n}}"
        return self._lab.spawn(["unshare", "--mount", "bash", "-ec", script, self.tools])

    def type(self, line):
        """As a person would, this waits for what goes into the background to be up."""
        if not line.endswith("&"):
            return self.start(line).wait().succeeded()
        before = len(self._lab.ps())
        process = self.start(line.removesuffix("&"))
        if "crane restore" in line:
            wait_until(
                lambda: [app["state"] for app in self._lab.ps()[before:]] == ["running"], line
            )
        else:
            assert process.read_line(), process.stderr
        if "crane serve" not in line:
            self._background.append(process)
        return process

    def join(self, name):
        self.type(f"ssh {name} crane serve --listen 0.0.0.0 &")
        self.type(f"crane trust $(ssh {name} crane key) --host {name}")
        self.type(f"ssh {name} crane trust $(crane key)")

    def finish(self):
        """Every app has checked its memory, or else has been saved."""
        for process in self._background:
            result = process.wait()
            assert result.status == 75 or result.succeeded().stdout.endswith("ok\n")
