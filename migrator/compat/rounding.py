"""Whether a device divides and takes roots exactly, which some do without saying so."""

import math
import struct

from crane.migrator.compat.launches import Trial
from crane.wire.codec import Message

OPTION = "-cl-fp32-correctly-rounded-divide-sqrt"
CAPABILITY = 1 << 7

_SAMPLES = 4096
_SOURCE = f"""
kernel void probe(global ulong *seen) {{
    uint start = get_global_id(0);
    ulong sum = 0;
    for (uint i = start + 1; i <= {_SAMPLES}; i++)
        sum += ((ulong)as_uint(i / (start + 49.0f)) + as_uint(sqrt((float)i))) * i;
    seen[3] = sum;
}}
"""


def _bits(number: float) -> int:
    """For a quotient or a root, rounding to a double first never changes the nearest float."""
    return int.from_bytes(struct.pack("<f", number), "little")


def trial(context: int) -> Trial:
    exact = sum((_bits(i / 49) + _bits(math.sqrt(i))) * i for i in range(1, _SAMPLES + 1))
    request = Message(
        "probe_launch",
        context=context,
        dimensions=1,
        size=(1, 1, 1),
        source=_SOURCE,
        options=OPTION,
    )
    return Trial(
        request,
        lambda reply: not reply.status and reply.value == exact,
        f"a program is built with {OPTION}, which this device does not obey.",
    )
