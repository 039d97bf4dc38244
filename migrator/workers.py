"""Getting a worker for an app, and letting go of a place that it has left."""

import os
from contextlib import suppress
from typing import Any

from crane.apps import cordon
from crane.apps.location import About, Claim, LaunchConfig, Location, Route
from crane.base import paths
from crane.base.errors import CraneError
from crane.wire.address import LOCAL, Target
from crane.wire.codec import Message, pack

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crane.proxy.spawn import Worker


def grant_locally(worker: "Worker", transport: str, selector: str, priority: int = 0) -> Location:
    if transport == Route.SHM:
        worker.grant(priority=priority)
        return Location("local", Route.SHM, worker.path, worker.name, selector=selector)

    import socket

    from crane.wire.keys import WorkerKeys, own_key

    keys = WorkerKeys.generate(own_key().public, transport == Route.TLS)
    endpoint = f"ipc://@crane-{worker.name}"
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(f"\0crane-{worker.name}")
    listener.listen()
    worker.grant(
        listener,
        endpoint=endpoint,
        secret_key=keys.secret,
        client_key=keys.admitted,
        priority=priority,
    )
    return Location(
        "local", Route(transport), endpoint, worker.name, keys.server, selector, app_key=keys.app
    )


def direct_location(selector: str) -> Location:
    """The shim makes this executor when it connects."""
    name = os.urandom(8).hex()
    return Location(
        "local", Route.DIRECT, f"{paths.runtime('workers')}/{name}", name, selector=selector
    )


def acquire(
    target: Target,
    config: LaunchConfig,
    pid: int,
    claim: Claim | None = None,
    patience: float | None = None,
    arrival: About | None = None,
) -> Location:
    if target.host != LOCAL:
        from crane.apps.daemon import request_worker

        return request_worker(target, config, pid, claim, patience, arrival or About())
    cordon.require_open()
    if config.direct:
        return direct_location(target.selector)
    from crane.apps.supervisor import supervisor_at

    wanted: dict[str, Any] = {"selector": target.selector}
    if config.settings:  # A supervisor of the first release records none, and takes none.
        wanted["settings"] = config.settings
    if config.priority:
        wanted["priority"] = config.priority
    # With no supervisor, or one that cannot start a process, this one does.
    with suppress(OSError, CraneError):
        return Location.decode(supervisor_at(config.supervisor).worker(**wanted))
    cordon.require_open()
    from crane.proxy.settings import Settings
    from crane.proxy.spawn import Worker

    settings = Settings.decode(config.settings) if config.settings else None
    # It outlives this process, and must not hold its stderr open.
    worker = Worker(config.libraries, quiet=True, settings=settings)
    return grant_locally(worker, config.transport, target.selector, config.priority)


def _host_says_ended(location: Location) -> bool:
    """Behind a tunnel, a worker that has ended looks like one that cannot be reached."""
    from crane.apps.daemon import worker_has_ended

    with suppress(CraneError):
        return worker_has_ended(location)
    return False


def vacate(location: Location, timeout: float) -> bool:
    """Ends the worker there, or removes the snapshot. False if it is worth trying again."""
    if location.route == Route.NONE and not location.kept:
        from pathlib import Path

        from crane.migrator.snapshot import SnapshotReader

        with suppress(CraneError, OSError), SnapshotReader(Path(location.address)) as snapshot:
            if snapshot.manifest.token.hex() == location.worker:
                os.unlink(location.address)
    elif location.route.is_bridged:
        from crane.apps.session import Session, WorkerGone

        try:
            with Session(location, timeout) as session:
                session.post(Message("ask", request=pack(["quit", {}])))
                session.collect(timeout)
        except CraneError as error:
            return isinstance(error, WorkerGone) or _host_says_ended(location)
    # On the other routes, the executor sees for itself that the app has gone.
    return True
