"""A settings file means the same however it was saved, or the message gives the line."""

import pytest

from crane.base.errors import UsageError
from crane.scheduler.pools import settings
from crane.scheduler.pools.pool import Member, Partition, Pool
from crane.wire.address import Target
from tests.harness import ROOT

CLEAN = (ROOT / "tests/fixtures/settings-v1.toml").read_text()
MEANING = Pool(
    [
        Member(Target.parse("local")),
        Member(Target.parse("gpu1"), 0.4),
        Member(Target.parse("gpu2/A100"), 1.2, 19500, {"memory": 4 << 30, "fp64": True}),
        Member(Partition("gpu", "gpu:a100:1", 4 * 3600, ("--account=lab",)), 2),
    ],
    "spot",
    max_price=1.5,
    prefer="fast",
    max_pause=0.05,
    poll=2,
    min_stay=300,
)


def respelt(*pairs):
    text = CLEAN
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new)
    return text.encode()


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setenv("CRANE_HOME", str(tmp_path))

    def read(data):
        with open(settings.path(), "wb") as file:
            file.write(data)
        return settings.named_pool("Spot")._replace(name="spot")

    return read


SAVED = {
    "clean": CLEAN.encode(),
    "notepad": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "latin-1 comment": b"# caf\xe9\n" + CLEAN.rstrip().encode(),
    "case": respelt(
        ("pools.spot", "Pools.SPOT"), ("price", "Price"), ('"fast"', '"FAST"'), ("gpu1", "GPU1")
    ),
    "dashes": respelt(("max_", "max-")),
    "units": respelt(("4 GiB", "4096mib"), ("50ms", "0.05 s"), ("4h", "240min")),
    "quoted": respelt(("0.4", '"$0.40"'), ("true", '"True"'), ("version = 1", "")),
}


@pytest.mark.parametrize("way", SAVED)
def test_any_way_of_saving_it_means_the_same(read, way):
    assert read(SAVED[way]) == MEANING


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"4 GiB"', "4GB", "straight quotes"),
        ('"gpu1"', "\u201cgpu1\u201d", "straight quotes"),
        ('"4 GiB"', '"4 gallons"', "not a size"),
        ("price = 1.2", "prize = 1.2", "prize is no setting"),
        ("price = 1.2", "price = -1", "zero or more"),
        ("price = 1.2", "price = nan", "zero or more"),
        ("price = 1.2", "price = 1.2, PRICE = 2", "twice"),
        ('"50ms"', "50", "not a duration"),
        ('"fast"', '"best"', "neither cheap nor fast"),
        ('"local"', '"two words"', "not a host"),
        ('host = "gpu1", ', "", "needs host"),
        ('["--account=lab"]', '"--account=lab"', "must be a list"),
        ("version = 1", "version = 2", "Upgrade"),
        ("[pools.spot]", "[pool.spot]", "pool is no setting"),
    ],
)
def test_a_fault_is_given_with_its_line(read, old, new, cause):
    line = CLEAN[: CLEAN.index(old)].count("\n") + 1
    with pytest.raises(UsageError, match=rf"(?s)settings.toml, line {line}: .*{cause}"):
        read(respelt((old, new)).replace(b"\n", b"\r\n"))


def test_an_unknown_pool_names_the_file(read):
    with pytest.raises(UsageError, match=r"Add \[pools.Spot\] to .*settings.toml"):
        read(b"")
