"""Run a kernel as plain Python, for inputs that take less time than compiling it would."""

import functools
import os
import sys
from collections import Counter
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar, cast

import numpy as np

from tokenmill.kernels import store
from tokenmill.kernels.intrinsics import i64, u

T = TypeVar("T")

_WORTH_COMPILING = 1_000_000
_items_seen: Counter[object] = Counter()


def run_kernel(kernel: Callable[..., T], items: int, *arguments: Any) -> T:
    """Call a kernel that loops over this many items. It is compiled once such calls have added up.

    The kernel may use no intrinsics but `i64` and `u`, and must not rely on integers that wrap.
    """
    if _should_compile(kernel, items):
        return kernel(*arguments)
    return cast(T, _in_python(kernel)(*map(_as_view, arguments)))


def _should_compile(kernel: Any, items: int) -> bool:
    if kernel.overloads:
        return True
    _items_seen[kernel] += items
    key = store.source_digest(kernel.py_func.__code__.co_filename), sys.version, os.environ.get("NUMBA_BOUNDSCHECK")
    if store.load("kernel-ran", key):
        return True
    if _items_seen[kernel] < _WORTH_COMPILING:
        return False
    store.save("kernel-ran", key, True)
    return True


def _as_view(value: Any) -> Any:
    """A memory view gives Python's integers, which are several times faster here than NumPy's."""
    if isinstance(value, tuple):
        return type(value)(*map(_as_view, value))
    return value.data if isinstance(value, np.ndarray) else value


@functools.cache
def _in_python(kernel: Any) -> FunctionType:
    """The kernel's source, calling the source of its steps."""
    source = kernel.py_func
    names = dict(source.__globals__)
    for name in set(source.__code__.co_names) & names.keys():
        if names[name] is i64 or names[name] is u:
            names[name] = int
        elif hasattr(names[name], "py_func"):
            names[name] = _in_python(names[name])
    return FunctionType(source.__code__, names, source.__name__)
