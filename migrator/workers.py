"""Getting a worker for an app, and letting go of a place that it has left."""

import os
from contextlib import suppress
from typing import Any

from crane.errors import CraneError
from crane.migrator import detour
from crane.wire import paths, unix
from crane.wire.address import LOCAL, Target
from crane.wire.codec import Message, pack, unpack
from crane.wire.place import Claim, Origin, Place

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crane.proxy.spawn import Worker


def grant_locally(worker: "Worker", transport: str, selector: str) -> Place:
    if transport != "zmq":
        worker.grant()
        return Place("local", "shm", worker.path, worker.name, selector=selector)

    import socket

    from crane.wire.keys import KeyPair, own_key

    pair, endpoint = KeyPair.generate(), f"ipc://@crane-{worker.name}"
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(f"\0crane-{worker.name}")
    listener.listen()
    worker.grant(listener, endpoint=endpoint, secret_key=pair.secret, client_key=own_key().public)
    return Place("local", "zmq", endpoint, worker.name, pair.public, selector)


def direct_place(selector: str) -> Place:
    """The shim makes this executor when it connects."""
    name = os.urandom(8).hex()
    return Place("local", "direct", f"{paths.runtime('workers')}/{name}", name, selector=selector)


def ask_keeper(path: str, op: str, /, timeout: float | None = 10, **arguments: Any) -> Any:
    """Raises OSError if there is no keeper to answer."""
    with unix.connect(path, timeout) as keeper:
        keeper.sendall(Message("ask", request=pack([op, arguments])).encode())
        reply = Message.decode(unix.receive_packet(keeper, 1 << 20))
    if reply.status:
        raise CraneError(f"{reply.text.decode(errors='replace')}.")
    return unpack(reply.text)


def acquire(
    target: Target,
    origin: Origin,
    pid: int,
    claim: Claim | None = None,
    patience: float | None = None,
) -> Place:
    if target.host != LOCAL:
        from crane.wire.host import request_worker

        return request_worker(target, origin.transport, origin.name, pid, claim, patience)
    detour.require_open()
    if origin.direct:
        return direct_place(target.selector)
    wanted: dict[str, Any] = {"selector": target.selector}
    if origin.settings:  # A keeper of the first release records none, and takes none.
        wanted["settings"] = origin.settings
    with suppress(OSError):
        return Place.decode(ask_keeper(origin.keeper, "worker", 10, **wanted))
    from crane.proxy.settings import Settings
    from crane.proxy.spawn import Worker

    settings = Settings.decode(origin.settings) if origin.settings else None
    # It outlives this process, and must not hold its stderr open.
    worker = Worker(origin.libraries, quiet=True, settings=settings)
    return grant_locally(worker, origin.transport, target.selector)


def vacate(place: Place, timeout: float) -> bool:
    """Ends the worker there, or removes the snapshot. False if it is worth trying again."""
    if place.route == "none" and not place.kept:
        from pathlib import Path

        from crane.migrator.snapshot import SnapshotReader

        with suppress(CraneError, OSError), SnapshotReader(Path(place.address)) as snapshot:
            if snapshot.manifest.token.hex() == place.worker:
                os.unlink(place.address)
    elif place.route == "zmq":
        from crane.wire.session import Session, WorkerGone

        try:
            with Session(place, timeout) as session:
                session.post(Message("ask", request=pack(["quit", {}])))
                session.collect(timeout)
        except CraneError as error:
            return isinstance(error, WorkerGone)
    # On the other routes, the executor sees for itself that the app has gone.
    return True
