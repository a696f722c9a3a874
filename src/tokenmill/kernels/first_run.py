"""Lets a small job do without the engine on a machine that has not compiled it. The library gives the same tokens."""

import functools
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tokenmill.kernels import store

# Libraries take about as long for this much text as the compiler does. A small file may hold more, compressed.
_LIBRARY_BYTES = 6 << 20

_bytes_left: ContextVar[int] = ContextVar("bytes_left", default=-1)


@contextmanager
def small_job() -> Iterator[None]:
    """Within this block and this thread, `can_wait` is true for a while, unless the engine is compiled already."""
    token = _bytes_left.set(-1 if store.load("engine-ran", _key()) else _LIBRARY_BYTES)
    try:
        yield
    finally:
        _bytes_left.reset(token)


def can_wait(text_bytes: int = 0) -> bool:
    """Whether compiling can be put off for this much more text."""
    if (left := _bytes_left.get()) >= 0:
        _bytes_left.set(left := left - text_bytes)
    return left >= 0


@functools.cache
def note_engine_ran() -> None:
    if not store.load("engine-ran", _key()):
        store.save("engine-ran", _key(), True)


def _key() -> object:
    """Most of what compiled code depends on, as far as that is known without importing Numba."""
    return store.tokenizer_sources(), sys.version, platform.machine(), os.environ.get("NUMBA_BOUNDSCHECK")
