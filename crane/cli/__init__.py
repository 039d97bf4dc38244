"""The `crane` command. Only the module of the command that was asked for is imported."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from types import ModuleType

from crane import __version__
from crane.base.errors import CraneError
from crane.base.log import say

# The module has add_NAME_arguments(parser), and NAME(options), which may return an exit status.
_GROUPS = {
    "run and watch apps": {
        "run": ("run", "run an OpenCL program so that it can be moved"),
        "ps": ("listing", "list your apps, or those on hosts"),
        "env": ("setting_up", "print the variables that put a program under Crane"),
    },
    "move apps": {
        "migrate": ("moving", "move a running app to another device or host"),
        "suspend": ("moving", "write an app's GPU state to a file, and give the device back"),
        "resume": ("moving", "continue a suspended app, on any device that fits"),
    },
    "move whole jobs and machines": {
        "checkpoint": ("checkpoints", "save a whole job, process and all, and end it"),
        "restore": ("checkpoints", "continue a saved job, on any host and device that fits"),
        "vm-migrate": ("vm", "move a QEMU guest to another host, with its GPU in use"),
    },
    "run a host": {
        "serve": ("serve", "offer this host's devices"),
        "devices": ("listing", "list the devices here, or on other hosts"),
        "drain": ("drain", "empty a host or a device: its apps move on, or are suspended"),
        "evict": ("drain", "have one app leave a host, or end its worker"),
        "key": ("access", "print your public key"),
        "trust": ("access", "let a key in, name a host's key, or revoke one"),
    },
    "set up and try out": {
        "demo": ("showing", "move a running simulation between two drivers"),
        "doctor": ("setting_up", "check this machine and its hosts, and say how to mend them"),
        "selftest": ("selftest", "try whether Crane works on a device, in about two minutes"),
        "bench": ("showing", "measure what Crane costs on this machine"),
        "completion": ("setting_up", "print the code that completes commands in a shell"),
    },
}
COMMANDS = {name: entry for group in _GROUPS.values() for name, entry in group.items()}


class _Formatter(argparse.HelpFormatter):
    """argparse makes one for each option, and would import shutil to measure the terminal."""

    def __init__(self, prog: str) -> None:
        super().__init__(prog, width=(os.isatty(1) and os.get_terminal_size().columns) or 80)

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        """An example is a line of its own, and is not wrapped, so that it can be copied."""
        fill = super()._fill_text
        lines = text.splitlines()
        return "\n".join(n if n.startswith("example:") else fill(n, width, indent) for n in lines)


def _add_arguments(name: str, parser: argparse.ArgumentParser) -> ModuleType:
    module = importlib.import_module(f"crane.cli.{COMMANDS[name][0]}")
    getattr(module, f"add_{name.replace('-', '_')}_arguments")(parser)
    return module


def _overview() -> argparse.ArgumentParser:
    groups = (
        "\n".join([f"{title}:", *(f"  {name:12}{text}" for name, (_, text) in group.items())])
        for title, group in _GROUPS.items()
    )
    parser = argparse.ArgumentParser(
        prog="crane",
        usage="crane [--version] COMMAND ...",
        description="\n\n".join(
            ["Move running OpenCL programs between devices and hosts.", *groups]
        ),
        epilog="`crane COMMAND --help` describes a command.\n"
        "CRANE_DEBUG=1 has every part explain itself on stderr.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"crane {__version__}")
    adder = parser.add_subparsers(metavar="COMMAND", required=True, help=argparse.SUPPRESS)
    commands = {name: adder.add_parser(name, help=text) for name, (_, text) in COMMANDS.items()}
    if "_ARGCOMPLETE" in os.environ:
        from crane.cli.completing import complete

        typed = [name for name in os.environ.get("COMP_LINE", "").split()[1:2] if name in COMMANDS]
        for name in typed:
            _add_arguments(name, commands[name])
        complete(parser, [commands[name] for name in typed])
    return parser


def _dispatch(arguments: Sequence[str]) -> int:
    if not arguments or arguments[0] not in COMMANDS:
        overview = _overview()
        if not arguments:
            overview.exit(2, overview.format_help())
        overview.parse_args(arguments)
        overview.error("the command comes first")
    name, summary = arguments[0], COMMANDS[arguments[0]][1]
    parser = argparse.ArgumentParser(
        prog=f"crane {name}",
        description=f"{summary[0].upper()}{summary[1:]}.",
        allow_abbrev=False,
        formatter_class=_Formatter,
    )
    command = getattr(_add_arguments(name, parser), name.replace("-", "_"))
    status = command(parser.parse_args(arguments[1:]))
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
