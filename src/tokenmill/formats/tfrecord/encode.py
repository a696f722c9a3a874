"""Turns Arrow rows into TFRecord records of `tf.train.Example`, with no Python object for a value."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.arrays.batch import Texts, allocate, read_only
from tokenmill.arrays.lists import is_list, item_bounds, list_items, null_rows, numbers, one_array
from tokenmill.errors import OutputError
from tokenmill.formats.reading.chunks import SOURCE_FILE, SOURCE_POSITION
from tokenmill.formats.tfrecord import kernels
from tokenmill.formats.tfrecord.records import frame

_LONGEST_HEADER = 6  # a field's tag and length
_HEADERS_PER_FEATURE = 5 * _LONGEST_HEADER
_LARGEST_MESSAGE = 2**31 - 1


def encode_records(rows: pa.Table) -> NDArray[np.uint8]:
    """The rows as framed records. `TFRecordFormat` has checked the columns' types."""
    arrays = [_plain(one_array(column)) for column in rows.columns]
    flat = [_flatten(array) for array in arrays]
    for name, (row_bounds, items) in zip(rows.column_names, flat, strict=True):
        _refuse_misfits(rows, name, row_bounds, items)
    bodies = allocate(8 + sum(_most_bytes(items) for _, items in flat), np.uint8)
    bounds = np.empty((len(flat), rows.num_rows + 1), np.int64)
    kinds, used = [], 0
    for (row_bounds, items), body_bounds in zip(flat, bounds, strict=True):
        kinds.append(_put_bodies(items, row_bounds, bodies, used, body_bounds))
        used = int(body_bounds[-1])

    names = Texts.from_strings(rows.column_names)
    nulls = np.stack([null_rows(array) for array in arrays])
    per_row = kernels.RECORD_HEAD + kernels.RECORD_TAIL + len(names.data) + _HEADERS_PER_FEATURE * (len(flat) + 1)
    records, starts = allocate(used + per_row * rows.num_rows, np.uint8), np.empty(rows.num_rows + 1, np.int64)
    kernels.put_examples(kernels.Columns(*names, np.array(kinds), bodies, bounds, nulls), records, starts)
    if np.diff(starts).max() > _LARGEST_MESSAGE:
        raise OutputError("TFRecord cannot hold a row of more than 2 GiB; cut long documents with --max-length")
    frame(records, starts)
    return records[: starts[-1]]


def _plain(array: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(array.type):
        return _plain(array.dictionary_decode())
    if array.type in (pa.string_view(), pa.binary_view()):
        return array.cast(pa.large_binary())
    return array.cast(pa.int8()) if array.type in (pa.bool_(), pa.null()) else array


def _flatten(array: pa.Array) -> tuple[NDArray[np.int64], pa.Array]:
    """Each row's bounds among the column's items, and those items."""
    if not is_list(array.type):
        bounds = np.concatenate(([0], np.cumsum(~null_rows(array))))
        return bounds, array.drop_null() if array.null_count else array
    bounds, items = list_items(array)
    if pa.types.is_fixed_size_list(items.type) and not items.null_count:
        bounds, items = bounds * items.type.list_size, items.flatten()
    return bounds, _plain(items)


def _refuse_misfits(rows: pa.Table, name: str, bounds: NDArray[np.int64], items: pa.Array) -> None:
    if items.null_count:
        misfits, reason = null_rows(items), "its lists have no nulls"
    elif items.type == pa.uint64():
        misfits, reason = numbers(items) >= 2**63, "its integers are signed and have 64 bits"
    elif items.type == pa.float64():
        with np.errstate(over="ignore"):
            values = numbers(items)
            misfits, reason = (values.astype(np.float32) != values) & ~np.isnan(values), "its floats have 32 bits"
    else:
        return
    if misfits.any():
        item = int(misfits.argmax())
        row = int(np.searchsorted(bounds, item, "right")) - 1
        traced = {SOURCE_FILE, SOURCE_POSITION} <= set(rows.column_names)
        place = f"{rows[SOURCE_FILE][row]}, position {rows[SOURCE_POSITION][row]}: " if traced else ""
        raise OutputError(
            f"{place}TFRecord cannot hold {items[item] if items[item].is_valid else 'a null'} in column {name!r}, "
            f"since {reason}; use --format parquet, or keep the column as text with --keep-type"
        )


def _most_bytes(items: pa.Array) -> int:
    if not pa.types.is_primitive(items.type):
        bounds = item_bounds(items)
        return int(bounds[-1] - bounds[0]) + _LONGEST_HEADER * len(items)
    values = numbers(items)
    if pa.types.is_floating(items.type) or not len(values):
        return 4 * len(values)
    bits = int(np.bitwise_or.reduce(values)) % 2**64  # a negative number takes all 64
    return (bits.bit_length() // 7 + 1) * len(values)


def _put_bodies(
    items: pa.Array, rows: NDArray[np.int64], out: NDArray[np.uint8], at: int, bounds: NDArray[np.int64]
) -> int:
    """Write the items from `out[at]`, fill `bounds` with where each row's are, and return the kind of feature."""
    if not pa.types.is_primitive(items.type):
        text = read_only(np.frombuffer(items.buffers()[2] or b"", np.uint8))
        kernels.put_strings(text, item_bounds(items), rows, out, at, bounds)
        return kernels.BYTES_LIST
    if pa.types.is_floating(items.type):
        floats = numbers(items, np.float32)
        out[at : at + floats.nbytes] = floats.view(np.uint8)
        bounds[:] = at + floats.itemsize * rows
        return kernels.FLOAT_LIST
    is_narrow = np.can_cast(numbers(items).dtype, np.int32)
    kernels.put_integers(numbers(items, np.int32 if is_narrow else np.int64), rows, out, at, bounds)
    return kernels.INT64_LIST
