"""The folder that keeps compiled kernels, character tables and what is worked out from each model between runs."""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, TypeVar, cast

import xxhash

T = TypeVar("T")

_WORTH_KEEPING = 0.02  # CPU seconds
_MAX_MODEL_BYTES = 2**29
_CHECKSUM_BYTES = 16
_PATIENCE_SECONDS = 60


@functools.cache
def _places() -> list[Path]:
    """Never a shared temporary folder, because entries are code."""
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    places = []
    for place in filter(None, (chosen, user_cache, str(Path(__file__).parent / "__pycache__"))):
        places.append(path := Path(place, "tokenmill"))
        with contextlib.suppress(OSError):
            path.mkdir(parents=True, exist_ok=True)
        if os.access(path, os.W_OK):
            break
    return places


def folder() -> Path | None:
    """The first place that this user can write to, or None. Those before it, as in a read-only image, are read."""
    return last if os.access(last := _places()[-1], os.W_OK) else None


def _file_name(name: str, key: object) -> str:
    return f"{name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}"


def _checksum(file_name: str, content: bytes | memoryview) -> bytes:
    digest = xxhash.xxh3_128(file_name.encode())
    digest.update(content)
    return digest.digest()


def load(name: str, key: object) -> Any:
    """What was saved under this name and the `repr` of this key. None if nothing was, or if it has been damaged."""
    file_name = _file_name(name, key)
    for place in _places():
        with contextlib.suppress(OSError):
            saved = memoryview((place / file_name).read_bytes())
            if saved[:_CHECKSUM_BYTES] == _checksum(file_name, saved[_CHECKSUM_BYTES:]):
                return pickle.loads(saved[_CHECKSUM_BYTES:])
    return None


def save(name: str, key: object, value: object) -> None:
    """Several processes may save one entry at once. A failure only costs the next run some time."""
    if place := folder():
        file_name, content = _file_name(name, key), pickle.dumps(value, protocol=5)
        with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=place) as scratch:
            with open(draft := Path(scratch, file_name), "wb") as file:
                file.writelines([_checksum(file_name, content), content])
            draft.replace(place / file_name)


@contextlib.contextmanager
def making(name: str, key: object) -> Iterator[None]:
    """Wait for any process that is making this entry, and have others wait. Try to load it inside the block."""
    file_name, place = _file_name(name, key), folder()
    with contextlib.ExitStack() as stack:
        if place and not any(os.path.exists(one / file_name) for one in _places()):
            with contextlib.suppress(OSError, ImportError):  # without a lock, the work is only done twice
                path = place / f".{file_name}.lock"
                _wait_for_lock(stack.enter_context(open(path, "wb")))
                stack.callback(_remove, path)
        yield


def _wait_for_lock(file: IO[bytes]) -> None:
    """This kind of lock ends with its process, and a fork does not inherit it. Its holder may have been stopped."""
    import fcntl  # Windows has none

    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError, PermissionError):
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        time.sleep(0.02)


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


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
    with making(name, key):
        if (value := load(name, key)) is None:
            save(name, key, value := compute())
    return cast(T, value)


def for_model(key: object, compute: Callable[[], T]) -> T:
    """As `stored`, for what follows from a user's model. Only slow results are kept, and only the newest of those."""
    key = key, sys.version, tokenizer_sources()
    with making("model", key):
        if (value := load("model", key)) is None:
            started = time.thread_time()
            value = compute()
            if time.thread_time() - started > _WORTH_KEEPING:
                save("model", key, value)
                _trim("model", _MAX_MODEL_BYTES)
    return cast(T, value)


@functools.cache
def tokenizer_sources() -> list[str]:
    package = Path(__file__).parents[1]
    paths = [path for name in ("kernels", "engine", "tokenizers") for path in package.glob(f"{name}/**/*.py")]
    return sorted(source_digest(str(path)) for path in paths)


@functools.cache
def source_digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()
