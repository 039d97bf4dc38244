"""The app's programs at the destination: built, checked against their use, and warmed."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent import futures
from contextlib import contextmanager
from itertools import groupby
from typing import Any

from crane.apps.location import Route
from crane.apps.session import Reply, Session
from crane.base.errors import CraneError, DoesNotFit, Unreachable
from crane.migrator.compat.fit import BeyondLimit, Fit
from crane.migrator.compat.launches import Excess, Trial
from crane.migrator.compat.width import WidthCheck
from crane.migrator.preflight import Preflight
from crane.migrator.records import Records
from crane.migrator.watchdog import Watchdog
from crane.proxy.disposable import CONTEXT
from crane.wire.codec import Message, decode_all

PARALLEL_BUILDS = 4
_PROGRAMS = ("build", "create_function")
_USES = ("usage", "sub_group_query")
_BUILD_SECONDS = 3600


def _for_disposable(request: Message) -> Message:
    (moved,) = decode_all(request.encode())
    moved.context = CONTEXT  # type: ignore[attr-defined]
    return moved


class Builder:
    def __init__(
        self,
        records: Records,
        end: Preflight,
        fit: Fit,
        width: WidthCheck,
        made: dict[int, Reply],
        watchdog: Watchdog | None,
    ) -> None:
        """It opens more sessions to the destination only if it has a watchdog for them."""
        self._records, self._end, self._made = records, end, made
        self._fit, self._width = fit, width
        self._watchdog = None if end.session.location.route == Route.DIRECT else watchdog
        self._cold: list[Message] = []
        self._background: futures.Future[None] | None = None

    def make_objects(self, records: list[Message], session: Session) -> None:
        """Of any kind, and in order."""
        # A build's log may be long, so few replies are left waiting.
        window = 1 if any(record.op == "build" for record in records) else 64
        replies = session.call_each([r for r in records if r.id not in self._made], window)
        for record in records:
            reply = self._made.get(record.id) or next(replies)
            self._fit.check_outcome(record, reply)
            self._made[record.id] = reply

    def build(self, new: list[Message]) -> None:
        """Takes the programs and their uses from among these. Their contexts must be there."""
        self._build(new, self._end)

    def start(self, new: list[Message], warm_seconds: float, recency: Mapping[int, int]) -> None:
        """Builds and warms in the background, if it can. Nothing may refresh the records then."""

        def build_and_warm(end: Preflight) -> None:
            self._build(new, end)
            self._warm(end.session, warm_seconds, recency)

        def visit() -> None:
            with self._another_session() as session:
                build_and_warm(self._end.through(session))

        if self._watchdog and any(r.op == "build" and r.id not in self._made for r in new):
            threads = futures.ThreadPoolExecutor(1)
            self._background = threads.submit(visit)
            threads.shutdown(wait=False)
        else:
            build_and_warm(self._end)

    def is_busy(self, patience: float = 0) -> bool:
        """Raises what has gone wrong in the background."""
        if self._background and futures.wait([self._background], patience).done:
            ended, self._background = self._background, None
            ended.result()
        return bool(self._background)

    def when_done(self, action: Callable[[], None]) -> None:
        if self._background:
            self._background.add_done_callback(lambda _: action())
        else:
            action()

    @contextmanager
    def _another_session(self) -> Iterator[Session]:
        assert self._watchdog
        with self._watchdog.visit(self._end.session.location) as session:
            yield session

    def _build(self, new: list[Message], end: Preflight) -> None:
        builds = [record for record in new if record.op == "build"]
        by_device = sorted(builds, key=self._device_of)
        for build, reply in zip(by_device, self._preflight(by_device), strict=False):
            self._fit.check_outcome(build, reply)
        self._build_in_parallel([b for b in builds if not b.inputs and b.id not in self._made])
        self.make_objects([record for record in new if record.op in _PROGRAMS], end.session)
        self._width.check_kernels([(each, self._made[each.id]) for each in builds], end.session)
        trials = self._fit.build_trials(builds)
        uses = [r for r in new if r.op in _USES and not self._width.waives(r)]
        if uses and self._records.last_id is not None:
            # A replay may have released these at the destination.
            gone = self._records.retired() - {record.id for record in new}
            uses = [use for use in uses if use.function not in gone]
        for use in uses:
            trials += self._fit.check_use(use)
        self._try(trials, end.session)
        self._settle([excess for use in uses for excess in self._fit.excesses(use)], end)
        self._cold += [record for record in new if record.op == "usage"]

    def _build_in_parallel(self, builds: list[Message]) -> None:
        """An executor runs one request of each session at a time."""
        if not self._watchdog or len(builds) < 2:
            return
        left = iter(builds)

        def take_turns() -> None:
            try:
                with self._another_session() as session:
                    for build in left:
                        self.make_objects([build], session)
            finally:
                list(left)  # After a refusal, the others stop too.

        count = min(len(builds), PARALLEL_BUILDS)
        threads = futures.ThreadPoolExecutor(count)
        turns = [threads.submit(take_turns) for _ in range(count)]
        threads.shutdown(wait=False)
        futures.wait(turns)
        for each in turns:
            each.result()

    def _preflight(self, requests: list[Message]) -> list[Reply]:
        """A destination in the app's own process compiles only what another has lived through."""
        if self._end.session.location.route != Route.DIRECT:
            return []
        replies: list[Reply] = []
        for index, group in groupby(requests, self._device_of):
            copies = [_for_disposable(request) for request in group]
            if not (outcome := self._end.run(index, copies, seconds=_BUILD_SECONDS)):
                raise CraneError(
                    "the driver's compiler ended the process in which it was tried, and would end "
                    "the app. Free some disk space and memory here, or choose another host."
                )
            replies += outcome
        return replies

    def _device_of(self, request: Message) -> int:
        live = self._records.live
        return int(request.device if request.op == "build" else live[request.context].devices[0])

    def _try(self, trials: list[Trial], session: Session) -> None:
        self._preflight([trial.request for trial in trials if trial.request.op == "probe_launch"])
        replies = session.call_each(trial.request for trial in trials)
        for trial, reply in zip(trials, replies, strict=True):
            if not trial.passes(reply):
                raise DoesNotFit(f"{trial.rejection} Choose another device.")

    def _settle(self, excesses: list[Excess], end: Preflight) -> None:
        """The device's own report stands unless its driver accepts the launch."""
        live = self._records.live
        by_build: dict[int, list[Excess]] = defaultdict(list)
        for excess in excesses:
            by_build[live[excess.function].build].append(excess)
        for id, group in by_build.items():
            functions = dict.fromkeys(excess.function for excess in group)
            requests = [live[id], *(live[function] for function in functions)]
            checks = []
            for excess in group:
                requests += excess.requests
                checks.append(len(requests) - 1)
            copies = map(_for_disposable, requests)
            replies = end.is_possible and end.run(live[id].device, copies, seconds=_BUILD_SECONDS)
            for excess, at in zip(group, checks, strict=True):
                if not replies or replies[at].status:
                    raise BeyondLimit(excess.rejection)

    def warm(self, seconds: float) -> None:
        """Has the driver get ready for the launches that the app has been making."""
        self._warm(self._end.session, seconds, {})

    def _warm(self, session: Session, seconds: float, recency: Mapping[int, int]) -> None:
        """The time may not suffice for all, so the latest launches go first."""
        live = self._records.live
        launches: dict[int, bytes] = defaultdict(bytes)
        for usage in sorted(self._cold, key=lambda usage: -recency.get(usage.id, 0)):
            if usage.id in live and usage.dimensions:
                launches[live[usage.function].build] += usage.encode()
        self._cold = []
        if launches and seconds > 0:
            work = [(live[id].encode(), launches[id]) for id in launches]
            warm(session, launches=work, seconds=seconds)


def warm(session: Session, **what: Any) -> None:
    """It only saves time later, so a failure is none of the move's."""
    if session.location.route == Route.DIRECT:
        return
    try:
        session.worker.warm(**what)
    except Unreachable:
        raise
    except CraneError:
        return
