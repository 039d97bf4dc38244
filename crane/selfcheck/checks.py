"""The ways in which a program is run: natively, on each route, and while it is moved."""

import itertools
import json
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from crane.base import paths
from crane.base.errors import CraneError, DoesNotFit
from crane.bench.devices import Device
from crane.bench.process import Failed, Process
from crane.bench.routes import over_tcp
from crane.bench.sandbox import CRANE, Sandbox
from crane.selfcheck.programs import FINITE, LIVE, LIVE_MODES
from crane.selfcheck.report import Outcome

SILENCE_SECONDS = 60
"""A program or a command that says nothing for this long is taken to hang."""

_LACKS_A_FEATURE = 77


class Inconclusive(Exception):
    """The case says nothing against Crane."""

    def __init__(self, outcome: Outcome, detail: str = "") -> None:
        self.outcome, self.detail = outcome, detail


@dataclass(frozen=True)
class Check:
    name: str
    programs: Sequence[str]
    run: Callable[[str], object]
    """Given one of `programs`, it returns if that passes."""


def _command(program: str) -> list[str]:
    name, *arguments = program.split()
    return [paths.library(f"selftest/{name}"), *arguments]


class Checks:
    """Its checks may run in several threads at once."""

    def __init__(self, sandbox: Sandbox, device: Device, deadline: float) -> None:
        self._sandbox, self._device, self._deadline = sandbox, device, deadline
        self._daemon = sandbox.serve(device)
        self._native_runs: dict[tuple[str, Device], list[str] | Inconclusive] = {}
        self._serials = itertools.count()

    def all(self, others: Sequence[Device]) -> list[Check]:
        device, host = self._device, self._daemon.address
        local = [*CRANE, "run", "--device", str(device.number)]
        live = [f"{LIVE} {mode}" for mode in LIVE_MODES]
        return [
            Check("native", FINITE, lambda name: self._native(name, device, explain=True)),
            Check("default route", FINITE, lambda name: self._run(name, [*local, "--"])),
            Check("--direct", FINITE, lambda name: self._run(name, [*local, "--direct", "--"])),
            Check("TCP", FINITE, lambda name: self._run(name, over_tcp(host))),
            Check("move at every call", FINITE, self._move_at_every_call),
            Check("move while busy", live, self._move_while_busy),
            Check("suspend", FINITE, self._suspend),
            *map(self._between_devices, others),
        ]

    def _between_devices(self, other: Device) -> Check:
        def there_and_back(program: str) -> None:
            self._native(program, other, explain=True)
            devices = itertools.cycle([other, self._device])
            refusals = []

            def move(app: str) -> None:
                try:
                    self._crane("migrate", app, "--to", "local", "--device", next(devices).number)
                except Failed as error:
                    if error.status != DoesNotFit.exit_status:
                        raise
                    refusals.append(error.last_words)

            self._run_by_name(program, move)
            if refusals:
                raise Inconclusive(Outcome.REFUSED, refusals[0])

        return Check(f"move to device {other.number}", FINITE, there_and_back)

    def _move_at_every_call(self, program: str) -> None:
        trace = self._sandbox.folder / f"{program}.json"
        options = ["--pool", "local", "--migrate-every", "1", "--profile", str(trace)]
        # Dozens of moves may lie between two lines of its output.
        self._run_by_name(program, options=options, silence=3 * SILENCE_SECONDS)
        events = json.loads(trace.read_text())["traceEvents"]
        calls = sum(event.get("cat") == "call" for event in events)
        moves = sum((event.get("cat"), event["name"]) == ("move", "pause") for event in events)
        if moves < calls - 1:
            raise CraneError(f"it moved only {moves} times in {calls} calls.")

    def _move_while_busy(self, program: str) -> None:
        def there_and_back(app: str) -> None:
            # The cap makes the copy take several rounds.
            for host in (self._daemon.address, "local"):
                device = ["--device", self._device.number] * (host == "local")
                self._crane("migrate", app, "--to", host, *device, "--bandwidth", "32MB/s")

        self._run_by_name(program, there_and_back)

    def _suspend(self, program: str) -> None:
        def suspend_and_resume(app: str) -> None:
            self._crane("suspend", app)
            self._crane("resume", app)

        self._run_by_name(program, suspend_and_resume)

    def _crane(self, *arguments: object) -> None:
        with self._start([*CRANE, *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
            process.wait(SILENCE_SECONDS)

    def _run_by_name(
        self,
        program: str,
        at_stop: Callable[[str], None] = lambda app: None,
        options: Sequence[str] = (),
        silence: float | None = None,
    ) -> None:
        app = f"case{next(self._serials)}"
        prefix = [*CRANE, "run", "--name", app, "--device", str(self._device.number), *options]
        self._run(program, [*prefix, "--"], lambda: at_stop(app), silence)

    def _run(
        self,
        program: str,
        prefix: Sequence[str],
        at_stop: Callable[[], None] = lambda: None,
        silence: float | None = None,
    ) -> None:
        expected = self._native(program, self._device, explain=program not in FINITE)
        with self._start([*prefix, *_command(program)]) as process:
            output = self._follow(process, at_stop, silence or SILENCE_SECONDS)
        for got, native in itertools.zip_longest(output, expected, fillvalue="nothing"):
            if got != native:
                raise CraneError(f"it printed {got!r}, and natively {native!r}.")

    def _native(self, program: str, device: Device, explain: bool) -> list[str]:
        """Its output without Crane. Only one check needs to `explain` a driver's fault."""
        if (program, device) not in self._native_runs:
            self._native_runs[program, device] = self._run_natively(program, device)
        if isinstance(result := self._native_runs[program, device], Inconclusive):
            raise Inconclusive(result.outcome, result.detail if explain else "")
        return result

    def _run_natively(self, program: str, device: Device) -> list[str] | Inconclusive:
        try:
            with self._start(_command(program), device.native_environment) as process:
                return self._follow(process, lambda: None, SILENCE_SECONDS)
        except Failed as error:
            outcome = Outcome.SKIPPED if error.status == _LACKS_A_FEATURE else Outcome.DRIVER
            last_line = error.last_words.rpartition("\n")[2]
            return Inconclusive(outcome, f"on {device.driver}, {last_line or error.how}")

    def _follow(self, process: Process, at_stop: Callable[[], None], silence: float) -> list[str]:
        """Its output. At each of its stops, a program waits for a line."""
        output = []
        for line in process.lines(silence):
            if time.monotonic() > self._deadline:
                raise Inconclusive(Outcome.UNTRIED)
            if line == "ready" or line.startswith("stop "):
                at_stop()
                process.write_line()
            else:
                output.append(line)
        return output

    @contextmanager
    def _start(
        self,
        command: Sequence[str],
        environment: dict[str, str] | None = None,
        stdout: int = subprocess.PIPE,
    ) -> Iterator[Process]:
        """The sandbox knows of it, and so ends it on Ctrl-C whichever thread started it."""
        variables = {"CRANE_TEST_STOPS": "1", **(environment or {})}
        with self._sandbox.start(command, variables, stdout) as process:
            yield process
