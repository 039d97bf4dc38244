"""Machines with links that can be cut, and disks that can fill, all in namespaces of our own."""

import contextlib
import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.drivers import POCL
from tests.harness.lab import CRANE, Host
from tests.harness.programs import ROOT
from tests.prerequisites import TOOLS, require, require_installed

_CLONE_NEWNET, _CLONE_NEWNS = 0x40000000, 0x20000
_NOBODY = 65534
_OWN_NETWORK = "/proc/thread-self/ns/net"
_IP = shutil.which("ip", path=f"{os.defpath}:/usr/sbin:/sbin")
_libc = ctypes.CDLL(None)


def _ip(*commands):
    subprocess.run([_IP, "-batch", "-"], input="\n".join(commands), text=True, check=True)


@contextlib.contextmanager
def _inside(namespace=None):
    """This thread, and all that it starts, is in that network namespace, or else in a new one."""
    with open(_OWN_NETWORK) as outside:
        if namespace:
            assert _libc.setns(namespace.fileno(), _CLONE_NEWNET) == 0
        else:
            require(_libc.unshare(_CLONE_NEWNET) == 0, "making a network namespace takes root")
        try:
            yield
        finally:
            assert _libc.setns(outside.fileno(), _CLONE_NEWNET) == 0


@contextlib.contextmanager
def another_machine():
    """Whatever is started inside the block has a network of its own, with only loopback."""
    require_installed(_IP, "iproute2")
    with _inside():
        _ip("link set lo up")
        yield


def _open_up(folder, cleanup):
    """Covers a private folder by a public one that has the same folders in it."""
    cover = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "none", cover], check=True)
    for child in folder.iterdir():
        if child.is_dir() and not child.is_symlink():
            (cover / child.name).mkdir()
            subprocess.run(["mount", "--rbind", child, cover / child.name], check=True)
    subprocess.run(["mount", "--move", cover, folder], check=True)


@contextlib.contextmanager
def ordinary_user(lab, drivers=(POCL,)):
    """Inside the block the lab's `crane` is run by nobody, who can read Python wherever it is."""
    lab.use_cold_caches()
    for driver in drivers:
        lab.environment(driver)  # This makes its cache.
    with contextlib.ExitStack() as cleanup:
        outside = cleanup.enter_context(open("/proc/thread-self/ns/mnt"))
        require(_libc.unshare(_CLONE_NEWNS) == 0, "making a mount namespace takes root")
        cleanup.callback(os.chdir, os.getcwd())
        cleanup.callback(_libc.setns, outside.fileno(), _CLONE_NEWNS)
        subprocess.run(["mount", "--make-rprivate", "/"], check=True)
        needed = [Path(sys.base_prefix), Path(sys.prefix), ROOT, TOOLS, lab.folder, lab.home]
        for folder in sorted({each for path in needed for each in path.resolve().parents}):
            if not folder.stat().st_mode & 1:
                _open_up(folder, cleanup)
        subprocess.run(["chown", "-R", f"{_NOBODY}:{_NOBODY}", lab.folder, lab.home], check=True)
        lab.as_user = ["setpriv", f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--groups=4,100"]
        yield


class FarHost(Host):
    """A `crane serve` on a machine of its own. Network.serve() sets the attributes."""

    network = namespace = port = None

    def cut(self):
        """Packets vanish in both directions, and neither end is told."""
        _ip(f"link set {self.port} nomaster")

    def mute(self):
        """It still hears, but its answers vanish."""
        with _inside(self.namespace):
            _ip(f"route add blackhole {self.network.address}/32")

    def mend(self):
        _ip(f"link set {self.port} master switch", "neighbour flush dev switch")
        with _inside(self.namespace):
            _ip("route flush type blackhole", "neighbour flush dev eth0")


class Network:
    """Inside the block, whatever the lab starts is on a machine that reaches only the far hosts."""

    def __init__(self, lab):
        self.address = "10.0.0.1"
        self._lab = lab
        self._hosts = 0
        self._cleanup = contextlib.ExitStack()

    def __enter__(self):
        require_installed(_IP, "iproute2")
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(_inside())
            # Left to itself, a bridge changes its hardware address whenever a port comes or goes.
            _ip(
                "link set lo up",
                "link add switch address 02:00:00:00:00:01 up type bridge",
                f"address add {self.address}/24 dev switch",
            )
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def bytes_received(self):
        return psutil.net_io_counters(pernic=True, nowrap=False)["switch"].bytes_recv

    def renumber(self):
        """Gives this machine another address, which strands its connections."""
        old, self.address = self.address, "10.0.0.200"
        _ip(f"address delete {old}/24 dev switch", f"address add {self.address}/24 dev switch")

    def add_machine(self):
        """Gives its address, its port on the switch, and its namespace as an open file."""
        self._hosts += 1
        address, port = f"10.0.0.{1 + self._hosts}", f"port{self._hosts}"
        with _inside():
            namespace = self._cleanup.enter_context(open(_OWN_NETWORK))  # noqa: SIM115
        peer = f"eth0 netns /proc/{os.getpid()}/fd/{namespace.fileno()}"
        _ip(f"link add {port} up master switch type veth peer name {peer}")
        with _inside(namespace):
            _ip("link set lo up", "link set eth0 up", f"address add {address}/24 dev eth0")
        return address, port, namespace

    def serve(self, driver=POCL, *options):
        """The host has the user's key, but none of this machine's sockets."""
        home = self._lab.new_home()
        if not (self._lab.home / "config/key").exists():
            self._lab.crane("key").succeeded()
        shutil.copytree(self._lab.home / "config", home / "config")

        address, port, namespace = self.add_machine()
        with _inside(namespace):
            command = [*CRANE, "serve", "--listen", address, *options]
            host = self._lab.spawn(command, driver, {"CRANE_HOME": home}, FarHost)
        host.network, host.namespace, host.port = self, namespace, port
        host.address = f"tcp://{address}:7070"
        host.expect_line(f"listening on {host.address}")
        return host


class SmallDisk:
    """A tmpfs over `folder`, which only the commands that are started here can see."""

    def __init__(self, lab, folder, size):
        script = f'mount -t tmpfs -o size={size},mode=700 none "$0" && echo mounted && exec cat'
        folder.mkdir(0o700, exist_ok=True)
        holder = lab.spawn(["unshare", "--mount", "sh", "-c", script, folder])
        require(holder.read_line() == "mounted", "mounting a file system takes root")
        self._lab, self._holder = lab, holder
        self._crane = ["nsenter", "--mount", f"--target={holder.pid}", *CRANE]
        self.from_outside = Path(f"/proc/{holder.pid}/root{folder}")

    def unmount(self):
        self._holder.wait()

    def spawn(self, *arguments, **options):
        return self._lab.spawn([*self._crane, *arguments], **options)

    def crane(self, *arguments, env=None):
        return self.spawn(*arguments, env=env).wait()

    def serve(self, *options):
        command = [*self._crane, "serve", "--listen", "127.0.0.1:0", *options]
        host = self._lab.spawn(command, kind=Host)
        host.wait_until_listening()
        return host


class Cache(SmallDisk):
    """A driver's cache on a disk of its own. LLVM ends its process when that is full."""

    def __init__(self, lab):
        super().__init__(lab, lab.folder / "disk", "16m")
        self.env = {"XDG_CACHE_HOME": self.from_outside}
        self._filler = self.from_outside / "filler"

    def fill(self, spare=0):
        room = os.statvfs(self.from_outside)
        self._filler.write_bytes(bytes(room.f_bavail * room.f_bsize - spare))

    def make_room(self):
        self._filler.unlink()
