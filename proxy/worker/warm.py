"""Has the driver generate now the code that it would otherwise generate at a kernel's launch.

Of the drivers tried, only PoCL needs this. It compiles a kernel for each work-group size at its
first launch, and holds up every other launch meanwhile. It also compiles the sizes named in
POCL_BINARY_SPECIALIZE_WG when asked for a binary, but reads that variable once. So helper processes
do the work, and the worker finds it in the cache that they share.
"""

import os
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from crane.api.messages import LIMITS
from crane.apps.capabilities import split_devices
from crane.proxy.disposable import CONTEXT, Drivers
from crane.proxy.embedded import EmbeddedExecutor
from crane.wire.codec import Message, decode_all, unpack_words

PATIENCE_SECONDS = 30
"""Warming only shortens a stall, so it is not worth holding a move up for longer."""
MAX_HELPERS = 4
_SMALL_GRID = 65535


class Warmer:
    def __init__(self, executor: EmbeddedExecutor, libraries: str, restriction: str) -> None:
        self._executor = executor
        self._drivers = Drivers(libraries, restriction)
        self._devices = split_devices(executor.call(Message("describe_devices")).answers)
        self._deadline = 0.0

    def warm(
        self,
        launches: Sequence[tuple[bytes, bytes]] = (),
        scanner: int | None = None,
        seconds: float = PATIENCE_SECONDS,
    ) -> None:
        """Takes the records of builds with those of their usage, or the device of a scanner."""
        if not self._devices[0].is_pocl:
            return
        self._deadline = time.monotonic() + min(seconds, PATIENCE_SECONDS)
        if scanner is not None:
            key = bytes(LIMITS["scan_key_size"])
            self._run_helper(scanner, "", [Message("prepare_scan", context=CONTEXT, key=key)])

        work: dict[tuple[int, str], list[Message]] = defaultdict(list)
        for packet, usage in launches:
            (build,) = decode_all(packet)
            sizes = {self._size_name(build.context, launch) for launch in decode_all(usage)} - {""}
            build.context, build.inputs = CONTEXT, ()  # type: ignore[attr-defined]
            # One process makes small grids or large ones, and not both.
            for small in (False, True):
                if names := ",".join(sorted(s for s in sizes if s.endswith("grid") == small)):
                    work[build.device, names] += [build, Message("get_binary", build=build.id)]
        with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), MAX_HELPERS)) as threads:
            list(threads.map(lambda key: self._run_helper(key[0], key[1], work[key]), work))

    def _size_name(self, context: int, launch: Message) -> str:
        local = launch.local
        if not launch.has_local:
            range_ = {"dimensions": launch.dimensions, "size": launch.size}
            reply = self._executor.call(Message("probe_launch", context=context, **range_))
            if reply.status:
                return ""
            local = unpack_words(reply.text)
        return (
            "-".join(map(str, local))
            + ("" if any(launch.offset) else "-goffs0")
            + ("-smallgrid" if max(launch.size) < _SMALL_GRID else "")
        )

    def _run_helper(self, device: int, sizes: str, requests: list[Message]) -> None:
        number = self._devices[device % len(self._devices)].number("DEVICE_NUMBER")
        if (left := self._deadline - time.monotonic()) > 0:
            variables = {"POCL_BINARY_SPECIALIZE_WG": sizes} if sizes else {}
            self._drivers.run(number, b"".join(map(Message.encode, requests)), left, **variables)
