"""What the host and the guest say to each other: one request and one reply for each command run.

{"version", "session", "serial", "op", "arguments"}
{"version", "result"}  or  {"version", "error", "status"}
"""

from enum import StrEnum
from typing import Any, NamedTuple, Protocol

from crane.base.errors import CraneError, DoesNotFit, printable

VERSION = 1

GUEST_ARGUMENTS = ["vm-migrate", "--in-guest"]


class Where(StrEnum):
    GUEST = "guest"
    PROXY = "proxy"
    ELSEWHERE = "elsewhere"
    PARKED = "parked"
    """Suspended for this move, and not by its user."""
    SUSPENDED = "suspended"
    STOPPED = "stopped"


class GuestApp(NamedTuple):
    name: str
    user: str
    folder: str
    """The run-time folder in which its name is unique."""
    where: str
    host: str
    direct: bool
    unreachable: bool = False

    def __str__(self) -> str:
        return printable(f"{self.name} ({self.user})")

    @property
    def whereabouts(self) -> str:
        phrases: dict[str, str] = {
            Where.GUEST: "runs in the guest",
            Where.PARKED: "is suspended until the move goes on",
            Where.SUSPENDED: "was suspended by its user",
            Where.STOPPED: "does not answer",
        }
        remote = "cannot reach its worker on" if self.unreachable else "runs on"
        return f"{self} {phrases.get(self.where, f'{remote} {printable(self.host)}')}"


class GuestInterface(Protocol):
    def survey(self, *, proxy: str, reaching: list[str], patience: float) -> dict[str, Any]: ...

    def divert(self, *, proxy: str, to: str | None) -> dict[str, Any]: ...

    def reopen(self, *, proxy: str, device: str) -> dict[str, Any]: ...

    def move(
        self, *, folder: str, name: str, limits: list[float | None], to: str = "", device: str = ""
    ) -> dict[str, Any] | None: ...


def failure(error: CraneError) -> dict[str, Any]:
    return {"error": str(error), "status": error.exit_status}


def result_of(reply: dict[str, Any]) -> Any:
    if "error" in reply:
        kind = DoesNotFit if reply["status"] == DoesNotFit.exit_status else CraneError
        raise kind("\n".join(map(printable, reply["error"].split("\n"))))
    return reply["result"]
