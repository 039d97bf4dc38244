"""A network of our own, for measurements that must not touch the machine's."""

import os
import shutil
import subprocess
import sys

from crane.base.errors import CraneError

_MARK = "CRANE_BENCH_UNSHARED"


def enter_private_network() -> None:
    """Start this program again in a new network namespace, which ends with its last process."""
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    if not all(map(shutil.which, ("unshare", "nsenter", "ip", "tc"))):
        raise CraneError("this needs unshare, nsenter, ip and tc. Install util-linux and iproute2.")
    # An exec keeps the pid, so a mark that was inherited from some other process does not match.
    if os.environ.get(_MARK) != str(os.getpid()):
        unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
        trial = subprocess.run([*unshare, "true"], capture_output=True, text=True)
        if trial.returncode:
            raise CraneError(f"cannot make a network namespace: {trial.stderr.strip()}")
        os.environ[_MARK] = str(os.getpid())
        os.execvp("unshare", [*unshare, sys.executable, *sys.orig_argv[1:]])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
