"""The app's objects at the destination, kept in step with the records."""

from collections.abc import Callable, Iterable

from crane.apps.session import Reply
from crane.migrator.builder import Builder
from crane.migrator.compat.fit import Fit
from crane.migrator.compat.history import History
from crane.migrator.compat.width import WidthCheck
from crane.migrator.driver_errors import driver_failure
from crane.migrator.preflight import Preflight
from crane.migrator.records import Changes, Records, allocation_size
from crane.migrator.watchdog import Watchdog
from crane.wire.codec import Message

_BASICS = ("create_context", "create_queue", "create_sampler")
_MEMORY = ("create_buffer", "create_sub_buffer", "create_image")
_CLEAR_STEP = 256 << 20
_MADE = Reply(0, 0, b"", {})
_MANY = 256


class Replica:
    def __init__(
        self,
        records: Records,
        end: Preflight,
        fit: Fit,
        width: WidthCheck,
        history: History,
        made: dict[int, Reply],
        watchdog: Watchdog | None = None,
    ) -> None:
        """`made` has the objects that the destination holds already, and is kept up to date."""
        self.made, self._inherited = made, set(made)
        self.builder = Builder(records, end, fit, width, made, watchdog)
        self._session = end.session
        self._fit, self._width = fit, width
        self._history = history

    def inherit(self, ids: Iterable[int]) -> None:
        """A replay has made these. The next changes have those that the app has not freed."""
        for id in ids:
            self.made[id] = _MADE
            self._inherited.add(id)

    def apply(
        self,
        changes: Changes,
        clear_above: int,
        keeps_contents: bool = False,
        start: Callable[[list[Message]], None] | None = None,
    ) -> None:
        """Makes and frees objects. Allocations larger than `clear_above` start as zeros, and so do
        those that were there before, unless it `keeps_contents`. `start` takes the
        programs, if they are not to be waited for."""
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
        self.builder.make_objects([r for r in changes.made if r.op in _BASICS], self._session)
        (start or self.builder.build)(changes.made)
        self._make_memory([r for r in changes.made if r.op in _MEMORY and r.id not in self.made])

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

    def _make_memory(self, records: list[Message]) -> None:
        """Only if something fails are they made one by one, to find out what."""
        if len(records) >= _MANY:
            ids = [record.id for record in records]
            if self._session.stream(records):
                self.made |= dict.fromkeys(ids, _MADE)
                return
            self._session.call(Message("release", ids=ids[::-1]))
        self.builder.make_objects(records, self._session)
