"""The memory that other programs hold, where AMD's driver or NVIDIA's NVML tells of it."""

import pytest

from tests.drivers import AMD_GPU, INTEL, NVIDIA_GPU
from tests.harness import wait_until
from tests.harness.faults import check, start_steady
from tests.harness.pools import where

MIB = 1 << 20


class Card:
    def __init__(self, lab, driver):
        self._file = lab.folder / "free"
        vendors = lab.environment(driver)["OCL_ICD_VENDORS"]
        (lab.folder / "nvml").mkdir()
        (lab.folder / "nvml/libnvidia-ml.so.1").symlink_to(f"{vendors}/libdiscrete.so")
        self.env = {"DISCRETE_FREE_MEMORY": self._file, "LD_LIBRARY_PATH": lab.folder / "nvml"}

    def leave_free(self, size):
        self._file.with_suffix(".new").write_text(str(size))
        self._file.with_suffix(".new").replace(self._file)


def free_at(lab, *host, **how):
    return lab.crane("devices", *host, "--json", **how).json[0]["free_bytes"]


@pytest.mark.parametrize(
    "gpu", [NVIDIA_GPU, pytest.param(AMD_GPU, marks=pytest.mark.long)], ids=str
)
def test_other_programs_count(lab, gpu):
    card = Card(lab, gpu)
    card.leave_free(100 * MIB)
    assert free_at(lab, driver=gpu, env=card.env) == 100 * MIB
    host = lab.serve(gpu, env=card.env)
    assert free_at(lab, host) == 100 * MIB
    card.leave_free(7 * MIB)
    assert free_at(lab, host) == 7 * MIB


@pytest.mark.long
def test_an_app_goes_only_where_others_have_left_room_and_counts_once(lab):
    card = Card(lab, NVIDIA_GPU)
    card.leave_free(4 * MIB)
    first, full = lab.serve(), lab.serve(NVIDIA_GPU, env=card.env)
    app = start_steady(lab, "--pool", f"{first},{full}", on=first, mib=8)
    lab.crane("drain", first, "--deadline", "10s").succeeded()
    assert where(app) == "suspended"
    first.kill()
    card.leave_free(100 * MIB)
    wait_until(lambda: where(app) == str(full), "the app to be resumed")
    check(app)
    card.leave_free(50 * MIB)
    wait_until(lambda: free_at(lab, full) == 50 * MIB, "the host to measure again")
    app.finish()


@pytest.mark.long
def test_without_nvml_only_crane_s_apps_count(lab):
    card = Card(lab, NVIDIA_GPU)
    card.leave_free(MIB)
    (lab.folder / "nvml/libnvidia-ml.so.1").unlink()
    [row] = lab.crane("devices", "--json", driver=NVIDIA_GPU, env=card.env).json
    assert row["free_bytes"] == row["memory_bytes"]


@pytest.mark.long
def test_an_app_is_told_what_is_free_now(lab):
    card = Card(lab, AMD_GPU)
    card.leave_free(100 * MIB)
    app = lab.start(lab.program("free_memory"), driver=AMD_GPU, env=card.env)
    stops = app.each_stop()
    next(stops), next(stops)
    card.leave_free(8 * MIB)
    next(stops)
    app.move(lab.serve(INTEL))
    size, *answers = app.finish().splitlines()[:4]
    left = int(size.split()[1]) - 4096
    assert answers == ["102400 51200", "8192 4096", f"{left} {left}"]
