"""A host behind a port forwarder, as with `ssh -L`. While that is down, its ports refuse."""

import random
import shutil
import sys
from functools import partial

from tests.drivers import POCL
from tests.harness.faults import kill_alone


class Tunnel:
    """As an argument of a command, it stands for the address of its near end."""

    def __init__(self, lab, *options, driver=POCL):
        """The host has the user's key, but none of this machine's sockets."""
        # Below the ports that the kernel gives out, and on a loopback address of its own.
        first = random.randrange(20000, 30000)
        self.worker_ports = range(first, first + 8)
        self.name = f"127.1.{random.randrange(256)}.{random.randrange(1, 255)}"
        home = lab.new_home()
        if not (lab.home / "config/key").exists():
            lab.crane("key").succeeded()
        shutil.copytree(lab.home / "config", home / "config")
        ports = f"--worker-ports={first}-{self.worker_ports[-1]}"
        self._serve = partial(lab.serve, driver, ports, *options, env={"CRANE_HOME": home})
        self.host = self._serve()
        self._port = self.host.address.rpartition(":")[2]
        self.address = f"tcp://{self.name}:{self._port}"
        self._lab = lab
        self.open()

    def __str__(self):
        return self.address

    def open(self, to_workers=True):
        ports = [self._port, *(self.worker_ports if to_workers else ())]
        command = [sys.executable, "-m", "crane.bench.relay", self.name, 0, *ports]
        self._relay = self._lab.spawn(command)
        self._relay.expect_line("ready")

    def close(self):
        self._relay.kill()

    def workers(self):
        return self.host.workers()

    def restart_daemon(self):
        kill_alone(self.host)
        self.host = self._serve("--listen", self.host.address)
