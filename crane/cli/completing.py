"""Answers the shell that `crane completion` has set up."""

import os
from argparse import ArgumentParser
from contextlib import suppress

import argcomplete

from crane.base import paths
from crane.base.errors import CraneError
from crane.scheduler.pools.settings import read_pools
from crane.wire import keys


def _apps(**_: object) -> list[str]:
    return os.listdir(paths.runtime("apps"))


def _pools(**_: object) -> list[str]:
    with suppress(CraneError):
        return [pool.name for pool in read_pools().values()]
    return []


def _hosts(**_: object) -> list[str]:
    known = ["local"]
    with suppress(CraneError):
        known += [entry.label for entry in keys.hosts().entries()]
        known += [str(target.host) for pool in read_pools().values() for target in pool.targets]
    # The shell splits words at a colon, and the scheme is optional.
    return [host.removeprefix("tcp://") for host in known]


_COMPLETERS = {"app": _apps, "pool": _pools} | dict.fromkeys(["host", "hosts", "on", "to"], _hosts)


def complete(overview: ArgumentParser, commands: list[ArgumentParser]) -> None:
    """Exits."""
    for action in (action for parser in commands for action in parser._actions):
        if action.dest in _COMPLETERS:
            action.completer = _COMPLETERS[action.dest]  # type: ignore[attr-defined]
    argcomplete.autocomplete(overview, always_complete_options=False)
