"""Turns Arrow rows into TFRecord records of `tf.train.Example`, with no Python object for a value."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.engine.batch import Texts, allocate, read_only
from tokenmill.errors import OutputError
from tokenmill.formats import tfrecord_kernels as kernels
from tokenmill.formats.lists import is_list, item_bounds, list_items, null_rows, numbers, one_array
from tokenmill.formats.tfrecord_records import frame

_LONGEST_VARINT = 10
_HEADERS_PER_FEATURE = 5 * 6  # five tags, each with a length
_LARGEST_MESSAGE = 2**31 - 1


def encode_records(rows: pa.Table) -> NDArray[np.uint8]:
    """The rows as framed records. `TFRecordFormat` has checked the columns' types."""
    arrays = [_plain(one_array(column)) for column in rows.columns]
    flat = [_flatten(array, name) for array, name in zip(arrays, rows.column_names, strict=True)]
    bodies = allocate(8 + sum(_LONGEST_VARINT * len(items) + _text_size(items) for _, items in flat), np.uint8)
    bounds = np.empty((len(flat), rows.num_rows + 1), np.int64)
    kinds, used = [], 0
    for (row_bounds, items), name, body_bounds in zip(flat, rows.column_names, bounds, strict=True):
        kinds.append(_put_bodies(items, name, row_bounds, bodies, used, body_bounds))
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


def _flatten(array: pa.Array, name: str) -> tuple[NDArray[np.int64], pa.Array]:
    """Each row's bounds among the column's items, and those items."""
    if not is_list(array.type):
        bounds = np.concatenate(([0], np.cumsum(~null_rows(array))))
        return bounds, array.drop_null() if array.null_count else array
    bounds, items = list_items(array)
    if pa.types.is_fixed_size_list(items.type) and not items.null_count:
        bounds, items = bounds * items.type.list_size, items.flatten()
    items = items if is_list(items.type) else _plain(items)
    if items.null_count:
        raise OutputError(f"TFRecord cannot hold a null inside a list, as in column {name!r}; use --format parquet")
    return bounds, items


def _text_size(items: pa.Array) -> int:
    if pa.types.is_primitive(items.type):
        return 0
    bounds = item_bounds(items)
    return int(bounds[-1] - bounds[0])


def _put_bodies(
    items: pa.Array, name: str, rows: NDArray[np.int64], out: NDArray[np.uint8], at: int, bounds: NDArray[np.int64]
) -> int:
    """Write the items from `out[at]`, fill `bounds` with where each row's are, and return the kind of feature."""
    if not pa.types.is_primitive(items.type):
        text = read_only(np.frombuffer(items.buffers()[2] or b"", np.uint8))
        kernels.put_strings(text, item_bounds(items), rows, out, at, bounds)
        return kernels.BYTES_LIST
    values = numbers(items)
    if pa.types.is_floating(items.type):
        with np.errstate(over="ignore"):
            floats = values.astype(np.float32)
        _refuse(values[(floats != values) & ~np.isnan(values)], name, "floats have 32 bits")
        out[at : at + floats.nbytes] = floats.view(np.uint8)
        bounds[:] = at + floats.itemsize * rows
        return kernels.FLOAT_LIST
    if items.type == pa.uint64():
        _refuse(values[values >= 2**63], name, "integers are signed and have 64 bits")
    integers = numbers(items, np.int32 if np.can_cast(values.dtype, np.int32) else np.int64)
    kernels.put_integers(integers, rows, out, at, bounds)
    return kernels.INT64_LIST


def _refuse(values: NDArray[np.generic], name: str, reason: str) -> None:
    if len(values):
        raise OutputError(
            f"TFRecord cannot hold the value {values[0]} in column {name!r}, since its {reason}; "
            f"use --format parquet, or for JSON and CSV input --keep-type {name}=string"
        )
