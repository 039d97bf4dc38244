"""Crane's C libraries."""

import functools
import importlib.util
from typing import Any

from crane.base.errors import CraneError
from crane.base.paths import library


def _load_bindings() -> Any:
    spec = importlib.util.spec_from_file_location("bindings", library("bindings.py"))
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.ffi


ffi = _load_bindings()


@functools.cache
def load(name: str) -> Any:
    """The functions of libcrane-NAME.so, as bindings.h declares them."""
    try:
        return ffi.dlopen(library(f"libcrane-{name}.so"))
    except OSError as error:
        raise CraneError(f"{error}. Install Crane again.") from error
