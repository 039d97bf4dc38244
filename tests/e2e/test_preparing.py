"""How a move spends the time before and between its bytes: on programs, and on small objects."""

import os
import threading

import pytest

import crane
from crane.apps.session import Extent
from crane.migrator import builder
from crane.migrator.memory.transfer import Transfer
from crane.migrator.replica import Replica
from crane.wire.codec import decode_all
from tests.drivers import INTEL, POCL
from tests.harness import MIB, sampled
from tests.harness.faults import check
from tests.harness.process import PATIENCE, kill


@pytest.fixture(autouse=True)
def _migrate_from_here(lab, monkeypatch):
    monkeypatch.setenv("CRANE_HOME", str(lab.home))


def test_memory_is_copied_while_kernels_are_warmed_with_those_in_use_first(lab, monkeypatch):
    copied, warmed = threading.Event(), []

    def warm(_session, launches, **_):
        assert copied.wait(PATIENCE), "the copy has waited for the programs"
        warmed.extend(usage.size[0] for _, usages in launches for usage in decode_all(usages))

    monkeypatch.setattr(builder, "warm", warm)
    app = lab.start(lab.program("hold", "noise", 8, 1, 64))
    app.expect_line("ready")
    source = app.workers()
    crane.migrate(app.name, lab.serve().address, progress=lambda now: now.round and copied.set())
    kill(source)
    assert warmed[0] == 64 * 1024 // 4 and warmed[-1] > warmed[0]
    app.finish()


@pytest.mark.long
def test_programs_are_built_side_by_side(lab, monkeypatch):
    both, make_objects = threading.Barrier(2, timeout=PATIENCE), builder.Builder.make_objects
    sessions = set()

    def meet(self, records, session):
        if [record.op for record in records] == ["build"]:
            sessions.add(session)
            both.wait()
        make_objects(self, records, session)

    monkeypatch.setattr(builder.Builder, "make_objects", meet)
    app = lab.start(lab.program("many"))
    app.expect_line("ready")
    crane.migrate(app.name, lab.serve(INTEL).address)
    assert len(sessions) == 2
    check(app)
    app.finish()


@pytest.mark.parametrize("driver", sampled([INTEL, POCL], INTEL))
def test_small_objects_travel_in_bundles(lab, monkeypatch, driver):
    pieces, send_batch = [], Transfer._send_batch

    def count(self, batch, *arguments):
        pieces.extend(batch)
        return send_batch(self, batch, *arguments)

    monkeypatch.setattr(Transfer, "_send_batch", count)
    app = lab.start(lab.program("many"))
    app.expect_line("ready")
    check(app)
    source = app.workers()
    crane.migrate(app.name, lab.serve(driver).address)
    kill(source)
    assert 0 < len(pieces) < 20
    check(app)
    app.finish()


def test_memory_that_the_first_round_leaves_out_is_cleared(lab, monkeypatch):
    """A driver may hand out memory with anything in it. Zeros are not sent, so that would stay."""
    make_memory = Replica._make_memory

    def soil(self, records):
        make_memory(self, records)
        noise = os.urandom(MIB)
        extents = [Extent(r.id, [MIB, MIB], noise) for r in records if r.size >= 2 * MIB]
        assert not any(self._session.store_each(extents))

    monkeypatch.setattr(Replica, "_make_memory", soil)
    app = lab.start(lab.program("hold", "zeros", 4, 1, 64))
    app.expect_line("ready")
    crane.migrate(app.name, lab.serve().address)
    app.finish()
