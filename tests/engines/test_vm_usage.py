"""What `crane vm-migrate` says before it has touched a guest."""

import json
import subprocess
from contextlib import closing
from functools import partial
from xml.etree.ElementTree import fromstring

import pytest

from crane.vm.hypervisor import Limits
from crane.vm.libvirt import describes
from crane.vm.monitor import Monitor, socket_address
from crane.vm.qemu import Qemu, parse_device
from tests.harness import CRANE, wait_until
from tests.harness.vm import tool

QMP = ["--qmp", "a.qmp", "b.qmp", "--uri", "unix:memory", "--agent", "a.ga", "b.ga"]
PROXY = ["--proxy", "127.0.0.1:1"]
PLUG = ["--plug", "virtio-rng-pci,id=gpu"]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ([*PROXY, *PLUG], "either --qmp or --domain"),
        ([*QMP[:3], *PROXY, *PLUG], "needs --uri"),
        ([*QMP[:5], *PROXY, *PLUG], "--agent or --guest-shell"),
        ([*QMP, *PROXY], "--plug or --to-proxy"),
        ([*QMP, *PROXY, "--to-proxy", "tcp://127.0.0.1:1"], "address of its own"),
        ([*QMP, *PROXY, *PLUG, "--unplug", "gpu"], "not a device with an id"),
        ([*QMP, *PROXY, *PLUG, "--handover", "true"], "need --one-gpu"),
        ([*QMP[:5], *PROXY, *PLUG, "--guest-shell", "env", "--guest-crane", "a;b"], "no quotes"),
        (["--domain", "vm", "--to", "test:///default", *PROXY, "--plug", "no.xml"], "cannot read"),
    ],
)
def test_bad_usage(lab, arguments, advice):
    lab.crane("vm-migrate", *arguments).failed(2, advice)


def test_no_qemu(lab):
    lab.crane("vm-migrate", *QMP, *PROXY, *PLUG).failed(1, "cannot reach QEMU at a.qmp")


def start_qemu(lab, name, *options):
    command = [tool("qemu-system-x86_64", "qemu-system-x86"), "-machine", "none"]
    command += ["-display", "none", "-qmp", f"unix:{name},server=on,wait=off", *options]
    qemu = lab.spawn(command)
    wait_until((lab.folder / name).exists, "QEMU to listen")
    return qemu


@pytest.mark.long
@pytest.mark.parametrize("cap", [None, 50 << 20])
def test_only_the_default_cap_on_bandwidth_is_lifted(lab, monkeypatch, cap):
    monkeypatch.chdir(lab.folder)
    start_qemu(lab, "a.qmp", "-qmp", "unix:own.qmp,server=on,wait=off", "-m", "64M")
    start_qemu(lab, "b.qmp", "-incoming", "defer", "-m", "64M")
    with (
        closing(Monitor("own.qmp")) as own,
        closing(Qemu(["a.qmp", "b.qmp"], "unix:ram", [])) as vm,
    ):
        if cap:
            own.execute("migrate-set-parameters", {"max-bandwidth": cap})
        # QEMU then stops short of the end, so the migration is sure to be seen under way.
        held = [{"capability": "pause-before-switchover", "state": True}]
        own.execute("migrate-set-capabilities", {"capabilities": held})
        caps = []

        def watch(_):
            caps.append(own.execute("query-migrate-parameters")["max-bandwidth"])
            if own.execute("query-migrate")["status"] == "pre-switchover":
                own.execute("migrate-continue", {"state": "pre-switchover"})

        vm.prepare([], [])
        vm.migrate(Limits(), watch)
    assert caps[0] == cap if cap else caps[0] > 100e9 / 8


@pytest.mark.long
def test_the_destination_is_checked_before_the_guest(lab):
    start = partial(start_qemu, lab)

    def migrate(*options):
        return lab.crane("vm-migrate", *QMP, *PROXY, *options)

    start("a.qmp")
    migrate(*PLUG).failed(1, "cannot reach QEMU at b.qmp")
    stranger = start("b.qmp")
    migrate(*PLUG).failed(1, "not waiting for a VM")
    stranger.kill()
    (lab.folder / "b.qmp").unlink()
    start("b.qmp", "-incoming", "defer")
    migrate("--to-proxy", "127.0.0.1:2").failed(1, "cannot reach the guest agent at a.ga")
    nobody = [*QMP[:5], *PROXY, "--to-proxy", "127.0.0.1:2", "--guest-shell", "env"]
    lab.crane("vm-migrate", *nobody, "--guest-crane", "/no/crane").failed(1, "gave no answer")


def test_the_guest_does_nothing_for_another_version(lab):
    answer = subprocess.run(
        [*CRANE, "vm-migrate", "--in-guest"],
        input=json.dumps({"version": 0, "op": "divert"}),
        env=lab.environment(),
        capture_output=True,
        text=True,
        check=True,
    )
    assert list(json.loads(answer.stdout)) == ["version"]


def test_addresses_and_devices_are_read_as_qemu_writes_them():
    assert socket_address("tcp:host2:4444") == socket_address("host2:4444") == ("host2", 4444)
    assert socket_address("[::1]:4444") == ("::1", 4444)
    assert socket_address("unix:vm:1") == "vm:1"
    assert socket_address("/run/vm:1") == "/run/vm:1"
    device = {"driver": "vfio-pci", "host": "01:00.0", "id": "gpu", "romfile": "a,b", "x-vga": "on"}
    assert parse_device("vfio-pci,host=01:00.0,id=gpu,romfile=a,,b,x-vga") == device
    assert parse_device(json.dumps(device)) == device


def test_a_host_device_is_found_among_what_libvirt_adds():
    def hostdev(bus, more=""):
        source = f"<source><address bus='{bus}' slot='0x00'/></source>"
        return fromstring(f"<hostdev mode='subsystem' type='pci'>{source}{more}</hostdev>")

    live = hostdev("0x41", "<alias name='hostdev0'/><address type='pci' bus='0x05'/>")
    assert describes(hostdev("65"), live)
    assert not describes(hostdev("0x05"), live)
