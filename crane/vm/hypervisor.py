"""What moving a VM asks of QEMU, or of libvirt in front of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

from crane.base.errors import CraneError

POLL_SECONDS = 0.2
ANSWER_SECONDS = 30
UNPLUG_SECONDS = 60


class Location(Enum):
    SOURCE = "at the source"
    UNDERWAY = "being migrated"
    DESTINATION = "at the destination"


class Limits(NamedTuple):
    max_pause: float | None = None
    bandwidth: float | None = None


class Transfer(NamedTuple):
    """The copy of the VM's memory, so far or in the end."""

    size: int
    left: int
    sent: int
    rate: float
    pause_ms: float | None


Watcher = Callable[[Transfer], None]


class UnplugPending(CraneError):
    """An unplug cannot be taken back, so the device may yet vanish under whoever uses it."""

    def __init__(self, device: str) -> None:
        super().__init__(
            f"the guest has not let go of {device} after {UNPLUG_SECONDS} s. End whatever else "
            "uses it there, and check that its kernel supports PCI hot-plug."
        )


class Hypervisor(ABC):
    """Devices and the agent are those of the host where the VM was last located.

    A device is described in the hypervisor's own terms, fully enough to plug it in.
    """

    source: str
    destination: str

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def validate(self, device: str) -> None:
        """Raises UsageError if that describes no device. Nothing is contacted."""

    @abstractmethod
    def locate(self) -> Location:
        """Raises CraneError unless the VM runs in exactly one place."""

    @abstractmethod
    def prepare(self, unplug: list[str], plug: list[str]) -> None:
        """Finds out early whatever would keep the destination from taking the VM."""

    @abstractmethod
    def has(self, device: str) -> bool: ...

    @abstractmethod
    def unplug(self, device: str) -> None:
        """Returns once the guest has let go of it."""

    def _request_unplug(self, device: str, request: Callable[[], object]) -> bool:
        """An earlier try may have asked already. False if the device has just gone."""
        try:
            request()
        except CraneError as error:
            if not self.has(device):
                return False
            # QEMU has no error class for this, so the text is all there is to go by.
            if "already in the process of unplug" not in str(error):
                raise
        return True

    @abstractmethod
    def plug(self, device: str) -> None: ...

    @abstractmethod
    def migrate(self, limits: Limits, watch: Watcher) -> Transfer:
        """Any exception, KeyboardInterrupt included, cancels it, unless it is too late."""

    @abstractmethod
    def ask_agent(self, command: str, arguments: dict[str, Any]) -> Any: ...
