"""`crane doctor`, `crane env` and `crane completion`."""

import shlex
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from crane.base.errors import CraneError, UsageError
from crane.cli import values
from crane.cli.tables import print_json, wrapped

if TYPE_CHECKING:
    from crane.doctor import Finding


def add_doctor_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "example: crane doctor gpu2"
    parser.add_argument("hosts", nargs="*", metavar="HOST", help="also try an app on these")
    values.add_json(parser)


def _describe(finding: "Finding") -> str:
    """An indented line of the detail is a command, and stays whole so that it can be copied."""
    head, indent = f"{finding.verdict:9}{finding.subject:11} ", " " * 21
    lines = finding.detail.splitlines()
    detail = "\n".join(indent + n if n[:1] == " " else wrapped(n, indent) for n in lines)
    return head + detail.lstrip() if len(head) == len(indent) else f"{head.rstrip()}\n{detail}"


def doctor(options: Namespace) -> None:
    from crane.doctor import examine
    from crane.wire.address import Host

    findings = []
    for finding in examine([Host.parse(text) for text in options.hosts]):
        findings.append(finding)
        if not options.json:
            print(_describe(finding), flush=True)
    if options.json:
        print_json(findings)
    if failed := [finding.subject for finding in findings if finding.verdict == "failed"]:
        raise CraneError(f"these checks failed: {', '.join(failed)}.")


def add_env_arguments(parser: ArgumentParser) -> None:
    parser.epilog = 'example: (eval "$(crane env --pool spot)"; ./simulate input.dat)'
    values.add_placement(parser)
    values.add_protection(parser)
    parser.add_argument(
        "--format",
        choices=["shell", "systemd", "docker"],
        default="shell",
        help="for eval, EnvironmentFile= or --env-file (default: shell)",
    )
    values.add_json(parser)


def _line(name: str, value: str, format: str) -> str:
    if format == "shell":
        return f"export {name}={shlex.quote(value)}"
    if format == "systemd":
        return f'{name}="' + "".join("\\" * (c in '\\"$`') + c for c in value) + '"'
    if "\n" in value:
        raise UsageError(f"{name} has a line break, which Docker cannot read. Use --json.")
    return f"{name}={value}"


def env(options: Namespace) -> None:
    from crane import child
    from crane.proxy import drivers
    from crane.supervisor import names, plan

    values.placement(options)
    plan.protection(vars(options))
    if options.name is not None:
        names.check(options.name)
    variables = child.shim_variables(drivers.libraries(), plan.encode_options(options))
    if options.json:
        print_json(variables)
    else:
        print("\n".join([_line(name, value, options.format) for name, value in variables.items()]))


def add_completion_arguments(parser: ArgumentParser) -> None:
    parser.epilog = 'example: eval "$(crane completion bash)"'
    parser.add_argument("shell", choices=["bash", "zsh", "fish"])


def completion(options: Namespace) -> None:
    from argcomplete.shell_integration import shellcode

    print(shellcode(["crane"], shell=options.shell))
