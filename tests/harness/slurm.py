"""A real Slurm cluster of two nodes, each with one GPU that is a driver of its own."""

import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.harness.process import wait_until
from tests.prerequisites import require_installed

_PATH = f"{os.defpath}:/usr/sbin:/sbin"
_CONFIGURATION = """
ClusterName=crane
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
TaskProlog={folder}/prolog
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
GresTypes=gpu
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
KillWait=20
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
NodeName=DEFAULT CPUs=16 RealMemory=16000
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17001 Gres=gpu:big:1
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17002 Gres=gpu:small:1
PartitionName=gpu Nodes=n1,n2 Default=YES PriorityTier=1 GraceTime=25
PartitionName=high Nodes=n1,n2 PriorityTier=2 PreemptMode=OFF
"""


class Cluster:
    """To be used inside a Network, so that Slurm's fixed ports are the test's own."""

    def __init__(self, lab, drivers, settings=""):
        self._lab, self._settings = lab, settings
        self._drivers = dict(zip(("n1", "n2"), drivers, strict=True))

    def __enter__(self):
        programs = {
            name: shutil.which(name, path=_PATH) for name in ("munged", "slurmctld", "slurmd", "ip")
        }
        require_installed(all(programs.values()), "Slurm", "--all")
        self._folder = folder = Path(tempfile.mkdtemp(prefix="slurm-"))
        folder.chmod(0o755)
        self.env = {"SLURM_CONF": folder / "slurm.conf"}
        self._configure(folder)
        # With only 127.0.0.1, Slurm resolves no address at all.
        subprocess.run([programs["ip"], "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        self._lab.spawn([programs["munged"], "-F", "-f", f"--socket={folder}/munge.socket", *files])
        wait_until((folder / "munge.socket").exists, "munged")
        self._lab.spawn([programs["slurmctld"], "-D", "-c"], env=self.env)
        for node in self._drivers:
            self._lab.spawn([programs["slurmd"], "-D", "-N", node], env=self.env)
        states = ["sinfo", "-h", "-N", "-p", "gpu", "-o", "%T"]
        wait_until(lambda: self.run(*states, check=False).split() == ["idle"] * 2, "the nodes")
        return self

    def __exit__(self, *_):
        self.run("scancel", "--partition=gpu", "--signal=KILL", "--full", check=False)
        self.run("scancel", "--partition=gpu")
        self.run("scancel", "--user=root")
        wait_until(lambda: not self.run("squeue", "-h"), "all jobs to end")
        shutil.rmtree(self._folder)

    def _configure(self, folder):
        (folder / "slurm.conf").write_text(_CONFIGURATION.format(folder=folder) + self._settings)
        (folder / "gres.conf").write_text(
            "NodeName=n1 Name=gpu Type=big File=/dev/null\n"
            "NodeName=n2 Name=gpu Type=small File=/dev/zero\n"
        )
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        prolog = ["#!/bin/sh"]
        for node, driver in self._drivers.items():
            variables = self._lab.environment(driver)
            for name in ("OCL_ICD_VENDORS", "XDG_CACHE_HOME", *driver.settings):
                line = shlex.quote(f"export {name}={variables[name]}")
                prolog.append(f'[ "$SLURMD_NODENAME" != {node} ] || echo {line}')
        (folder / "prolog").write_text("\n".join([*prolog, ""]))
        (folder / "prolog").chmod(0o755)

    def run(self, *command, check=True):
        return subprocess.run(
            list(map(str, command)),
            env=self._lab.environment(env=self.env),
            cwd=self._lab.folder,
            capture_output=True,
            text=True,
            check=check,
        ).stdout.strip()

    def jobs(self, state="all"):
        """The id and the node of each job in the partition that Crane uses."""
        which = [] if state == "all" else ["-t", state]
        lines = self.run("squeue", "-h", "-p", "gpu", *which, "-o", "%i,%N").split()
        return dict(line.split(",") for line in lines)

    def occupy(self, node):
        """With a job of the higher priority, which preempts what is there. Gives its id."""
        options = ["--parsable", "-p", "high", "-w", node, "--gres=gpu:1", "-c", 16]
        return self.run("sbatch", *options, "--wrap", "exec sleep 1000")

    def wait_until_running(self, job):
        wait_until(lambda: self.run("squeue", "-h", "-j", job, "-o", "%T") == "RUNNING", job)
