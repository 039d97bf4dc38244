"""Azimuthal integration of detector frames, through pyopencl and its own ICD loader."""

import sys

import numpy as np
from job import print_result, stop_if_due
from pyFAI.detectors import Detector
from pyFAI.integrator.azimuthal import AzimuthalIntegrator

SIDE, PIXEL = 128, 1e-4
METHOD = ("bbox", "csr", "opencl", (0, 0))

steps = int(sys.argv[1])
detector = Detector(PIXEL, PIXEL, max_shape=(SIDE, SIDE))
integrator = AzimuthalIntegrator(0.1, 50 * PIXEL, 70 * PIXEL, detector=detector, wavelength=1e-10)
random = np.random.RandomState(1)
curves = []
for step in range(steps):
    stop_if_due(step, steps)
    frame = random.randint(0, 1000, (SIDE, SIDE)).astype(np.uint16)
    curves.extend(integrator.integrate1d(frame, 32, method=METHOD, unit="2th_deg").intensity)
print_result(curves)
