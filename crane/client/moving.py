"""Moving, suspending and resuming an app, with all of its processes."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from crane.apps import registry
from crane.apps.control import State, Status
from crane.apps.location import Claim
from crane.apps.supervisor import supervisor_at
from crane.base.errors import CraneError, UsageError
from crane.base.units import as_duration, as_rate
from crane.migrator import suspend as suspension
from crane.migrator.migration import move
from crane.migrator.options import Options
from crane.migrator.report import Listener, Report
from crane.scheduler import placement
from crane.scheduler.pools.pool import PoolOptions
from crane.scheduler.waiting import Waiter
from crane.wire.address import Target

AUTO = "auto"


def _for_each(
    found: list[registry.App],
    action: Callable[[registry.App, Listener | None], Report],
    progress: Listener | None,
) -> Report:
    """One process after another. One that ends before its turn is no failure of the others."""

    def listener_for(name: str) -> Listener | None:
        return (lambda now: progress(replace(now, app=name))) if progress else None

    total = None
    for app in found:
        try:
            report = action(app, listener_for(app.name))
        except CraneError as error:
            if registry.look_up(app.name) or (not total and app is found[-1]):
                if total:
                    # Its last line speaks of that one process as if it were the app.
                    cause = str(error).rsplit("\nThe app ", 1)[0]
                    error.args = (f"{cause}\n{registry.whereabouts(*(a.name for a in found))}",)
                raise
            continue
        if total:
            total.include(report)
        total = total or report
    assert total
    return total


def _in_state(wanted: str | int, suspended: bool, file: object) -> list[registry.App]:
    """After a failure halfway through an app's processes, a second try takes only the rest."""
    found = registry.find_apps(str(wanted))
    due = [a for a in found if bool(a.status and not a.status.has_device) == suspended] or found
    if file and len(due) > 1:
        raise UsageError(
            f"{wanted} has several processes, and each needs a file of its own. "
            f"Leave out --file, or name them one at a time: {', '.join(str(a.pid) for a in due)}."
        )
    return due


def _target(to: str, device: str, file: object = None) -> Target | None:
    if to.strip().lower() != AUTO:
        return Target.parse(to, device)
    if device or file:
        raise UsageError(
            f"--to auto chooses by itself. Leave out --{'device' if device else 'file'}."
        )
    return None


def migrate(
    app: str | int,
    to: str,
    *,
    device: str = "",
    max_pause: float | str | None = None,
    bandwidth: float | str | None = None,
    stop_and_copy: bool = False,
    dry_run: bool = False,
    force: bool = False,
    progress: Listener | None = None,
) -> Report:
    """Moves a running app to a host, to "local", or with "auto" to the best of its pool.

    `max_pause` is in seconds and `bandwidth` in bytes a second, or text such as "50ms". `force`
    allows a device of a narrower lock-step width. If this raises, even from `progress`, the app
    runs on where it was.
    """
    target = _target(to, device)
    options = Options(
        None if max_pause is None else as_duration(max_pause),
        None if bandwidth is None else as_rate(bandwidth),
        stop_and_copy,
        dry_run,
        force,
    )
    found = registry.find_apps(str(app))
    name, *others = (each.name for each in found)
    options = replace(options, companions=others)
    # Each call gets a copy, which the caller may keep.
    listener: Listener | None = (lambda now: progress(replace(now))) if progress else None
    if target:
        return move(name, target, options, listener)
    for one in found:
        if one.status and one.status.state == State.SUSPENDED:
            raise CraneError(
                f"{one.name} is suspended. `crane resume` brings it back, on any host."
            )
    return placement.place_app(name, options, listener)


def suspend(
    app: str | int, *, file: str | os.PathLike[str] | None = None, progress: Listener | None = None
) -> Report:
    """Writes the app's device memory to a file, and gives the device back. Its calls then wait."""
    path = Path(file) if file else None
    found = _in_state(app, False, file)
    return _for_each(found, lambda one, hear: suspension.suspend(one.name, path, hear), progress)


def _recover(
    status: Status, target: Target | None, device: str, allows_divergence: bool, force: bool
) -> Report:
    """Only its supervisor has the restore point."""
    name, to = status.config.name, str(target or "")
    try:
        fields = supervisor_at(status.config.supervisor, None).recover(
            name=name, to=to, device=device, allows_divergence=allows_divergence, force=force
        )
    except OSError as error:
        raise CraneError(f"cannot recover {name}: its `crane run` has ended.") from error
    return Report(**fields)


def _resume_in_turn(
    status: Status,
    targets: Sequence[Target],
    file: Path | None,
    force: bool,
    listener: Listener | None,
) -> Report:
    name, size, now = status.config.name, status.device_bytes, status

    def is_suspended() -> bool:
        """Its supervisor may resume it first."""
        nonlocal now
        if not (app := registry.look_up(name)):
            raise CraneError(f"{name} has ended.")
        now = app.status or now
        return now.state == State.SUSPENDED

    with closing(Waiter(status.config, size)) as waiter:
        if target := waiter.await_turn(targets, is_suspended):
            return suspension.resume(name, target, "", file, listener, Claim(size, True), force)
    return Report(status.location.address, now.location.host, now.device, path="none")


def resume(
    app: str | int,
    to: str | None = None,
    *,
    device: str = "",
    file: str | os.PathLike[str] | None = None,
    force: bool = False,
    allow_divergence: bool = False,
    wait: bool = False,
    progress: Listener | None = None,
) -> Report:
    """Continues an app that is suspended or waits for a recovery, by default where it was.

    With `wait`, it queues for a device that has room. If this raises, it stays as it is.
    """
    target, path = _target(to, device, file) if to else None, Path(file) if file else None

    def go(one: registry.App, listener: Listener | None) -> Report:
        if one.status and one.status.is_recovering:
            return _recover(one.status, target, device, allow_divergence, force)
        if wait and one.status and one.status.state == State.SUSPENDED:
            pool = PoolOptions(*one.status.config.pool_options).pool()
            if target or not pool.partitions:  # Slurm has a queue of its own.
                own = one.status.location.target
                usual = [own._replace(selector=device or own.selector)]
                targets = [target] if target else pool.targets if to else usual
                return _resume_in_turn(one.status, targets or usual, path, force, listener)
        status = None if target or device or file else one.status
        # A Slurm job was given back at the suspend, so there is nothing to return to.
        if (
            status
            and status.state == State.SUSPENDED
            and (to or PoolOptions(*status.config.pool_options).pool().partitions)
        ):
            return placement.place_app(one.name, Options(force=force), listener)
        return suspension.resume(one.name, target, device, path, listener, force=force)

    return _for_each(_in_state(app, True, file), go, progress)
