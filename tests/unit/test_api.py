"""The table of calls against the installed headers, and against what the shim exports."""

import re
import subprocess

from crane.api import calls
from tests.harness import ROOT


def preprocessed(header):
    command = ["cc", "-E", "-P", "-xc", "-DCL_TARGET_OPENCL_VERSION=300", "-"]
    return subprocess.check_output(command, input=f"#include <{header}>", text=True)


def test_every_core_entry_point_is_carried_or_absent():
    declared = set(re.findall(r"\b(cl[A-Z]\w+) *\(", preprocessed("CL/cl.h")))
    assert len(declared) >= 113
    assert declared - set(calls.DISPATCHED) == set()


def test_the_table_fills_each_dispatch_slot_once():
    table = re.search(r"struct _cl_icd_dispatch\s*\{(.*?)\}", preprocessed("CL/cl_icd.h"), re.S)
    slots = re.findall(r"\b(cl[A-Z]\w+);", table[1])
    assert sorted(calls.DISPATCHED + calls.WINDOWS_ONLY) == sorted(slots)


def test_the_shim_exports_the_table_and_nothing_else():
    command = ["nm", "-D", "--defined-only", "-j", ROOT / "crane/lib/libcrane-shim.so"]
    exported = subprocess.check_output(command, text=True).split()
    assert sorted(exported) == sorted(calls.DISPATCHED + calls.NOT_DISPATCHED)
