"""The scheduler's policy, on a made-up cluster."""

import pytest

from crane.apps.control import Journal
from crane.migrator.report import Progress
from crane.scheduler import actions as a
from crane.scheduler import policy
from crane.scheduler.budget import SAVE_SECONDS
from crane.supervisor.protector import seconds_to_next
from tests.unit.cluster import Cluster


def test_a_drained_app_goes_to_the_cheapest_that_takes_it():
    cluster = Cluster([1, 4, 2, 3])
    cluster[2].refuses = True
    cluster.drain(0, 30)
    cluster.run(3)
    assert cluster.where == 3
    [move] = cluster.taken(a.Move)
    assert not move.options.stop_and_copy and not cluster.state.eviction


def test_a_short_deadline_means_stop_and_copy():
    cluster = Cluster([1, 2])
    cluster.drain(0, 8)
    cluster.run(3)
    assert cluster.where == 1 and cluster.taken(a.Move)[0].options.stop_and_copy


def test_a_move_that_hangs_gives_way_to_a_suspend_in_time():
    cluster = Cluster([1, 2])
    cluster[1].hangs = True
    cluster.drain(0, 20)
    cluster.run(20 - SAVE_SECONDS - 1)
    assert cluster.where == 0
    cluster.run(SAVE_SECONDS)
    assert cluster.where is None and cluster.taken(a.Cancel)[0].is_out_of_time


def test_a_move_that_can_do_without_its_source_is_not_cancelled():
    cluster = Cluster([1, 2])
    cluster[1].hangs = True
    cluster.drain(0, 20)
    cluster.run(3)
    [move] = cluster.taken(a.Move)
    cluster.post(a.From(move, Progress("copy", needs_source=False)))
    cluster.run(30)
    assert not cluster.taken(a.Cancel)


def test_an_app_with_nowhere_to_go_waits_suspended_for_the_undo():
    cluster = Cluster([1])
    cluster.drain(0, 30)
    cluster.run(60)
    assert cluster.where is None
    cluster.undo(0)
    cluster.run(7)
    assert cluster.where == 0


def test_an_undo_calls_off_the_move():
    cluster = Cluster([1, 2])
    cluster[1].hangs = True
    cluster.drain(0, 100)
    cluster.run(2)
    cluster.undo(0)
    cluster.run(100)
    assert cluster.where == 0 and len(cluster.taken(a.Cancel)) == 1


def test_a_full_disk_is_reported_and_tried_again():
    cluster = Cluster([1])
    cluster.disk_is_full = True
    cluster.drain(0, 5)
    cluster.run(8)
    assert "the disk is full" in policy.activity(cluster.state, cluster.now)
    assert len(cluster.taken(a.Suspend)) == 1
    cluster.disk_is_full = False
    cluster.run(10)
    assert cluster.where is None


def test_anothers_move_gets_half_of_the_time():
    cluster = Cluster([1, 2])
    cluster.is_held_by_another = True
    cluster.drain(0, 60)
    cluster.run(29)
    assert cluster.is_held_by_another
    cluster.run(4)
    assert cluster.where == 1


def test_a_cheaper_device_must_stay_free_and_the_app_must_have_stayed():
    cluster = Cluster([2, 1, 3], poll=5, min_stay=60)
    cluster.run(4)
    assert cluster.where == 0
    cluster.run(4)
    assert cluster.where == 1
    cluster[2].refuses = True
    cluster.set_price(2, 0.5)
    cluster.run(600)
    assert 4 <= len(cluster.taken(a.Move)) <= 9, "it backs off"


def test_what_the_user_did_stands_until_the_pool_changes():
    cluster = Cluster([1, 2], min_stay=0)
    cluster.move_by_hand(1)
    cluster.run(100)
    assert cluster.where == 1
    cluster.set_price(1, 3)
    cluster.run(3)
    assert cluster.where == 0
    cluster.move_by_hand(None)
    cluster.run(10)
    cluster.set_price(0, 0.5)
    cluster.run(100)
    assert cluster.where is None


def test_an_app_waits_out_a_price_over_its_bid():
    cluster = Cluster([1], max_price=2)
    cluster.set_price(0, 3)
    cluster.run(20)
    assert cluster.where is None
    cluster.set_price(0, 2)
    cluster.run(3)
    assert cluster.where == 0


@pytest.mark.parametrize("seed", range(60))
def test_any_history_ends_on_a_device_that_is_staying(seed):
    cluster = Cluster([1, 2, 3], seed, max_price=5, min_stay=10)
    dice = cluster.random
    for _ in range(25):
        number = dice.randrange(3)
        match dice.randrange(8):
            case 0 | 1:
                cluster.drain(number, dice.choice([1, 8, 30, 120]))
            case 2:
                cluster.undo(number)
            case 3:
                cluster.set_price(number, dice.randrange(1, 8))
            case 4:
                setattr(cluster[number], dice.choice(["refuses", "hangs"]), dice.random() < 0.5)
            case 5 if not cluster.state.running:
                cluster.move_by_hand(number)
            case 6:
                fault = dice.choice(["is_stopped", "is_held_by_another", "disk_is_full"])
                setattr(cluster, fault, dice.random() < 0.4)
        cluster.run(dice.choice([0, 0.125, 0.5, 3, 12]))

    cluster.is_stopped = cluster.is_held_by_another = cluster.disk_is_full = False
    for number in range(3):
        cluster[number].refuses = cluster[number].hangs = False
    cluster.undo(2)
    cluster.set_price(2, 1)
    cluster.drain(0, 30)
    cluster.drain(1, 30)
    cluster.run(90)
    assert cluster.where == 2
    moves = len(cluster.taken(a.Move))
    cluster.run(30)
    assert len(cluster.taken(a.Move)) == moves
    cluster.post(a.Dismissed())
    assert cluster.state.is_over


@pytest.mark.parametrize("seed", range(20))
def test_a_lost_app_recovers_whatever_else_is_going_on(seed):
    cluster = Cluster([1, 2, 3], seed)
    for _ in range(6):
        cluster.run(cluster.random.uniform(0, 8))
        number = cluster.random.randrange(2)
        cluster.drain(number, cluster.random.uniform(1, 20))
        cluster.run(cluster.random.uniform(0, 1))
        cluster.kill_worker()
        cluster.run(6)
        assert not cluster.is_lost
        cluster.undo(number)


def test_a_lost_app_waits_and_tries_ever_less_often():
    cluster = Cluster([1, 2])
    cluster[0].refuses = cluster[1].refuses = True
    cluster.kill_worker()
    cluster.run(100)
    assert cluster.is_waiting and not cluster.taken(a.Suspend)
    assert 2 <= len(cluster.taken(a.Move)) <= 6
    cluster[1].refuses = False
    cluster.run(100)
    assert not cluster.is_lost and cluster.where == 1


@pytest.mark.parametrize(
    ("size", "load", "fixed", "cost", "interval"),
    [
        (1, 0, 0, None, 2),
        (1, 0, 0, 0.01, 10),
        (1, 0, 0, 2, 60),
        (1, 0, 0, 100, 600),
        (1, 0, 0, 1000, 2000),
        (100 << 20, 1, 0, 0.01, 10),
        (1 << 30, 12, 0, 0.01, 0),
        (1 << 30, 12, 30, 0.01, 30),
        (4 << 30, 50, 30, 100, 0),
    ],
)
def test_the_interval_between_restore_points(size, load, fixed, cost, interval):
    assert seconds_to_next(Journal(2, 0, size, load), 1 << 30, fixed, cost) == interval
