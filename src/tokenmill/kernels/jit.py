"""The decorators that compile kernels.

They use Numba's private parts, through `numba_internals`. With a Numba that lacks those, they use `numba.njit` alone,
which gives the same results more slowly.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

_njit: Any = numba.njit  # its stubs lack some options
_internals: Any = None
try:
    from tokenmill.kernels import numba_internals as _internals
except (ImportError, AttributeError) as error:
    logging.getLogger("tokenmill.compile").warning("Numba %s will be slow here: %s", numba.__version__, error)


def kernel(function: F) -> F:
    """Compile a function that may allocate arrays."""
    return _compile(function, allocates=True, compact=False)


def loop(function: F) -> F:
    """Compile a function that allocates and returns no arrays, and so runs without reference counting."""
    return _compile(function, allocates=False, compact=False)


def tight_loop(function: F) -> F:
    """A `loop` whose inner loops are short, so that unrolling and vectorising them would only cost time."""
    return _compile(function, allocates=False, compact=True)


def inline(function: F) -> F:
    """Compile a step of a `loop` or `kernel` into its callers. Python cannot call it."""
    options = {"error_model": "numpy", "forceinline": True}
    return cast(F, _internals.step(function, options) if _internals else _njit(**options)(function))


def load_runtime() -> None:
    """Do now what the first call of any kernel would. For a process that has to wait anyway."""
    if _internals:
        _internals.load_runtime()


def _compile(function: F, allocates: bool, compact: bool) -> F:
    options = {"error_model": "numpy", "nogil": True}
    if _internals:
        return cast(F, _internals.stored_kernel(function, options, allocates, compact))
    with suppress(RuntimeError):  # there is no folder that Numba can write to
        return cast(F, _njit(cache=True, **options)(function))
    return cast(F, _njit(**options)(function))
