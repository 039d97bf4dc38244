"""Real guests under QEMU's software emulation, between two hosts on a test network.

PoCL stands in for the GPU. A worker in the guest finds it only while one of two PCI devices is
plugged in, and each of those gives another model: see tests/guest/sitecustomize.py.
"""

import compileall
import json
import os
import shlex
import shutil
import subprocess
import time
from contextlib import ExitStack, closing, suppress

from crane.base.errors import CraneError
from crane.vm.agent import Agent
from crane.vm.monitor import Monitor
from crane.vm.shell import AgentShell
from tests.harness.lab import CRANE
from tests.harness.process import wait_until
from tests.harness.programs import ROOT, command_for, exclusively
from tests.prerequisites import TOOLS, require_installed

GUEST = TOOLS / "guest"
OLD_GPU = "virtio-rng-pci,id=gpu,addr=0x10"
NEW_GPU = "virtio-balloon-pci,id=gpu,addr=0x11,deflate-on-oom=on"

PATIENCE = 600
"""Everything in the guest is some twenty times slower than outside."""

MEMORY_KIB = (1 << 20) + 8
"""Under emulation, older QEMUs lose writes while they migrate memory whose size is a multiple of
256 KiB: that fast path clears dirty bits without resetting the TLB."""

_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
_MACHINE = ["-machine", "pc", "-accel", "tcg", "-cpu", "max", "-m", f"{MEMORY_KIB}K"]


def tool(name, package):
    require_installed(path := shutil.which(name, path=_PATH), package)
    return path


def patiently(condition, what):
    """Looks seldom, since each look takes the guest's only processor."""
    return wait_until(lambda: condition() or time.sleep(0.2), what, PATIENCE)


def checkout_disk(shared):
    """Crane as it is now, and the test program. Made once in a run of pytest."""
    disk, tree = shared / "checkout.img", shared / "checkout"
    with exclusively(disk):
        if not disk.exists():
            leave_out = shutil.ignore_patterns("__pycache__", "bench", "demo")
            shutil.copytree(ROOT / "crane", tree / "crane", ignore=leave_out)
            compileall.compile_dir(tree, quiet=1)
            (tree / "bin").mkdir()
            (tree / "bin/crane").write_text('#!/bin/sh\nexec python3 -m crane "$@"\n')
            shutil.copy(command_for("steady", (), shared)[0], tree / "bin")
            shutil.copy(ROOT / "tests/guest/boot", tree)
            subprocess.run(["chmod", "-R", "a+rx", tree], check=True)
            mke2fs = [tool("mke2fs", "e2fsprogs"), "-q", "-t", "ext4", "-O", "^has_journal"]
            subprocess.run([*mke2fs, "-d", tree, disk, "64M"], check=True)
    return disk


class GuestApp:
    """`steady`, under `crane run` in the guest."""

    def __init__(self, vm, name, options, user, mib):
        self._vm, self.name, self.user, self._path = vm, name, user, f"/tmp/{name}"
        run = shlex.join(["crane", "run", "--name", name, *map(str, options), "--", "steady", mib])
        script = f"""
            mkfifo {self._path}.in
            sleep 100000 >{self._path}.in &
            echo $! >{self._path}.holder
            {run} <{self._path}.in >{self._path}.out 2>&1
            echo "status $?" >>{self._path}.out
        """
        vm.sh(f"touch {self._path}.out; ({script}) </dev/null >/dev/null 2>&1 &", user)

    @property
    def lines(self):
        return self._vm.sh(f"cat {self._path}.out").splitlines()

    def _after(self, count):
        return patiently(lambda: self.lines[count:], f"a line from {self.name}")

    def wait_until_ready(self):
        assert self._after(0) == ["ready"]
        return self

    def check(self):
        """Has it change all of its memory, and compare every byte with its model."""
        count = len(self.lines)
        self._vm.sh(f"echo >{self._path}.in", self.user)
        assert self._after(count) == ["sound"]

    def listing(self):
        apps = json.loads(self._vm.sh("crane ps --json", self.user))
        return next(app for app in apps if app["name"] == self.name)

    def finish(self):
        count = len(self.lines)
        self._vm.sh(f"kill $(cat {self._path}.holder)")
        patiently(lambda: "status" in "".join(self.lines[count:]), f"{self.name} to end")
        assert self.lines[count:] == ["ok", "status 0"]


class Guest:
    """What a test does inside the VM, on whichever host that is."""

    def __init__(self, lab, shared):
        require_installed((GUEST / ".installed").exists(), "the guest of scripts/build-guest")
        self.lab, self.cleanup = lab, ExitStack()
        self.emulator = tool("qemu-system-x86_64", "qemu-system-x86")
        self.disks = [GUEST.resolve() / "root.img", checkout_disk(shared)]
        # Not under the lab's folder, whose path may be longer than a socket's can be.
        self.sockets = lab.new_home()
        self._kernels = shared / "guest-kernels"

    def close(self):
        with self.cleanup, suppress(CraneError, AssertionError):
            self._keep_kernels()

    def ask_agent(self, command, arguments):
        raise NotImplementedError

    def sh(self, script, user="root", stdin=b""):
        command = ["sh", "-ec", f"{script}\necho fine"]
        if user != "root":
            command = ["su", user, "-c", f"PATH=/opt/bin:/usr/bin:/busybox {shlex.join(command)}"]
        output, errors = (text.decode() for text in AgentShell(self).run(command, stdin, tuple))
        assert output.endswith("fine\n"), errors
        return output.removesuffix("fine\n")

    def set_up(self, has_booted):
        patiently(has_booted, "the guest to boot")
        self.lab.crane("key").succeeded()
        for user in ("root", "ada"):
            script = "umask 077; mkdir -p ~/.config/crane; cat >~/.config/crane/key"
            self.sh(script, user, (self.lab.home / "config/key").read_bytes())
            with exclusively(self._kernels):
                kernels = self._kernels.read_bytes() if self._kernels.exists() else None
            if kernels:
                self._unpack(kernels, user)

    def _unpack(self, archive, user):
        # In pieces that fit in an argument of virsh.
        for start in range(0, len(archive), 1 << 16):
            self.sh("cat >>~/kernels", user, archive[start : start + (1 << 16)])
        self.sh("base64 -d ~/kernels | tar -xzC ~", user)

    def _keep_kernels(self):
        """For later tests, since compiling them takes most of the first."""
        kernels = self.sh("cd; test -d .cache/pocl; tar -cz .cache/pocl | base64")
        with exclusively(self._kernels):
            self._kernels.write_text(kernels)

    def start(self, name="app", *options, user="root", mib=1):
        return GuestApp(self, name, options, user, str(mib))

    def connections(self):
        """The guest's own ends of those that are established."""
        return set(self.sh("netstat -tn | awk '/ESTABLISHED/ { print $4 }'").split())

    def drivers_loaded(self):
        """The command lines of the processes that have PoCL in them."""
        script = r"""
            for maps in $(grep -l libpocl /proc/[0-9]*/maps); do
                tr '\0' ' ' <${maps%maps}cmdline; echo
            done
        """
        return self.sh(script).splitlines()

    def phase(self):
        """That of the app's move which is going on in the guest, if any."""
        with suppress(ValueError):
            return json.loads(self.sh("cat /tmp/crane-0/machine/vm-progress || true"))["phase"]
        return None


class Qemu:
    """One process, with a monitor and an agent for Crane, and another of each for the test."""

    def __init__(self, vm, name, options):
        self.qmp, self.agent = vm.sockets / f"{name}.qmp", vm.sockets / f"{name}.agent"
        command = [vm.emulator, *_MACHINE, "-nodefaults", "-display", "none", "-serial", "stdio"]
        command += ["-kernel", GUEST / "kernel", "-initrd", GUEST / "initrd"]
        command += ["-append", f"console=ttyS0 quiet address={vm.address}"]
        command += ["-netdev", f"{vm.backend(name)},id=net", "-device", "virtio-net-pci,netdev=net"]
        command += ["-device", "virtio-serial-pci"]
        for disk in vm.disks:
            command += ["-drive", f"file={disk},format=raw,if=virtio,readonly=on"]
        for owner in ("", "-test"):
            command += ["-qmp", f"unix:{self.qmp}{owner},server=on,wait=off"]
            command += [
                "-chardev",
                f"socket,id=a{owner},path={self.agent}{owner},server=on,wait=off",
            ]
            command += ["-device", f"virtserialport,chardev=a{owner},name=agent{owner}"]
        self.process = vm.lab.spawn([*command, *options])
        self.monitor = vm.cleanup.enter_context(closing(Monitor(f"{self.qmp}-test")))
        self.own_agent = vm.cleanup.enter_context(closing(Agent(f"{self.agent}-test")))
        wait_until(lambda: not self.process.running or self.state(), "QEMU to start")
        assert self.process.running, self.process.stderr

    def state(self):
        with suppress(CraneError):
            return self.monitor.execute("query-status")["status"]
        return None

    def devices(self):
        return [each["name"] for each in self.monitor.execute("qom-list", {"path": "peripheral"})]

    def is_sending(self):
        info = self.monitor.execute("query-migrate")
        return info.get("status") == "active" and info["ram"]["transferred"] > 0

    def lift_bandwidth(self):
        self.monitor.execute("migrate-set-parameters", {"max-bandwidth": 1 << 30})


class QemuVm(Guest):
    """On the bridge its connections survive a migration. With `nat`, they break."""

    def __init__(self, lab, shared, gpu=OLD_GPU, nat=False):
        super().__init__(lab, shared)
        self._nat, self._destinations = nat, 0
        self.address = "10.0.2.15" if nat else "10.0.0.100"
        self.source = Qemu(self, "source", ["-device", gpu] if gpu else [])
        self.new_destination()
        self.set_up(lambda: "booted" in self.source.process.stdout)

    def backend(self, name):
        if self._nat:
            return "user"
        commands = f"tuntap add {name} mode tap\nlink set {name} up master switch"
        subprocess.run([tool("ip", "iproute2"), "-batch", "-"], input=commands.encode(), check=True)
        return f"tap,ifname={name},script=no,downscript=no"

    def new_destination(self, *options):
        self._destinations += 1
        self.destination = Qemu(self, f"far{self._destinations}", ["-incoming", "defer", *options])

    def ask_agent(self, command, arguments):
        here = self.destination if self.destination.state() == "running" else self.source
        return here.own_agent.ask(command, arguments)

    def ssh(self):
        """Starts a server that asks for no password, and gives the command that reaches it."""
        self.sh("dropbearkey -t ed25519 -f /run/host-key; dropbear -B -r /run/host-key")
        options = [
            "StrictHostKeyChecking=no",
            "UserKnownHostsFile=/dev/null",
            "PubkeyAuthentication=no",
        ]
        client = [tool("ssh", "openssh-client"), "-F", "none", *(f"-o{each}" for each in options)]
        return shlex.join([*client, f"root@{self.address}"])

    def start_migration(self, *options, agent=True, terminal=False):
        ends = self.source, self.destination
        command = [*CRANE, "vm-migrate", "--qmp", *(end.qmp for end in ends)]
        command += ["--uri", f"tcp:127.0.0.1:{4440 + self._destinations}"]
        command += ["--agent", *(end.agent for end in ends)] if agent else []
        command += options
        if terminal:
            command = ["script", "-qec", shlex.join(map(str, command)), "/dev/null"]
        return self.lab.spawn(command, env={"TERM": "xterm", "COLUMNS": 200})

    def migrate(self, *options, **how):
        return self.start_migration(*options, **how).wait(PATIENCE)
