"""Tries what a checkpoint needs. `criu check` passes on systems where no dump works."""

import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from crane.base.errors import CraneError
from crane.child import exit_like
from crane.criu import engine, namespaces
from crane.proxy.spawn import python_command


def _run(*arguments: str) -> None:
    command = python_command("crane.criu.trial", *arguments)
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if result.returncode:
        raise CraneError(os.fsdecode(result.stderr).strip())


@functools.cache
def require_criu() -> str:
    """Returns its path. Whether it works shows only in a dump."""
    criu = engine.find()
    if os.geteuid():
        _run()
    return criu


def try_dump() -> None:
    _run(engine.find())


def _dump_sleeper(criu: str) -> None:
    """It ends with the namespace."""
    quiet = subprocess.DEVNULL
    sleeper = subprocess.Popen(
        ["sleep", "60"], stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True
    )
    namespaces.pass_on_capabilities()
    with tempfile.TemporaryDirectory(prefix="crane-") as images:
        engine.dump(criu, sleeper.pid, Path(images), stop=False)


def main(criu: str = "") -> None:
    namespaces.create()
    if os.fork():
        exit_like(os.wait()[1])
    namespaces.begin()
    if criu:
        _dump_sleeper(criu)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (CraneError, OSError) as error:
        sys.exit(str(error))
