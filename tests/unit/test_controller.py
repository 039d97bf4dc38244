"""The controller's loop, with tasks that do nothing."""

import threading
import time

import pytest

from crane.scheduler import actions as a
from crane.scheduler import controller
from crane.scheduler.tasks import Tasks
from tests.harness import wait_until
from tests.unit.cluster import Cluster


@pytest.fixture
def cluster(monkeypatch):
    """Each round takes longer than the pool's interval."""
    cluster = Cluster([2, 1], poll=0.001)

    def run(self, task, state, listener):
        time.sleep(0.01)
        if isinstance(task, a.Look):
            return cluster._look(task)
        return a.Surveyed([]) if isinstance(task, a.Survey) else a.Allocated(False)

    monkeypatch.setattr(Tasks, "run", run)
    return cluster


def test_the_pool_is_read_again_though_one_round_follows_another(cluster):
    running = controller.Controller("app", cluster.state, pool_options=cluster)
    wait_until(lambda: running.state.findings, "a round")
    cluster[1].price = 0.5
    wait_until(lambda: running.state.pool == cluster.pool(), "the new price", patience=10)
    running.dismiss()


def test_a_task_that_gets_no_thread_is_tried_again(cluster, monkeypatch):
    refusals = [RuntimeError("can't start new thread")]

    class Thread(threading.Thread):
        def start(self):
            if self._args and refusals:
                raise refusals.pop()
            super().start()

    monkeypatch.setattr(controller, "Thread", Thread)
    running = controller.Controller("app", cluster.state)
    wait_until(lambda: running.state.findings, "a round", patience=10)
    running.dismiss()
