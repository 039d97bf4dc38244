"""The benchmark's arithmetic, and the order and bookkeeping of its runs."""

import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise

import pytest

from crane.base.errors import CraneError
from crane.bench.comparison import Comparison, Reading, Subject, compare, order_of_round
from crane.bench.progress import progress_of
from crane.bench.routes import Route
from crane.bench.sandbox import Finished
from crane.bench.statistics import Ratio, critical_t, geometric_mean, longest_gap, ratio


@pytest.mark.parametrize(
    ("freedom", "tabulated"),
    [(1, 12.706), (2, 4.303), (3, 3.182), (4, 2.776), (9, 2.262), (30, 2.042), (1000, 1.962)],
)
def test_critical_values_match_the_tables(freedom: int, tabulated: float) -> None:
    assert critical_t(freedom) == pytest.approx(tabulated, abs=0.001)


def test_an_interval_worked_by_hand() -> None:
    found = ratio([(math.exp(log), 1) for log in (0.1, 0.2, 0.3)])
    reach = 4.303 * 0.1 / math.sqrt(3)
    expected = [math.exp(0.2 + side * reach) for side in (-1, 0, 1)]
    assert [found.low, found.value, found.high] == pytest.approx(expected, rel=1e-4)


def test_one_run_gives_no_interval() -> None:
    assert ratio([(1, 1)]) == Ratio(1, None, None)


def test_pairing_cancels_a_slow_spell() -> None:
    found = ratio([(2, 1), (20, 10), (6, 3)])
    assert [found.low, found.value, found.high] == pytest.approx([2, 2, 2])


def test_subjects_weigh_the_same_whatever_their_length_and_number_of_runs() -> None:
    assert geometric_mean([[(400, 100)] * 9, [(1, 4)] * 2]).value == pytest.approx(1)


@pytest.mark.parametrize("noises", [[0.05], [0.02, 0.05, 0.05, 0.1]])
def test_intervals_hold_the_truth_19_times_in_20(noises: list[float]) -> None:
    dice = random.Random(1)
    held = 0
    for _ in range(1000):
        found = geometric_mean(
            [[(1.1 * dice.lognormvariate(0, noise), 1) for _ in range(4)] for noise in noises]
        )
        assert found.low and found.high
        held += found.low <= 1.1 <= found.high
    assert 930 <= held <= 975


def test_a_gap_counts_in_full_if_it_overlaps_the_window() -> None:
    moments = [0, 10, 11, 14, 15, 20, 40]
    assert longest_gap(moments, 10.5, 14.5) == 3
    assert longest_gap(moments, 10.5, 16) == 5
    assert longest_gap(moments, 21, 22) == 20


def test_each_route_takes_each_place_and_has_more_than_one_predecessor() -> None:
    rounds = [order_of_round("abcde", number) for number in range(10)]
    for place in zip(*rounds, strict=True):
        assert Counter(place) == dict.fromkeys("abcde", 2)
    assert len({one for each in rounds for one, other in pairwise(each) if other == "a"}) > 1


def compared(outcome: Callable[[str, str], Finished]) -> Comparison:
    def subject(name: str) -> Subject:
        return Subject(name, [name], lambda run: Reading({name: run.seconds}, run.stdout), ["warm"])

    def measure(subject: Subject, route: Route, command: Sequence[str]) -> Finished:
        return Finished(1000, "") if command == ["warm"] else outcome(subject.name, route.name)

    with progress_of("a test") as progress:
        routes = [Route("native"), Route("slow"), Route("odd")]
        return compare([subject("a"), subject("b")], routes, 3, measure, progress)


def test_the_summary_names_the_worst_and_leaves_out_the_warm_up() -> None:
    slow = {("a", "slow"): 2, ("b", "slow"): 8}
    summary = compared(lambda *run: Finished(slow.get(run, 1), "right")).summaries["slow"]
    assert summary.geometric_mean.value == pytest.approx(4)
    assert (summary.worst_row, summary.worst.value) == ("b", pytest.approx(8))


@pytest.mark.parametrize("crashes", [True, False], ids=["crash", "wrong answer"])
def test_a_route_that_fails_gets_no_ratio_and_no_mean(crashes: bool) -> None:
    def outcome(subject: str, route: str) -> Finished:
        if (subject, route) != ("b", "odd"):
            return Finished(1, "right")
        if crashes:
            raise CraneError("wrong turn")
        return Finished(1, "wrong")

    comparison = compared(outcome)
    assert "wrong" in comparison.failures["b"]["odd"]
    assert "odd" in comparison.rows["a"].ratios
    assert list(comparison.rows["b"].ratios) == list(comparison.summaries) == ["slow"]
