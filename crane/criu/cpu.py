"""A job has chosen its code by its first CPU, and would die of an illegal instruction elsewhere."""

import re
from pathlib import Path

from crane.base.errors import CraneError, printable

FILE = "cpu-features"

# Most of x86's flags describe the machine, and no instruction that a program could use.
_X86_INSTRUCTIONS = re.compile(
    r"(sse|avx|amx|fma|bmi|sha|movdir|xsave[oc]).*|v?(aes|pclmulqdq)|ssse3|pni|f16c|abm|adx|gfni"
    r"|popcnt|movbe|rdrand|rdseed|rdtscp|rdpid|rtm|cx16|clwb|clflushopt|fsgsbase|serialize"
    r"|waitpkg|xop|tbm|lahf_lm"
)


def _features() -> set[str]:
    found = re.search(r"(?m)^(flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text())
    if not found:
        return set()
    return {
        name
        for name in found[2].split()
        if found[1] != "flags" or _X86_INSTRUCTIONS.fullmatch(name)
    }


def record(generation: Path) -> None:
    (generation / FILE).write_text("".join(f"{name}\n" for name in sorted(_features())))


def check(generation: Path) -> None:
    """A checkpoint of the first release does not say, and has only CRIU's check of the FPU."""
    path = generation / FILE
    needed = path.read_text(errors="replace").split() if path.exists() else []
    if missing := sorted({*needed} - _features()):
        raise CraneError(
            f"this CPU lacks {printable(', '.join(missing))}, which the job may be using. "
            "Restore it on a CPU like the one that it was saved on."
        )
