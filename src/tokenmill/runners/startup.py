"""Make a process start and end quickly, which is much of a short job's time."""

import atexit
import ctypes
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_owned = False


def own_process() -> None:
    """Tune the whole process, which is only polite in the command line and the workers. Call before NumPy loads."""
    global _owned
    _owned = True
    # A job is parallel by process; these libraries would each start a thread for every core in every one.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    # Imports and model files make many objects and little garbage.
    gc.set_threshold(200_000, 20, 100)
    # Each batch frees buffers that the next needs again. Handed back to the kernel, their pages would be zeroed anew.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def preload() -> None:
    """Import Arrow, which looks for pandas once, on its first conversion."""
    with _hidden("pandas"):
        import pyarrow as pa

        pa.array([0])


@contextmanager
def _hidden(*modules: str) -> Iterator[None]:
    """Only a process of our own hides anything: in another, the caller may want Arrow to know of pandas."""

    class Hide:
        def find_spec(self, name: str, path: object = None, target: object = None) -> None:
            if _owned and name in modules:
                raise ModuleNotFoundError(f"{name} is not needed here", name=name)

    # New lists, since another thread may be going through the old one.
    sys.meta_path = [Hide(), *sys.meta_path]
    try:
        yield
    finally:
        sys.meta_path = [finder for finder in sys.meta_path if not isinstance(finder, Hide)]


def leave(status: int) -> NoReturn:
    """Exit without taking the interpreter apart, which costs a good part of a second once Numba is loaded."""
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status)
