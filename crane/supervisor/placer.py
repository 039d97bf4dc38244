"""Where the app's processes start, and what they are told that their device can do."""

import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from crane.apps import cordon
from crane.apps.location import Claim, LaunchConfig, Location, Route
from crane.base.errors import CraneError, Unreachable
from crane.base.log import say
from crane.migrator import workers
from crane.proxy.settings import Settings
from crane.scheduler.pools.pool import Allocation, Member, Pool
from crane.supervisor.local import LocalWorkers
from crane.supervisor.plan import Plan
from crane.wire.address import LOCAL, Target

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crane.scheduler.candidates import Candidate
    from crane.scheduler.waiting import Waiter
    from crane.slurm.cluster import Cluster

QUIET_SECONDS = 10
"""How long Slurm may take before the user is told what is being waited for."""


class Placer:
    def __init__(self, plan: Plan, config: LaunchConfig, local: LocalWorkers) -> None:
        self._plan, self._config, self._local = plan, config, local
        self._start = plan.start
        self._cluster: Cluster | None = None
        self._lock = threading.Lock()
        self.pool = Pool()
        self._has_warned = False
        self._waiter: Waiter | None = None
        self._partition: Member | None = None
        """The member from which Slurm allocated the start."""
        self._answers: dict[int, bytes] = {}
        """What replaces the device's own answers, in a pool."""

    @property
    def cluster(self) -> "Cluster":
        from crane.slurm.cluster import Cluster

        with self._lock:
            self._cluster = self._cluster or Cluster(self._config.run)
            return self._cluster

    def close(self, app_has_ended: bool) -> None:
        if self._waiter:
            self._waiter.close()
        if self._cluster:
            self._cluster.close(app_has_ended)

    def prepare(self) -> None:
        """Whatever is wrong with the plan should show before the app starts."""
        if self._plan.is_pooled:
            self.pool = self._plan.pool_options.pool()
        if self._plan.waits and not self.pool.partitions:
            self._await_turn()
        elif self._start and (obstacle := self._obstacle(self._start)):
            if not self._plan.is_pooled:
                raise CraneError(obstacle)
            self._start = None
        if self._plan.is_pooled:
            if not self._start:
                self._start, self._partition = self.choose("")
            self._answers, warnings = self._survey(self._start, self._partition)
            for warning in warnings:
                say(warning)
        if standby := self._plan.protection.standby:
            self._check_standby(Target.parse(standby))

    def _check_standby(self, target: Target) -> None:
        """A host that is down may come back, and is no reason not to start."""
        if target.host == LOCAL:
            self._local.check_selector(target.selector)
            return
        from crane.apps.capabilities import matching, no_such_device
        from crane.apps.daemon import daemon_at

        with suppress(Unreachable):
            if not matching(daemon_at(target.host).devices(), target.selector):
                raise no_such_device(target.selector, str(target.host))

    def _await_turn(self) -> None:
        from crane.scheduler.waiting import Waiter

        members = sorted(filter(self.pool.affords, self.pool.members), key=lambda m: m.price or 0)
        targets = [self._start, *(each.where for each in members)]
        if usable := [each for each in dict.fromkeys(targets) if isinstance(each, Target)]:
            self._waiter = Waiter(self._config)
            self._start = self._waiter.await_turn(usable)

    def _obstacle(self, target: Target) -> str:
        """Why the app would get no device there, if that is only for now."""
        remedy = "Choose another host, or queue for it with --wait."
        if target.host == LOCAL:
            closed = cordon.current()
            is_dead_end = closed and not closed.to and not closed.hold
            text = (
                "this machine's devices are closed. `crane drain local --undo` opens them, "
                "and --wait waits for that."
            )
            return text * bool(is_dead_end)
        from crane.apps.capabilities import matching, no_such_device
        from crane.apps.daemon import daemon_at

        if not (rows := matching(daemon_at(target.host).devices(), target.selector)):
            raise no_such_device(target.selector, str(target.host))
        if all(row["draining"] for row in rows):
            return f"{target if target.selector else target.host} is being drained. {remedy}"
        full = rows[0].get("full")
        return f"{target.host} is full: {full} {remedy}" if full else ""

    def _decode(self, settings: bytes) -> Settings:
        return Settings.decode(settings) if settings else self._local.settings

    def _survey(
        self, start: Target, partition: Member | None, settings: bytes = b""
    ) -> tuple[dict[int, bytes], list[str]]:
        from crane.scheduler.pools.capabilities import survey

        return survey(
            start, partition, self.pool.members, lambda each: self.look_at(each, settings)
        )

    def receive(self, config: LaunchConfig, pid: int) -> tuple[Location, dict[int, bytes]]:
        """A new process's first place, and the pool's answers.

        Its own settings may give it other local devices than those that we have seen.
        """
        assert self._start
        if self._waiter:
            self._waiter.close()
        start, partition = self._start, self._partition
        has_local = any(target.host == LOCAL for target in (start, *self.pool.targets))
        is_like_us = self._decode(config.settings) == self._local.settings
        if not self._plan.is_pooled or not has_local or is_like_us:
            return self._first_location(config, pid), self._answers
        if not self._plan.start and start.host == LOCAL:
            start, partition = self.choose(config.name, config)
        answers, _ = self._survey(start, partition, config.settings)
        return self._first_location(config, pid, start), answers

    def note_location(self, config: LaunchConfig, location: Location) -> None:
        """Says, once for the whole app, what a worker on a host does not inherit."""
        if self._has_warned or location.route == Route.NONE or location.host == str(LOCAL):
            return
        if lost := self._decode(config.settings).lost_on_a_host(self._local.settings):
            self._has_warned = True
            say(
                f"warning: a worker on {location.host} has the settings of its `crane serve`, "
                f"and not {config.name}'s {', '.join(lost)}. Choose a device there with --device."
            )

    def look_at(self, target: Target, settings: bytes = b"", priority: int = 0) -> Location:
        """A worker that no app has claimed yet."""
        if target.host == LOCAL:
            worker = self._local.take(self._decode(settings))
            return workers.grant_locally(worker, self._plan.transport, target.selector, priority)
        return workers.acquire(target, self._config, os.getpid())

    def _acquire(self, target: Target, config: LaunchConfig, pid: int) -> Location:
        if target.host == LOCAL and not config.direct:
            return self.look_at(target, config.settings, config.priority)
        return workers.acquire(target, config, pid, Claim())

    def _first_location(
        self, config: LaunchConfig, pid: int, start: Target | None = None
    ) -> Location:
        start = start or self._start
        assert start
        while True:
            closed = cordon.current() if start.host == LOCAL else None
            if closed and closed.hold and not closed.to:
                time.sleep(0.1)
                continue
            offered = [Target.parse(text) for text in closed.to] if closed else []
            try:
                return self._first_of(offered or [start], config, pid)
            except CraneError:
                if start.host == LOCAL and cordon.current() != closed:
                    continue
                if not self._plan.is_pooled:
                    raise
            self._start, self._partition = self.choose(config.name, config)
            return self._acquire(self._start, config, pid)

    def _first_of(self, targets: Sequence[Target], config: LaunchConfig, pid: int) -> Location:
        try:
            return self._acquire(targets[0], config, pid)
        except CraneError:
            if len(targets) == 1:
                raise
        return self._first_of(targets[1:], config, pid)

    def targets(self) -> list[str]:
        return [str(target) for target in (self._start, *self.pool.targets)]

    def allocations(self) -> list[Allocation]:
        return self.cluster.allocations(self.pool.partitions)

    def _candidates(self, config: LaunchConfig) -> "list[Candidate]":
        from crane.scheduler.candidates import Inventory
        from crane.scheduler.ranking import ranked

        inventory = Inventory(self.pool, config, allocations=self.allocations())
        return ranked(self.pool, inventory.candidates(), to_start=True)

    def choose(self, who: str, config: LaunchConfig | None = None) -> tuple[Target, Member | None]:
        """The best device, or the first of a plain list, and the partition if it is Slurm's.

        If only Slurm can give one, this waits for as long as that takes.
        """
        from crane.scheduler.pools import settings

        started, told = time.monotonic(), False
        while True:
            self.pool = pool = self._plan.pool_options.pool()
            candidates = self._candidates(config or self._config)
            best = next((candidate for candidate in candidates if not candidate.rejection), None)
            if best and best.target:
                self.cluster.use(who, str(best.target.host))
                if best.member in pool.partitions:
                    return Target(best.target.host), best.member
                is_listed = not pool.name and not pool.prefer
                return Target.parse(str(best.member)) if is_listed else best.target, None
            if not (wanted := [member for member in pool.partitions if pool.affords(member)]):
                reasons = "".join(
                    f"\n  {candidate}: {candidate.rejection}." for candidate in candidates
                )
                if not pool.name and len(pool.members) == 1:
                    reasons += f"\nIf you meant a named pool, it is not in {settings.path()}."
                if any(not each.unfit for each in candidates) and not who:
                    reasons += "\nTo queue for a device, add --wait."
                raise CraneError(f"nothing in the pool can take the app:{reasons}")
            self.cluster.want(
                who, wanted, [o.target.host for o in candidates if o.target], pool.poll
            )
            waited = time.monotonic() - started
            if waited > QUIET_SECONDS and not told:
                say(f"waiting for {' or '.join(map(str, wanted))}. `squeue` shows the job.")
                told = True
            time.sleep(min(pool.poll, 0.25 + waited / 10))
