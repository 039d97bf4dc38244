"""An app's control socket. The shim undoes all that was asked for when this end hangs up."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from typing import Any, NamedTuple

from crane.api import messages
from crane.apps.location import LaunchConfig, Location
from crane.base.errors import CraneError, Unreachable, printable
from crane.wire.codec import Message, check_version, decode_all, member_name, unpack_words
from crane.wire.transport import unix

ANSWER_SECONDS = 30


class AppGone(Unreachable):
    """The app has ended, or has stopped listening to this migrator."""


class AppStopped(Unreachable):
    """The app is there, and does not answer."""


class Refusal(CraneError):
    def __init__(self, reason: str, text: str) -> None:
        super().__init__(text)
        self.reason = reason


class State(StrEnum):
    RUNNING = "running"
    MOVING = "moving"
    PAUSED = "paused"
    SUSPENDED = "suspended"
    LOST = "lost"
    UNREACHABLE = "unreachable"
    RECOVERING = "recovering"
    WAITING = "waiting"
    """It is recovering, and no device can take it for now."""


class Journal(NamedTuple):
    """Of an app that is protected."""

    restore_point: int
    age: float
    size: int
    load: int
    """The percentage of its limit."""


class Status(NamedTuple):
    pid: int
    state: State
    device: str
    device_bytes: int
    config: LaunchConfig
    location: Location
    journal: Journal | None = None
    can_follow: bool = False
    """A shim of the first release keeps no journal, and does not time its stalls."""
    used_devices: int = 0
    """A bit for each of the app's devices that has had a queue."""

    @property
    def is_recovering(self) -> bool:
        return self.state in (State.RECOVERING, State.WAITING)

    @property
    def has_device(self) -> bool:
        return self.state != State.SUSPENDED and not self.is_recovering

    @property
    def is_on_local_device(self) -> bool:
        return self.has_device and self.location.host == "local"


_REASONS = {
    "moving": "it is already being moved. Wait until that is over.",
    "building": "it is building a program.",
    "deadline": "its kernels did not finish in time.",
    "expired": "the pause ran out before the move was complete. Try again.",
    "lost": "its worker has ended, and its OpenCL state is lost.",
    "recovering": "its worker has ended.",
    "died": "the worker ended, or fell silent, while it replayed the app's work.",
}


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except TimeoutError as error:
        raise AppStopped("it does not answer. If it is stopped, continue it.") from error
    except OSError as error:
        raise AppGone("the connection to it was lost.") from error


def _packets(answers: dict[int, bytes]) -> bytes:
    return b"".join(Message("answer", key=k, value=v).encode() for k, v in answers.items())


class Control:
    def __init__(self, path: str, timeout: float = ANSWER_SECONDS) -> None:
        try:
            self._socket = unix.connect(path, timeout)
        except (FileNotFoundError, ConnectionError) as error:
            raise AppGone("it has ended.") from error
        except OSError as error:
            raise AppStopped("it does not answer. If it is stopped, continue it.") from error
        self._reader = self._socket.makefile("rb")
        self._sending = threading.Lock()
        self._timeout = timeout
        self._moves = self._has_begun_commit = False
        self._paused_until = 0.0
        self.pid = unix.peer_pid(self._socket)

    def __enter__(self) -> "Control":
        return self

    def __exit__(self, *_: object) -> None:
        if self._moves:
            # The shim hangs up once it has let go, and only then can the next move begin.
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)
                self._socket.settimeout(3)
                while self._socket.recv(1 << 16):
                    pass
        self._reader.close()
        self._socket.close()

    def _receive(self) -> Message:
        size = int.from_bytes(self._reader.read(4), "little")
        body = self._reader.read(size)
        if not size or len(body) < size:
            raise ConnectionResetError
        return Message.decode(body)

    def call(self, request: Message) -> tuple[Message, list[Message]]:
        self.post(request)
        return self.collect()

    def post(self, request: Message) -> None:
        with _translated(), self._sending:
            self._socket.sendall(request.encode(tag=1))

    def collect(self) -> tuple[Message, list[Message]]:
        """The reply, and the messages that came before it."""
        before = []
        with _translated():
            while (message := self._receive()).op != "reply":
                before.append(message)
        reason = member_name("refusal", message.status)
        if reason == "version":
            check_version(message.value, "the app")
        if reason != "none":
            text = printable(message.text.decode(errors="replace"))
            raise Refusal(reason, _REASONS.get(reason, f"{text}."))
        return message, before

    def _call_slowly(self, request: Message, timeout: float | None) -> Message:
        self._socket.settimeout(timeout)
        try:
            return self.call(request)[0]
        finally:
            self._socket.settimeout(self._timeout)

    def renew(self) -> None:
        """From any thread."""
        with self._sending, suppress(OSError):
            self._socket.sendall(Message("renew").encode())

    def let_go(self) -> None:
        """From any thread. A commit is left to finish, or an app's processes could be split."""
        with self._sending, suppress(OSError):
            if not self._has_begun_commit:
                self._socket.shutdown(socket.SHUT_WR)

    def status(self) -> Status:
        (state,) = decode_all(self.call(Message("status", version=messages.VERSION))[0].text)
        age = state.restore_point_age_ns / 1e9
        journal = Journal(state.restore_point, age, state.journal_size, state.journal_load)
        return Status(
            self.pid,
            State(member_name("state", state.state)),
            printable(state.device.decode(errors="replace").strip()),
            state.device_bytes,
            LaunchConfig.decode(state.app_note),
            Location.decode(state.location_note),
            journal if journal.restore_point else None,
            bool(state.can_follow),
            state.used_devices,
        )

    def answers(self) -> dict[int, bytes]:
        """As `begin_move` gives them."""
        answers = self.call(Message("status", version=messages.VERSION, answers=1))[1]
        return {answer.key: answer.value for answer in answers}

    def builds(self) -> tuple[dict[int, bytes], list[Message]]:
        """The devices' answers, the builds, and their functions that use local memory.

        A shim of the first release gives none of these.
        """
        before = self.call(Message("status", version=messages.VERSION, builds=1))[1]
        answers = {each.key: each.value for each in before if each.op == "answer"}
        return answers, [each for each in before if each.op != "answer"]

    def begin_move(self) -> dict[int, bytes]:
        """Keeps other migrators out. Returns the answers of the devices as the app sees them."""
        answers = self.call(Message("begin_move"))[1]
        self._moves = True
        return {answer.key: answer.value for answer in answers}

    def pace(self, throttle: int = 0, hold_builds: bool = False) -> None:
        """Keeps the app's work in flight short, and has it rest for a percentage of the time."""
        self.call(Message("pace", shallow=1, throttle=throttle, hold_builds=int(hold_builds)))

    def stop_pacing(self) -> None:
        self.call(Message("pace"))

    def wait_longer(self, seconds: float) -> None:
        """For every later answer. An app's call to a silent worker may hold the shim's lock."""
        self._timeout += seconds
        self._socket.settimeout(self._timeout)

    @property
    def pause_left(self) -> float:
        """Seconds until the limit. The shim began to count later, so it has at least as many."""
        return self._paused_until - time.monotonic()

    @property
    def paused(self) -> bool:
        return self.pause_left > 0

    def pause(self, quiesce_seconds: float, limit: float | None = None) -> int:
        """Returns the pause's number. After `limit` seconds, the shim ends the pause by itself."""
        request = Message(
            "pause",
            deadline_ms=max(1, round(quiesce_seconds * 1000)),
            limit_ns=max(1, int(limit * 1e9)) if limit else 0,
        )
        until = time.monotonic() + (limit or float("inf"))
        number = int(self._call_slowly(request, self._timeout + quiesce_seconds).value)
        self._paused_until = until
        return number

    def unpause(self) -> None:
        self._paused_until = 0.0
        self.call(Message("unpause"))

    def post_commit(self, pause: int, answers: dict[int, bytes], prepare: bool = False) -> None:
        """The shim adds the answers to its own. With `prepare`, it only adopts the destination."""
        self._has_begun_commit = True
        self.post(Message("commit", pause=pause, answers=_packets(answers), prepare=int(prepare)))

    def collect_commit(self) -> float:
        """The length of the pause in seconds, or zero if the commit has only been prepared."""
        return float(self.collect()[0].value / 1e9)

    def mark(self, location: Location, quiesce_seconds: float, **journal: Any) -> Message:
        """Has the worker at that location freeze the app's memory. Returns the `marked`.

        A move also says where the journal goes, and its limit."""
        milliseconds = round(quiesce_seconds * 1000)
        request = Message(
            "mark", deadline_ms=milliseconds, location_note=location.encode(), **journal
        )
        (marked,) = decode_all(self._call_slowly(request, self._timeout + quiesce_seconds).text)
        return marked

    def replay(
        self, number: int, made: list[int], answers: dict[int, bytes], allows_divergence: bool
    ) -> str:
        """Commits too. Returns the difference that was allowed, if there was one."""
        request = Message(
            "replay",
            number=number,
            made=made,
            answers=_packets(answers),
            allows_divergence=int(allows_divergence),
        )
        self._has_begun_commit = True
        return str(self._call_slowly(request, None).text.decode())

    def follow(
        self, programs: list[int], last: bool, drop: bool, deadline: float | None
    ) -> tuple[str, tuple[int, ...]]:
        """How far the destination's replay has come, and the objects that it has made."""
        left = max(1, round((deadline - time.monotonic()) * 1000)) if deadline else 0
        request = Message(
            "follow", programs=programs, last=int(last), drop=int(drop), deadline_ms=left
        )
        reply, _ = self.call(request)
        return member_name("following", reply.value), unpack_words(reply.text)

    def recency(self) -> dict[int, int]:
        """For the `usage` records: a number that is the higher the later the last such launch."""
        words = unpack_words(self.call(Message("recency"))[0].text)
        return dict(zip(words[::2], words[1::2], strict=True))

    def stalls(self) -> tuple[float, float]:
        """After a commit: the longest, and the time that the app was held back in all."""
        longest, held = unpack_words(self.call(Message("stalls"))[0].text)
        return longest / 1e9, held / 1e9
