"""Carries out the policy's tasks. Each method runs on a thread of its own."""

from dataclasses import replace
from typing import TYPE_CHECKING

from crane.apps import cordon, registry
from crane.apps.control import Refusal, State, Status
from crane.apps.daemon import daemon_at
from crane.apps.location import Location
from crane.base.errors import CraneError
from crane.base.log import debug
from crane.migrator.context import Cancelled
from crane.migrator.report import Listener
from crane.migrator.suspend import suspend
from crane.scheduler import actions as a
from crane.scheduler import background, placement
from crane.scheduler.pools.pool import Allocation, Pool
from crane.scheduler.state import AppState

if TYPE_CHECKING:
    from collections.abc import Callable

    from crane.slurm.cluster import Cluster


def _has_other_apps(drained: Location) -> bool:
    if drained.host == "local":
        statuses = filter(None, (app.status for app in registry.list_apps()))
        return bool(cordon.current()) and any(status.is_on_local_device for status in statuses)
    try:
        rows = daemon_at(drained.target.host, 2).devices()
    except CraneError:
        return False
    return any(row["draining"] and row["apps"] for row in rows)


class Tasks:
    def __init__(
        self,
        name: str,
        cluster: "Cluster | None",
        say: "Callable[[str], None]",
        warn: "Callable[[str], None]",
    ) -> None:
        """`warn` is for what may recur at each look."""
        self._name, self._cluster, self._say, self._warn = name, cluster, say, warn

    def run(self, task: a.Task, state: AppState, listener: Listener) -> a.Outcome:
        if isinstance(task, a.Look):
            return self._look(task, state.pool)
        assert state.findings
        status = state.findings.look.status
        match task:
            case a.Survey():
                return self._survey(task, status, state.pool)
            case a.Allocate():
                # Slurm may take a minute to answer, which an app under a deadline does not have.
                may_come = background.within(
                    task.patience, lambda: self._allocate(task, state.pool)
                )
                return a.Allocated(may_come is not False)
            case a.Move():
                return self._move(task, status, state.pool, listener)
            case a.Suspend():
                return self._suspend(task, state.is_supervised, listener)

    def _allocations(self, pool: Pool) -> list[Allocation]:
        return self._cluster.allocations(pool.partitions) if self._cluster else []

    def _look(self, task: a.Look, pool: Pool) -> a.Looked:
        status = registry.require(self._name).status
        assert status
        wants_members = task.wants_members and status.state == State.RUNNING
        return a.Looked(
            status,
            pool.members_at(status.location.host, self._allocations(pool)) if wants_members else (),
            bool(task.drained and _has_other_apps(task.drained)),
        )

    def _survey(self, task: a.Survey, status: Status, pool: Pool) -> a.Surveyed:
        pool = pool if pool.members else pool._replace(members=task.members)
        jobs = background.within(task.patience, lambda: self._allocations(pool))
        return a.Surveyed(placement.candidates_for(status, pool, jobs or (), task.patience))

    def _allocate(self, task: a.Allocate, pool: Pool) -> bool:
        if not self._cluster:
            return False
        useless = [(c.target.host, c.unfit) for c in task.candidates if c.rejection and c.target]
        for host, unfit in useless:
            self._cluster.reject(host, unfit)
        wanted = [each for each in task.members if each in pool.partitions and pool.affords(each)]
        try:
            self._cluster.want(self._name, wanted, [host for host, _ in useless], pool.poll)
        except CraneError as error:
            self._warn(f"warning: {self._name} gets no other allocation: {error}")
            return False
        return bool(wanted)

    def _move(self, task: a.Move, status: Status, pool: Pool, listener: Listener) -> a.Tried:
        app = registry.App(self._name, status.pid, status)
        candidates = [replace(each) for each in task.candidates]
        as_seen = task.is_optional and pool.prefer == "fast"
        taken = placement.take_first(app, candidates, task.options, listener, as_seen)
        rejected = [each for each in candidates if each.rejection]
        for each in rejected:
            debug(f"{self._name} cannot go to {each}: {each.rejection}")
        if taken and status.state == State.SUSPENDED:
            self._say(f"{self._name} has resumed.")
        return a.Tried(taken[1] if taken else None, rejected)

    def _suspend(self, task: a.Suspend, is_supervised: bool, listener: Listener) -> a.Tried:
        try:
            report = suspend(self._name, None, listener, probe_macros=task.probe_macros)
        except Refusal as refusal:
            if refusal.reason == "moving":
                raise Cancelled(refusal) from refusal
            raise
        if is_supervised:
            self._say(f"{self._name} is suspended until a device can take it: {task.reason}.")
        else:
            self._say(
                f"{self._name} is suspended, as {report.source} is being drained. "
                "Run `crane resume`."
            )
        return a.Tried(report)
