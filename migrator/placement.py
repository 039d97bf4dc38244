"""Puts an app on the best device of its pool that will take it."""

import fcntl
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from crane.errors import CraneError, DoesNotFit, UsageError
from crane.migrator import apps, suspension
from crane.migrator.control import AppGone, AppStopped, Refusal, Status
from crane.migrator.move import Options, move
from crane.migrator.pools import local_devices
from crane.migrator.pools.market import Market, Offer
from crane.migrator.pools.pool import Allocation, Pool, Terms
from crane.migrator.report import Choice, Listener, Report
from crane.migrator.stage import Cancelled
from crane.migrator.workers import ask_keeper
from crane.wire import paths
from crane.wire.address import LOCAL, Host, Target
from crane.wire.place import Claim


class NothingFits(DoesNotFit):
    pass


def market_for(status: Status, pool: Pool, allocations: Sequence[Allocation] = ()) -> Market:
    here = None if status.state == "suspended" else status.place
    return Market(pool, status.origin, status.device_bytes, here, allocations)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def _local_claim(target: Target, status: Status, ready_by: float | None) -> Iterator[None]:
    """No daemon keeps the accounts of the local devices, so apps come to them one at a time."""
    lock = os.open(paths.runtime("machine"), os.O_RDONLY)
    try:
        while not _try_lock(lock):
            if ready_by and time.monotonic() > ready_by:
                raise CraneError("another app was moving there until the deadline")
            time.sleep(0.05)
        rows = local_devices.rows(status.origin.libraries, status.origin.settings, fresh=True)
        row = rows[int(target.selector)]
        if status.device_bytes > row["free_bytes"]:
            raise CraneError("another app has just taken the memory")
        yield
    finally:
        os.close(lock)


def _go(app: apps.App, offer: Offer, options: Options, listener: Listener | None) -> Report:
    assert app.status and offer.target
    is_local = offer.target.host == LOCAL
    with _local_claim(offer.target, app.status, options.ready_by) if is_local else nullcontext():
        if app.status.state == "suspended":
            return suspension.resume(
                app.name, offer.target, listener=listener, claim=options.claim, force=options.force
            )
        return move(app.name, offer.target, options, listener)


def take_first(
    app: apps.App,
    offers: Sequence[Offer],
    options: Options,
    listener: Listener | None = None,
    as_seen: bool = False,
) -> tuple[Offer, Report] | None:
    """Tries them in turn, and gives each that fails its objection.

    With `as_seen`, a device that has gained an app since the offer is not wanted.
    """
    assert app.status
    for offer in offers:
        if offer.objection:
            continue
        claim = Claim(app.status.device_bytes, True, offer.apps if as_seen else None)
        try:
            return offer, _go(app, offer, replace(options, claim=claim), listener)
        except (AppGone, AppStopped, Cancelled):
            raise
        except CraneError as error:
            if isinstance(error, Refusal) and error.reason in ("moving", "lost"):
                raise
            offer.objection = (error.cause or str(error)).rstrip(".")
            offer.unfit = isinstance(error, DoesNotFit)
        if options.ready_by and time.monotonic() > options.ready_by:
            break
    return None


def explain(offers: Sequence[Offer], chosen: Offer | None, pool: Pool) -> list[Choice]:
    def reason(offer: Offer) -> str:
        if offer is chosen:
            return "the fastest that fits" if pool.prefer == "fast" else "the cheapest that fits"
        if offer.objection or not chosen:
            return offer.objection or "there was no time to try it"
        if pool.prefer == "fast" and offer.share < chosen.share:
            return "it is slower" if (offer.speed or 0) < (chosen.speed or 0) else "it is busier"
        if offer.price > chosen.price:
            return "it costs more"
        if offer.current:
            return "the app is there now"
        return "it is busier" if offer.apps > chosen.apps else "it is later in the pool"

    return [
        Choice(
            str(offer.target.host if offer.target else offer.member),
            offer.device or None,
            offer.member.price,
            offer.speed and round(offer.speed, 1),
            offer.free_bytes,
            offer is chosen,
            reason(offer),
        )
        for offer in offers
    ]


def _allocations(status: Status, pool: Pool, wait: bool) -> list[Allocation]:
    """Slurm jobs are the keeper's. For an app with no device, it gets one and waits for that."""
    try:
        found = ask_keeper(status.origin.keeper, "allocations", None, wait=wait)
    except OSError:
        return []
    by_name = {str(member): member for member in pool.partitions}
    return [(by_name[name], Host.parse(host)) for name, host in found if name in by_name]


def place(name: str, options: Options, listener: Listener | None = None) -> Report:
    """Moves or resumes it. It stays only where it is better off than it could be elsewhere."""
    app = apps.require(name)
    assert app.status
    pool = Terms(*app.status.origin.terms).pool()
    if not pool.members:
        raise UsageError(
            f"{name} has no pool to choose from. Name a host, or start it with --pool."
        )
    suspended = app.status.state == "suspended"
    wait = suspended and not pool.targets
    allocations = _allocations(app.status, pool, wait) if pool.partitions else []
    offers = market_for(app.status, pool, allocations).offers()

    current = next((offer for offer in offers if offer.current and not offer.objection), None)
    others = [offer for offer in offers if not offer.current]
    if current and pool.prefer == "fast":
        others = [offer for offer in others if offer.share >= current.share]
    elif current:
        others = [offer for offer in others if offer.price <= current.price]

    if taken := take_first(app, others, options, listener):
        chosen, report = taken
    elif current:
        host = app.status.place.host
        chosen, report = current, Report(host, host, current.device, path="none")
        report.dry_run = options.dry_run
    else:
        reasons = "".join(f"\n  {offer}: {offer.objection}." for offer in offers)
        raise NothingFits(
            f"nothing in its pool can take {name}:{reasons}\n{apps.whereabouts(name)}"
        )
    report.choices = explain(offers, chosen, pool)
    return report
