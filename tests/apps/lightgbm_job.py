"""Boosted trees, whose histograms LightGBM's GPU learner builds with atomics in local memory."""

import sys

import lightgbm
import numpy as np
from job import print_result, stop_if_due

steps = int(sys.argv[1])
random = np.random.RandomState(1)
features = random.rand(4000, 8)
labels = np.sin(6 * features) @ random.rand(8) + features[:, 0] * features[:, 1]
settings = {
    "device_type": "gpu",
    "gpu_platform_id": 0,
    "gpu_device_id": 0,
    "gpu_use_dp": True,  # In floats, the order of the sums could change a split.
    "max_bin": 63,
    "num_leaves": 8,
    "num_threads": 1,
    "verbosity": -1,
}
booster = lightgbm.Booster(settings, lightgbm.Dataset(features, labels, params=settings))
for step in range(steps):
    stop_if_due(step, steps)
    booster.update()
print_result(booster.predict(features[:500]))
