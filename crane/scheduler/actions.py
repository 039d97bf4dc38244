"""What the policy can tell the controller to do, and the events that come back."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from crane.apps.control import Status
from crane.apps.location import Location, Notice
from crane.migrator.options import Options
from crane.migrator.report import Progress, Report
from crane.scheduler.candidates import Candidate
from crane.scheduler.pools.pool import Member, Pool

# Tasks take time. Each runs in the background, and ends in an event that names it.


@dataclass(frozen=True)
class Look:
    """Asks the app for its status."""

    wants_members: bool = False
    drained: Location | None = None
    """The host to ask whether other apps are still leaving it."""


@dataclass(frozen=True)
class Survey:
    """Asks the pool's hosts, or with no pool these, what they have free."""

    members: Sequence[Member] = ()
    patience: float | None = None
    standby: str = ""
    """A host that is asked too, in either case."""


@dataclass(frozen=True)
class Allocate:
    """Asks Slurm for those that are partitions, and gives up the jobs that are of no use."""

    members: Sequence[Member] = ()
    candidates: Sequence[Candidate] = ()
    patience: float | None = None


@dataclass(frozen=True)
class Move:
    """Moves, resumes or recovers the app on the first of these that takes it."""

    candidates: Sequence[Candidate]
    options: Options
    is_optional: bool = False


@dataclass(frozen=True)
class Suspend:
    reason: str
    resume_targets: Sequence[Member]
    probe_macros: bool


@dataclass(frozen=True)
class Wait:
    """Lets it be known that none of these can recover the app."""

    candidates: Sequence[Candidate]


Task = Look | Survey | Allocate | Move | Suspend | Wait

# These are done at once.


@dataclass(frozen=True)
class Settle:
    """Takes note of a new location, and tells the host that was left."""

    status: Status


@dataclass(frozen=True)
class Cancel:
    """Calls off the controller's own move or suspend."""

    reason: str
    is_out_of_time: bool = False


@dataclass(frozen=True)
class Abandon:
    """Stops waiting for a cancelled move. It has let go of the app, and waits for some host."""


@dataclass(frozen=True)
class Rest:
    """Nothing more until the next look."""

    activity: str = ""
    look_in: float | None = None
    """Sooner than usual."""
    preempt: str = ""
    """The reason to give another command's move, which must be called off."""
    is_tempted: bool | None = None
    stays: bool = False
    """Its host has asked it to make room, and it cannot."""


@dataclass(frozen=True)
class Stop:
    pass


Action = Task | Settle | Cancel | Abandon | Rest | Stop

# Events from outside.


@dataclass(frozen=True)
class Noticed:
    notice: Notice
    location: Location


@dataclass(frozen=True)
class Relocated:
    """The app has reported a move, by whomever."""


@dataclass(frozen=True)
class Lost:
    """The app repeats this until it has been recovered."""

    worker: str


@dataclass(frozen=True)
class PoolChanged:
    pool: Pool


@dataclass(frozen=True)
class Dismissed:
    """The app goes on without this controller."""


@dataclass(frozen=True)
class Ended:
    """The app has."""


# Events from tasks.


@dataclass(frozen=True)
class Looked:
    status: Status
    members_here: Sequence[Member] = ()
    others_are_leaving: bool = False
    standby: Candidate | None = None


@dataclass(frozen=True)
class Surveyed:
    candidates: Sequence[Candidate]


@dataclass(frozen=True)
class Allocated:
    may_come: bool


@dataclass(frozen=True)
class Tried:
    """The end of a Move or a Suspend. With no report, every candidate has refused."""

    report: Report | None
    rejected: Sequence[Candidate] = ()


@dataclass(frozen=True)
class Waited:
    pass


class Fault(Enum):
    CANCELLED = auto()
    NO_ANSWER = auto()
    """The app is stopped, or has ended."""
    ERROR = auto()


@dataclass(frozen=True)
class Failed:
    fault: Fault
    cause: str = ""


Outcome = Progress | Looked | Surveyed | Allocated | Tried | Waited | Failed


@dataclass(frozen=True)
class From:
    task: Task
    outcome: Outcome


Event = Noticed | Relocated | Lost | PoolChanged | Dismissed | Ended | From
