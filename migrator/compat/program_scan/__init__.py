"""Finds the state that a program keeps outside its buffers, and what else ties it to a device.

Program-scope variables and static locals live on between launches, and no OpenCL call reads them,
so a move could reset them. Drivers misreport their size, which leaves reading the program. A miss
loses data while a false alarm only refuses a move, so doubt counts as a variable.
"""

from crane.migrator.compat.program_scan.binary import program_variables_in_binary
from crane.migrator.compat.program_scan.source import (
    program_variables_in_source,
    sub_group_uses_in_source,
    tested_macros,
    unreachable_variables_in_source,
    uses_fp64,
)
from crane.migrator.compat.program_scan.spirv import program_variables_in_il, sub_group_uses_in_il
from crane.migrator.compat.program_scan.unreadable import UNREADABLE

__all__ = [
    "UNREADABLE",
    "program_variables_in_binary",
    "program_variables_in_il",
    "program_variables_in_source",
    "sub_group_uses_in_il",
    "sub_group_uses_in_source",
    "tested_macros",
    "unreachable_variables_in_source",
    "uses_fp64",
]
