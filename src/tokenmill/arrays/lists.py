"""Arrow's list, string and number arrays as flat NumPy arrays, with no copy where none is needed."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.errors import InputError

Indices = NDArray[np.int64]

_BOUNDS_TYPES = {
    **dict.fromkeys((pa.string().id, pa.binary().id, pa.list_(pa.null()).id, pa.map_(pa.int8(), pa.null()).id), "<i4"),
    **dict.fromkeys((pa.large_string().id, pa.large_binary().id, pa.large_list(pa.null()).id), "<i8"),
}


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def has_bounds(kind: pa.DataType) -> bool:
    return kind.id in _BOUNDS_TYPES or pa.types.is_fixed_size_list(kind)


def item_bounds(array: pa.Array) -> NDArray[np.int64]:
    """Row `i` of a list, map, string or binary array is items `bounds[i]:bounds[i + 1]` of its values."""
    first, stop = array.offset, array.offset + len(array) + 1
    if pa.types.is_fixed_size_list(array.type):
        return np.arange(first, stop, dtype=np.int64) * int(array.type.list_size)
    if not len(array):
        return np.zeros(1, np.int64)
    return np.frombuffer(array.buffers()[1], _BOUNDS_TYPES[array.type.id], stop)[first:].astype(np.int64)


def null_rows(array: pa.Array) -> NDArray[np.bool_]:
    if not array.null_count or pa.types.is_null(array.type):
        return np.full(len(array), array.null_count > 0)
    first_byte, first_bit = divmod(array.offset, 8)
    bits = np.frombuffer(array.buffers()[0], np.uint8)[first_byte:]
    return np.logical_not(np.unpackbits(bits, count=first_bit + len(array), bitorder="little")[first_bit:])


def present(array: pa.Array) -> NDArray[np.bool_] | None:
    """Which rows are not null, or None if no row is null."""
    return ~null_rows(array) if array.null_count else None


def splits_of(lengths: NDArray[np.integer[Any]]) -> NDArray[np.int64]:
    """The bounds of rows of these lengths."""
    bounds = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=bounds[1:])
    return bounds


def list_lengths(array: pa.Array) -> NDArray[np.int64]:
    """Each row's number of items, and -1 for a null row."""
    lengths = np.diff(item_bounds(array))
    if array.null_count:
        lengths[null_rows(array)] = -1
    return lengths


def list_items(array: pa.Array) -> tuple[NDArray[np.int64], pa.Array]:
    """Bounds that start at 0, and just the items of a list array's rows. A null row has none."""
    if array.null_count:  # Arrow lets a null row span items, which `flatten` leaves out
        return splits_of(np.maximum(list_lengths(array), 0)), array.flatten()
    bounds = item_bounds(array)
    return bounds - bounds[0], array.values.slice(bounds[0], bounds[-1] - bounds[0])


def count_items(array: pa.Array) -> int:
    """The number of values in lists of any depth."""
    while is_list(array.type):
        array = list_items(array)[1]
    return len(array)


def numbers(array: pa.Array, dtype: type[np.generic] | None = None) -> NDArray[Any]:
    """The values of an integer or float array, read-only. The caller sees to nulls, and to `dtype` holding them."""
    letter = "f" if pa.types.is_floating(array.type) else "i" if pa.types.is_signed_integer(array.type) else "u"
    stored = np.dtype(f"<{letter}{array.type.bit_width // 8}")
    data = array.buffers()[1] if len(array) else b""
    view = np.frombuffer(data, stored, len(array), array.offset * stored.itemsize if len(array) else 0)
    values = view.astype(dtype or stored, copy=False)
    values.flags.writeable = False
    return values


def to_arrow(values: NDArray[Any]) -> pa.Array:
    """Like `pa.array` for numbers, which would import pandas."""
    values = np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])


def to_lists(bounds: NDArray[np.int64], items: pa.Array, valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """The inverse of `list_items`, as a large list."""
    return _lists(pa.large_list(items.type), bounds, items, valid)


def nest(bounds: NDArray[np.int64], items: pa.Array, valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """As `to_lists`, with 32-bit offsets."""
    if bounds[-1] >= 2**31:
        raise InputError(f"a row of {bounds[-1]:,} items is more than a list column can hold")
    return _lists(pa.list_(items.type), bounds.astype(np.int32), items, valid)


def _lists(kind: pa.DataType, bounds: NDArray[Any], items: pa.Array, valid: NDArray[np.bool_] | None) -> pa.Array:
    bitmap = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(kind, len(bounds) - 1, [bitmap, pa.py_buffer(bounds)], children=[items])


def one_array(column: pa.ChunkedArray) -> pa.Array:
    chunks = [chunk for chunk in column.chunks if len(chunk)]
    if len(chunks) == 1:
        return chunks[0]
    return pa.concat_arrays(chunks) if chunks else pa.nulls(0, column.type)


def row_of(splits: NDArray[np.int64], item: int) -> int:
    return int(np.searchsorted(splits, item, "right")) - 1


def find_column(batch: pa.RecordBatch, name: str) -> pa.Array | None:
    """The column of this name, or else for `a.b` field `b` of the struct `a`. None if there is neither."""
    if name in batch.schema.names:
        return batch.column(batch.schema.names.index(name))
    root, *path = name.split(".")
    array = find_column(batch, root) if path else None
    for step in path:
        if array is None or not pa.types.is_struct(array.type) or (index := array.type.get_field_index(step)) < 0:
            return None
        array = array.flatten()[index]
    return array


def plain_layout(array: pa.Array) -> pa.Array:
    """The same values without dictionaries or string views at any depth, for which Arrow lacks many functions."""
    kind = array.type
    if pa.types.is_dictionary(kind):
        return plain_layout(array.dictionary).take(array.indices)
    if not _has_special_layout(kind):
        return array
    if is_list(kind):
        bounds, items = list_items(array)
        return (to_lists if pa.types.is_large_list(kind) else nest)(bounds, plain_layout(items), present(array))
    if pa.types.is_struct(kind):
        children = [plain_layout(child) for child in array.flatten()]
        return pa.StructArray.from_arrays(children, kind.names, mask=array.is_null() if array.null_count else None)
    return array.cast(pa.large_string() if pa.types.is_string_view(kind) else pa.large_binary())


def _has_special_layout(kind: pa.DataType) -> bool:
    if is_list(kind) or pa.types.is_struct(kind):
        return any(_has_special_layout(kind.field(index).type) for index in range(kind.num_fields))
    return bool(pa.types.is_dictionary(kind) or pa.types.is_string_view(kind) or pa.types.is_binary_view(kind))


def item_rows(splits: NDArray[np.int64]) -> NDArray[np.int64]:
    """The row of each item."""
    return np.repeat(np.arange(len(splits) - 1), np.diff(splits))
