"""Finding out whether a worker that has gone silent has ended. The shim waits until it is told."""

import time

from crane.apps.control import Control
from crane.apps.daemon import is_closed, worker_has_ended
from crane.apps.location import Location
from crane.base.errors import CraneError, Unreachable
from crane.base.log import debug
from crane.wire.codec import Message

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crane.slurm.cluster import Cluster

SLURM_SECONDS = 5
"""Between two questions to its controller, which all of a cluster's users share."""


def _has_ended(location: Location, name: str, cluster: "Cluster | None") -> bool:
    try:
        return worker_has_ended(location, name)
    except Unreachable:
        if not cluster or not is_closed(location):
            raise
    # The daemon of a Slurm job goes with its workers, and never comes back to say so.
    time.sleep(SLURM_SECONDS)
    return cluster.has_ended(location.host) and is_closed(location)


def investigate(silence: Message, name: str, cluster: "Cluster | None" = None) -> None:
    """The shim repeats its report for as long as the worker is silent, so one try is enough."""
    try:
        if _has_ended(Location.decode(silence.location_note), name, cluster):
            with Control(silence.control.decode(errors="surrogateescape")) as control:
                control.call(Message("worker_ended", location_note=silence.location_note))
    except CraneError as error:
        debug(f"no word on the worker of {name}: {error}")
