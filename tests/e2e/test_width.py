"""Kernels that may rely on a GPU's lock step stay on devices that are as wide."""

import struct

import pytest

from crane.apps.capabilities import Device, query_code, split_devices
from crane.migrator.compat.compiler import Compiler, Macro
from crane.migrator.compat.program_scan import sub_group_uses_in_il, sub_group_uses_in_source
from crane.migrator.compat.width import Width
from crane.scheduler.pools.narrowing import FORMAT_KEYS, narrow
from crane.wire.codec import pack_words
from tests.apps import OPENMM
from tests.drivers import AMD_GPU, DISCRETE, INTEL, INTEL_GPU, NVIDIA_GPU, POCL
from tests.e2e.test_apps import expect_good_result
from tests.e2e.test_apps import start as start_outside
from tests.e2e.test_drain import drain
from tests.e2e.test_fit import expect_refusal
from tests.e2e.test_selftest import outcomes, selftest
from tests.harness import Trace
from tests.harness.pools import wait_until_at, write_pool

long = pytest.mark.long
REFUSAL = ("lock-step width", "--force")
LOCAL_MEMORY = 'kernel "advance" uses local memory'


def start(lab, how, *options, **where):
    app = lab.start(lab.program("lock_step", *str(how).split()), *options, **where)
    assert app.next_stop(), app.stderr
    return app


def device(type=4, **answers):
    return Device(
        {
            query_code(f"DEVICE_{query}"): pack_words([v] if isinstance(v, int) else v)
            if not isinstance(v, bytes)
            else v
            for query, v in ({"TYPE": type, "NAME": b"a"} | answers).items()
        }
    )


DEVICES = {
    "cpu": device(type=2, SUB_GROUP_SIZES_INTEL=[4, 64]),
    "nvidia": device(WARP_SIZE_NV=32),
    "cuda": device(VENDOR_ID=0x10DE),
    "rdna": device(WAVEFRONT_WIDTH_AMD=32),
    "gcn": device(WAVEFRONT_WIDTH_AMD=64),
    "xe": device(VENDOR=b"Intel", SUB_GROUP_SIZES_INTEL=[8, 16, 32]),
    "xe2": device(VENDOR=b"Intel", SUB_GROUP_SIZES_INTEL=[16, 32]),
    "mali": device(VENDOR=b"ARM", PREFERRED_WORK_GROUP_SIZE_MULTIPLE=16),
    "adreno": device(VENDOR=b"QUALCOMM", PREFERRED_WORK_GROUP_SIZE_MULTIPLE=128),
    "adreno2": device(VENDOR=b"QUALCOMM", NAME=b"c", PREFERRED_WORK_GROUP_SIZE_MULTIPLE=128),
    "silent": device(NAME=b"d"),
    "mute": device(NAME=b"b"),
}


@pytest.mark.parametrize(
    ("shown", "others"),
    [
        ("cpu", " ".join(DEVICES)),
        ("nvidia", "cuda rdna gcn"),
        ("gcn", ""),
        ("xe", "xe2 nvidia cuda rdna gcn"),
        ("xe2", "nvidia cuda rdna gcn"),
        ("mali", "xe2 nvidia cuda rdna gcn"),
        ("adreno", ""),
        ("silent", ""),
    ],
)
def test_which_devices_are_wide_enough(shown, others):
    width = Width.of(DEVICES[shown])
    covering = {name for name, each in DEVICES.items() if Width.of(each).covers(width)}
    assert covering == {shown, *others.split()}


@pytest.mark.parametrize(
    ("source", "options", "announced", "found"),
    [
        ("x = get_sub_group_size();", "", True, True),
        ("x = F(y, 1);", "-DF=intel_sub_group_shuffle", True, True),
        ("#define F(op) sub_group_##op\nx = F(any)(y);", "", True, True),
        ("int sub_group_count; // sub_group_any(x)", "", True, False),
        ("#if SHUFFLES\nsub_group_any(x);\n#endif", "", True, False),
        ("#ifdef cl_khr_subgroups\nsub_group_any(x);\n#endif", "", True, True),
        ("#ifdef cl_khr_subgroups\nsub_group_any(x);\n#endif", "", False, False),
        ("#if __OPENCL_C_VERSION__ >= 200\nsub_group_any(x);\n#endif", "", False, True),
    ],
)
def test_sub_groups_in_source(source, options, announced, found):
    assert bool(sub_group_uses_in_source(source.encode(), options, announced)) == found


def module(*instructions):
    words = [0x07230203, 0x00010000, 0, 20, 0]
    for opcode, *operands in instructions:
        words += [len(operands) + 1 << 16 | opcode, *operands]
    return struct.pack(f"<{len(words)}I", *words)


# fmt: off
STORES_IN_LOCAL_MEMORY = module(
    (17, 4), (17, 6), (14, 2, 2),  # Addresses and Kernel, with 64-bit addresses
    (15, 6, 7, *struct.unpack("<2I", b"spare\0\0\0")),  # the entry point
    (19, 1), (21, 2, 32, 0), (32, 3, 4, 2), (33, 4, 1), (43, 2, 5, 9),  # types, and a constant
    (59, 3, 6, 4),  # a Workgroup variable
    (54, 1, 7, 0, 4), (248, 8), (62, 6, 5, 1), (253,), (56,),  # a volatile store
)
# fmt: on


def test_sub_groups_in_spirv():
    def barrier(scope):
        return module((43, 2, 5, scope), (54, 1, 7, 0, 4), (224, 5, 5, 5))

    assert not sub_group_uses_in_il(STORES_IN_LOCAL_MEMORY) + sub_group_uses_in_il(barrier(2))
    for il in (module((17, 5568)), module((71, 3, 11, 41)), barrier(3), b"garbage"):
        assert sub_group_uses_in_il(il)


def test_only_a_pool_of_unlike_widths_hides_the_vendor():
    macros = {"__NV_CL_C_VERSION": Macro(14), "__clang__": Macro(14)}
    common = dict.fromkeys(FORMAT_KEYS, b"")
    common[query_code("COMPILER")] = Compiler(macros=macros).encode()

    def shown(*names):
        first, *others = (Device(DEVICES[name].answers | common) for name in names)
        [seen] = split_devices(first.answers | narrow([first], others))
        macros = Compiler.decode(seen.raw("COMPILER")).macros
        assert macros["__clang__"].languages
        return seen.name, bool(macros["__NV_CL_C_VERSION"].languages), str(Width.of(seen))

    assert shown("nvidia", "rdna") == ("a", True, "32")
    assert shown("nvidia", "gcn") == ("Crane portable GPU", False, "32")
    assert shown("gcn", "xe", "nvidia") == ("Crane portable GPU", False, "8")


def test_a_narrower_device_takes_force(lab):
    app, cpu = start(lab, "static", driver=NVIDIA_GPU), lab.serve(POCL)
    migration = app.start_migration(cpu, env={"CRANE_STOP_AT": "paused"})
    assert not migration.stops(), "the app was paused"
    migration.wait().failed(3, LOCAL_MEMORY, "NVIDIA Stub, which is 32", *REFUSAL, "--pool")
    assert app.listing()["blocker"] == "lock-step"

    result = app.move(cpu, "--force")
    assert f"warning: forced: {LOCAL_MEMORY}" in result.stderr
    assert LOCAL_MEMORY in result.json["warnings"][0]
    assert app.finish() == "ok\n"


@long
@pytest.mark.parametrize(
    ("how", "first", "second", "evidence"),
    [
        ("argument", NVIDIA_GPU, INTEL_GPU, LOCAL_MEMORY),
        ("static", AMD_GPU, NVIDIA_GPU, LOCAL_MEMORY),
        ("linked", INTEL_GPU, INTEL, LOCAL_MEMORY),
        ("static", DISCRETE, POCL, LOCAL_MEMORY),
        ("spirv module", AMD_GPU, INTEL, 'kernel "spare" uses local memory'),
        ("sub_groups", AMD_GPU, INTEL, "sub_group_broadcast"),
        ("warp_size", NVIDIA_GPU, POCL, "CL_DEVICE_WARP_SIZE_NV"),
    ],
    ids=str,
)
def test_each_kind_of_reliance_is_refused(lab, how, first, second, evidence):
    (lab.folder / "module").write_bytes(STORES_IN_LOCAL_MEMORY)
    expect_refusal(start(lab, how, driver=first), lab.serve(second), evidence, *REFUSAL)


@long
def test_kernels_that_share_nothing_go_anywhere(lab):
    app = start(lab, "nothing", driver=AMD_GPU)
    assert app.listing()["blocker"] is None
    for driver in (NVIDIA_GPU, INTEL, POCL):
        app.move(lab.serve(driver))
    assert app.finish() == "ok\n"


@long
def test_the_measure_is_the_device_that_the_app_was_shown(lab):
    app, cpu = start(lab, "static", driver=NVIDIA_GPU), lab.serve(POCL)
    for driver in (AMD_GPU, NVIDIA_GPU):
        app.move(lab.serve(driver))
    app.move(lab.serve(POCL), "--force")
    app.migrate(lab.serve(INTEL_GPU)).failed(3, *REFUSAL)
    app.move(lab.serve(NVIDIA_GPU))
    expect_refusal(app, cpu, *REFUSAL)


@long
def test_an_app_that_was_shown_a_cpu_returns_from_a_gpu(lab):
    assert lab.start(lab.program("lock_step", "static")).tour([NVIDIA_GPU, POCL]) == "ok\n"


@long
def test_a_drain_suspends_rather_than_force(lab):
    gpu, cpu = lab.serve(NVIDIA_GPU), lab.serve(POCL)
    app = start(lab, "static", on=gpu)
    fate = drain(lab, gpu, "--to", cpu)["app"]
    assert fate["fate"] == "suspended"
    assert LOCAL_MEMORY in fate["detail"]
    gpu.kill()

    lab.crane("resume", "app", "--to", cpu).failed(3, *REFUSAL)
    assert "warning: forced" in lab.crane("resume", "app", "--to", cpu, "--force").stderr
    wait_until_at(app, cpu)
    # A suspend can be undone without force.
    lab.crane("suspend", "app").succeeded()
    lab.crane("resume", "app").succeeded()
    assert app.finish() == "ok\n"


@long
def test_a_member_that_is_added_later_takes_force(lab):
    gpu, cpu = lab.serve(NVIDIA_GPU), lab.serve(POCL)
    write_pool(lab, {gpu: 1})
    app = start(lab, "static", "--pool", "spot")
    app.host = gpu
    write_pool(lab, {gpu: 1, cpu: 1})  # At one price, the supervisor has no move of its own to try.
    report = app.migrate("auto", "--json").json
    assert report["to"] == gpu.address
    assert LOCAL_MEMORY in report["choices"][1]["reason"]
    assert app.move("auto", "--force").json["to"] == cpu.address
    assert app.finish() == "ok\n"


@long
def test_the_self_test_takes_a_refusal_for_no_fault(lab):
    INTEL.require()
    vendors = lab.folder / f"vendors-{NVIDIA_GPU}"
    vendors.mkdir()
    (vendors / "cpu.icd").write_text(f"{INTEL.library}\n")
    checks = "suspend,move to device 0,move to device 1"
    result = selftest(lab, checks, "kernel_args", "--json", driver=NVIDIA_GPU)
    assert result.json["passed"]
    assert sorted(outcomes(result).values()) == ["passed", "refused"]


@long
def test_force_overrides_no_other_refusal(lab):
    app = lab.start(lab.program("needs", "program_variable"), driver=AMD_GPU)
    assert app.next_stop(), app.stderr
    app.migrate(lab.serve(INTEL), "--force").failed(3, "program-scope")
    app.finish()


@long
def test_force_lets_sub_groups_change_their_size(lab):
    app = start(lab, "sub_groups", driver=AMD_GPU, env={"CL_CONFIG_CPU_VECTORIZER_MODE": 8})
    app.move(lab.serve(INTEL, env={"CL_CONFIG_CPU_VECTORIZER_MODE": 4}), "--force")
    assert app.finish() == "ok\n"


@long
@pytest.mark.parametrize(("driver", "options"), [(NVIDIA_GPU, []), (POCL, ["--force"])], ids=str)
def test_a_later_kernel_runs_only_where_it_could_have_gone(lab, driver, options):
    app = start(lab, "late", driver=NVIDIA_GPU)
    assert "lock-step width is 1, not 32" in app.move(lab.serve(POCL)).json["warnings"][0]
    app.go_on()
    assert app.next_stop() == "first"
    lab.crane("suspend", "app").succeeded()
    lab.crane("resume", "app").succeeded()
    app.go_on()
    assert app.next_stop() == "second"
    app.move(lab.serve(driver), *options)
    assert app.finish() == "launch 1: error -5\nlaunch 2: error -5\nok\n"
    assert app.stderr.count('cannot launch kernel "advance": it uses local memory') == 1


@pytest.mark.parametrize(
    ("drivers", "width"),
    [
        ((NVIDIA_GPU, POCL), 1),
        pytest.param((AMD_GPU, INTEL_GPU, NVIDIA_GPU), 8, marks=long),
    ],
)
def test_a_mixed_pool_leads_to_the_portable_path(lab, drivers, width):
    hosts = [lab.serve(driver) for driver in drivers[1:]]
    app = start(lab, "suits", "--pool", ",".join(["local", *map(str, hosts)]), driver=drivers[0])
    for host in hosts:
        assert "lock-step" not in str(app.move(host).json["warnings"])
        app.go_on()
        app.next_stop()
    assert app.finish() == f"unknown, in multiples of {width}\nok\n"


@long
@pytest.mark.timeout(1500)
def test_openmm_moves_round_a_mixed_pool(lab):
    profile = lab.folder / "profile.json"
    options = ["--pool", f"local,{lab.serve(INTEL)}", "--migrate-every", 40_000]
    app = start_outside(lab, OPENMM, "short", *options, "--profile", profile, driver=NVIDIA_GPU)
    expect_good_result(lab, OPENMM, app)
    trace = Trace(profile)
    assert trace.moves == trace.calls // 40_000 >= 2, app.stderr
