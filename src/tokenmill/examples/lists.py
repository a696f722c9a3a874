"""Rows of tokens as flat arrays divided by splits: row `i` is items `splits[i]:splits[i + 1]`."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.errors import InputError
from tokenmill.formats.lists import is_list, list_items, null_rows

Indices = NDArray[np.int64]


def present(values: pa.Array) -> NDArray[np.bool_] | None:
    """Which values are not null, or None if no value is null."""
    return ~null_rows(values) if values.null_count else None


def splits_of(lengths: NDArray[np.integer[Any]]) -> Indices:
    splits = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=splits[1:])
    return splits


def count_items(column: pa.Array) -> int:
    while is_list(column.type):
        column = list_items(column)[1]
    return len(column)


def nest(splits: Indices, items: pa.Array, valid: NDArray[np.bool_] | None = None) -> pa.Array:
    if splits[-1] >= 2**31:
        raise InputError(f"a row of {splits[-1]:,} items is more than a list column can hold")
    bitmap = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [bitmap, pa.py_buffer(splits.astype(np.int32))]
    return pa.Array.from_buffers(pa.list_(items.type), len(splits) - 1, buffers, children=[items])
