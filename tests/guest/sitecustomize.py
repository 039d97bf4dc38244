"""Ties PoCL to a PCI device, so that a worker finds a "GPU" only while one is plugged in."""

import os

MODELS = {"0x1005\n": "basic", "0x1002\n": "pthread"}
"""PoCL's device for virtio-rng-pci, and for virtio-balloon-pci."""


def _model():
    if not os.path.exists("/run/driver-is-down"):
        for slot in os.listdir("/sys/bus/pci/devices"):
            with open(f"/sys/bus/pci/devices/{slot}/device") as file:
                if model := MODELS.get(file.read()):
                    return model
    return "none"


os.environ["POCL_DEVICES"] = _model()
