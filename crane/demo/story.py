"""Start the simulation on one driver, move it to another, kill the first, and check the result."""

import base64
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from crane.base.errors import CraneError
from crane.base.units import format_size
from crane.bench.devices import Device, choose, partner
from crane.bench.process import Process
from crane.bench.sandbox import CRANE, Daemon, Sandbox, module_command
from crane.demo.screen import EMBER, SEA, Palette, Screen

APP = "coral"
SECONDS_BEFORE, SECONDS_AFTER = 2.5, 3.0
PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Frame:
    step: int
    digest: str
    pixels: bytes

    @classmethod
    def parse(cls, line: str) -> "Frame":
        step, digest, picture = line.split()
        return cls(int(step), digest, base64.b64decode(picture))


class Viewer:
    """Reads the app's frames and shows them."""

    def __init__(self, app: Process, screen: Screen) -> None:
        self._app = app
        self._screen = screen
        self.latest = Frame.parse(app.read_line(PATIENCE_SECONDS))
        self.count = 1

    def watch_until(self, done: Callable[[], bool], palette: Palette, status: str) -> None:
        while not done() and (line := self._app.read_line(PATIENCE_SECONDS)) != "end":
            self.latest = Frame.parse(line)
            self.count += 1
            self._screen.draw(self.latest.pixels, palette, f"step {self.latest.step:5}  {status}")

    def watch_for(self, seconds: float, palette: Palette, status: str) -> None:
        end = time.monotonic() + seconds
        self.watch_until(lambda: time.monotonic() >= end, palette, status)


def _describe(device: Device) -> str:
    return f"{device.driver} ({device.name})"


def _move(sandbox: Sandbox, viewer: Viewer, destination: Daemon, status: str) -> dict[str, Any]:
    # No `with`: after Ctrl-C that would wait for the move, which ends once the daemons are killed.
    background = ThreadPoolExecutor(1)
    move = background.submit(sandbox.migrate, APP, destination)
    background.shutdown(wait=False)
    viewer.watch_until(move.done, SEA, status)
    return move.result()


def tell() -> int:
    with Sandbox() as sandbox, Screen() as screen:
        screen.say("Growing a coral with an ordinary OpenCL program.")
        devices = sandbox.devices()
        first = choose(devices)
        second = partner(devices, first)
        if first == second:
            screen.say(
                "There is only one driver here, so it will move between two proxies on that."
            )
        source, destination = sandbox.serve(first), sandbox.serve(second)
        coral = module_command("crane.demo.coral", 2 * screen.width, 2 * screen.height)
        app = sandbox.start([*CRANE, "run", "--name", APP, "--on", source.address, "--", *coral])

        viewer = Viewer(app, screen)
        screen.say(f"Started on {_describe(first)}, at {source.address}.")
        viewer.watch_for(SECONDS_BEFORE, SEA, f"running on {first.driver}")
        status = f"running on {first.driver}, and moving to {second.driver}"
        report = _move(sandbox, viewer, destination, status)
        moved_at = viewer.latest.step
        screen.say(f"Moved to {_describe(second)}, at {destination.address}.")
        killed = ", ".join(map(str, source.process.kill()))
        screen.say(f"Killed the source's daemon and workers (pids {killed}).")

        status = f"running on {second.driver}, after a pause of {report['pause_ms']:.1f} ms"
        viewer.watch_for(SECONDS_AFTER, EMBER, status)
        app.close_input()
        viewer.watch_until(lambda: False, EMBER, status)
        app.wait(PATIENCE_SECONDS)
        screen.keep_picture()

        screen.say(
            f"It ran {moved_at} steps on {first.driver} and {viewer.latest.step - moved_at} on "
            f"{second.driver}.\nThe move sent {format_size(report['bytes_sent'])}, and paused it "
            f"for {report['pause_ms']:.1f} ms."
        )
        native = sandbox.run([*coral, str(viewer.count)], first.native_environment)
        expected = Frame.parse(native.stdout.splitlines()[-2])
        if viewer.latest != expected:
            raise CraneError(
                f"the moved run ended with the digest {viewer.latest.digest}, and a native run "
                f"with {expected.digest}. That is a bug in Crane or in a driver."
            )
        screen.say(f"The result is identical to a native run that never moved ({expected.digest}).")
    return 0
