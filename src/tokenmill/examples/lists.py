"""Arrow list columns as flat NumPy arrays and back, without copying (and without `pa.array`, which loads pandas)."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Indices = NDArray[np.int64]


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind))


def to_arrow(values: NDArray[Any] | pa.Array) -> pa.Array:
    if isinstance(values, pa.Array):
        return values
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def to_numpy(values: pa.Array) -> NDArray[Any]:
    """A read-only view of integers. A null's place holds any value."""
    dtype = np.dtype(str(values.type))
    view = np.frombuffer(values.buffers()[1] or b"", dtype)[values.offset : values.offset + len(values)]
    view.flags.writeable = False
    return view


def present(values: pa.Array) -> NDArray[np.bool_] | None:
    """Which values are not null, or None if all are not."""
    if not values.null_count:
        return None
    valid = values.is_valid()
    bits = np.unpackbits(np.frombuffer(valid.buffers()[1], np.uint8), bitorder="little")
    return bits[valid.offset : valid.offset + len(valid)].view(np.bool_)


def splits_of(lengths: NDArray[np.integer[Any]]) -> Indices:
    splits = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=splits[1:])
    return splits


def unnest(lists: pa.Array) -> tuple[Indices, pa.Array]:
    """Splits that start at 0, and the items they divide."""
    if not len(lists):
        return np.zeros(1, np.int64), lists.values.slice(0, 0)
    splits = to_numpy(lists.offsets).astype(np.int64)
    if (valid := present(lists)) is not None:  # a null list may still have items behind it
        return splits_of(np.diff(splits) * valid), lists.flatten()
    return splits - splits[0], lists.values.slice(splits[0], splits[-1] - splits[0])


def count_items(column: pa.Array) -> int:
    while is_list(column.type):
        column = unnest(column)[1]
    return len(column)


def nest(splits: Indices, items: NDArray[Any] | pa.Array, valid: NDArray[np.bool_] | None = None) -> pa.Array:
    if splits[-1] >= 2**31:
        raise OverflowError(f"{splits[-1]} items do not fit one list column; use smaller batches")
    items = to_arrow(items)
    bitmap = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [bitmap, pa.py_buffer(splits.astype(np.int32))]
    return pa.Array.from_buffers(pa.list_(items.type), len(splits) - 1, buffers, children=[items])
