"""`crane vm-migrate`."""

import json
import shlex
import signal
import sys
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from crane.base.errors import UsageError, printable
from crane.base.units import format_duration, format_size, parse_duration, parse_rate
from crane.cli import values
from crane.vm.hypervisor import Hypervisor, Limits
from crane.vm.report import Listener, News, Report, Step
from crane.wire.address import LOCAL, Host, Target

if TYPE_CHECKING:
    from crane.vm.migration import Plan


def _command(text: str) -> list[str]:
    try:
        if words := shlex.split(text):
            return words
    except ValueError as error:
        raise ArgumentTypeError(f"{text!r} is not a command: {error}") from error
    raise ArgumentTypeError("the command is empty")


def add_vm_migrate_arguments(parser: ArgumentParser) -> None:
    parser.usage = "crane vm-migrate (--qmp SOURCE DESTINATION | --domain NAME) [options]"
    parser.epilog = (
        "example: crane vm-migrate --domain sim --to qemu+ssh://host2/system --proxy host1 "
        "--unplug gpu1.xml --plug gpu2.xml"
    )
    both = ("SOURCE", "DESTINATION")

    add = parser.add_argument_group("the VM").add_argument
    add("--qmp", nargs=2, metavar=both, help="QMP sockets, each a path or HOST:PORT")
    add("--agent", nargs=2, metavar=both, help="with --qmp: the guest agent's sockets")
    add("--domain", metavar="NAME", help="a libvirt domain")
    add("--connect", metavar="URI", help="libvirt at the source (default: as for virsh)")
    add("--to", metavar="URI", help="libvirt at the destination")
    add(
        "--virsh-option",
        action="append",
        metavar="OPTION",
        help="for virsh migrate; give it with =",
    )
    add("--uri", help="for the VM's memory, as tcp:host2:4444; libvirt can choose it")
    add("--guest-shell", type=_command, metavar="COMMAND", help="instead of the agent, as 'ssh vm'")
    add("--guest-crane", default="crane", metavar="PATH", help="where `crane` is in the guest")

    add = parser.add_argument_group("the GPU").add_argument
    add("--proxy", metavar="HOST", help="the source's `crane serve`, as the guest knows it")
    add("--unplug", action="append", metavar="GPU", help="as for -device, or libvirt's XML file")
    add("--plug", action="append", metavar="GPU", help="likewise, at the destination")
    add("--to-proxy", metavar="HOST", help="instead of --plug: the destination's `crane serve`")
    add("--one-gpu", action="store_true", help="suspend the apps while the proxy gets the GPU")
    add("--handover", type=_command, metavar="COMMAND", help="with --one-gpu: starts the proxy")
    add("--handback", type=_command, metavar="COMMAND", help="undoes --handover")

    values.add_device(parser)
    add = parser.add_argument
    add("--max-pause", metavar="TIME", help="for each live move, the VM's included")
    add("--bandwidth", metavar="RATE", help="send no faster than this, as 100MB/s")
    add("--undo", action="store_true", help="after a failed try, put the GPU back at the source")
    add("--in-guest", action="store_true", help=SUPPRESS)
    values.add_json(parser)


def _check(o: Namespace) -> None:
    for wrong, advice in (
        (bool(o.qmp) == bool(o.domain), "name the VM with either --qmp or --domain."),
        (o.domain and not o.to, "--domain needs --to, the URI of libvirt at the destination."),
        (o.domain and o.agent, "libvirt knows the domain's agent. Leave out --agent."),
        (
            o.qmp and (o.to or o.connect or o.virsh_option),
            "--to, --connect and --virsh-option are for --domain. With --qmp, give --uri.",
        ),
        (o.qmp and not o.uri, "--qmp needs --uri, where the memory is sent, as tcp:host2:4444."),
        (
            o.qmp and bool(o.agent) == bool(o.guest_shell),
            "give one way into the guest: --agent or --guest-shell.",
        ),
        (not o.proxy, "--proxy is missing: the address of `crane serve` on the source host."),
        (bool(o.plug) == bool(o.to_proxy), "say where the apps end up: --plug or --to-proxy."),
        ((o.one_gpu or o.undo) and not o.unplug, "--one-gpu and --undo need --unplug."),
        ((o.handover or o.handback) and not o.one_gpu, "--handover and --handback need --one-gpu."),
        (
            o.guest_shell and o.guest_crane != shlex.quote(o.guest_crane),
            "with --guest-shell, --guest-crane must be a path that needs no quotes.",
        ),
    ):
        if wrong:
            raise UsageError(advice)


def _plan(options: Namespace) -> "Plan":
    from crane.vm.migration import Plan

    proxy = Host.parse(options.proxy)
    target = Target.parse(options.to_proxy or "local", options.device)
    if proxy == LOCAL or (options.to_proxy and target.host in (LOCAL, proxy)):
        raise UsageError("each host's proxy needs an address of its own that the guest can reach.")
    limits = Limits(
        None if options.max_pause is None else parse_duration(options.max_pause),
        None if options.bandwidth is None else parse_rate(options.bandwidth),
    )
    return Plan(
        proxy,
        options.unplug or [],
        options.plug or [],
        target,
        options.one_gpu,
        options.handover or [],
        options.handback or [],
        limits,
        options.guest_crane,
    )


def _hypervisor(options: Namespace) -> Hypervisor:
    if options.qmp:
        from crane.vm.qemu import Qemu

        return Qemu(options.qmp, options.uri, options.agent or [])
    from crane.vm.libvirt import Libvirt

    extra = options.virsh_option or []
    return Libvirt(options.domain, options.connect or "", options.to, options.uri, extra)


def _details(news: News) -> str:
    parts = [f"{format_size(news.left)} left"] if news.size else []
    parts += [f"{format_size(news.rate)}/s"] if news.rate else []
    parts += [f"pause about {format_duration(news.expected_pause)}"] if news.expected_pause else []
    return ", ".join(parts)


@contextmanager
def _live_display() -> Iterator[Listener | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    with Live(console=Console(stderr=True), transient=True) as live:

        def show(news: News) -> None:
            row = Table.grid(padding=(0, 1))
            row.add_row(
                Text(f"step {news.step} of 3: {news.activity}" if news.step else news.activity),
                ProgressBar(news.size or None, news.size - news.left, width=12),
                Text(_details(news)),
            )
            live.update(row)

        yield show


def _describe_step(step: Step) -> Iterator[str]:
    def pause(milliseconds: float | None) -> str:
        return "unknown length" if milliseconds is None else format_duration(milliseconds / 1e3)

    what = "the VM" if step.number == 2 else f"{len(step.apps)} app{'s' * (len(step.apps) != 1)}"
    place = "the guest" if step.destination == "local" else step.destination
    yield (
        f"{step.number}. Moved {what} to {place}, with a pause of {pause(step.pause_ms)}. "
        f"Sent {format_size(step.bytes_sent)} in {format_duration(step.total_ms / 1e3)}."
    )
    for app in step.apps:
        yield f"   {app['name']} ({app['user']}): {pause(app['pause_ms'])}, to {app['device']}"
        if app["warnings"]:
            yield "      warning: it may fail if it uses what that lacks, which --json lists"


def _describe(report: Report) -> Iterator[str]:
    for step in report.steps:
        yield from _describe_step(step)
    for app in report.left_alone:
        yield f"Left alone: {app.whereabouts}."
    yield f"The VM runs at {report.destination}."


def vm_migrate(options: Namespace) -> None:
    if options.in_guest:
        from crane.vm.guest.server import serve

        serve()
        return
    from crane.vm.migration import migrate_vm
    from crane.vm.shell import AgentShell, PrefixShell

    _check(options)
    plan = _plan(options)
    # Unlike an app's move, QEMU's goes on when whoever asked for it has died.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with closing(_hypervisor(options)) as vm, _live_display() as listener:
        shell = PrefixShell(options.guest_shell) if options.guest_shell else AgentShell(vm)
        report = migrate_vm(vm, shell, plan, listener, options.undo)
    if options.json:
        print(json.dumps(report.as_json(), indent=2))
    else:
        print(*map(printable, _describe(report)), sep="\n")
