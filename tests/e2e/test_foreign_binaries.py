"""Binaries that an app did not get under Crane: their variables, the warning, and `crane ps`."""

import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crane.migrator.compat.program_scan import UNREADABLE, program_variables_in_binary
from tests.drivers import INTEL, POCL, RUSTICL
from tests.e2e.test_fit import expect_refusal
from tests.harness import sampled
from tests.prerequisites import require_installed

DRIVERS = {driver.name: driver for driver in (POCL, INTEL, RUSTICL)}
SOURCE = """
constant uint table[] = {1, 2, 3, 9};
#ifdef VARIABLES
global uint zeroed, seeded = 3;
#endif
kernel void run(global uint *data) {
    local uint tile[64];
#ifdef VARIABLES
    static global uint calls;
    data[9] = zeroed++ + seeded++ + calls++;
#endif
    tile[data[0]] = data[1];
    data[0] = table[data[2]] + tile[data[3]];
}
"""
TARGETS = {
    "nvidia": ["-target", "nvptx64-nvidia-nvcl", "-S"],
    "amd": ["-target", "amdgcn-amd-amdhsa", "-mcpu=gfx900", "-nogpulib", "-c"],
    "spir": ["-target", "spir64", "-emit-llvm", "-c"],
    "cpu": ["-target", "x86_64-linux-gnu", "-emit-llvm", "-c"],
}


def compile_for(target, *options):
    require_installed(shutil.which("clang"), "clang")
    command = ["clang", "-xcl", "-cl-std=CL2.0", *TARGETS[target], *options, "-", "-o", "-"]
    return subprocess.run(command, input=SOURCE.encode(), capture_output=True, check=True).stdout


def start_from_binary(lab, writer, driver=POCL):
    binary = lab.folder / "binary"
    lab.native(lab.program("needs", writer, binary), driver)
    app = lab.start(lab.program("needs", "foreign_binary", binary), driver=driver)
    assert app.next_stop(), app.stderr
    return app


@pytest.mark.parametrize("name", sampled(DRIVERS, "intel"))
def test_a_variable_in_a_drivers_binary_is_refused(lab, name):
    app = start_from_binary(lab, "write_variable_binary", DRIVERS[name])
    assert app.listing()["blocker"] == "program-variable"
    lab.crane("suspend", app.name).failed(3, "launches|_pocl_gvar_buffer")
    expect_refusal(app, lab.serve(DRIVERS[name]), "launches|_pocl_gvar_buffer")


@pytest.mark.parametrize("name", sampled(DRIVERS, "pocl"))
def test_a_binary_without_one_gives_a_warning_and_a_mark_and_moves(lab, name):
    app = start_from_binary(lab, "write_binary", DRIVERS[name])
    [warning] = [line for line in app.stderr.splitlines() if line.startswith("crane: ")]
    assert "same device and driver" in warning
    assert "delete its cache" in warning
    heading, row = lab.crane("ps", env={"COLUMNS": 200}).stdout.splitlines()
    assert (heading.split()[-1], row.split()[-1]) == ("BLOCKER", "foreign-binary")
    app.move(lab.serve(DRIVERS[name]))
    app.finish()


def test_cranes_own_binaries_give_neither(lab):
    app = lab.start(lab.program("binary_cache"))
    app.next_stop()
    app.go_on()
    app.next_stop()
    assert app.listing()["blocker"] is None
    assert "BLOCKER" not in lab.crane("ps").stdout
    app.finish()
    assert "crane: " not in app.stderr


@pytest.mark.long
def test_a_variable_in_a_source_is_marked_too(lab):
    app = lab.start(lab.program("needs", "program_variable"), driver=INTEL)
    app.next_stop()
    assert app.listing()["blocker"] == "program-variable"
    app.finish()


@pytest.mark.parametrize("target", TARGETS)
def test_variables_are_found_in_what_a_compiler_makes(target):
    found = program_variables_in_binary(compile_for(target, "-DVARIABLES"))
    assert sorted(found) == ["run.calls", "seeded", "zeroed"]
    assert program_variables_in_binary(compile_for(target)) == []


def test_newer_pocl_keeps_its_variables_in_one_external_buffer():
    require_installed(shutil.which("clang"), "clang")
    command = ["clang", "-xc", "-emit-llvm", "-c", "-", "-o", "-"]
    source = b"extern char *_pocl_gvar_buffer; char first(void) { return *_pocl_gvar_buffer; }"
    module = subprocess.run(command, input=source, capture_output=True, check=True).stdout
    binary = b"poclbin\0/program.bc" + len(module).to_bytes(4, "little") + module
    assert program_variables_in_binary(binary) == ["_pocl_gvar_buffer"]


@pytest.mark.parametrize("binary", [b"", b"some vendor's", b"poclbin\0", b"\x7fELF", b"BC\xc0\xde"])
def test_an_unknown_kind_counts_as_a_variable(binary):
    assert program_variables_in_binary(binary) == [UNREADABLE]


@pytest.mark.parametrize("target", sampled(["amd", "cpu"], "cpu"))
def test_damage_gives_names_and_never_an_exception(target):
    whole = compile_for(target, "-DVARIABLES")

    @settings(deadline=None, database=None)
    @given(st.dictionaries(st.integers(0, len(whole) - 1), st.integers(0, 255), max_size=8))
    def check(damage):
        binary = bytes(damage.get(at, byte) for at, byte in enumerate(whole))
        assert all(isinstance(name, str) for name in program_variables_in_binary(binary))

    check()
