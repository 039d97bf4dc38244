"""Two QEMU processes, driven through QMP."""

import json
import re
import time
from contextlib import suppress
from typing import Any

from crane.base.errors import CraneError, Unreachable, UsageError, printable
from crane.vm.agent import Agent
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
from crane.vm.monitor import Monitor

_OVER = (None, "none", "completed", "failed", "cancelled")

# QEMU's own cap is a tenth of a 10 Gbit/s link. libvirt lifts it too.
_DEFAULT_BANDWIDTH = 128 << 20
_NO_CAP = 1 << 40

# Without it, the source reports success and stays stopped even if the destination fails to load.
_RETURN_PATH = {"capabilities": [{"capability": "return-path", "state": True}]}


def parse_device(text: str) -> dict[str, Any]:
    """Either form of QEMU's -device."""
    properties: dict[str, Any] = {}
    if text.lstrip().startswith("{"):
        with suppress(ValueError):
            properties = json.loads(text)
    else:
        for word in re.findall(r"(?:[^,]|,,)+", text):
            key, equals, value = word.replace(",,", ",").partition("=")
            if equals or properties:
                properties[key] = value if equals else "on"
            else:
                properties["driver"] = key
    if not all(isinstance(properties.get(key), str) for key in ("driver", "id")):
        raise UsageError(
            f"{text!r} is not a device with an id. "
            "Write it as for QEMU's -device, like vfio-pci,host=01:00.0,id=gpu."
        )
    return properties


def _typed(monitor: Monitor, device: str) -> dict[str, Any]:
    """-device takes every value as text, and device_add does so only in older versions."""
    properties = parse_device(device)
    for known in monitor.execute("device-list-properties", {"typename": properties["driver"]}):
        name, value = known["name"], properties.get(known["name"])
        if not isinstance(value, str):
            continue
        if known["type"] == "bool" and value in ("on", "off", "true", "false"):
            properties[name] = value in ("on", "true")
        # As a number, addr would be a devfn and no longer a slot.
        elif re.fullmatch(r"u?int\d*|size", known["type"]) and name != "addr":
            with suppress(ValueError):
                properties[name] = int(value, 0)
    return properties


def _has(monitor: Monitor, device: str) -> bool:
    children = monitor.execute("qom-list", {"path": "/machine/peripheral"})
    return any(child["name"] == parse_device(device)["id"] for child in children)


def _run_state(monitor: Monitor) -> str | Unreachable:
    try:
        return str(monitor.execute("query-status")["status"])
    except Unreachable as error:
        return error


def _transfer(info: dict[str, Any]) -> Transfer:
    ram = info.get("ram", {})
    size, left, sent = (ram.get(key, 0) for key in ("total", "remaining", "transferred"))
    pause = info.get("downtime", info.get("expected-downtime"))
    return Transfer(size, left, sent, ram.get("mbps", 0) * 1e6 / 8, pause)


class Qemu(Hypervisor):
    def __init__(self, monitors: list[str], uri: str, agents: list[str]) -> None:
        """Each list has the source's address, and then the destination's."""
        self.source, self.destination = monitors
        self._source, self._destination = map(Monitor, monitors)
        self._here = self._source
        self._uri = uri
        self._agents = [Agent(address) for address in agents]

    def close(self) -> None:
        self._source.close()
        self._destination.close()
        for agent in self._agents:
            agent.close()

    def validate(self, device: str) -> None:
        parse_device(device)

    def locate(self) -> Location:
        here = _run_state(self._source)
        if here in ("running", "finish-migrate"):
            self._here = self._source
            if self._migration().get("status") not in _OVER:
                return Location.UNDERWAY
            if (here := _run_state(self._source)) == "running":
                return Location.SOURCE
        there = self._settled_destination(handed_over=here == "postmigrate")
        if there == "running":
            self._here = self._destination
            return Location.DESTINATION
        if isinstance(here, Unreachable):
            raise here
        if here == "postmigrate":
            # A destination that has died looks like one that is cut off, and may be writing disks.
            raise CraneError(
                "the source has handed the VM over, and the destination is not seen to run it. "
                "Only if that QEMU has ended, give the source the command `cont`."
            )
        raise CraneError(f"the VM at {self.source} is not running, but {here}. Continue it first.")

    def _settled_destination(self, handed_over: bool) -> str | Unreachable:
        deadline = time.monotonic() + ANSWER_SECONDS
        while (state := _run_state(self._destination)) in ("inmigrate", "paused"):
            if not handed_over or time.monotonic() > deadline:
                break
            if state == "paused":  # It was started with -S.
                self._destination.execute("cont")
            time.sleep(0.01)
        return state

    def prepare(self, unplug: list[str], plug: list[str]) -> None:
        state = self._destination.execute("query-status")["status"]
        if state != "inmigrate":
            raise CraneError(
                f"QEMU at {self.destination} is {state}, and not waiting for a VM. "
                "Start it like the source, with -incoming defer and without the GPU."
            )
        for device in unplug + plug:
            if _has(self._destination, device):
                raise CraneError(
                    f"QEMU at {self.destination} already has {parse_device(device)['id']}. "
                    "Start it without: the VM arrives with no GPU."
                )
        for device in plug:
            _typed(self._destination, device)
        if "socket-address" not in self._destination.execute("query-migrate"):
            self._destination.execute("migrate-set-capabilities", _RETURN_PATH)
            self._destination.execute("migrate-incoming", {"uri": self._uri})

    def has(self, device: str) -> bool:
        return _has(self._here, device)

    def unplug(self, device: str) -> None:
        name = parse_device(device)["id"]
        while self._here.next_event(0.001):
            pass
        if not self._request_unplug(device, lambda: self._here.execute("device_del", {"id": name})):
            return
        deadline = time.monotonic() + UNPLUG_SECONDS
        while event := self._here.next_event(deadline - time.monotonic()):
            if event.get("data", {}).get("device") != name:
                continue
            if event["event"] == "DEVICE_DELETED":
                return
            if event["event"] == "DEVICE_UNPLUG_GUEST_ERROR":
                raise CraneError(f"the guest refuses to let go of {name}. See its kernel's log.")
        raise UnplugPending(name)

    def plug(self, device: str) -> None:
        self._here.execute("device_add", _typed(self._here, device))

    def migrate(self, limits: Limits, watch: Watcher) -> Transfer:
        usual = self._source.execute("query-migrate-parameters")
        wanted = {}
        if limits.max_pause:
            wanted["downtime-limit"] = max(1, round(limits.max_pause * 1e3))
        if limits.bandwidth:
            wanted["max-bandwidth"] = max(1, round(limits.bandwidth))
        elif usual["max-bandwidth"] == _DEFAULT_BANDWIDTH:
            wanted["max-bandwidth"] = _NO_CAP
        try:
            self._source.execute("migrate-set-parameters", wanted)
            if self._migration().get("status") in _OVER and _run_state(self._source) == "running":
                self._source.execute("migrate-set-capabilities", _RETURN_PATH)
                self._source.execute("migrate", {"uri": self._uri})
            info = self._follow(watch)
        except BaseException:
            with suppress(CraneError):
                self._source.execute("migrate_cancel")
                self._follow(lambda _: None)
            raise
        finally:
            # They would outlast a failed try, and bind a second one that has other options.
            with suppress(CraneError):
                self._source.execute("migrate-set-parameters", {key: usual[key] for key in wanted})
        if info["status"] != "completed":
            reason = printable(info.get("error-desc", f"it is {info['status']}"))
            raise CraneError(
                f"QEMU's migration did not complete: {reason}. The destination's stderr may say "
                "more. That QEMU ends after a failure, so start it again."
            )
        return _transfer(info)

    def _migration(self) -> dict[str, Any]:
        return dict(self._source.execute("query-migrate"))

    def _follow(self, watch: Watcher) -> dict[str, Any]:
        info: dict[str, Any] = {}
        try:
            while (info := self._migration()).get("status") not in _OVER:
                watch(_transfer(info))
                time.sleep(POLL_SECONDS)
        except Unreachable:
            # Whoever manages the source may end it as soon as the VM has left, figures and all.
            if _run_state(self._destination) != "running":
                raise
            return {"status": "completed", "ram": info.get("ram", {})}
        return info

    def ask_agent(self, command: str, arguments: dict[str, Any]) -> Any:
        return self._agents[self._here is self._destination].ask(command, arguments)
