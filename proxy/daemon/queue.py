"""The apps that wait for room on a host, by priority and then by arrival."""

import time
from dataclasses import dataclass, field

LEASE_SECONDS = 3
"""A waiter that has not asked for this long has ended, and loses its place."""
MAX_TICKETS = 4096


@dataclass
class Ticket:
    key: bytes
    name: str
    priority: int
    device: int | None = None
    size: int = 0
    came_at: float = field(default_factory=time.monotonic)
    heard_at: float = field(default_factory=time.monotonic)
    has_turn: bool = False
    """Its program has been started, so nobody may overtake it any more."""

    @property
    def rank(self) -> tuple[bool, int, float]:
        return not self.has_turn, -self.priority, self.came_at


class Queue:
    def __init__(self) -> None:
        self._tickets: dict[tuple[bytes, str], Ticket] = {}

    def tickets(self) -> list[Ticket]:
        oldest = time.monotonic() - LEASE_SECONDS
        self._tickets = {k: each for k, each in self._tickets.items() if each.heard_at > oldest}
        return list(self._tickets.values())

    def find(self, key: bytes, name: str) -> Ticket | None:
        """This renews its lease."""
        if ticket := self._tickets.get((key, name)):
            ticket.heard_at = time.monotonic()
        return ticket

    def add(self, ticket: Ticket) -> Ticket:
        if len(self.tickets()) < MAX_TICKETS:
            self._tickets[ticket.key, ticket.name] = ticket
        return ticket

    def remove(self, key: bytes, name: str) -> None:
        self._tickets.pop((key, name), None)

    def ahead_of(self, ticket: Ticket) -> list[Ticket]:
        return [each for each in self.tickets() if each is not ticket and each.rank < ticket.rank]
