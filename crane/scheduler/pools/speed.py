"""How fast a device computes, by a kernel of multiplications and additions."""

import time

from crane.apps.capabilities import select_devices
from crane.apps.location import Location
from crane.apps.session import Session
from crane.base.errors import CraneError
from crane.migrator.watchdog import watched_session
from crane.wire.codec import Message, member

SAMPLE_SECONDS = 0.03
SAMPLES = 3

_CONTEXT, _QUEUE, _BUFFER, _BUILD, _FUNCTION = range(1, 6)
_ROUNDS = 256
_FLOPS_PER_ITEM = _ROUNDS * 4 * 4 * 2
_SOURCE = f"""
kernel void burn(global float4 *out)
{{
    float4 a = get_global_id(0) * 1e-9f, b = a + 0.1f, c = a + 0.2f, d = a + 0.3f;
    a += (float4)(0.01f, 0.02f, 0.03f, 0.04f), b += a, c += a, d += a;
    for (int i = 0; i < {_ROUNDS}; i++) {{
        a = mad(a, 0.999f, 0.001f), b = mad(b, 0.998f, 0.002f);
        c = mad(c, 0.997f, 0.003f), d = mad(d, 0.996f, 0.004f);
    }}
    if (any(a + b + c + d < 0))
        *out = a;
}}
"""


def _require(session: Session, *requests: Message) -> None:
    for request in requests:
        if status := session.call(request).status:
            raise CraneError(f"its driver failed with error {status} while being timed.")


def _time(session: Session, items: int) -> float:
    launch = Message(
        "launch",
        queue=_QUEUE,
        function=_FUNCTION,
        dimensions=1,
        size=(items, 1, 1),
        arguments=(member("argument", "memory") | 8 << 8, _BUFFER),
    )
    started = time.monotonic()
    _require(session, launch, Message("finish", queue=_QUEUE))
    return time.monotonic() - started


def measure(location: Location) -> float:
    """In GFLOP/s. It takes a fresh worker."""
    recipe = Message("recipe", form=member("form", "source"), text=_SOURCE).encode()
    with watched_session(location) as session:
        select_devices(session, location.selector, location.host)
        _require(
            session,
            Message("create_context", id=_CONTEXT, devices=[0]),
            Message("create_queue", id=_QUEUE, context=_CONTEXT),
            Message("create_buffer", id=_BUFFER, context=_CONTEXT, size=16),
            Message("build", id=_BUILD, context=_CONTEXT, recipe=recipe),
            Message("create_function", id=_FUNCTION, build=_BUILD, name="burn", arguments=1),
            # Only an owner may launch. If this one then falls silent, the worker ends.
            Message("adopt"),
            Message("pong", leaving=1),
        )
        items = 1 << 14
        # The best of several, since a driver may compile at the first launch of a size.
        while (best := min(_time(session, items) for _ in range(SAMPLES))) < SAMPLE_SECONDS:
            if items >= 1 << 30:
                break
            items *= 4
    return items * _FLOPS_PER_ITEM / best / 1e9
