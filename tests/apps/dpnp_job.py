"""Diffusion through dpnp, dpctl, oneMKL and Intel's SYCL runtime, on all three kinds of USM."""

import sys

import dpctl
import dpnp
import numpy as np
from job import print_result, stop_if_due

SIDE = 128

steps = int(sys.argv[1])
queue = dpctl.SyclQueue("opencl")
random = np.random.RandomState(1)
field, weights, tally = (
    dpnp.asarray(random.rand(SIDE, SIDE), sycl_queue=queue, usm_type=kind)
    for kind in ("device", "host", "shared")
)
seen = []
for step in range(steps):
    stop_if_due(step, steps)
    field[1:-1, 1:-1] = (
        field[:-2, 1:-1] + field[2:, 1:-1] + field[1:-1, :-2] + field[1:-1, 2:]
    ) / 4
    field += dpnp.sin(field @ weights) / 8
    tally += dpnp.sort(field, axis=1).T
    queue.wait()
    on_host = np.frombuffer(dpctl.memory.as_usm_memory(tally), np.float64)
    on_host[step] += 1
    seen += [on_host[-1], float(dpnp.max(field))]
print_result([*seen, *dpnp.asnumpy(tally).sum(axis=0), *dpnp.asnumpy(field).sum(axis=1)])
