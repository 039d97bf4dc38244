"""Each fault, at each point of a move, on each route.

Every time the app keeps every byte, exactly one host holds it, it can move again, and nothing is
left once it has ended.
"""

import itertools
import re

import pytest

from crane.migrator.faults import POINTS, REPLAY_POINTS
from tests.harness import LOCAL, ROUTES, sampled, wait_until
from tests.harness.faults import (
    PROMISED_SECONDS,
    caught_at,
    check,
    expect_only_at,
    holders,
    kill_alone,
    release,
    start_on_route,
    start_steady,
    switch_off,
    wait_for_state,
    within,
)
from tests.harness.namespaces import Network


def matrix(*sample):
    cases = [f"{route}-{point}" for route, point in itertools.product(ROUTES, POINTS)]
    hot = itertools.product(["shm", "zmq"], [*REPLAY_POINTS, "copying", "paused", "committed"])
    cases += [f"{route}-{point}-hot" for route, point in hot]
    return pytest.mark.parametrize("case", sampled(cases, *sample))


class Move:
    """A move that stands still at its fault point."""

    def __init__(self, app, destination, point, *options):
        self.app, self.source, self.destination = app, app.host, destination
        self.committed = point == "committed"
        self.migrator = caught_at(
            app.lab, point, "migrate", app.name, "--to", destination, *options
        )

    @classmethod
    def of(cls, case, lab, destination):
        route, point, *hot = case.split("-")
        if hot:
            app = start_on_route(lab, route, mib=4, hot=True)
            return cls(app, destination, point, "--bandwidth", "16MB/s")
        return cls(start_on_route(lab, route), destination, point)

    def expect_a_true_report(self, whereabouts="still running on {}"):
        result = release(self.migrator)
        if self.committed:
            result.succeeded()
        else:
            result.failed(1, whereabouts.format(self.source))

    def expect_one_home(self):
        expect_only_at(self.app, self.destination if self.committed else self.source)

    def expect_another_move_to_work(self, stderr=""):
        onward = self.source if self.committed else self.destination
        self.app.migrate(onward).succeeded()
        expect_only_at(self.app, onward)
        self.app.finish()
        assert re.fullmatch(stderr, self.app.stderr), self.app.stderr
        self.app.lab.expect_nothing_left()


def kill_the_migrator(move):
    with within(PROMISED_SECONDS):
        kill_alone(move.migrator)
        check(move.app)
    move.expect_one_home()
    move.expect_another_move_to_work()


def outwait_the_migrator(move):
    """It wakes as soon as its lease is over, while its copy is still there to be committed."""
    with within(PROMISED_SECONDS):
        wait_for_state(move.app, "running")
        check(move.app)
    move.expect_a_true_report()
    move.expect_one_home()
    move.expect_another_move_to_work()


@matrix("shm-paused", "zmq-committed", "shm-following-hot")
def test_the_migrator_is_killed(lab, case):
    kill_the_migrator(Move.of(case, lab, lab.serve()))


@matrix("direct-copied")
def test_the_migrator_is_stopped(lab, case):
    outwait_the_migrator(Move.of(case, lab, lab.serve()))


@matrix("shm-prepared")
def test_the_destination_is_killed(lab, case):
    move = Move.of(case, lab, lab.serve())
    if move.committed:
        kill_alone(move.destination)
    else:
        switch_off(lab, move.destination)
    move.expect_a_true_report()
    move.expect_one_home()
    move.destination = lab.serve()
    move.expect_another_move_to_work()


@matrix("shm-committed")
def test_the_link_is_cut(lab, case):
    with Network(lab) as network:
        move = Move.of(case, lab, network.serve())
        move.destination.cut()
        move.expect_a_true_report()
        if move.committed:
            move.destination.mend()
        # Otherwise the link is still down, so the destination must drop its copy unasked.
        move.expect_one_home()
        move.destination.mend()
        move.expect_another_move_to_work()


@pytest.mark.long
@pytest.mark.parametrize("point", POINTS)
def test_the_link_to_the_source_is_cut(lab, point):
    with Network(lab) as network:
        app = start_steady(lab, on=network.serve())
        move = Move(app, lab.serve(), point)
        move.source.cut()
        # By then everything has been read from the source.
        move.committed |= point == "copied"
        move.expect_a_true_report("was on {}, where its worker does not answer")
        move.source.mend()
        move.expect_one_home()
        move.expect_another_move_to_work(r"(crane: this app's worker at \S+ is unreachable.*\n)?")


@pytest.mark.long
@pytest.mark.parametrize("point", POINTS)
@pytest.mark.parametrize("fault", [kill_the_migrator, outwait_the_migrator])
def test_a_move_into_the_app_itself(lab, fault, point):
    app = start_steady(lab, "--direct")
    app.move(lab.serve())
    fault(Move(app, LOCAL, point))


@pytest.mark.long
@pytest.mark.parametrize("route", ROUTES)
def test_a_migrator_that_never_wakes_holds_nothing(lab, route):
    move = Move(start_on_route(lab, route), lab.serve(), "copied")
    assert len(holders(lab)) == 2
    move.expect_one_home()
    move.app.migrate(move.destination).succeeded()
    expect_only_at(move.app, move.destination)
    release(move.migrator).failed(1, f"still running on {move.destination}")
    move.app.finish()
    wait_until(lambda: not holders(lab), "the app's worker to end")
    lab.expect_nothing_left()
