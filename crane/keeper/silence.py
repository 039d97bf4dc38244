"""Finding out whether a worker that has gone silent has ended. The shim waits until it is told."""

from crane.errors import CraneError
from crane.log import debug
from crane.migrator.control import Control
from crane.wire.codec import Message
from crane.wire.host import worker_has_ended
from crane.wire.place import Place


def investigate(silence: Message, name: str) -> None:
    """The shim repeats its report for as long as the worker is silent, so one try is enough."""
    place = Place.decode(silence.place_note)
    try:
        if worker_has_ended(place, name):
            with Control(silence.control.decode(errors="surrogateescape")) as control:
                control.call(Message("worker_ended", place_note=silence.place_note))
    except CraneError as error:
        debug(f"no word on the worker of {name}: {error}")
