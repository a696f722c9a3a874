"""Regroups a stream of batches by the size of its rows, so that what is written never depends on the batch sizes."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.arrays.lists import has_bounds, item_bounds

_UNKNOWN_WIDTH = 16


def _bytes_before(array: pa.Array, positions: NDArray[np.int64]) -> NDArray[np.int64]:
    """Roughly how many bytes the array holds before each position. Only the differences mean anything."""
    kind = array.type
    if has_bounds(kind):
        items = item_bounds(array)[positions]
        return 4 * positions + (_bytes_before(array.values, items) if kind.num_fields else items)
    if kind in (pa.string_view(), pa.binary_view()):
        return _bytes_before(array.cast(pa.large_binary()), positions)
    if pa.types.is_struct(kind):
        return sum((_bytes_before(array.field(index), positions) for index in range(kind.num_fields)), positions)
    if isinstance(array, pa.ExtensionArray):
        return _bytes_before(array.storage, positions)
    width: int = max(1, kind.bit_width // 8) if pa.types.is_primitive(kind) else _UNKNOWN_WIDTH
    return positions * width


def row_weights(batch: pa.RecordBatch) -> NDArray[np.int64]:
    """Roughly each row's bytes in memory: at least 1, and a function of the row alone."""
    positions = np.arange(batch.num_rows + 1)
    return np.diff(sum((_bytes_before(column, positions) for column in batch.columns), positions))


class RowQueue:
    """Hands out the rows of a stream of batches in groups of a chosen weight, without copying them."""

    def __init__(self, batches: Iterable[pa.RecordBatch]) -> None:
        self._batches = iter(batches)
        self._batch: pa.RecordBatch | None = None
        self._ends = np.zeros(0, np.int64)  # the running weight of the rows left in `_batch`

    def next_weight(self) -> int:
        """The weight of the next row, or 0 when there are no more."""
        while not len(self._ends):
            self._batch = None  # frees it before the next one is made
            self._batch = next(self._batches, None)
            if self._batch is None:
                return 0
            self._ends = np.cumsum(row_weights(self._batch))
        return int(self._ends[0])

    def take(self, limit: int) -> tuple[pa.Table, int]:
        """The most rows that weigh no more than `limit`, but at least one, and their weight."""
        pieces, weight = [], 0
        limit = max(limit, self.next_weight())
        while 0 < self.next_weight() <= limit - weight:
            assert self._batch is not None
            rows = int(np.searchsorted(self._ends, limit - weight, "right"))
            taken = int(self._ends[rows - 1])
            pieces.append(self._batch.slice(0, rows))
            self._batch, self._ends = self._batch.slice(rows), self._ends[rows:] - taken
            weight += taken
        return pa.Table.from_batches(pieces), weight
