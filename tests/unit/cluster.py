"""A made-up cluster for one app, with a clock of its own. It does what the policy asks."""

import random
from dataclasses import dataclass

from crane.apps.control import State, Status
from crane.apps.location import LaunchConfig, Location, Notice, Route
from crane.migrator.report import Progress, Report
from crane.scheduler import actions as a
from crane.scheduler import policy
from crane.scheduler.candidates import Candidate
from crane.scheduler.pools.pool import Member, Pool
from crane.scheduler.ranking import ranked
from crane.scheduler.state import AppState, after_action, after_event
from crane.wire.address import Target

SIZE = 64 << 20
STEP = 0.125


@dataclass
class Host:
    price: float = 1
    deadline: float | None = None
    refuses: bool = False
    hangs: bool = False


class Cluster:
    """The app starts on the first host."""

    def __init__(self, prices, seed=0, is_supervised=True, **pool):
        self.random = random.Random(seed)
        self.hosts = {f"tcp://gpu{i}:7070": Host(price) for i, price in enumerate(prices)}
        self._pool = pool
        self.now, self._workers = 1000.0, 0
        self.location = self._new_location(next(iter(self.hosts)))
        self.state = AppState(self.location, self.pool(), is_supervised=is_supervised)
        self.is_stopped = self.is_held_by_another = self.disk_is_full = False
        self.lost_worker, self.is_waiting = None, False
        self.log = []
        self._pending = []

    def __getitem__(self, number):
        return self.hosts[f"tcp://gpu{number}:7070"]

    def pool(self):
        members = [Member(Target.parse(name), host.price) for name, host in self.hosts.items()]
        return Pool(members, "pool", **self._pool)

    def _new_location(self, host, route=Route.ZMQ):
        self._workers += 1
        return Location(host, route, "", str(self._workers))

    @property
    def where(self):
        """The number of the app's host, or None while it is suspended."""
        is_suspended = self.location.route == Route.NONE
        return None if is_suspended else list(self.hosts).index(self.location.host)

    @property
    def is_lost(self):
        return self.lost_worker == self.location.worker

    def kill_worker(self):
        if self.where is not None:
            self.lost_worker, self.is_waiting = self.location.worker, False
            self.post(a.Lost(self.lost_worker))

    def _wait(self, _):
        self.is_waiting = True
        return a.Waited()

    def taken(self, kind):
        return [action for _, action in self.log if isinstance(action, kind)]

    def post(self, event):
        self.state = after_event(self.state, event, self.now)
        for _ in range(10):
            if self.state.is_over or not (action := policy.decide(self.state, self.now)):
                return
            assert action == policy.decide(self.state, self.now), "the policy is not pure"
            self._check(action)
            self.log.append((self.now, action))
            self.state = after_action(self.state, action, self.now)
            self._perform(action)
        raise AssertionError("the policy never rests")

    def _check(self, action):
        state = self.state
        if isinstance(action, a.Task):
            assert not state.running, "two tasks at once"
        if isinstance(action, a.Move | a.Suspend):
            assert not state.is_dismissed
        if isinstance(action, a.Suspend):
            assert not state.findings.look.status.is_recovering
        if isinstance(action, a.Move):
            assert not action.options.allows_divergence
            assert not action.options.force and state.is_supervised
            assert all(not each.rejection and not each.current for each in action.candidates)
            is_suspended = state.findings.look.status.state == State.SUSPENDED
            assert not is_suspended or state.resume_targets is not None, "the user suspended it"
        if isinstance(action, a.Move) and action.is_optional:
            assert not state.is_pinned and not state.eviction and self.now >= state.stay_until

    def _perform(self, action):
        if isinstance(action, a.Cancel):
            task = self.state.running.task
            self._pending = [each for each in self._pending if each[1] is not task]
            if isinstance(task, a.Suspend) or self.random.random() < 0.5:
                self._pending.append((self.now, task, lambda _: a.Failed(a.Fault.CANCELLED)))
        elif isinstance(action, a.Rest) and action.preempt:
            self.is_held_by_another = False
        elif isinstance(action, a.Task):
            finish = getattr(self, f"_{type(action).__name__.lower()}")
            seconds = self.random.uniform(0, 1 if isinstance(action, a.Move | a.Suspend) else 0.1)
            if isinstance(action, a.Move) and self._host_of(action.candidates[0]).hangs:
                seconds = 60
            self._pending.append((self.now + seconds, action, finish))

    def _host_of(self, candidate):
        return self.hosts[str(candidate.target.host)]

    def _look(self, _):
        if self.is_stopped:
            return a.Failed(a.Fault.NO_ANSWER)
        state = State.MOVING if self.is_held_by_another else State.RUNNING
        state = State.SUSPENDED if self.where is None else state
        if self.is_lost:
            state = State.WAITING if self.is_waiting else State.RECOVERING
        config = LaunchConfig("app", "", False, "shm", [], [])
        status = Status(1, state, "GPU", SIZE, config, self.location)
        return a.Looked(status, self.state.pool.members_at(self.location.host, ()))

    def _survey(self, _):
        pool, candidates = self.state.pool, []
        for number, member in enumerate(pool.members):
            candidate = Candidate(member, member.where, "GPU", current=number == self.where)
            candidate.current &= not self.is_lost
            if self[number].deadline or not pool.affords(member):
                candidate.rejection = "it is being drained, or too dear"
            candidates.append(candidate)
        return a.Surveyed(ranked(pool, candidates))

    def _allocate(self, _):
        return a.Allocated(False)

    def _holding(self, task):
        """A move or a suspend fails if the app cannot be had."""
        if self.is_stopped or self.is_held_by_another:
            return a.Failed(a.Fault.NO_ANSWER if self.is_stopped else a.Fault.CANCELLED)
        findings = self.state.findings
        if self.is_lost and findings and not findings.look.status.is_recovering:
            return a.Failed(a.Fault.CANCELLED)
        if not findings or findings.look.status.location != self.location:
            return a.Failed(a.Fault.ERROR if isinstance(task, a.Move) else a.Fault.CANCELLED)
        return None

    def _commit(self, task, location):
        self.post(a.From(task, Progress("commit")))
        self.location = location
        self.post(a.Relocated())
        return Report("", location.host)

    def _move(self, task):
        if failure := self._holding(task):
            return failure
        rejected = []
        for each in task.candidates:
            host = self._host_of(each)
            if not (host.refuses or host.hangs or host.deadline):
                return a.Tried(
                    self._commit(task, self._new_location(str(each.target.host))), rejected
                )
            rejected.append(Candidate(each.member, each.target, each.device, rejection="no"))
        return a.Tried(None, rejected)

    def _suspend(self, task):
        if failure := self._holding(task):
            return failure
        if self.disk_is_full:
            return a.Failed(a.Fault.ERROR, "the disk is full")
        return a.Tried(self._commit(task, self._new_location(self.location.host, Route.NONE)))

    def drain(self, number, seconds):
        self[number].deadline = self.now + seconds
        self._notify()

    def undo(self, number):
        self[number].deadline = None
        if number == self.where:
            self.post(a.Noticed(Notice(self.location.worker, None, []), self.location))

    def set_price(self, number, price):
        self[number].price = price
        self.post(a.PoolChanged(self.pool()))

    def move_by_hand(self, number):
        """None suspends it."""
        host = self.location.host if number is None else list(self.hosts)[number]
        self.location = self._new_location(host, Route.NONE if number is None else Route.ZMQ)
        self.post(a.Relocated())

    def _notify(self):
        if self.where is not None and self[self.where].deadline and not self.is_stopped:
            notice = Notice(self.location.worker, self[self.where].deadline - self.now, [])
            self.post(a.Noticed(notice, self.location))

    def run(self, seconds):
        for _ in range(round(seconds / STEP)):
            self.now += STEP
            due = [each for each in self._pending if each[0] <= self.now]
            self._pending = [each for each in self._pending if each[0] > self.now]
            for _, task, finish in due:
                self.post(a.From(task, finish(task)))
            if self.now % 0.5 == 0:
                self._notify()
            if self.now % 1 == 0 and self.is_lost:
                self.post(a.Lost(self.lost_worker))
            if policy.patience(self.state) is not None:
                self.post(
                    a.From(a.Look(), a.Allocated(False))
                )  # Nobody's, so only the time passes.
