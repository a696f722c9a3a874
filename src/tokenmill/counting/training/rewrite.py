"""A library normalizer that works a character at a time, applied at the speed of a table look-up."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.batch import CODE_POINTS, Int64s, Texts, allocate, read_only
from tokenmill.kernels.intrinsics import u
from tokenmill.kernels.jit import loop
from tokenmill.kernels.utf8 import Bytes, copy_bytes, decode


def rewrite(texts: Texts, replace: Callable[[str], str]) -> Texts:
    """Put `replace(character)` in the place of each character."""
    numbers = np.zeros(CODE_POINTS, np.int64)  # by code point: first its count, then its place in the table
    _count_characters(texts.data, texts.bounds, numbers)
    points = np.flatnonzero(numbers)
    # The last item is padding, which lets every copy take the fast way.
    table = Texts.from_strings([*(replace(chr(point)) for point in points), " " * 16])
    size = int(numbers[points] @ np.diff(table.bounds[:-1]))
    numbers[points] = np.arange(len(points))
    data, bounds = allocate(size + 16, np.uint8), np.zeros(texts.rows + 1, np.int64)
    _rewrite(texts.data, texts.bounds, numbers, table.data, table.bounds, data, bounds)
    return Texts(read_only(data[:size]), bounds)


@loop
def _count_characters(data: Bytes, bounds: Int64s, counts: Int64s) -> None:
    for row in range(len(bounds) - 1):
        at = bounds[row]
        while at < bounds[row + 1]:
            point, at = decode(data, at, bounds[row + 1])
            counts[u(point)] += 1


@loop
def _rewrite(
    data: Bytes,
    bounds: Int64s,
    numbers: Int64s,
    table: Bytes,
    table_bounds: Int64s,
    written: NDArray[np.uint8],
    written_bounds: Int64s,
) -> None:
    size = 0
    for row in range(len(bounds) - 1):
        at = bounds[row]
        while at < bounds[row + 1]:
            point, at = decode(data, at, bounds[row + 1])
            number = numbers[u(point)]
            size = copy_bytes(written, size, table, table_bounds[u(number)], table_bounds[u(number + 1)])
        written_bounds[row + 1] = size
