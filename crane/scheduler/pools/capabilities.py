"""What the members of a pool can do: as they say now, as they last said, or as declared."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from crane.apps import cache
from crane.apps.capabilities import Device, query_code, select_devices
from crane.apps.location import Location
from crane.apps.session import Session
from crane.base.errors import CraneError
from crane.migrator.compat.compiler import Probe
from crane.migrator.compat.limits import try_buffers, try_work_groups
from crane.migrator.watchdog import watched_session
from crane.scheduler.pools.narrowing import FORMAT_KEYS, KERNEL_LIMIT, narrow, without_fp64
from crane.scheduler.pools.pool import Member
from crane.wire.address import Target
from crane.wire.codec import Message, pack_words

Acquire = Callable[[Target], Location]

_DECLARED = {
    "memory": ("DEVICE_GLOBAL_MEM_SIZE", "DEVICE_MAX_MEM_ALLOC_SIZE", "BUFFER_LIMITS"),
    "largest_allocation": ("DEVICE_MAX_MEM_ALLOC_SIZE", "BUFFER_LIMITS"),
    "local_memory": ("DEVICE_LOCAL_MEM_SIZE",),
    "work_group_size": (
        "DEVICE_MAX_WORK_GROUP_SIZE",
        "DEVICE_MAX_WORK_ITEM_SIZES",
        "KERNEL_WORK_GROUP_LIMIT",
        "WORK_GROUP_LIMITS",
    ),
}


def _complete(session: Session, device: Device, index: int) -> None:
    """Adds what only a context can tell: image formats, macros, and the real limits."""
    context = index + 1
    session.call(Message("create_context", id=context, devices=[index]))
    for key, (flags, type) in FORMAT_KEYS.items():
        reply = session.call(Message("image_formats", context=context, flags=flags, type=type))
        device.answers[key] = reply.text
    probe = Probe(session.call_each, context, index)
    if compiler := probe.read(device):
        device.answers[query_code("COMPILER")] = compiler.encode()
    device.answers[KERNEL_LIMIT] = probe.kernel_limit or device.raw("DEVICE_MAX_WORK_GROUP_SIZE")
    for pair in try_buffers(session, context, [device], device.number("DEVICE_GLOBAL_MEM_SIZE")):
        device.answers[query_code("BUFFER_LIMITS")] = pack_words(pair)
    work_groups = try_work_groups(session, context, device)
    device.answers[query_code("WORK_GROUP_LIMITS")] = pack_words(work_groups)


def _look_at(target: Target, acquire: Acquire) -> list[Device]:
    with watched_session(acquire(target)) as session:
        devices = select_devices(session, target.selector, str(target.host))
        for index, device in enumerate(devices):
            _complete(session, device, index)
    return devices


def _recall(name: object) -> list[Device]:
    try:
        return [Device(dict(answers)) for answers in cache.recall("profile", name) or ()]
    except (TypeError, ValueError):
        return []


def _remember(name: object, devices: Sequence[Device]) -> None:
    cache.remember("profile", name, [[*device.answers.items()] for device in devices])


def note_allocation(partition: Member, target: Target, acquire: Acquire) -> list[Device]:
    """A partition may have several models, and counts as all those that it has ever handed out."""
    devices = _look_at(target, acquire)
    models = {each.raw("DRIVER_IDENTITY"): each for each in (*_recall(partition), *devices)}
    _remember(partition, list(models.values()))
    return devices


def _profile(target: Target, acquire: Acquire) -> list[Device] | CraneError:
    try:
        devices = _look_at(target, acquire)
    except CraneError as error:
        return _recall(target) or error
    _remember(target, devices)
    return devices


def _declared(model: Device, limits: Mapping[str, int]) -> Device:
    """In all else, it is taken to be like the model."""
    device = Device(dict(model.answers))
    for name, limit in limits.items():
        for query in _DECLARED.get(name, ()):
            device.answers[query_code(query)] = pack_words(
                min(n, limit) for n in device.sizes(query)
            )
    return device if limits.get("fp64", True) else without_fp64(device)


def survey(
    start: Target, partition: Member | None, members: Sequence[Member], acquire: Acquire
) -> tuple[dict[int, bytes], list[str]]:
    """The pool's answers, and a warning for each member that could not be counted.

    `partition` is the member from which the start was allocated, if any.
    """

    def ask(other: Member) -> list[Device] | CraneError:
        if isinstance(other.where, Target):
            return _profile(other.where, acquire)
        return _recall(other) or CraneError("Slurm has not given out one of its devices yet.")

    others = [other for other in members if other.where != start]
    with ThreadPoolExecutor(16) as threads:
        if partition:
            seen = note_allocation(partition, start, acquire)
            answers_of_members = list(threads.map(ask, others))
        else:
            first, *answers_of_members = threads.map(ask, [Member(start), *others])
            if isinstance(first, CraneError):
                raise first
            seen = first
    warnings = [
        f"{other} is in the pool, but has never been seen, so the app may outgrow it: {found}"
        for other, found in zip(others, answers_of_members, strict=True)
        if isinstance(found, CraneError) and not other.limits
    ]
    devices = [device for each in answers_of_members if isinstance(each, list) for device in each]
    devices += [_declared(seen[0], each.limits) for each in members if each.limits]
    return narrow(seen, devices), warnings
