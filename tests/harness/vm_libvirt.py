"""The guest of vm.py as a libvirt domain, with a daemon for each of the two hosts."""

import json
import subprocess
import sys
import uuid
from contextlib import suppress

from crane.base.errors import CraneError
from tests.harness.lab import CRANE
from tests.harness.process import wait_until
from tests.harness.vm import GUEST, MEMORY_KIB, Guest, tool

NAME = "guest"

_DOMAIN = """
<domain type='qemu'>
  <name>{name}</name>
  <memory unit='MiB'>1024</memory>
  <os>
    <type arch='x86_64' machine='pc'>hvm</type>
    <kernel>{guest}/kernel</kernel>
    <initrd>{guest}/initrd</initrd>
    <cmdline>quiet address=10.0.2.15</cmdline>
  </os>
  <features><acpi/></features>
  <cpu mode='maximum'/>
  <devices>
    <emulator>{emulator}</emulator>
    <disk type='file'><source file='{0}'/><target dev='vda'/><readonly/></disk>
    <disk type='file'><source file='{1}'/><target dev='vdb'/><readonly/></disk>
    <interface type='user'><model type='virtio'/></interface>
    <channel type='unix'><target type='virtio' name='org.qemu.guest_agent.0'/></channel>
    <controller type='usb' model='none'/>
    <memballoon model='none'/>
    {gpu}
  </devices>
</domain>
"""

# libvirt would round MEMORY_KIB to whole MiB.
_EMULATOR = """#!/bin/bash
words=()
for word; do
    [[ $previous != -m ]] || word={kib}K
    words+=("${{word/:1073741824/:$(({kib} * 1024))}}")
    previous=$word
done
exec {qemu} "${{words[@]}}"
"""

# QEMU makes itself a daemon, and libvirt waits 40 s for one that has ended and is not reaped.
_INIT = """
import ctypes, os, sys
PR_SET_CHILD_SUBREAPER = 36
ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)
daemon = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ)
while os.wait()[0] != daemon:
    pass
"""


def gpu(slot):
    return (
        "<rng model='virtio'><backend model='random'>/dev/urandom</backend>"
        f"<address type='pci' slot='{slot}'/></rng>"
    )


class Daemon:
    """Unprivileged, so that it keeps to folders of its own and away from the machine's libvirt."""

    def __init__(self, lab):
        home = lab.new_home()
        (home / "libvirt").mkdir()
        (home / "libvirt/libvirtd.conf").write_text(f'host_uuid = "{uuid.uuid4()}"\n')
        (home / "libvirt/qemu.conf").write_text(
            'stdio_handler = "file"\nsecurity_driver = "none"\nmax_core = 0\n'
        )
        folders = ("HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR")
        command = [sys.executable, "-c", _INIT, "unshare", "--map-user=nobody", "--map-group=65534"]
        command.append(tool("libvirtd", "libvirt-daemon"))
        self.process = lab.spawn(command, env=dict.fromkeys(folders, home))
        socket = home / "libvirt/libvirt-sock"
        wait_until(lambda: socket.exists() or not self.process.running, "libvirtd to start")
        assert self.process.running, self.process.stderr
        self.uri = f"qemu+unix:///session?socket={socket}"

    def virsh(self, *arguments):
        command = [tool("virsh", "libvirt-clients"), "--quiet", "--connect", self.uri, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise CraneError(done.stderr)
        return done.stdout.strip()

    def runs_guest(self):
        return self.process.running and NAME in self.virsh("list", "--name", "--state-running")

    def kill(self):
        self.process.kill()


class Domain(Guest):
    def __init__(self, lab, shared, device):
        super().__init__(lab, shared)
        self.source, self.destination = Daemon(lab), Daemon(lab)
        self._device = device

    def boot(self):
        emulator = self.lab.folder / "qemu-system-x86_64"
        emulator.write_text(_EMULATOR.format(kib=MEMORY_KIB, qemu=self.emulator))
        emulator.chmod(0o755)
        fields = {"name": NAME, "guest": GUEST.resolve(), "emulator": emulator}
        description = self.lab.folder / "domain.xml"
        description.write_text(_DOMAIN.format(*self.disks, gpu=self._device, **fields))
        self.source.virsh("create", description)
        self.set_up(self._has_booted)

    def _has_booted(self):
        with suppress(CraneError):
            return self.ask_agent("guest-ping", {}) == {}
        return False

    def ask_agent(self, command, arguments):
        here = self.destination if self.destination.runs_guest() else self.source
        request = json.dumps({"execute": command, "arguments": arguments})
        return json.loads(here.virsh("qemu-agent-command", NAME, request))["return"]

    def is_sending(self):
        return "Memory processed" in self.source.virsh("domjobinfo", NAME)

    def start_migration(self, *options):
        ends = ["--connect", self.source.uri, "--to", self.destination.uri]
        command = [*CRANE, "vm-migrate", "--domain", NAME, *ends, "--uri", "tcp://127.0.0.1"]
        return self.lab.spawn([*command, *options])
