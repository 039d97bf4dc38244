"""Whether the addresses that an app keeps in its data would still lead where they did.

An allocation is displaced where the device has it at another address than the app does. The
executor translates a launch's pointers then, and nothing else. See its svm.h.
"""

from collections.abc import Mapping
from typing import NamedTuple

from crane.apps.location import Route
from crane.apps.session import Executor, Session
from crane.base.errors import CraneError, DoesNotFit, printable
from crane.base.units import format_size
from crane.migrator.memory.copy import all_pieces
from crane.migrator.records import Records
from crane.migrator.report import FORCED
from crane.wire.codec import Message, member, unpack_words

_FREED = -38
_UNMATCHED = "and this device chooses its own addresses"
_UNREPEATABLE = "and its device would not give that memory the same address again"


class Counts(NamedTuple):
    chosen: int = 0
    displaced: int = 0
    strays: int = 0
    in_values: int = 0

    @classmethod
    def at(cls, executor: Executor) -> "Counts":
        return cls(*unpack_words(executor.call(Message("count_addresses")).text))


def _allocations(records: Records) -> set[int]:
    return {id for id, each in records.live.items() if each.op == "create_buffer" and each.address}


def has_allocations(records: Records) -> bool:
    return bool(_allocations(records))


def _search(executor: Executor, sizes: Mapping[int, int], whose: str) -> str:
    """What holds such an address, in words, or nothing."""
    searches = member("whose", whose)
    for memory, runs in all_pieces(sizes):
        reply = executor.call(Message("fetch", memory=memory, runs=runs, searches=searches))
        if reply.status not in (0, _FREED):
            raise CraneError(f"its memory cannot be read (error {reply.status}). Try again.")
        if reply.value:
            return f"an allocation of {format_size(sizes[memory])} holds an SVM or USM address"
    return ""


def _buffers(records: Records) -> dict[int, int]:
    sizes = records.allocations().items()
    return {id: size for id, size in sizes if records.live[id].op == "create_buffer"}


def _in_a_value(records: Records) -> str:
    names = (each.name for each in records.live.values() if each.op == "address_in_value")
    name = printable(next(names, b"").decode(errors="replace"))
    return name and f'kernel "{name}" is given an SVM or USM address inside an argument'


def _on_the_host(records: Records) -> str:
    found = records.control.call(Message("search_host"))[0].value
    return "its mapped or shared memory holds an SVM or USM address" if found else ""


def check_spill(executor: Executor, sizes: Mapping[int, int]) -> None:
    counts = Counts.at(executor)
    by_value = "a kernel is given an SVM or USM address inside an argument" * bool(counts.in_values)
    if counts.chosen and (found := by_value or _search(executor, sizes, "both")):
        raise DoesNotFit(f"{found}, {_UNREPEATABLE}.")


def check_suspend(records: Records, source: Executor) -> None:
    if not has_allocations(records) or not Counts.at(source).chosen:
        return
    found = _in_a_value(records) or _search(source, _buffers(records), "both")
    if found := found or _on_the_host(records):
        raise DoesNotFit(f"{found}, {_UNREPEATABLE}. Move it to a CPU driver instead.")


class AddressCheck:
    """For a move, a resume or a recovery. The executors search all that passes, as it does."""

    def __init__(
        self, records: Records, source: Executor | None, destination: Session, force: bool
    ) -> None:
        self._records, self._source, self._destination = records, source, destination
        self._force, self._strays_before = force, 0
        self._searched_for: set[int] = set()
        self.warnings: list[str] = []

    def _object(self, found: str) -> None:
        """Data can look like an address, so the user may know better."""
        if not self._force:
            raise DoesNotFit(
                f"{found}, {_UNMATCHED}. Choose a CPU driver, or use --force if the app stores no "
                "addresses and its data only looks like one."
            )
        self.warnings = [f"{FORCED}{found}, {_UNMATCHED}."]

    def _counts(self) -> tuple[Counts, Counts]:
        source = Counts.at(self._source) if self._source else Counts()
        destination = Counts.at(self._destination)
        if destination.displaced and (found := _in_a_value(self._records)):
            raise DoesNotFit(f"{found}, {_UNMATCHED}. Choose a CPU driver.")
        return source, destination

    def _search_source(self, whose: str) -> None:
        self._searched_for = _allocations(self._records)
        if self._source and (found := _search(self._source, _buffers(self._records), whose)):
            self._object(found)

    def _search_host(self, destination: Counts) -> None:
        if destination.displaced and (found := _on_the_host(self._records)):
            self._object(found)

    def begin(self) -> None:
        """Once the destination has the allocations, and before anything is sent."""
        if not has_allocations(self._records):
            return
        source, destination = self._counts()
        self._strays_before = source.strays
        if destination.displaced or source.displaced:
            self._search_source("both" if destination.displaced else "device")
        self._search_host(destination)

    def lose_source(self) -> None:
        self._source, self._strays_before = None, 0

    def check_sent(self) -> None:
        if not (allocations := _allocations(self._records)):
            return
        # The shim relies on a direct executor having had all of them from the start.
        if self._destination.location.route == Route.DIRECT:
            raise CraneError("it has allocated SVM or USM during the move. Try again.")
        source, destination = self._counts()
        if destination.strays or source.strays > self._strays_before:
            self._object("its memory holds an SVM or USM address")
        # A new allocation's address may have arrived before the destination knew it for one.
        if destination.displaced and allocations - self._searched_for:
            self._search_source("app")
        self._search_host(destination)
