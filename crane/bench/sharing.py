"""Apps that share one device: by priority, and by taking turns with its memory."""

import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from statistics import median

from crane.bench.comparison import order_of_round
from crane.bench.devices import Device
from crane.bench.process import Process
from crane.bench.progress import Progress
from crane.bench.sandbox import CRANE, Daemon, Sandbox, module_command
from crane.bench.sharer import BUFFER_SIZE
from crane.bench.statistics import Ratio, ratio

RUN_SECONDS = 0.7
FIRST_COMMANDS = 15
PAUSE_SECONDS = 0.06
"""Between two of those, so that the urgent app has no claim left."""


@dataclass(frozen=True)
class Sharing:
    speed_beside_busy: dict[str, Ratio]
    """Against alone, for an "urgent" app and for one of the "same priority"."""
    kernel_seconds: float
    first_command_seconds: dict[str, float]
    """The median for an urgent app, "alone" and "beside" a busy one."""
    return_bytes: int
    return_against_write: Ratio
    turns_bytes: int
    turns_against_one_by_one: float
    cost_alone: Ratio
    """The time with a priority on a host that swaps, against that with CRANE_DISABLE=sharing."""


def _order(app: Process, order: object) -> float:
    app.write_line(str(order))
    return float(app.read_line())


@contextmanager
def _sharer(
    sandbox: Sandbox, size: int, prefix: list[str], environment: Mapping[str, str] | None = None
) -> Iterator[Process]:
    """It checks its memory at the end of the block."""
    with sandbox.start([*prefix, *module_command("crane.bench.sharer", size)], environment) as app:
        while app.read_line() != "ready":
            pass
        yield app
        app.close_input()
        app.wait()


@dataclass
class _Host:
    sandbox: Sandbox
    daemon: Daemon

    def app(self, size: int = BUFFER_SIZE, priority: int = 0) -> AbstractContextManager[Process]:
        options = "--on", self.daemon.address, f"--priority={priority}"
        return _sharer(self.sandbox, size, [*CRANE, "run", *options, "--"])


@contextmanager
def _serve(
    sandbox: Sandbox, device: Device, room: int = 0, environment: Mapping[str, str] | None = None
) -> Iterator[_Host]:
    options = ["--swap", f"--offer-memory={room}"] * bool(room)
    daemon = sandbox.serve(device, options, environment=environment)
    with daemon.process:
        yield _Host(sandbox, daemon)


@contextmanager
def _busy(app: Process) -> Iterator[None]:
    app.write_line("busy")
    time.sleep(0.1)
    yield
    _order(app, 0)
    app.read_line()


def _first_command(app: Process) -> float:
    def one() -> float:
        time.sleep(PAUSE_SECONDS)
        return _order(app, "touch")

    return median(one() for _ in range(FIRST_COMMANDS))


def _priorities(host: _Host, runs: int) -> tuple[dict[str, Ratio], float, dict[str, float]]:
    with host.app() as other, host.app() as same:
        host.sandbox.settle()
        kernel = _order(same, 32) / 32
        steps = max(round(RUN_SECONDS / kernel), 1)

        def speed(app: Process) -> tuple[float, float]:
            alone = _order(app, steps)
            with _busy(other):
                return alone, _order(app, steps)

        speeds = {"same priority": ratio([speed(same) for _ in range(runs)])}
        with host.app(priority=1) as urgent:
            host.sandbox.settle()
            speeds["urgent"] = ratio([speed(urgent) for _ in range(runs)])
            first = {"alone": _first_command(urgent)}
            with _busy(other):
                first["beside"] = _first_command(urgent)
    return speeds, kernel, first


def _return(host: _Host, device: Device, size: int, runs: int) -> Ratio:
    native = _sharer(host.sandbox, size, [], device.native_environment)
    with host.app(size) as first, native as writer:
        pairs = []
        for _ in range(runs):
            # This one pushes the first out, and then ends, so that the return waits for nobody.
            with host.app(priority=1):
                pass
            host.sandbox.settle()
            pairs.append((_order(first, "touch"), _order(writer, "write")))
    return ratio(pairs)


def _turns(host: _Host, size: int, steps: int) -> float:
    with ExitStack() as stack:
        apps = [stack.enter_context(host.app(size)) for _ in range(3)]
        one_by_one = 0.0
        for app in apps:
            _order(app, "touch")
            one_by_one += _order(app, steps)
        _order(apps[0], "touch")
        began = time.monotonic()
        for app in apps:
            app.write_line(str(steps))
        for app in apps:
            app.read_line()
        return (time.monotonic() - began) / one_by_one


def _cost_alone(shared: _Host, plain: _Host, steps: int, runs: int) -> Ratio:
    with shared.app(priority=1) as first, plain.app() as second:
        shared.sandbox.settle()
        rounds = [
            {app: _order(app, steps) for app in order_of_round([first, second], run)}
            for run in range(runs)
        ]
    return ratio([(each[first], each[second]) for each in rounds])


def measure_sharing(
    sandbox: Sandbox, device: Device, runs: int, full: bool, progress: Progress
) -> Sharing:
    size, turns_size = (1 << 30, 256 << 20) if full else (128 << 20, 64 << 20)
    progress.expect(4)
    with _serve(sandbox, device, environment={"CRANE_DISABLE": "sharing"}) as plain:
        progress.begin("priorities")
        with _serve(sandbox, device) as host:
            speeds, kernel, first = _priorities(host, runs)
        progress.begin("a return from swap")
        with _serve(sandbox, device, size + BUFFER_SIZE // 2) as host:
            returned = _return(host, device, size, runs)
            progress.begin("an app alone")
            alone = _cost_alone(host, plain, max(round(RUN_SECONDS / kernel), 1), runs)
    progress.begin("taking turns")
    with _serve(sandbox, device, turns_size + BUFFER_SIZE // 2) as host:
        turns = _turns(host, turns_size, round((8 if full else 3) / kernel))
    return Sharing(speeds, kernel, first, size, returned, turns_size, turns, alone)
