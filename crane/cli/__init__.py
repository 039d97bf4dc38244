"""The `crane` command. Only the module of the command that was asked for is imported."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from crane import __version__
from crane.errors import CraneError
from crane.log import say

# The module has add_NAME_arguments(parser), and NAME(options), which may return an exit status.
COMMANDS = {
    "run": ("run", "run an OpenCL program so that it can be moved"),
    "serve": ("serve", "offer this host's devices"),
    "ps": ("listing", "list your apps, or those on a host"),
    "devices": ("listing", "list the devices here, or on other hosts"),
    "migrate": ("moving", "move a running app to another device or host"),
    "suspend": ("moving", "write an app's GPU state to a file, and give the device back"),
    "resume": ("moving", "continue a suspended app, on any device that fits"),
    "drain": ("drain", "empty a host: its apps move on, or are suspended"),
    "key": ("access", "print your public key"),
    "trust": ("access", "let a key in, name a host's key, or revoke one"),
    "demo": ("showing", "move a running simulation between two drivers"),
    "bench": ("showing", "measure what Crane costs on this machine"),
}


class _Formatter(argparse.HelpFormatter):
    """argparse makes one for each option, and would import shutil to measure the terminal."""

    def __init__(self, prog: str) -> None:
        super().__init__(prog, width=(os.isatty(1) and os.get_terminal_size().columns) or 80)


def _overview() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="crane",
        description="Move running OpenCL programs between devices and hosts.",
        epilog="`crane COMMAND --help` describes a command.",
    )
    parser.add_argument("--version", action="version", version=f"crane {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


def _dispatch(arguments: Sequence[str]) -> int:
    if not arguments or arguments[0] not in COMMANDS:
        overview = _overview()
        overview.parse_args(arguments)
        overview.error("the command comes first")
    name = arguments[0]
    where, summary = COMMANDS[name]
    module = importlib.import_module(f"crane.cli.{where}")
    parser = argparse.ArgumentParser(
        prog=f"crane {name}",
        description=f"{summary[0].upper()}{summary[1:]}.",
        allow_abbrev=False,
        formatter_class=_Formatter,
    )
    getattr(module, f"add_{name}_arguments")(parser)
    status = getattr(module, name)(parser.parse_args(arguments[1:]))
    sys.stdout.flush()
    return int(status or 0)


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        return _dispatch(sys.argv[1:] if arguments is None else arguments)
    except CraneError as error:
        say(error)
        return error.exit_status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Whoever was reading has had enough, and Python would complain once more at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        say(error)
        return 1
