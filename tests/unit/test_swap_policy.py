"""Who gets a device's memory, decided with no process or driver."""

import random

import pytest

from crane.proxy.daemon.swap_policy import Holder, Verb, plan

ROOM, PLENTY = 100, 10_000


def holding(name, size, priority=0, **more):
    return Holder(name, priority, size, size, **more)


def waiting(name, size, priority=0, **more):
    return Holder(name, priority, size, 0, need=size, is_on_device=False, can_spill=False, **more)


def steps(*holders, growth=PLENTY):
    return [(step.verb.name.lower(), step.name) for step in plan(holders, ROOM, growth)]


def test_an_idle_app_goes_first_whatever_its_priority():
    holders = holding("idle", 50, 9, is_idle=True), holding("busy", 50, -9)
    assert steps(*holders, waiting("new", 50)) == [("spill", "idle")]


def test_a_less_urgent_app_moves_if_it_can():
    assert steps(holding("a", 80), waiting("b", 80, 1)) == [("spill", "a")]
    assert steps(holding("a", 80, can_move=True), waiting("b", 80, 1)) == [("move", "a")]
    assert steps(holding("a", 80, is_leaving=True), waiting("b", 80, 1)) == []


def test_equals_take_turns_and_the_less_urgent_wait():
    assert steps(holding("a", 80), waiting("b", 80)) == []
    assert steps(holding("a", 80, has_had_its_turn=True), waiting("b", 80)) == [("spill", "a")]
    assert steps(holding("a", 80, 1, has_had_its_turn=True), waiting("b", 80)) == []


def test_a_small_app_overtakes_only_one_that_waiting_will_not_help():
    queue = waiting("large", 80), waiting("small", 10, waiting_since=1)
    assert steps(holding("a", 80), *queue) == []
    assert steps(holding("a", 80, 1), *queue) == [("allow", "small")]


def test_two_that_both_want_more_do_not_wait_for_each_other():
    first, second = holding("a", 50, need=90), holding("b", 50, need=90, waiting_since=1)
    assert steps(first, second) == [("spill", "b")]


def test_growth_that_could_never_be_spilled_is_denied():
    assert steps(holding("a", 80, is_idle=True), holding("b", 0, need=80), growth=10) == [
        ("deny", "b")
    ]
    assert steps(holding("b", 0, need=80), growth=0) == [("allow", "b")]


def test_moves_in_both_directions_do_not_wait_for_each_other_for_ever():
    source = holding("source", 80, is_moving=True, can_spill=False)
    arrival = holding("arrival", 0, need=80, is_moving=True, can_spill=False)
    assert steps(source, arrival) == []
    assert steps(source, arrival._replace(gives_up=True)) == [("deny", "arrival")]


def test_an_overfull_device_is_brought_back_to_its_room():
    holders = holding("a", 50, 1), holding("b", 50), holding("c", 50, 2)
    assert steps(*holders) == [("spill", "b")]
    assert steps(*holders[::2], holding("b", 50, is_leaving=True)) == []


@pytest.mark.parametrize("seed", range(20))
def test_the_room_is_never_overfilled_and_every_app_ends(seed):
    choose, apps, work = random.Random(seed), {}, {}
    for name in "abcdef":
        size = choose.randint(1, ROOM)
        apps[name], work[name] = (
            Holder(name, choose.randint(0, 2), 0, 0, size),
            choose.randint(1, 9),
        )
    for now in range(500):
        for verb, name, allowance in list(plan(list(apps.values()), ROOM, PLENTY)):
            app = apps[name]
            if verb == Verb.SPILL:
                apps[name] = waiting(name, app.size, app.priority, waiting_since=now)
            else:
                size = app.need or app.size
                apps[name] = Holder(name, app.priority, size, max(size, allowance))
        assert sum(app.allowance for app in apps.values()) <= ROOM
        for name in [name for name, app in apps.items() if not app.need]:
            work[name] -= 1
            apps[name] = apps[name]._replace(has_had_its_turn=choose.random() < 0.4)
            if not work[name]:
                del apps[name]
    assert not apps
