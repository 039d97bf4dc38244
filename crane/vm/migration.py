"""The three steps: the apps leave the guest, the VM moves, and the apps come back in.

Nothing is written down between tries. Each step looks at where the VM, its devices and its apps
are, and does what is left to do.
"""

import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from crane.base.errors import CraneError, DoesNotFit, Unreachable, printable
from crane.migrator.report import Progress
from crane.vm.client import Guest, Moved
from crane.vm.hypervisor import Hypervisor, Limits, Location, Transfer, UnplugPending
from crane.vm.protocol import GuestApp, Where
from crane.vm.report import Listener, News, Report, Step
from crane.vm.shell import Shell
from crane.wire.address import LOCAL, Host, Target

PROXY_SECONDS = 60
"""For a proxy to come up on a GPU that has just been handed to it."""
MAX_SWEEPS = 5

_MOVABLE = (Where.GUEST, Where.PROXY, Where.PARKED)


class Plan(NamedTuple):
    proxy: Host
    """On the source host, at an address that the guest reaches from both."""
    unplug: list[str]
    plug: list[str]
    target: Target
    """Where the apps end up: in the guest, or at the destination host's proxy."""
    one_gpu: bool
    handover: list[str]
    handback: list[str]
    limits: Limits
    guest_crane: str


class Cancelled(CraneError):
    exit_status = 130


def _run_on_host(command: list[str], option: str) -> None:
    """It may leave a proxy running, which must not share our terminal's signals or our pipes."""
    with tempfile.TemporaryFile() as output:
        try:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            raise CraneError(f"cannot run the {option} command: {error.strerror}.") from error
        try:
            child.wait()
        finally:
            # Half a rebinding is harder to undo than a whole one, so a first Ctrl-C waits.
            child.wait()
        if child.returncode:
            output.seek(0)
            last = output.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise CraneError(
                f"the {option} command ended with status {child.returncode}"
                + (f": {printable(last)}" if last else ".")
            )


def _milliseconds_since(start: float) -> float:
    return round((time.monotonic() - start) * 1e3, 3)


class _Migration:
    def __init__(self, vm: Hypervisor, shell: Shell, plan: Plan, listener: Listener | None) -> None:
        self._vm, self._plan, self._listener = vm, plan, listener
        self._guest = Guest(shell, plan.guest_crane, plan.proxy)
        self._report = Report(vm.source, vm.destination)
        self._step = Step(0, "")
        self._parked_at: dict[tuple[str, str], float] = {}
        self._unplugging: str | None = None
        self._begun = False
        self._gpu_in_doubt = False
        """The guest may be about to give it up, so no app is put back on it unasked."""

    def run(self, undo: bool) -> Report:
        started = time.monotonic()
        for device in self._plan.unplug + self._plan.plug:
            self._vm.validate(device)
        try:
            self._say("checking")
            (self._undo if undo else self._advance)(self._vm.locate())
        except (CraneError, KeyboardInterrupt) as cause:
            error = cause if isinstance(cause, CraneError) else Cancelled("cancelled.")
            error.args = ("\n".join([str(error), *self._recover()]),)
            raise error from None
        self._report.total_ms = _milliseconds_since(started)
        return self._report

    def _advance(self, location: Location) -> None:
        plan = self._plan
        if location is Location.SOURCE:
            self._check()
            if plan.unplug:
                with self._doing(1, str(plan.proxy)):
                    self._leave_guest()
        if location is not Location.DESTINATION:
            with self._doing(2, self._vm.destination):
                self._move_vm()
        with self._doing(3, str(plan.target.host)):
            self._settle(plan.plug, plan.target)

    def _undo(self, location: Location) -> None:
        if location is not Location.SOURCE:
            raise CraneError(f"the VM is {location.value}, so it is too late. Leave out --undo.")
        self._report.destination = self._vm.source
        with self._doing(3, str(LOCAL)):
            self._take_back()

    @contextmanager
    def _doing(self, number: int, destination: str) -> Iterator[None]:
        self._step, self._begun = Step(number, destination), True
        started = time.monotonic()
        yield
        self._step.total_ms = _milliseconds_since(started)
        self._report.steps.append(self._step)

    def _say(self, activity: str) -> None:
        self._tell(News(self._step.number, activity))

    def _tell(self, news: News) -> None:
        if self._listener:
            self._listener(news)

    def _plugged(self) -> list[str]:
        return list(filter(self._vm.has, self._plan.unplug))

    def _check(self) -> None:
        plan = self._plan
        self._vm.prepare(plan.unplug, plan.plug)
        hosts = [] if plan.one_gpu else [plan.proxy]
        hosts += [] if plan.target.host == LOCAL else [plan.target.host]
        apps = self._guest.survey(*hosts)
        self._require_answers(apps)
        if self._plugged():
            self._require_no_direct(apps)
            # This is how an earlier try leaves things if its unplug is still pending.
            places = {app.where for app in apps}.intersection(_MOVABLE)
            self._gpu_in_doubt = bool(places) and Where.GUEST not in places
        elif plan.unplug and any(app.where == Where.GUEST for app in apps):
            raise CraneError(
                "the VM has no such device to unplug, and yet apps run in the guest. "
                "Check --unplug against the VM's own description of the GPU."
            )

    @staticmethod
    def _require_answers(apps: list[GuestApp]) -> None:
        if stopped := [str(app) for app in apps if app.where == Where.STOPPED]:
            raise CraneError(
                f"no answer from {', '.join(stopped)}. If an app is stopped, continue it."
            )

    @staticmethod
    def _require_no_direct(apps: list[GuestApp]) -> None:
        if direct := [str(app) for app in apps if app.direct]:
            raise DoesNotFit(
                f"the GPU cannot be unplugged under {', '.join(direct)}: with --direct, an app "
                "keeps the driver loaded for life. Let it end, or start it without --direct."
            )

    def _leave_guest(self) -> None:
        plan = self._plan
        if self._plugged():
            to = None if plan.one_gpu else Target(plan.proxy)
            apps = self._guest.divert(to and to.host)
            # One may have started since the check.
            self._require_no_direct([app for app in apps if app.where == Where.GUEST])
            self._move_all(apps, (Where.GUEST,), to)
        # The functions of one card leave together, so the rest are looked for afresh.
        while plugged := self._plugged():
            self._say("unplugging the GPU")
            self._unplug(plugged[0])
        if plan.one_gpu:
            self._hand_over()
        apps = self._guest.divert(plan.proxy)
        self._move_all(apps, (Where.GUEST, Where.PARKED), Target(plan.proxy))

    def _unplug(self, device: str) -> None:
        self._unplugging = device
        try:
            self._vm.unplug(device)
        except CraneError as error:
            self._unplugging = None
            self._gpu_in_doubt |= isinstance(error, UnplugPending | Unreachable)
            raise
        self._unplugging, self._gpu_in_doubt = None, False

    def _hand_over(self) -> None:
        plan = self._plan
        if plan.handover and not any(app.where == Where.PROXY for app in self._guest.survey()):
            self._say("handing the GPU to the proxy")
            _run_on_host(plan.handover, "--handover")
        self._say(f"waiting for {plan.proxy}")
        self._guest.survey(plan.proxy, patience=PROXY_SECONDS)

    def _move_vm(self) -> None:
        def watch(copy: Transfer) -> None:
            pause = None if copy.pause_ms is None else copy.pause_ms / 1e3
            self._tell(News(2, "migrating the VM", copy.size, copy.left, copy.rate, pause))

        copy = self._vm.migrate(self._plan.limits, watch)
        self._step.pause_ms, self._step.bytes_sent = copy.pause_ms, copy.sent
        if self._vm.locate() is not Location.DESTINATION:
            raise CraneError("the migration has completed, and yet the source runs the VM.")

    def _settle(self, devices: list[str], target: Target) -> None:
        for device in devices:
            if not self._vm.has(device):
                self._say("plugging in the GPU")
                self._vm.plug(device)
        if target.host == LOCAL:
            self._say("waiting for the guest's driver")
            apps = self._guest.reopen(target.selector)
        else:
            # This cordon stays, so that apps find the proxy of the host that the guest is on now.
            apps = self._guest.divert(target.host)
        apps = self._move_all(apps, (Where.PROXY, Where.PARKED), target)
        self._report.left_alone = [
            app
            for app in apps
            if app.where == Where.SUSPENDED or app.host not in (str(LOCAL), str(target.host))
        ]

    def _move_all(
        self, apps: list[GuestApp], places: tuple[Where, ...], to: Target | None
    ) -> list[GuestApp]:
        """Returns when a fresh look finds no app in those places, with what that look found."""
        sweeps = 0
        while due := [app for app in apps if app.where in places]:
            if (sweeps := sweeps + 1) > MAX_SWEEPS:
                raise CraneError(
                    f"apps keep turning up where they should have left, now {due[0]}. Stop what "
                    "starts or moves them, and check that --proxy and --to-proxy are two hosts."
                )
            for app in due:
                activity = f"moving {app} to {to.host}" if to else f"suspending {app}"
                self._say(activity)
                if moved := self._guest.move(app, to, self._plan.limits, self._relay(activity)):
                    self._record(app, moved, parked=not to)
            apps = self._guest.survey()
        self._require_answers(apps)
        return apps

    def _relay(self, activity: str) -> Callable[[Progress], None] | None:
        def relay(of: Progress) -> None:
            figures = of.bytes_in_round, of.bytes_left, of.rate, of.expected_pause
            self._tell(News(self._step.number, activity, *figures))

        return relay if self._listener else None

    def _record(self, app: GuestApp, moved: Moved, parked: bool) -> None:
        """A parked app's pause lasts from its suspension to its resumption."""
        key = app.folder, app.name
        if parked:
            self._parked_at[key] = moved.finished - moved.report["pause_ms"] / 1e3
            return
        if app.where == Where.PARKED:
            since = self._parked_at.pop(key, moved.finished - moved.report["total_ms"] / 1e3)
            moved.report["pause_ms"] = round((moved.finished - since) * 1e3, 3)
        self._step.include(app, moved.report)

    def _take_back(self) -> None:
        """Undoes step 1."""
        plan = self._plan
        if self._unplugging and self._vm.has(self._unplugging):
            self._unplug(self._unplugging)
        if plan.one_gpu and self._plugged() != plan.unplug:
            self._move_all(self._guest.divert(None), (Where.PROXY,), None)
            if plan.handback:
                self._say("taking the GPU back from the proxy")
                _run_on_host(plan.handback, "--handback")
        self._settle(plan.unplug, Target(LOCAL))

    def _recover(self) -> list[str]:
        """Returns what the user has to know. A second Ctrl-C cuts this short."""
        if not self._begun:
            return []
        lines, undone = [], False
        if self._step.number == 1 and not self._gpu_in_doubt:
            self._step = Step(0, "")
            try:
                self._take_back()
                undone = True
            except CraneError as second:
                lines.append(f"Putting things back failed too: {second}")
        self._say("looking where that leaves things")
        return [*lines, *self._whereabouts(undone)]

    def _whereabouts(self, undone: bool) -> Iterator[str]:
        try:
            location = self._vm.locate()
            there = location is Location.DESTINATION
            devices = self._plan.plug if there else self._plan.unplug
            complete = all(map(self._vm.has, devices))
        except CraneError as error:
            yield f"Where the VM is cannot be told: {error}"
            return
        gpu = f", {'with' if complete else 'without'} its GPU" if devices else ""
        yield f"The VM is running, and is {location.value}{gpu}."
        with suppress(CraneError):
            yield from [f"{app.whereabouts}." for app in self._guest.survey()]
        undo = "" if there or undone or not devices else ", or add --undo to put things back"
        yield f"Run the same command again to go on{undo}."


def migrate_vm(
    vm: Hypervisor, shell: Shell, plan: Plan, listener: Listener | None = None, undo: bool = False
) -> Report:
    """If this raises, the message says where the VM and each app are, and a second call goes on.

    With `undo`, a VM that has not left the source gets its GPU and its apps back instead.
    """
    return _Migration(vm, shell, plan, listener).run(undo)
