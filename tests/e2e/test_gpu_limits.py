"""The driver decides what an app may do, and not its queries. The GPUs are played by discrete.c."""

import shlex

import pytest

from tests.drivers import AMD_GPU, INTEL, INTEL_GPU, NVIDIA_GPU, POCL, POCL_SMALL, RUSTICL
from tests.harness import ROUTES, Trace

long = pytest.mark.long

FLAG = 1 << 23
"""CL_MEM_ALLOW_UNRESTRICTED_SIZE_INTEL."""
BIG = 129
"""MiB: just over the largest allocation that the played GPUs report."""
OPTIONS = {
    NVIDIA_GPU: "-cl-nv-verbose -cl-nv-maxrregcount=80",
    AMD_GPU: "-Wf,-O2",
    INTEL_GPU: "-cl-intel-greater-than-4GB-buffer-required",
}
SINGLE_FP_CONFIG = 0x101B


def habits(lab, steps):
    return lab.program("habits", *shlex.split(steps))


def verdicts(output):
    return [int(line.split()[1]) for line in output.splitlines() if line != "ok"]


def start(lab, steps, *options, driver):
    app = lab.start(habits(lab, steps), *options, driver=driver)
    assert app.next_stop(), app.stderr
    return app


def suspend_and_resume(lab, app, driver):
    lab.crane("suspend", app.name).succeeded()
    lab.crane("resume", app.name, driver=driver).succeeded()


@pytest.mark.parametrize(
    ("driver", "route"),
    [
        (NVIDIA_GPU, "shm"),
        pytest.param(NVIDIA_GPU, "direct", marks=long),
        *(pytest.param(each, "shm", marks=long) for each in (AMD_GPU, INTEL_GPU, POCL, INTEL)),
    ],
    ids=str,
)
def test_an_app_gets_its_driver_s_verdict(lab, driver, route):
    steps = f"buffer 1 0 buffer {BIG} 0 buffer 1 {FLAG} buffer {BIG} {FLAG} buffer {2**40} 0"
    steps += "".join(f" build '{options}'" for options in OPTIONS.values())
    command = habits(lab, steps)
    expected = lab.native(command, driver)
    assert lab.start(command, *ROUTES[route], driver=driver).finish() == expected


@long
@pytest.mark.parametrize(("gpu", "flag"), [(NVIDIA_GPU, 0), (INTEL_GPU, FLAG)], ids=str)
def test_a_large_buffer_goes_where_it_is_granted_and_comes_back(lab, gpu, flag):
    """The second is made away from the first driver."""
    app = start(lab, f"buffer {BIG} {flag} stop buffer {BIG} {flag} stop", driver=gpu)
    suspend_and_resume(lab, app, gpu)
    app.migrate(lab.serve(AMD_GPU)).failed(3, "129", "largest allocation is 128", "--pool")
    app.move(lab.serve(POCL))
    app.go_on()
    assert app.next_stop(), app.stderr
    app.move(lab.serve(gpu))
    assert verdicts(app.finish()) == [0, 0]


@long
def test_elsewhere_an_app_is_refused_what_its_own_driver_would_refuse(lab):
    steps = f"stop buffer {BIG} 0 buffer 1 {FLAG} build '{OPTIONS[INTEL_GPU]}' stop"
    command = habits(lab, steps)
    expected = lab.native(command, AMD_GPU)
    assert verdicts(expected) == [-61, -30, -43]
    for other in (INTEL_GPU, NVIDIA_GPU):
        assert lab.start(command, driver=AMD_GPU).tour([other, AMD_GPU]) == expected


@long
@pytest.mark.parametrize(
    ("gpu", "member", "expected"),
    [
        (NVIDIA_GPU, POCL_SMALL, [0, -61, -30]),
        (NVIDIA_GPU, AMD_GPU, [-61, -61, -30]),
        (INTEL_GPU, NVIDIA_GPU, [-61, -61, 0]),
        (INTEL_GPU, AMD_GPU, [-61, -61, -61]),
    ],
    ids=str,
)
def test_a_pool_grants_the_buffers_that_all_its_members_do(lab, gpu, member, expected):
    host = lab.serve(member)
    steps = f"buffer {BIG} 0 buffer 257 0 buffer {BIG} {FLAG} stop"
    app = start(lab, steps, "--pool", f"local,{host}", driver=gpu)
    app.move(host)
    assert verdicts(app.finish()) == expected


@pytest.mark.long
def test_a_move_asks_the_driver_about_a_work_group_that_it_denies_running(lab):
    launch = "launch mixed 1024 512 1"
    app = start(lab, f"build -DMIXED {launch} stop {launch}", driver=POCL)
    app.move(lab.serve(NVIDIA_GPU))
    assert verdicts(app.finish()) == [0, 0, 0]


@long
@pytest.mark.parametrize(
    ("steps", "gpu", "words"),
    [
        ("build '' launch heavy 1024 512 1", NVIDIA_GPU, ["heavy", "512", "256"]),
        ("build '' launch plain 2048 2048 1", AMD_GPU, ["plain", "2048", "256"]),
        ("build -cl-std=CL2.0 launch plain 1000 64 1", NVIDIA_GPU, ["plain", "uneven"]),
    ],
    ids=["registers", "size", "uneven"],
)
def test_a_work_group_that_the_driver_turns_down_is_refused(lab, steps, gpu, words):
    app = start(lab, f"{steps} stop", driver=INTEL)
    app.migrate(lab.serve(gpu)).failed(3, *words)
    assert verdicts(app.finish()) == [0, 0]


@long
@pytest.mark.parametrize(
    ("gpu", "other", "options", "launch"),
    [
        (NVIDIA_GPU, POCL, "", "plain 1024"),
        (AMD_GPU, INTEL, "", "fixed 1024"),
        (AMD_GPU, INTEL, "-cl-std=CL2.0", "plain 1000"),
    ],
    ids=["nvidia", "required", "uneven"],
)
def test_a_large_work_group_resumes_and_comes_back(lab, gpu, other, options, launch):
    """The program is built again away from the first driver, so no record vouches for that one."""
    turn = f"build '{options}' launch {launch} 512 1 stop "
    app = start(lab, turn * 2 + f"launch {launch} 512 1", driver=gpu)
    suspend_and_resume(lab, app, gpu)
    app.move(lab.serve(other))
    app.go_on()
    assert app.next_stop(), app.stderr
    app.move(lab.serve(gpu))
    assert verdicts(app.finish()) == [0] * 5


@long
def test_a_pool_runs_the_work_groups_that_all_its_members_do(lab):
    steps = "build -cl-std=CL2.0 limit fixed launch fixed 1024 512 1 launch plain 1024 1024 1"
    steps += " launch plain 1000 64 1 stop"
    for member, expected in {
        INTEL: [0, 512, 0, 0, 0],
        NVIDIA_GPU: [0, 512, 0, 0, -54],
        POCL_SMALL: [0, 256, -54, -54, -54],
    }.items():
        host = lab.serve(member)
        app = start(lab, steps, "--pool", f"local,{host}", driver=AMD_GPU)
        app.move(host)
        assert verdicts(app.finish()) == expected, member


def test_a_large_work_group_costs_no_round_trip_and_may_be_held(lab):
    profile = lab.folder / "profile.json"
    steps = "build '' limit fixed hold fixed 1024 512 launch plain 1024 512 300 hold plain 1024 512"
    app = lab.start(habits(lab, steps), "--profile", profile, driver=AMD_GPU)
    assert verdicts(app.finish()) == [0, 512, 0, 0, 0]
    assert Trace(profile).round_trips < 50


@long
def test_an_app_resumes_where_it_ran_whatever_it_asked_there(lab):
    """It is told of PoCL's denormals, which rusticl lacks, only once it is on rusticl."""
    app = start(lab, f"stop query {SINGLE_FP_CONFIG} stop", driver=POCL)
    app.move(lab.serve(RUSTICL))
    app.go_on()
    assert app.next_stop(), app.stderr
    suspend_and_resume(lab, app, POCL)
    app.finish()


def test_a_2_x_device_is_shown_as_3_0_with_its_own_language(lab):
    assert lab.start(habits(lab, "version"), driver=AMD_GPU).finish().splitlines()[:5] == [
        "OpenCL 3.0",
        "OpenCL 3.0",
        "OpenCL C 2.0",
        "languages 1.0 1.1 1.2 2.0",
        "uneven 1, generic 1, sub-groups 4",
    ]


@long
def test_what_crane_cannot_carry_is_absent_from_a_2_x_device(lab):
    lab.start(lab.program("absent"), driver=AMD_GPU).finish()


@pytest.mark.parametrize(
    ("gpu", "others", "verb"),
    [
        (NVIDIA_GPU, [POCL], "build"),
        pytest.param(NVIDIA_GPU, [INTEL_GPU, RUSTICL, NVIDIA_GPU], "build", marks=long),
        pytest.param(AMD_GPU, [NVIDIA_GPU, AMD_GPU], "link", marks=long),
        pytest.param(INTEL_GPU, [POCL, INTEL, INTEL_GPU], "build", marks=long),
    ],
    ids=["nvidia-pocl", "nvidia", "amd", "intel"],
)
def test_a_vendor_s_hints_are_dropped_elsewhere(lab, gpu, others, verb):
    use = f"{verb} '{OPTIONS[gpu]}' launch plain 64 16 1"
    output = lab.start(habits(lab, " stop ".join([use] * (len(others) + 1))), driver=gpu).tour(
        others
    )
    assert verdicts(output) == [0, 0] * (len(others) + 1)


@long
@pytest.mark.parametrize(
    ("gpu", "steps", "words"),
    [(NVIDIA_GPU, "ptx", "unknown instruction"), (AMD_GPU, "build -Wf,-DFAST", "does not build")],
    ids=["ptx", "macro"],
)
def test_what_cannot_be_dropped_still_blocks_a_move(lab, gpu, steps, words):
    app = start(lab, f"{steps} stop", driver=gpu)
    app.migrate(lab.serve(INTEL_GPU)).failed(3, words)
    app.finish()
