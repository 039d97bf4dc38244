"""The limits that a driver keeps to, which may be well above those that it reports.

NVIDIA's reports a quarter of its memory as the largest allocation, and grants all of it. ROCm
reports work-groups of 256, and runs 1024. Each limit is a pair, as in OWN_KEYS.
"""

from collections.abc import Sequence

from crane.apps.capabilities import Device
from crane.apps.session import Session
from crane.migrator.compat.compiler import spare_id
from crane.wire.codec import Message, unpack_words

UNLIMITED = 2**64 - 1

_UNRESTRICTED_SIZE = 1 << 23
_INVALID_VALUE = -30


def widest_work_group(device: Device) -> int:
    """No driver runs more than this, so there is no need to ask it."""
    sizes = device.sizes("DEVICE_MAX_WORK_ITEM_SIZES")
    return max([device.number("DEVICE_MAX_WORK_GROUP_SIZE"), *sizes])


def try_buffers(
    session: Session, context: int, devices: Sequence[Device], unlimited: int = UNLIMITED
) -> list[tuple[int, int]]:
    """BUFFER_LIMITS for each device of a driver, or nothing if the context has gone meanwhile.

    The buffers are never used, so a driver that grants them sets no memory aside.
    """
    reported = [device.number("DEVICE_MAX_MEM_ALLOC_SIZE") for device in devices]
    ids = [spare_id(), spare_id()]
    oversize, flagged, _ = session.call_each(
        [
            Message("create_buffer", id=ids[0], context=context, size=max(reported) + 1),
            Message("create_buffer", id=ids[1], context=context, size=1, flags=_UNRESTRICTED_SIZE),
            Message("release", ids=ids),
        ]
    )
    if flagged.status not in (0, _INVALID_VALUE):
        return []

    def limits(device: Device, size: int) -> tuple[int, int]:
        plain = size if oversize.status else unlimited
        lifts = device.type == "GPU" and device.text("PLATFORM_NAME").startswith("Intel")
        return plain, 0 if flagged.status else unlimited if lifts else plain

    return list(map(limits, devices, reported))


def _runs(session: Session, context: int, size: int, required: bool) -> bool:
    attribute = f"__attribute__((reqd_work_group_size({size}, 1, 1)))" if required else ""
    source = f"kernel {attribute} void probe(global ulong *seen) {{ *seen = get_local_size(0); }}"
    group = (size, 1, 1)
    reply = session.call(
        Message(
            "probe_launch", context=context, dimensions=1, size=group, local=group, source=source
        )
    )
    return not reply.status and unpack_words(reply.text)[:1] == (size,)


def try_work_groups(session: Session, context: int, device: Device) -> tuple[int, int]:
    """WORK_GROUP_LIMITS. It compiles, so the worker must be one that holds no app."""

    def most(size: int, required: bool) -> int:
        while 0 < size * 2 <= widest_work_group(device) and _runs(
            session, context, size * 2, required
        ):
            size *= 2
        return size

    plain = most(device.number("DEVICE_MAX_WORK_GROUP_SIZE"), required=False)
    return plain, most(plain, required=True)


def common_buffer_limits(own: Device, others: Sequence[Device]) -> tuple[int, int]:
    """Whether the flag is valid is for the app's own driver to say. Elsewhere it is dropped."""

    def pair(device: Device) -> tuple[int, ...]:
        return device.sizes("BUFFER_LIMITS") or (device.number("DEVICE_MAX_MEM_ALLOC_SIZE"), 0)

    pairs = [pair(device) for device in (own, *others)]
    least = min(plain for plain, _ in pairs)
    own_plain, own_flagged = pairs[0]
    if own_flagged > own_plain:
        return least, min(map(max, pairs))
    return least, least if own_flagged else 0


def common_work_group_limits(devices: Sequence[Device]) -> tuple[int, int]:
    pairs = [
        device.sizes("WORK_GROUP_LIMITS") or (device.number("DEVICE_MAX_WORK_GROUP_SIZE"),) * 2
        for device in devices
    ]
    return min(pair[0] for pair in pairs), min(pair[1] for pair in pairs)
