"""What the tests need from the machine, and what happens when it is missing."""

import os
from pathlib import Path

import pytest

TOOLS = Path(__file__).resolve().parent.parent / ".tools"
"""Where scripts/setup puts whatever is not a system package."""


def require(condition: object, reason: str) -> None:
    """Skip the test unless `condition` holds. CI fails instead, since nobody reads its skips."""
    if condition:
        return
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def require_installed(found: object, name: str, level: str = "--test") -> None:
    """Like `require`, for something that scripts/setup provides."""
    require(found, f"{name} is not installed: run scripts/setup {level}")
