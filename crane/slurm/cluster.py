"""The Slurm jobs of one `crane run`. They follow from what its processes use and what they want."""

import math
import os
import shlex
import signal
import subprocess
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from crane.apps.daemon import daemon_at
from crane.base import paths
from crane.base.errors import CraneError, UsageError
from crane.base.log import debug
from crane.proxy.spawn import python_command
from crane.scheduler.pools.pool import Allocation, Member, Partition
from crane.slurm import commands
from crane.wire.address import Host

RETRY_SECONDS = 30
"""After a job that was refused, or that ended before it listened."""
TOUCH_SECONDS = 60
LONGEST_POLL_SECONDS = 30
"""Pending jobs are asked after at a tenth of their age, up to this, to spare the controller."""


@dataclass
class _Job:
    member: Member
    node: str = ""
    host: Host | None = None
    """Known once it listens."""
    submitted_at: float = field(default_factory=time.monotonic)


class Cluster:
    """Any thread may call it. `who` is a process of the app, or the supervisor itself."""

    def __init__(self, run: str) -> None:
        self._run = run
        self._name = f"crane-{os.urandom(4).hex()}"
        self._lock = threading.RLock()
        self._jobs: dict[str, _Job] = {}
        self._job_at: dict[str, str] = {}
        """The id of the latest job that listened at each address."""
        self._used: dict[str, str] = {}
        self._wanted: dict[str, tuple[Sequence[Member], Collection[Host]]] = {}
        self._unfit_nodes: dict[str, set[str]] = defaultdict(set)
        self._failed: dict[str, tuple[float, CraneError | None]] = {}
        self._rejections: Counter[str] = Counter()
        self._logs: set[str] = set()
        self._cleanup: subprocess.Popen[bytes] | None = None
        self._closed = False
        self._refreshed_at = 0.0

    def allocations(self, members: Sequence[Member]) -> list[Allocation]:
        """The members are today's, whose prices may have changed since the jobs were submitted."""
        if not members:
            return []
        with self._lock:
            now = time.monotonic()
            ages = [now - job.submitted_at for job in self._jobs.values() if not job.host]
            if ages and now - self._refreshed_at >= min(min(ages) / 10, LONGEST_POLL_SECONDS):
                self._refreshed_at = now
                self._refresh()
            return [
                (member, job.host)
                for job in self._jobs.values()
                for member in members
                if job.host and str(member) == str(job.member)
            ]

    def has_ended(self, host: str) -> bool:
        """Whether that host was a job of ours, of which not even a process is left."""
        if not (id := self._job_at.get(host)):
            return False
        return all(job.id != id for job in commands.jobs(f"--name={self._name}"))

    def use(self, who: str, host: str | None, keep_wish: bool = False) -> None:
        """The supervisor holds on to the latest, so that a job's next process finds it."""
        with self._lock:
            self._used.pop(who, None)
            self._used.update({who: host, "": host} if host else {"": ""})
            self._wanted[who] = self._wanted.get(who, ((), ())) if keep_wish else ((), ())
            if host:
                self._rejections.clear()
            self._cancel_unneeded()

    def leave(self, who: str) -> None:
        with self._lock:
            self._used.pop(who, None)
            self.want(who, ())

    def want(
        self, who: str, members: Sequence[Member], besides: Collection[Host] = (), poll: float = 5
    ) -> None:
        """Sees that each of these has a job other than those at `besides`, and cancels the rest.

        Raises if none of them can have one.
        """
        with self._lock:
            self._wanted[who] = members, besides
            self._cancel_unneeded()
            errors = [
                self._submit(member, poll)
                for member in members
                if not any(self._serves(job, [member], besides) for job in self._jobs.values())
            ]
            if members and len(errors) == len(members) and all(errors) and errors[0]:
                raise errors[0]

    def reject(self, host: Host, unfit: bool) -> None:
        """The app could not go there. If that is not the GPU's fault, the next job may fare no
        better, and so they are submitted ever more rarely."""
        with self._lock:
            for job in self._jobs.values():
                if job.host != host or str(host) in self._used.values():
                    continue
                member = str(job.member)
                if unfit:
                    self._unfit_nodes[member].add(job.node)
                    continue
                wait = min(2 ** self._rejections[member], 20 * RETRY_SECONDS)
                self._rejections[member] += 1
                self._failed[member] = time.monotonic() + wait, None

    def _cancel_unneeded(self) -> None:
        for id in [id for id, job in self._jobs.items() if not self._is_needed(job)]:
            with suppress(CraneError):
                commands.run("scancel", id)
                del self._jobs[id]

    @staticmethod
    def _serves(job: _Job, members: Sequence[Member], besides: Collection[Host]) -> bool:
        return str(job.member) in map(str, members) and job.host not in besides

    def _is_needed(self, job: _Job) -> bool:
        return str(job.host) in self._used.values() or any(
            self._serves(job, *wish) for wish in self._wanted.values()
        )

    def _log_path(self, id: str) -> str:
        return f"{paths.state()}/slurm-{id}.log"

    def _refresh(self) -> None:
        try:
            listed = {job.id: job for job in commands.jobs(f"--name={self._name}")}
        except CraneError as error:  # The controller may be restarting.
            debug(error)
            return
        for id, job in list(self._jobs.items()):
            if id in listed and listed[id].state != "COMPLETING":
                job.node = listed[id].node
                if listed[id].comment.startswith("tcp://"):
                    with suppress(UsageError):
                        job.host = Host.parse(listed[id].comment)
                        self._job_at[str(job.host)] = id
                continue
            del self._jobs[id]
            if not job.host:
                said = " ".join(paths.read_lines(self._log_path(id))[-3:]) or "It left no log."
                self._fail(
                    job.member, CraneError(f"Slurm job {id} ended before it listened. {said}")
                )

    def _fail(self, member: Member, error: CraneError) -> CraneError:
        self._failed[str(member)] = time.monotonic() + RETRY_SECONDS, error
        return error

    def _options(self, partition: Partition) -> list[str]:
        options = [f"--partition={partition.name}", "--nodes=1", "--ntasks=1", "--export=ALL"]
        options += [f"--gres={partition.gres}"] if partition.gres else []
        options += [f"--time={math.ceil(partition.seconds / 60)}"] if partition.seconds else []
        # A driver that spins while it waits would starve the worker's own thread. Later options
        # win, but sbatch refuses these two together.
        if not any(option.startswith("--cpus-per-gpu") for option in partition.options):
            options.append("--cpus-per-task=2")
        options += partition.options
        if nodes := self._unfit_nodes[str(partition)]:
            own = [o.partition("=")[2] for o in partition.options if o.startswith("--exclude=")]
            options.append(f"--exclude={','.join([*own, *sorted(nodes)])}")
        log = f"{paths.state().replace('%', '%%')}/slurm-%j.log"
        # A job that came back by itself would hold a GPU for nobody.
        return [*options, f"--job-name={self._name}", f"--output={log}", "--no-requeue"]

    def _submit(self, member: Member, poll: float) -> CraneError | None:
        assert isinstance(member.where, Partition)
        retry_at, error = self._failed.get(str(member), (0, None))
        if time.monotonic() < retry_at or self._closed:
            return error
        self._start_cleanup()
        # Without exec, the daemon would get no signal, and could outlive the job.
        script = f"#!/bin/sh\nexec {shlex.join(python_command('crane.slurm.job', str(poll)))}\n"
        try:
            id = commands.submit(self._options(member.where), script)
        except CraneError as refusal:
            # Every node may have been ruled out, and some only for a passing want of memory.
            self._unfit_nodes.pop(str(member), None)
            return self._fail(member, refusal)
        debug(f"submitted Slurm job {id} to {member}")
        self._jobs[id] = _Job(member)
        self._logs.add(self._log_path(id))
        return None

    def _start_cleanup(self) -> None:
        """A shell that waits on a pipe, and turns into Python only if the supervisor is killed."""
        if not self._cleanup:
            cleanup = python_command("crane.slurm.cleanup", self._name, self._run)
            self._cleanup = subprocess.Popen(
                ["sh", "-c", 'read -r _ || exec "$@"', "sh", *cleanup],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            threading.Thread(target=self._keep_alive, daemon=True).start()

    def _keep_alive(self) -> None:
        """A job that holds no app ends when nobody asks after it."""
        # This thread may start before the supervisor has blocked the signals that it passes on.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while not self._closed:
            time.sleep(TOUCH_SECONDS)
            for job in list(self._jobs.values()):
                with suppress(CraneError):
                    if job.host:
                        daemon_at(job.host).devices()

    def close(self, app_has_ended: bool) -> None:
        """Whatever is not done here is left to the cleanup."""
        with self._lock, suppress(CraneError, OSError):
            self._closed = True
            if self._cleanup and app_has_ended:
                commands.cancel_all(self._name)
                self._cleanup.communicate(b"\n")
                for log in self._logs:
                    paths.remove(log)
