import os

import pytest

pytest.register_assert_rewrite("tests.harness")

from tests.harness import Lab  # noqa: E402


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """A folder for compiled programs and kernel caches, common to all of pytest's processes."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "shared"
    folder.mkdir(exist_ok=True)
    return folder


@pytest.fixture(autouse=True)
def bug_log(tmp_path, monkeypatch):
    """Fails the test if any of Crane's processes met an exception that it did not expect.

    A test that causes one on purpose removes the file.
    """
    path = tmp_path / "bugs.log"
    monkeypatch.setenv("CRANE_BUG_LOG", str(path))
    yield path
    if path.exists():
        pytest.fail(path.read_text(), pytrace=False)


@pytest.fixture
def lab(tmp_path, shared):
    lab = Lab(tmp_path, shared)
    yield lab
    lab.close()
