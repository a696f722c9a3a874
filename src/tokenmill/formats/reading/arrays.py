"""Small Arrow helpers that the readers share. They avoid `pa.array`, whose first use imports pandas."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.arrays.lists import splits_of

NOT_UTF8 = "it is not valid UTF-8; if the file has another encoding, pass --encoding"


def strings(data: Any, bounds: NDArray[np.int64], kind: pa.DataType) -> pa.Array:
    """String `i` is `data[bounds[i]:bounds[i + 1]]`. Nothing is copied or validated."""
    offsets = bounds.astype(np.int32) if kind == pa.string() else bounds
    return pa.Array.from_buffers(kind, len(bounds) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def bounds_of(parts: Sequence[bytes]) -> NDArray[np.int64]:
    return splits_of(np.fromiter(map(len, parts), np.int64, len(parts)))


def is_utf8(data: Any) -> bool:
    try:
        strings(data, np.array([0, len(data)]), pa.large_string()).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def failing_rows(attempt: Callable[[int, int], object], start: int, end: int) -> Iterator[tuple[int, ValueError]]:
    """The rows for which `attempt(start, end)` raises a ValueError, found by halving."""
    try:
        attempt(start, end)
        return
    except ValueError as error:
        if end - start == 1:
            yield start, error
    if end - start > 1:
        yield from failing_rows(attempt, start, middle := (start + end) // 2)
        yield from failing_rows(attempt, middle, end)
