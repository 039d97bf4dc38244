"""What a daemon, a supervisor and a worker can be asked. See crane/wire/rpc.py."""

from typing import Any, Protocol

from crane.apps.location import Claim

Row = dict[str, Any]


class DaemonInterface(Protocol):
    def devices(self) -> list[Row]: ...

    def apps(self) -> list[Row]: ...

    def worker(
        self,
        *,
        name: str,
        pid: int,
        selector: str = "",
        claim: Claim | None = None,
        tls: bool = False,
        about: Row | None = None,
    ) -> Row:
        """Grants one. With no claim, it is only for a look."""

    def has_worker(self, *, worker: str) -> bool: ...

    def wait(self, *, ticket: str, priority: int, selector: str, size: int) -> str:
        """Takes a place in the queue, or keeps it. Returns what is in the way, if anything."""

    def keep_turn(self, *, ticket: str) -> bool:
        """False once a worker has been granted for it."""

    def stop_waiting(self, *, ticket: str) -> None: ...

    def drain(self, *, seconds: float, offers: list[str], device: str = "") -> None: ...

    def undo_drain(self, *, device: str = "") -> None: ...

    def evict(self, *, app: str, seconds: float, offers: list[str], kill: bool) -> list[str]:
        """Returns the workers of its processes."""

    def drain_report(self, *, device: str = "", workers: list[str] | None = None) -> Row: ...

    def fate(
        self, *, worker: str, fate: str, to: str = "", detail: str = "", pause_ms: float = 0
    ) -> None:
        """What has become of an app that was told to leave."""


class SupervisorInterface(Protocol):
    def worker(self, *, selector: str, settings: bytes = b"", priority: int = 0) -> bytes:
        """The encoded location of a new local worker."""

    def settle(self) -> None:
        """The local devices are cordoned. Returns once every process that has one is listed."""

    def drain(
        self, *, seconds: float | None, offers: list[str], staying: dict[str, int]
    ) -> dict[str, str]:
        """Gives notice to the processes on local devices. Returns why each has yet to leave."""

    def allocations(self, *, wait: bool) -> list[tuple[str, str]]:
        """Its Slurm jobs: the partition and the address of each."""

    def recover(
        self, *, name: str, to: str, device: str, allows_divergence: bool, force: bool
    ) -> Row:
        """For a process that is waiting. Returns the fields of the report."""

    def checkpoint(self, *, folder: str, criu: str, leave_running: bool) -> Row: ...


class StreamInterface(Protocol):
    """One end of the stream that carries memory from worker to worker."""

    def invite(self, *, local: bool) -> Row:
        """Returns the invitation that the other end needs."""

    def join(self, *, address: str, invitation: Row) -> None: ...

    def push(
        self, *, pieces: list[tuple[int, list[int]]], compress: bool, frozen: bool = False
    ) -> Row: ...

    def receive(self) -> None: ...

    def close(self) -> None: ...


class WorkerInterface(StreamInterface, Protocol):
    def warm(
        self,
        *,
        launches: list[tuple[bytes, bytes]] = ...,
        scanner: int | None = None,
        seconds: float = ...,
    ) -> None: ...

    def preflight(
        self, *, device: int, packets: bytes, anywhere: bool, seconds: float
    ) -> list[Any] | None: ...

    def begin_move(self) -> None:
        """While this visit lasts, the app yields to nobody, and its memory is on the device."""

    def spare_memory(self) -> int:
        """The bytes of its host's memory that the worker could take."""

    def quit(self) -> None: ...
