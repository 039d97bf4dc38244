"""Keeps one process of the app on the best device that it can have, and off those that are going.

It has a thread of its own, which looks at how things stand whenever it is woken, and acts on that.
"""

import threading
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from crane.errors import CraneError
from crane.keeper.eviction import Eviction
from crane.keeper.setbacks import Setbacks
from crane.log import debug, report_bug, say
from crane.migrator import apps, detour, placement, suspension
from crane.migrator.control import AppGone, AppStopped, Status
from crane.migrator.move import Options
from crane.migrator.pools.market import Offer
from crane.migrator.pools.pool import Member, Pool, Terms
from crane.migrator.report import Progress, Report
from crane.migrator.stage import Cancelled
from crane.slurm.cluster import Cluster
from crane.wire.place import Notice, Place

GAIN = 1.25
"""How much faster a device must be to be worth a move."""
SUSPEND_RETRY_SECONDS = 10

_T = TypeVar("_T")


def _within(seconds: float | None, task: Callable[[], _T]) -> _T | None:
    """Slurm may take a minute to answer, which an app under a deadline does not have."""
    if seconds is None:
        return task()
    results: list[_T] = []
    thread = threading.Thread(target=lambda: results.append(task()), daemon=True)
    thread.start()
    thread.join(seconds)
    return results[0] if results else None


class Steward:
    def __init__(
        self, name: str, terms: Terms, pool: Pool, place: Place, pinned: bool, cluster: Cluster
    ) -> None:
        self._name, self._terms, self._pool, self._cluster = name, terms, pool, cluster
        self._worker = place.worker
        self._pinned = pinned
        """The user chose this place, and that holds until the pool changes."""
        self.refuge: Sequence[Member] | None = None
        """Set while it is suspended for want of a device: where it may go, if it has no pool."""
        self._eviction: Eviction | None = None
        self._due = self._stay_until = self._suspend_after = 0.0
        self._tempted = False
        self._setbacks = Setbacks()
        self._own_move: Report | None = None
        self._said = ""
        self._woken = threading.Event()
        self._stopped = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._due = 0
        self._woken.set()

    def hear(self, notice: Notice, place: Place) -> None:
        eviction = self._eviction
        if eviction and eviction.worker == notice.worker and notice.seconds is not None:
            if not eviction.renew(notice):
                return
        elif notice.worker == place.worker:
            self._eviction = None if notice.seconds is None else Eviction(place, notice)
        self.wake()

    def dismiss(self) -> None:
        """The app goes on. A move that is under way is called off."""
        self._stopped = True
        self._woken.set()
        self._thread.join()

    def stop(self) -> None:
        """The app has ended."""
        self._stopped = True
        self._woken.set()
        if eviction := self._eviction:
            eviction.finish("ended")

    def _run(self) -> None:
        while not self._stopped:
            try:
                self._reload()
                if time.monotonic() >= self._due:
                    self._due = time.monotonic() + self._interval()
                    self._consider(apps.require(self._name))
            except Cancelled:
                self.wake()
            except (AppGone, AppStopped) as error:
                debug(error)
            except (CraneError, OSError) as error:
                self._warn(f"{self._name} stays where it is: {error}")
            except Exception as error:  # The next look may go better, and nobody else takes one.
                if repr(error) != self._said:
                    report_bug(error)
                self._said = repr(error)
            watchful = self._pool.name or self._pool.prefer or self._pool.partitions
            busy = self._eviction or self.refuge is not None or detour.current()
            self._woken.wait(min(1, self._interval()) if watchful or busy else None)
            self._woken.clear()

    def _interval(self) -> float:
        return min(self._pool.poll, 1) if self._eviction else self._pool.poll

    def _warn(self, text: str) -> None:
        if text != self._said and not self._stopped:
            say(text)
        self._said = text

    def _reload(self) -> None:
        try:
            pool = self._terms.pool()
        except CraneError as error:
            # An editor may have been caught halfway through saving.
            time.sleep(0.2)
            try:
                pool = self._terms.pool()
            except CraneError:
                self._warn(f"warning: {self._name} keeps its pool as it was: {error}")
                return
        if pool != self._pool:
            self._pool, self._pinned, self._tempted = pool, False, True
            self._due = self._stay_until = 0
            self._setbacks = Setbacks()

    def _consider(self, app: apps.App) -> None:
        assert app.status
        if app.status.state not in ("running", "suspended"):
            return
        place = app.status.place
        if place.worker != self._worker:
            self._arrived(app.status)
        if self._eviction and self._eviction.worker != place.worker:
            self._eviction = None  # A notice that was overtaken by the move.
        if place.host == "local" and app.status.state == "running":
            self._eviction = Eviction.from_detour(place, self._eviction)

        if app.status.state == "suspended":
            if self.refuge is not None:
                self._resume(app, self._offers(app, self.refuge))
        elif eviction := self._eviction:
            self._leave(app, eviction)
        elif self._pool.members:
            self._improve(app)

    def _note(self, report: Report, refuge: Sequence[Member] | None = None) -> None:
        """A move of our own. If the app does not answer now, the next look takes it up."""
        self._own_move, self.refuge = report, refuge
        status = apps.require(self._name).status
        assert status
        self._arrived(status)

    def _arrived(self, status: Status) -> None:
        place, suspended = status.place, status.state == "suspended"
        report, self._own_move = self._own_move, None
        how = f", in {report.rounds} round{'s' * (report.rounds != 1)}" if report else ""
        debug(f"{self._name} has gone to {place.address if suspended else place.target}{how}")
        eviction = self._eviction
        if eviction and eviction.worker != place.worker:
            self._eviction = None
            fate, to = ("suspended", place.address) if suspended else ("moved", place.host)
            eviction.finish(fate, to, report.pause_ms if report and not suspended else 0)
        self._worker, self._pinned, self._tempted = place.worker, not report, False
        self.refuge = self.refuge if report and suspended else None
        self._stay_until = time.monotonic() + self._pool.min_stay
        # An app that waits for a device keeps its place in Slurm's queue.
        self._cluster.use(self._name, None if suspended else place.host, self.refuge is not None)

    def _offers(
        self, app: apps.App, refuge: Sequence[Member] = (), patience: float | None = None
    ) -> list[Offer]:
        assert app.status
        pool = self._pool if self._pool.members else self._pool._replace(members=refuge)
        allocations = _within(patience, lambda: self._cluster.allocations(pool.partitions)) or ()
        market = placement.market_for(app.status, pool, allocations)
        if patience:
            market.patience, market.measures = min(market.patience, patience), False
        offers = market.offers()
        self._setbacks.recall(offers, is_forced=bool(self._eviction) or self.refuge is not None)
        return offers

    def _take(
        self, app: apps.App, offers: list[Offer], options: Options, is_optional: bool = False
    ) -> bool:
        hopes = [offer for offer in offers if not offer.objection and not offer.current]
        as_seen = is_optional and self._pool.prefer == "fast"
        taken = placement.take_first(app, hopes, options, self._listener(), as_seen)
        for offer in (offer for offer in hopes if offer.objection):
            debug(f"{self._name} cannot go to {offer}: {offer.objection}")
            self._setbacks.note(offer, is_optional)
        if taken:
            self._note(taken[1])
        return bool(taken)

    def _listener(self) -> Callable[[Progress], None]:
        """A move is planned anew when a notice comes, goes, or becomes more pressing."""
        eviction = self._eviction
        deadline = eviction and eviction.deadline

        def listen(progress: Progress) -> None:
            now = self._eviction
            if eviction:
                eviction.follow(progress)
            withdrawn = eviction and (not now or now.is_withdrawn())
            pressed = now and (not deadline or now.deadline < deadline - 2)
            if (
                self._stopped
                or withdrawn
                or (pressed and progress.phase not in ("pause", "commit"))
            ):
                raise Cancelled("its host has changed its plans.")

        return listen

    def _apply(self, members: Sequence[Member], offers: Sequence[Offer]) -> bool:
        """Asks Slurm for those that are partitions. Returns whether an allocation may come."""
        useless = [offer for offer in offers if offer.objection and offer.target]
        for offer in useless:
            if offer.target:
                self._cluster.reject(offer.target.host, offer.unfit)
        wanted = [m for m in members if m in self._pool.partitions and self._pool.affords(m)]
        try:
            besides = [offer.target.host for offer in useless if offer.target]
            self._cluster.want(self._name, wanted, besides, self._pool.poll)
        except CraneError as error:
            self._warn(f"warning: {self._name} gets no other allocation: {error}")
            return False
        return bool(wanted)

    def _resume(self, app: apps.App, offers: list[Offer]) -> None:
        if self._take(app, offers, Options()):
            say(f"{self._name} has resumed.")
        else:
            self._apply(self._pool.members, offers)

    def _suspend(self, refuge: Sequence[Member], why: str) -> None:
        if time.monotonic() < self._suspend_after:
            return
        eviction = self._eviction
        try:
            if eviction:
                eviction.outcome = why
            report = suspension.suspend(self._name, listener=self._listener())
        except (Cancelled, AppGone, AppStopped):
            raise
        except CraneError as error:
            self._suspend_after = time.monotonic() + SUSPEND_RETRY_SECONDS
            if eviction:
                eviction.outcome = ""
                eviction.tell(f"it can neither move nor be suspended: {error.cause or error}")
            raise
        say(f"{self._name} is suspended until a device can take it: {why}.")
        self._note(report, refuge)
        self.wake()

    def _leave(self, app: apps.App, eviction: Eviction) -> None:
        assert app.status
        size, offered = app.status.device_bytes, Pool.of(eviction.offers).members
        patience = max(1, eviction.seconds_left / 8)
        offers = self._offers(app, offered, patience)
        for offer in offers:
            offer.objection = offer.objection or "it is being drained" * offer.current
        if self._take(app, offers, eviction.options(size)):
            return
        if eviction.can_wait(size) and (
            _within(patience, lambda: self._apply(self._pool.members, offers)) is not False
        ):
            eviction.tell("it is waiting for a Slurm allocation")
            return
        reasons = [
            f"{offer}: {offer.objection}"
            for offer in offers
            if offer.objection and not offer.current
        ]
        why = "; ".join([f"{app.status.place.host} is being drained", *reasons])
        self._suspend([*offered, Member(app.status.place.target)], why)

    def _is_better(self, offer: Offer, current: Offer) -> bool:
        if self._pool.prefer == "fast":
            return bool(current.share) and offer.share > GAIN * current.share
        return offer.price < current.price

    def _is_content(self, place: Place) -> bool:
        """As far as that can be told without asking any host."""
        pool = self._pool
        here = pool.members_at(place.host, self._cluster.allocations(pool.partitions))
        if not all(map(pool.affords, here)):
            return False
        if self._pinned or time.monotonic() < self._stay_until:
            return True
        lowest = min(member.price or 0 for member in pool.members)
        return bool(here) and pool.prefer != "fast" and all((m.price or 0) == lowest for m in here)

    def _improve(self, app: apps.App) -> None:
        assert app.status
        pool = self._pool
        if self._is_content(app.status.place):
            self._cluster.want(self._name, ())
            return
        offers = self._offers(app)
        current = next((offer for offer in offers if offer.current), None)
        if current and not pool.affords(current.member):
            if not self._take(app, offers, Options()):
                self._suspend(
                    (), f"{current} costs {current.price:g}, and the bid is {pool.max_price:g}"
                )
            return
        if self._pinned or time.monotonic() < self._stay_until or (current and current.objection):
            return
        better = [offer for offer in offers if not current or self._is_better(offer, current)]
        # A device that is free for a moment, as between two jobs, is not worth moving for.
        tempted, self._tempted = self._tempted, any(not offer.objection for offer in better)
        options = Options(max_pause=pool.max_pause)
        if not (tempted and self._take(app, better, options, is_optional=True)):
            self._apply([offer.member for offer in better], offers)
