"""A libvirt domain, driven through virsh."""

import json
import os
import re
import subprocess
import tempfile
import time
from contextlib import suppress
from typing import IO, Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from crane.base.errors import CraneError, UsageError, printable
from crane.vm.hypervisor import (
    ANSWER_SECONDS,
    POLL_SECONDS,
    UNPLUG_SECONDS,
    Hypervisor,
    Limits,
    Location,
    Transfer,
    UnplugPending,
    Watcher,
)

_COMMAND_SECONDS = 120
"""Plugging in a passed-through device pins all of the guest's memory, which can take long."""


def _start(
    uri: str, words: list[str], output: IO[bytes], errors: IO[bytes]
) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            ["virsh", "--quiet", *([f"--connect={uri}"] if uri else []), *words],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            env=os.environ | {"LC_ALL": "C"},
            # Ctrl-C is for us to pass on, in good order.
            start_new_session=True,
        )
    except FileNotFoundError as error:
        raise CraneError("virsh is not on the PATH. Install libvirt's clients.") from error


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace").strip()


def _failure(uri: str, command: str, errors: IO[bytes]) -> CraneError:
    lines = (line.removeprefix("error: ") for line in _text(errors).splitlines() if line)
    reason = printable("; ".join(lines)).rstrip(".") or "no answer"
    return CraneError(f"virsh {command} failed{f' at {uri}' if uri else ''}: {reason}.")


def _virsh(uri: str, command: str, *options: str) -> str:
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        with _start(uri, [command, *options], output, errors) as virsh:
            try:
                with suppress(subprocess.TimeoutExpired):
                    virsh.wait(_COMMAND_SECONDS)
            finally:
                virsh.kill()
        if virsh.returncode:
            raise _failure(uri, command, errors)
        return _text(output)


def _read_device(path: str) -> Element:
    try:
        return ElementTree.parse(path).getroot()
    except (OSError, ElementTree.ParseError) as error:
        raise UsageError(
            f"cannot read a device from {path}: {getattr(error, 'strerror', None) or error}. "
            "Give a file of XML, as for virsh attach-device."
        ) from error


def _value(text: str | None) -> str | int | None:
    """libvirt writes addresses in hexadecimal, however they were given."""
    with suppress(ValueError):
        return int(text or "", 16 if (text or "").startswith("0x") else 10)
    return text


def describes(wanted: Element, live: Element) -> bool:
    """A running domain's XML has all that was said of a device, and what libvirt has added."""
    return (
        wanted.tag == live.tag
        and (wanted.text or "").strip() in ("", (live.text or "").strip())
        and all(_value(text) == _value(live.get(key)) for key, text in wanted.items())
        and all(any(describes(part, each) for each in live) for part in wanted)
    )


class Libvirt(Hypervisor):
    def __init__(
        self, domain: str, source: str, destination: str, uri: str | None, options: list[str]
    ) -> None:
        """An empty `source` is virsh's default. The options are for virsh migrate."""
        self.source, self.destination = source or "this host", destination
        self._domain = domain
        self._source = self._here = source
        self._options = [*([f"--migrateuri={uri}"] if uri else []), *options]

    def close(self) -> None:
        pass

    def _on(self, uri: str, command: str, *options: str) -> str:
        return _virsh(uri, command, f"--domain={self._domain}", *options)

    def validate(self, device: str) -> None:
        _read_device(device)

    def _state(self, uri: str) -> str | CraneError:
        try:
            return self._on(uri, "domstate")
        except CraneError as error:
            return error

    def locate(self) -> Location:
        here = self._state(self._source)
        if here == "running":
            self._here = self._source
            return Location.SOURCE
        if here != "paused" and self._state(self.destination) == "running":
            self._here = self.destination
            return Location.DESTINATION
        if isinstance(here, CraneError):
            raise here
        raise CraneError(f"{self._domain} is not running, but {here}. Start or resume it first.")

    def prepare(self, unplug: list[str], plug: list[str]) -> None:
        if self._domain in _virsh(self.destination, "list", "--name").splitlines():
            raise CraneError(
                f"{self._domain} is active at {self.destination} too. If an earlier migration is "
                "still under way, wait for it, or end it with virsh domjobabort."
            )

    def _alias(self, device: str) -> str | None:
        wanted = _read_device(device)
        devices = ElementTree.fromstring(self._on(self._here, "dumpxml")).findall("devices/*")
        found = [each.find("alias") for each in devices if describes(wanted, each)]
        if len(found) > 1:
            raise CraneError(f"{device} fits several devices of the domain. Add its <alias>.")
        return next((alias.get("name") for alias in found if alias is not None), None)

    def has(self, device: str) -> bool:
        return self._alias(device) is not None

    def unplug(self, device: str) -> None:
        alias = self._alias(device) or device
        words = "detach-device-alias", f"--alias={alias}", "--live"
        self._request_unplug(device, lambda: self._on(self._here, *words))
        # libvirt takes it out of the XML on DEVICE_DELETED. `virsh event` could start too late.
        deadline = time.monotonic() + UNPLUG_SECONDS
        while self.has(device):
            if time.monotonic() > deadline:
                raise UnplugPending(alias)
            time.sleep(POLL_SECONDS)

    def plug(self, device: str) -> None:
        self._on(self._here, "attach-device", f"--file={device}", "--live")

    def migrate(self, limits: Limits, watch: Watcher) -> Transfer:
        words = ["migrate", f"--domain={self._domain}", f"--desturi={self.destination}", "--live"]
        if limits.bandwidth:
            words.append(f"--bandwidth={max(1, round(limits.bandwidth / (1 << 20)))}")
        if limits.max_pause:
            downtime = max(1, round(limits.max_pause * 1e3))
            self._on(self._source, "migrate-setmaxdowntime", f"--downtime={downtime}")
        with tempfile.TemporaryFile() as output:
            with _start(self._source, words + self._options, output, output) as virsh:
                try:
                    while virsh.poll() is None:
                        watch(self._job(self._source))
                        time.sleep(POLL_SECONDS)
                finally:
                    # Until virsh has begun the job, there is none to abort.
                    while virsh.poll() is None:
                        with suppress(CraneError):
                            self._on(self._source, "domjobabort")
                        time.sleep(POLL_SECONDS)
            if virsh.returncode:
                raise _failure(self._source, "migrate", output)
        return self._job(self.destination, "--completed", "--keep-completed")

    def _job(self, uri: str, *options: str) -> Transfer:
        """Missing figures are no reason to disturb a migration."""
        text = ""
        with suppress(CraneError):
            text = self._on(uri, "domjobinfo", "--rawstats", *options)
        stats = {key: int(value) for key, value in re.findall(r"(?m)^(\w+): +(\d+)$", text)}
        size, left, sent, rate = (
            stats.get(f"memory_{key}", 0) for key in ("total", "remaining", "processed", "bps")
        )
        # A finished job's downtime is taken from the clocks of both hosts, and the net one is not.
        return Transfer(size, left, sent, rate, stats.get("downtime_net", stats.get("downtime")))

    def ask_agent(self, command: str, arguments: dict[str, Any]) -> Any:
        request = json.dumps({"execute": command, "arguments": arguments})
        reply = self._on(self._here, "qemu-agent-command", f"--timeout={ANSWER_SECONDS}", request)
        return json.loads(reply)["return"]
