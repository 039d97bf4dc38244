"""The app's objects at the destination, kept in step with the records."""

from collections import defaultdict
from itertools import groupby
from typing import Any

from crane.apps.location import Route
from crane.apps.session import Reply, Session
from crane.base.errors import CraneError, DoesNotFit, Unreachable
from crane.migrator.compat.fit import BeyondLimit, Fit
from crane.migrator.compat.history import History
from crane.migrator.compat.launches import Excess, Trial
from crane.migrator.compat.width import WidthCheck
from crane.migrator.driver_errors import (
    driver_failure,
)
from crane.migrator.preflight import Preflight
from crane.migrator.records import Changes, Records, allocation_size
from crane.proxy.disposable import CONTEXT
from crane.wire.codec import Message, decode_all

_MEMORY = ("create_buffer", "create_sub_buffer", "create_image")
_USES = ("usage", "sub_group_query")
_CLEAR_STEP = 256 << 20
_BUILD_SECONDS = 3600


def _for_disposable(request: Message) -> Message:
    (moved,) = decode_all(request.encode())
    moved.context = CONTEXT  # type: ignore[attr-defined]
    return moved


class Replica:
    def __init__(
        self,
        records: Records,
        end: Preflight,
        fit: Fit,
        width: WidthCheck,
        history: History,
        made: dict[int, Reply],
    ) -> None:
        """`made` has the objects that the destination holds already, and is kept up to date."""
        self.made, self._inherited = made, set(made)
        self._records = records
        self._end, self._session = end, end.session
        self._fit, self._width = fit, width
        self._history = history
        self._cold: list[Message] = []

    def apply(self, changes: Changes, clear_above: int, keeps_contents: bool = False) -> None:
        """Makes and frees objects. Allocations larger than `clear_above` start as zeros, and so do
        those that were there before, unless it `keeps_contents`."""
        kept = set(self.made) if keeps_contents else set()
        unwanted = self._inherited - {record.id for record in changes.made}
        self._inherited = set()
        self._fit.check(changes.made)
        self._width.check(changes.made)
        builds = [record for record in changes.made if record.op == "build"]
        self._history.learn_macros(builds)
        for build in builds:
            build.compiler = self._history.compiler(build.device)  # type: ignore[attr-defined]
            build.accepted = 1  # type: ignore[attr-defined]
        if freed := [*changes.freed, *sorted(unwanted, reverse=True)]:
            self._session.call(Message("release", ids=freed))
        for id in freed:
            self.made.pop(id, None)
        by_device = sorted(builds, key=self._device_of)
        for build, reply in zip(by_device, self._preflight(by_device), strict=False):
            self._fit.check_outcome(build, reply)
        # Programs are the likelier to be refused, and memory the dearer to have made in vain.
        first = [r for r in changes.made if r.op not in (*_MEMORY, *_USES, "device_query")]
        self._width.check_kernels(self._make(first), self._session)
        trials = self._fit.build_trials(builds)
        uses = [r for r in changes.made if r.op in _USES and not self._width.waives(r)]
        for use in uses:
            trials += self._fit.check_use(use)
        self._try(trials)
        self._settle([excess for use in uses for excess in self._fit.excesses(use)])
        self._cold += [record for record in changes.made if record.op == "usage"]
        self._make([record for record in changes.made if record.op in _MEMORY])

        clearing = [
            Message("clear", memory=record.id, offset=at, size=min(_CLEAR_STEP, size - at))
            for record in changes.made
            if (size := allocation_size(record)) > clear_above and record.id not in kept
            for at in range(0, size, _CLEAR_STEP)
        ]
        if any(record.op == "create_queue" for record in changes.made):
            clearing.append(Message("settle"))
        for reply in self._session.call_each(clearing):
            if reply.status:
                raise driver_failure("preparing the app's memory", reply.status)

    def _make(self, records: list[Message]) -> list[tuple[Message, Reply]]:
        """Returns the builds among them, with the driver's replies."""
        builds = []
        # A build's log may be long, so few replies are left waiting.
        window = 1 if any(record.op == "build" for record in records) else 64
        replies = self._session.call_each([r for r in records if r.id not in self.made], window)
        for record in records:
            reply = self.made.get(record.id) or next(replies)
            self._fit.check_outcome(record, reply)
            self.made[record.id] = reply
            if record.op == "build":
                builds.append((record, reply))
        return builds

    def _preflight(self, requests: list[Message]) -> list[Reply]:
        """A destination in the app's own process compiles only what another has lived through."""
        if self._session.location.route != Route.DIRECT:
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

    def _try(self, trials: list[Trial]) -> None:
        self._preflight([trial.request for trial in trials if trial.request.op == "probe_launch"])
        replies = self._session.call_each(trial.request for trial in trials)
        for trial, reply in zip(trials, replies, strict=True):
            if not trial.passes(reply):
                raise DoesNotFit(f"{trial.rejection} Choose another device.")

    def _settle(self, excesses: list[Excess]) -> None:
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
            replies = self._end.is_possible and self._end.run(
                live[id].device, copies, seconds=_BUILD_SECONDS
            )
            for excess, at in zip(group, checks, strict=True):
                if not replies or replies[at].status:
                    raise BeyondLimit(excess.rejection)

    def warm(self, seconds: float) -> None:
        """Has the driver get ready for the launches that the app has been making."""
        live = self._records.live
        launches: dict[int, bytes] = defaultdict(bytes)
        for usage in self._cold:
            if usage.id in live and usage.dimensions:
                launches[live[usage.function].build] += usage.encode()
        self._cold = []
        if launches:
            warm(
                self._session,
                launches=[(live[id].encode(), launches[id]) for id in launches],
                seconds=seconds,
            )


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
