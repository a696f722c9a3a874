"""How a step says which records of its batch it cannot use."""

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.arrays.lists import null_rows


class BadRows(Exception):
    """Raised before any output or count, so that the batch can be tried again without these rows."""

    def __init__(self, reasons: dict[int, str]) -> None:
        super().__init__(reasons)
        self.reasons = reasons


def refuse(bad: NDArray[np.bool_], reason: Callable[[int], str], rows: NDArray[np.int64] | None = None) -> None:
    """Raise `BadRows` if any item is bad. Item `i` is row `i`, or belongs to `rows[i]`."""
    if bad.any():
        items = reversed(np.flatnonzero(bad).tolist())  # so that a row's first fault is the one reported
        firsts = {item if rows is None else int(rows[item]): item for item in items}
        raise BadRows({row: reason(item) for row, item in firsts.items()})


def refuse_nulls(batch: pa.RecordBatch, names: Iterable[str]) -> None:
    for name in names:
        if batch[name].null_count:
            raise BadRows(dict.fromkeys(np.flatnonzero(null_rows(batch[name])).tolist(), f"{name!r} is null"))
