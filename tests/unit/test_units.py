"""Sizes, rates and durations are read as people mean them, or refused when they are given."""

import pytest

import crane
from crane.base.errors import UsageError
from crane.base.units import LONGEST_DAYS, parse_rate, parse_size
from tests.drivers import POCL
from tests.harness.faults import check, start_steady

LONGEST = f"{LONGEST_DAYS}d"
TOO_LONG = "999999999999h"

RATES = {
    100e6: "100MB/s 100MBps 100mb/s 100mB/s 100MB/S 100MB 100M 100000kBps 100000000Bps",
    12.5e6: "100Mb/s 100Mbps 100mbps 100MBPS 100Mbit/s 100MBit/s 100Mb 0.1Gb/s 100000Kb/s",
    8 << 20: "8MiB/s 8MiBps 8mib/s 64Mib/s 64Mibps",
}


@pytest.mark.parametrize("rate", RATES)
def test_the_case_of_a_rate_tells_bytes_from_bits(rate):
    texts = RATES[rate].split()
    assert {text: parse_rate(text) for text in texts} == dict.fromkeys(texts, rate)


def test_a_size_is_in_bytes_whatever_its_case():
    assert {parse_size(text) for text in ("4GB", "4Gb", "4gb", "4G")} == {4 * 10**9}


@pytest.mark.parametrize("parse", [parse_size, parse_rate])
def test_an_endless_number_is_refused(parse):
    with pytest.raises(UsageError, match="is not a"):
        parse("9" * 400 + "MB")


@pytest.mark.parametrize(
    "words",
    [
        "serve --listen tcp://127.0.0.1:0 --orphan-timeout {}",
        "serve --listen tcp://127.0.0.1:0 --drain-deadline {}",
        "drain local --deadline {}",
        "migrate app --to local --max-pause {}",
        "run --checkpoint-dir {folder} --checkpoint-every {} -- true",
    ],
)
def test_an_option_refuses_too_long_a_duration(lab, words):
    result = lab.crane(*(word.format(TOO_LONG, folder=lab.folder) for word in words.split()))
    assert result.status == 2
    assert f"'{TOO_LONG}' is too long a duration. Write at most {LONGEST}." in result.stderr


@pytest.mark.parametrize("setting", ["poll", "min_stay", "max_pause"])
def test_a_setting_refuses_too_long_a_duration(lab, setting):
    pool = f'[pools.spot]\nmembers = ["local"]\n{setting} = "{TOO_LONG}"\n'
    (lab.home / "config").mkdir(mode=0o700)
    (lab.home / "config/settings.toml").write_text(pool)
    result = lab.crane("run", "--pool", "spot", "--", "true")
    assert result.status != 0
    assert "too long a duration" in result.stderr


@pytest.mark.parametrize(
    "seconds", [TOO_LONG, 1e300, pytest.param(10**400, id="huge"), float("inf"), float("nan")]
)
def test_python_refuses_too_long_a_duration(seconds, monkeypatch, tmp_path):
    monkeypatch.setenv("CRANE_HOME", str(tmp_path))
    with pytest.raises(UsageError, match="duration"):
        crane.migrate("app", "local", max_pause=seconds)
    with pytest.raises(UsageError, match="duration"):
        crane.drain("local", deadline=seconds)


def test_the_longest_duration_works(lab):
    options = ["--orphan-timeout", LONGEST, "--drain-deadline", LONGEST]
    first, second = (lab.serve(POCL, *options) for _ in range(2))
    app = start_steady(lab, on=first)
    app.move(second, "--max-pause", LONGEST)
    assert lab.crane("drain", second, "--to", "local", "--deadline", LONGEST, "--json").json[
        "empty"
    ]
    check(app)
