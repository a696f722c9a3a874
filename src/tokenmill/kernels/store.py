"""The folder that keeps compiled kernels, character tables and what is worked out from each model between runs."""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

T = TypeVar("T")

_WORTH_KEEPING = 0.02  # CPU seconds
_MAX_MODEL_BYTES = 2**29


@functools.cache
def folder() -> Path | None:
    """The first place that this user can write to, or None. Never a shared temporary folder: entries are code."""
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    for place in (chosen, user_cache, Path(__file__).parent / "__pycache__"):
        if place:
            with contextlib.suppress(OSError):
                path = Path(place, "tokenmill")
                path.mkdir(parents=True, exist_ok=True)
                if os.access(path, os.W_OK):
                    return path
    return None


def _path(name: str, key: object) -> Path | None:
    place = folder()
    return place and place / f"{name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}"


def load(name: str, key: object) -> Any:
    """What was saved under this name and the `repr` of this key, or None."""
    with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
        if path := _path(name, key):
            return pickle.loads(path.read_bytes())
    return None


def save(name: str, key: object, value: object) -> None:
    """Several processes may save one entry at once. A failure only costs the next run some time."""
    if path := _path(name, key):
        with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, name)
            draft.write_bytes(pickle.dumps(value, protocol=5))
            draft.replace(path)


def _trim(name: str, max_bytes: int) -> None:
    """Remove the oldest entries of one name that are beyond a size."""
    place = folder()
    with contextlib.suppress(OSError):
        for entry in sorted(place.glob(f"{name}-*") if place else (), key=os.path.getmtime, reverse=True):
            if (max_bytes := max_bytes - entry.stat().st_size) < 0:
                entry.unlink()


def stored(name: str, key: object, compute: Callable[[], T]) -> T:
    """Compute a value once per machine. The key holds all that it depends on, but for the computing module's source."""
    key = (key, source_digest(compute.__code__.co_filename))
    value = load(name, key)
    if value is None:
        value = compute()
        save(name, key, value)
    return cast(T, value)


def for_model(key: object, compute: Callable[[], T]) -> T:
    """As `stored`, for what follows from a user's model. Only slow results are kept, and only the newest of those."""
    key = key, sys.version, _tokenizer_sources()
    value = load("model", key)
    if value is None:
        started = time.thread_time()
        value = compute()
        if time.thread_time() - started > _WORTH_KEEPING:
            save("model", key, value)
            _trim("model", _MAX_MODEL_BYTES)
    return cast(T, value)


@functools.cache
def _tokenizer_sources() -> list[str]:
    package = Path(__file__).parents[1]
    paths = [path for name in ("kernels", "engine", "tokenizers") for path in package.glob(f"{name}/**/*.py")]
    return sorted(source_digest(str(path)) for path in paths)


@functools.cache
def source_digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()
