"""Carries out the policy's tasks. Each method runs on a thread of its own."""

import shlex
from dataclasses import replace
from typing import TYPE_CHECKING

from crane.apps import cordon, registry
from crane.apps.control import Control, Refusal, State, Status
from crane.apps.daemon import daemon_at
from crane.apps.location import Location
from crane.base.errors import CraneError
from crane.base.log import debug
from crane.migrator.context import Cancelled
from crane.migrator.report import FORCED, Listener
from crane.migrator.suspend import suspend
from crane.scheduler import actions as a
from crane.scheduler import background, placement
from crane.scheduler.candidates import Candidate
from crane.scheduler.pools.pool import Allocation, Member, Pool
from crane.scheduler.state import AppState
from crane.wire.address import Target
from crane.wire.codec import Message

if TYPE_CHECKING:
    from collections.abc import Callable

    from crane.migrator.protection.protection import Protection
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
        protection: "Protection | None" = None,
    ) -> None:
        """`warn` is for what may recur at each look."""
        self._name, self._cluster, self._say, self._warn = name, cluster, say, warn
        self._protection = protection
        self._said_waiting = ("", False)

    def run(self, task: a.Task, state: AppState, listener: Listener) -> a.Outcome:
        if isinstance(task, a.Look):
            return self._look(task, state.pool)
        assert state.findings
        status = state.findings.look.status
        match task:
            case a.Survey():
                standby = state.findings.look.standby if state.eviction else None
                candidates = self._survey(task, status, state.pool)
                return a.Surveyed([standby, *candidates] if standby else candidates)
            case a.Allocate():
                # Slurm may take a minute to answer, which an app under a deadline does not have.
                may_come = background.within(
                    task.patience, lambda: self._allocate(task, state.pool)
                )
                return a.Allocated(may_come is not False)
            case a.Move() if status.is_recovering:
                return self._recover(task, status, listener)
            case a.Wait():
                return self._wait(task, status)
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
            self._standby(),
        )

    def _standby(self) -> Candidate | None:
        if not self._protection or not (standby := self._protection.standby):
            return None
        target = standby.target
        return Candidate(Member(target), target, standby.devices[0].name, is_standby=True)

    def _survey(self, task: a.Survey, status: Status, pool: Pool) -> list[Candidate]:
        pool = pool if pool.members else pool._replace(members=task.members)
        if task.standby and (standby := Target.parse(task.standby)) not in pool.targets:
            pool = pool._replace(members=[*pool.members, Member(standby)])
        jobs = background.within(task.patience, lambda: self._allocations(pool))
        return placement.candidates_for(status, pool, jobs or (), task.patience)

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
        try:
            taken = placement.take_first(
                app, candidates, task.options, listener, as_seen, self._protection
            )
        except Refusal as refusal:
            if refusal.reason == "recovering":
                raise Cancelled(refusal) from refusal
            raise
        rejected = [each for each in candidates if each.rejection]
        for each in rejected:
            debug(f"{self._name} cannot go to {each}: {each.rejection}")
        if taken and status.state == State.SUSPENDED:
            self._say(f"{self._name} has resumed.")
        return a.Tried(taken[1] if taken else None, rejected)

    def _recover(self, task: a.Move, status: Status, listener: Listener) -> a.Tried:
        """A difference is accepted only when no device can do without one."""
        app, protection = registry.App(self._name, status.pid, status), self._protection
        assert protection
        candidates = [replace(each) for each in task.candidates]
        strict = replace(task.options, allows_divergence=False)
        taken = placement.take_first(app, candidates, strict, listener, protection=protection)
        if not taken and task.options.allows_divergence and protection.diverged_on:
            unfit = [replace(each, rejection="") for each in candidates if each.unfit]
            taken = placement.take_first(app, unfit, task.options, listener, protection=protection)
        if not taken:
            return a.Tried(None, candidates)
        chosen, report = taken
        allowed = "".join(f" {w}" for w in report.warnings if w.startswith(FORCED))
        self._say(
            f"{self._name} lost its worker on {report.source}, and has recovered on {chosen}."
            + allowed.replace(FORCED, "As allowed, ")
        )
        return a.Tried(report, [each for each in candidates if each.rejection])

    def _wait(self, task: a.Wait, status: Status) -> a.Waited:
        with Control(registry.control_path(self._name)) as control:
            control.call(Message("keep_waiting"))
        has_diverged = bool(self._protection and self._protection.diverged_on)
        if (news := (status.location.worker, has_diverged)) != self._said_waiting:
            self._said_waiting = news
            reasons = "".join(f"\n  {each}: {each.rejection}." for each in task.candidates)
            name = shlex.quote(self._name)
            self._say(
                f"{self._name} has lost its worker on {status.location.host}, and waits for a "
                f"device:{reasons}\nTo offer another: crane resume {name} --to HOST"
                + f"\nTo accept the difference: crane resume {name} --allow-divergence"
                * has_diverged
            )
        return a.Waited()

    def _suspend(self, task: a.Suspend, is_supervised: bool, listener: Listener) -> a.Tried:
        try:
            report = suspend(self._name, None, listener, probe_macros=task.probe_macros)
        except Refusal as refusal:
            if refusal.reason in ("moving", "recovering"):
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
