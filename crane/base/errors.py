"""What Crane raises. Every message names the cause and the remedy, and is meant for the user."""


class CraneError(Exception):
    """Something could not be done. Any app involved runs on where it was."""

    exit_status = 1
    cause = ""
    """For a move that failed, the message without what was tried and where that leaves the app."""


class UsageError(CraneError):
    """A request that could never be right, such as a malformed address."""

    exit_status = 2


class DoesNotFit(CraneError):
    """A move was refused, because the destination cannot take what the app uses."""

    exit_status = 3


class Unreachable(CraneError):
    """A host, a worker or an app did not answer, or went away."""


def printable(text: str) -> str:
    """Text from elsewhere, with whatever could steer a terminal written as an escape."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
