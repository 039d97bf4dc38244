"""What has been learnt about the devices on which an app has run.

The shim keeps it among its devices' answers, from the commit of one move to the next.
"""

import hashlib
from functools import partial
from itertools import cycle
from typing import NamedTuple

from crane.api import queries
from crane.apps.capabilities import Device, answer_key, query_code
from crane.apps.session import Session
from crane.base.errors import CraneError, DoesNotFit
from crane.migrator.compat import programs
from crane.migrator.compat.compiler import Compiler, Probe, is_capability, spare_id
from crane.migrator.compat.limits import try_buffers
from crane.migrator.preflight import Preflight
from crane.migrator.records import Records
from crane.proxy.disposable import CONTEXT
from crane.wire.codec import Message, pack, pack_words, unpack

_MEMORY = ("DEVICE_GLOBAL_MEM_SIZE", "DEVICE_MAX_MEM_ALLOC_SIZE")
_NOW = 1 << 62


def _model(device: Device) -> bytes:
    """A setting can lower a driver's limits, and leave its name as it is."""
    names = [name for name, (_, rule) in queries.QUERIES.items() if rule != queries.OWN]
    limits = [device.raw(name) for name in names if name not in _MEMORY]
    return hashlib.sha256(pack([device.raw("DRIVER_IDENTITY"), limits])).digest()


def _compiles_alike(one: Device, other: Device) -> bool:
    """A setting can turn an extension on, as RUSTICL_FEATURES does."""
    names = ("DRIVER_IDENTITY", "DEVICE_VERSION", "DEVICE_EXTENSIONS", "DEVICE_OPENCL_C_FEATURES")
    return all(one.raw(name) == other.raw(name) for name in names)


class Visit(NamedTuple):
    newest: int
    """The id of the newest record when the app left. This model has taken all of those."""
    memory: dict[str, int]


class History:
    def __init__(self, seen: list[Device], records: Records) -> None:
        self._seen, self._records = seen, records
        self._has_lost_source = False
        self._source: Preflight | None = None
        self._destination: list[Device] = []
        self._learnt: dict[int, bytes] = {}
        self._unanswered: set[int] = set()
        self._compilers = {
            index: Compiler.decode(packet)
            for index, device in enumerate(seen)
            if (packet := device.raw("COMPILER"))
        }
        # A shim of the first release keeps nothing, and has most likely been where it started.
        stored = seen[0].raw("VISITS")
        self._visits = {model: Visit(*visit) for model, visit in unpack(stored)} if stored else {}
        if not stored:
            self._visit(seen)

    def _visit(self, devices: list[Device]) -> None:
        for device in devices:
            self._visits[_model(device)] = Visit(
                _NOW, {name: device.number(name) for name in _MEMORY}
            )

    def runs_on(self, source: Preflight) -> None:
        self._source = source
        if not self._seen[0].raw("VISITS"):
            self._visits = {}
        self._visit(source.devices)
        seen, identity = self._seen[0], source.device(0).raw("DRIVER_IDENTITY")
        if not seen.raw("BUFFER_LIMITS") and identity == seen.raw("DRIVER_IDENTITY"):
            self._learn_buffer_limits(source.session)

    def loses_source(self) -> None:
        """Nobody made sure that all that the programs test has been learnt."""
        self._has_lost_source = True

    def _learn_buffer_limits(self, session: Session) -> None:
        """So that elsewhere the app is granted what its own driver would grant, and can return."""
        self._records.refresh()
        # One more context would take device memory from the app.
        live = (each.id for each in self._records.live.values() if each.op == "create_context")
        spare = spare_id()
        # A restore point's records may be of contexts that have been freed.
        if (context := next(live, spare) if self._records.last_id is None else spare) == spare:
            session.call(Message("create_context", id=spare, devices=[0]))
        for index, pair in enumerate(try_buffers(session, context, self._seen)):
            self._learnt[answer_key(query_code("BUFFER_LIMITS"), index)] = pack_words(pair)
        if context == spare:
            session.call(Message("release", ids=[spare]))

    def goes_to(self, destination: list[Device]) -> None:
        """PoCL ends the process on too much local memory, which the app may have been promised."""
        self._destination = destination
        for index, seen in enumerate(self._seen):
            device = destination[index % len(destination)]
            room, promised = (each.number("DEVICE_LOCAL_MEM_SIZE") for each in (device, seen))
            limit = room if device.is_pocl and room < promised else 0
            self._learnt[answer_key(query_code("LOCAL_MEMORY_LIMIT"), index)] = pack_words([limit])

    def stays_on_its_model(self) -> bool:
        assert self._source
        pairs = zip(self._source.devices, cycle(self._destination))
        return all(_compiles_alike(source, destination) for source, destination in pairs)

    def visit_to(self, device: Device) -> Visit:
        return self._visits.get(_model(device), Visit(0, {}))

    def forgo_first_compilers(self) -> None:
        """Those that are not on record yet count as having failed to answer."""
        self._unanswered |= set(range(len(self._seen))) - self._compilers.keys()

    def learn_macros(self, builds: list[Message]) -> None:
        """Asks the compiler while it is at hand, unless the destination has the same."""
        destination = self._destination
        for index, seen in enumerate(self._seen):
            known = self._compilers.get(index)
            target = destination[index % len(destination)] if destination else None
            alike = target and _compiles_alike(target, seen)
            if (alike and not known) or index in self._unanswered:
                continue
            tested = programs.tested_macros(build for build in builds if build.device == index)
            if self._has_lost_source and not alike:
                self._require_known(tested, known, seen)
            if not known:
                if not (known := self._first_compiler(index, tested)):
                    self._unanswered.add(index)
                    continue
                self._compilers[index] = known
            elif new := {name for name in tested - known.macros.keys() if not is_capability(name)}:
                self._extend(known, index, new)
            # The executor would go by the name, and leave the macros as they are.
            if target and not alike and target.raw("DRIVER_IDENTITY") == known.driver:
                known.driver = b""
            if tested and target and not alike and not target.raw("PINS_MACROS"):
                raise DoesNotFit(
                    f"a program tests {min(tested)}, and that host's Crane is too old to keep its "
                    "meaning. Upgrade Crane there."
                )

    @staticmethod
    def _require_known(tested: set[str], known: Compiler | None, seen: Device) -> None:
        unknown = (
            {n for n in tested - known.macros.keys() if not is_capability(n)} if known else tested
        )
        if unknown:
            raise DoesNotFit(
                f"a program tests {min(unknown)}, and its compiler has not been asked about that. "
                f"Only a device like {seen.name} can take it."
            )

    def _first_compiler(self, index: int, tested: set[str]) -> Compiler | None:
        """None if it cannot be asked now. An app may be suspended so, but not leave its driver."""
        seen, source = self._seen[index], self._source
        if source and source.device(index).raw("DRIVER_IDENTITY") == seen.raw("DRIVER_IDENTITY"):
            if found := self._ask(source, index, tested):
                return found
            if not self._destination:
                return None
            if tested:
                raise self._cannot_ask(source, tested)
        # A shim of the first release keeps no compiler. Any other was suspended without one.
        elif not source and tested and self._seen[0].raw("VISITS"):
            raise DoesNotFit(
                f"a program tests {min(tested)}, and its compiler could not be asked about that "
                f"when the app was suspended. Resume it on {seen.name} first."
            )
        return Compiler.implied_by(seen)

    def _extend(self, known: Compiler, index: int, names: set[str]) -> None:
        """A program that tests these was built where the app is now, so that is what they are."""
        if not (source := self._source):
            return
        if not (found := self._ask(source, index, names)):
            raise self._cannot_ask(source, names)
        known.macros |= {name: found.macros[name] for name in names & found.macros.keys()}
        known.driver = known.driver if known.driver == found.driver else b""

    @staticmethod
    def _cannot_ask(source: Preflight, names: set[str]) -> CraneError:
        return CraneError(
            f"a program tests {min(names)}, and the compiler on {source.session.location.host} "
            "fails when it is asked about that. Free some disk space and memory there."
        )

    def _ask(self, source: Preflight, index: int, names: set[str]) -> Compiler | None:
        device, session = source.device(index), source.session
        if source.is_possible:
            probe = Probe(partial(source.run, index, anywhere=True), CONTEXT, 0)
            return self._read(probe, index, device, names)
        context = spare_id()
        session.call(Message("create_context", id=context, devices=[index]))
        found = self._read(Probe(session.call_each, context, index), index, device, names)
        session.call(Message("release", ids=[context]))
        return found

    def _read(self, probe: Probe, index: int, device: Device, names: set[str]) -> Compiler | None:
        found = probe.read(device, names)
        # A kernel that is made elsewhere is promised no more, so that the app can come back.
        if probe.kernel_limit and index not in self._compilers:
            key = answer_key(query_code("KERNEL_WORK_GROUP_LIMIT"), index)
            if not self._seen[index].raw("KERNEL_WORK_GROUP_LIMIT"):
                self._learnt[key] = probe.kernel_limit
        return found

    def compiler(self, index: int) -> bytes:
        return self._compilers[index].encode() if index in self._compilers else b""

    def answers(self) -> dict[int, bytes]:
        """For the commit, when the records are complete."""
        newest = max(self._records.live, default=0)
        visits = [
            (model, visit._replace(newest=min(visit.newest, newest)))
            for model, visit in self._visits.items()
        ]
        compilers = {
            answer_key(query_code("COMPILER"), index): self.compiler(index)
            for index in self._compilers
        }
        return self._learnt | compilers | {query_code("VISITS"): pack(visits)}
