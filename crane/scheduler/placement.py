"""Puts an app on the best device of its pool that will take it."""

import fcntl
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from crane.apps import registry
from crane.apps.control import AppGone, AppStopped, Refusal, State, Status
from crane.apps.location import Claim
from crane.apps.supervisor import supervisor_at
from crane.base import paths
from crane.base.errors import CraneError, DoesNotFit, UsageError
from crane.migrator import suspend
from crane.migrator.context import Cancelled
from crane.migrator.migration import move
from crane.migrator.options import Options
from crane.migrator.report import Choice, Listener, Report
from crane.scheduler.candidates import Candidate, Inventory
from crane.scheduler.pools import local_devices
from crane.scheduler.pools.pool import Allocation, Pool, PoolOptions
from crane.scheduler.ranking import is_no_worse, ranked, reason
from crane.wire.address import LOCAL, Host, Target

if TYPE_CHECKING:
    from crane.migrator.protection.protection import Protection


class NothingFits(DoesNotFit):
    pass


def candidates_for(
    status: Status,
    pool: Pool,
    allocations: Sequence[Allocation] = (),
    patience: float | None = None,
) -> list[Candidate]:
    """Best first. An app with limited `patience` has no time to measure a device."""
    here = status.location if status.has_device else None
    inventory = Inventory(pool, status.config, status.device_bytes, here, allocations)
    inventory.used_devices = status.used_devices
    if patience:
        inventory.patience, inventory.measures = min(inventory.patience, patience), False
    return ranked(pool, inventory.candidates())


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
        rows = local_devices.rows(status.config.libraries, status.config.settings, fresh=True)
        row = rows[int(target.selector.partition("+")[0])]
        if status.device_bytes > row["free_bytes"]:
            raise CraneError("another app has just taken the memory")
        yield
    finally:
        os.close(lock)


def _move_to_standby(
    name: str, target: Target, options: Options, listener: Listener | None, protection: "Protection"
) -> Report:
    patience = (options.ready_by or 0) - time.monotonic()
    with protection.lent_standby(max(patience / 2, 0)) as standby:
        return move(name, target, replace(options, standby=standby), listener)


def _go(
    app: registry.App,
    candidate: Candidate,
    options: Options,
    listener: Listener | None,
    protection: "Protection | None",
) -> Report:
    target = candidate.target
    assert app.status and target
    claims = target.host == LOCAL and not candidate.is_standby
    with _local_claim(target, app.status, options.ready_by) if claims else nullcontext():
        if app.status.is_recovering and protection:
            return protection.recover(target, options, listener)
        if candidate.is_standby and protection:
            return _move_to_standby(app.name, target, options, listener, protection)
        if app.status.state == State.SUSPENDED:
            return suspend.resume(
                app.name, target, listener=listener, claim=options.claim, force=options.force
            )
        return move(app.name, target, options, listener)


def take_first(
    app: registry.App,
    candidates: Sequence[Candidate],
    options: Options,
    listener: Listener | None = None,
    as_seen: bool = False,
    protection: "Protection | None" = None,
) -> tuple[Candidate, Report] | None:
    """Tries them in turn, and gives each that fails its rejection.

    With `as_seen`, a device that has gained an app since the survey is not wanted.
    """
    assert app.status
    for candidate in candidates:
        if candidate.rejection:
            continue
        claim = Claim(app.status.device_bytes, True, candidate.apps if as_seen else None)
        try:
            return candidate, _go(
                app, candidate, replace(options, claim=claim), listener, protection
            )
        except (AppGone, AppStopped, Cancelled):
            raise
        except CraneError as error:
            if isinstance(error, Refusal) and error.reason in ("moving", "lost", "recovering"):
                raise
            candidate.rejection = (error.cause or str(error)).rstrip(".")
            candidate.unfit = isinstance(error, DoesNotFit)
        if options.ready_by and time.monotonic() > options.ready_by:
            break
    return None


def explain(candidates: Sequence[Candidate], chosen: Candidate | None, pool: Pool) -> list[Choice]:
    return [
        Choice(
            str(candidate.target.host if candidate.target else candidate.member),
            candidate.device or None,
            candidate.member.price,
            candidate.speed and round(candidate.speed, 1),
            candidate.free_bytes,
            candidate is chosen,
            reason(pool, candidate, chosen),
        )
        for candidate in candidates
    ]


def _allocations(status: Status, pool: Pool, wait: bool) -> list[Allocation]:
    """Slurm jobs are the supervisor's. For an app with no device, it waits for one."""
    try:
        found = supervisor_at(status.config.supervisor, None).allocations(wait=wait)
    except OSError:
        return []
    by_name = {str(member): member for member in pool.partitions}
    return [(by_name[name], Host.parse(host)) for name, host in found if name in by_name]


def place_app(name: str, options: Options, listener: Listener | None = None) -> Report:
    """Moves or resumes it. It stays only where it is better off than it could be elsewhere."""
    app = registry.require(name)
    assert app.status
    pool = PoolOptions(*app.status.config.pool_options).pool()
    if not pool.members:
        raise UsageError(
            f"{name} has no pool to choose from. Name a host, or start it with --pool."
        )
    suspended = app.status.state == State.SUSPENDED
    wait = suspended and not pool.targets
    allocations = _allocations(app.status, pool, wait) if pool.partitions else []
    candidates = candidates_for(app.status, pool, allocations)

    current = next(
        (candidate for candidate in candidates if candidate.current and not candidate.rejection),
        None,
    )
    others = [c for c in candidates if not c.current and is_no_worse(pool, c, current)]

    if taken := take_first(app, others, options, listener):
        chosen, report = taken
    elif current:
        host = app.status.location.host
        chosen, report = current, Report(host, host, current.device, path="none")
        report.dry_run = options.dry_run
    else:
        reasons = "".join(f"\n  {candidate}: {candidate.rejection}." for candidate in candidates)
        raise NothingFits(
            f"nothing in its pool can take {name}:{reasons}\n{registry.whereabouts(name)}"
        )
    report.choices = explain(candidates, chosen, pool)
    return report
