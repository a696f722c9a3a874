"""How Arrow columns correspond to the features of `tf.train.Example`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tokenmill.arrays.lists import is_list, to_arrow, to_lists

_BYTES_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())


def stored_type(kind: pa.DataType) -> pa.DataType | None:
    """The type of a feature's values for a column of this type, or None if a feature cannot hold it."""
    if is_list(kind):
        kind = kind.value_type
        if pa.types.is_fixed_size_list(kind) and kind.list_size:  # its shape can be restored, so it is flattened
            kind = kind.value_type
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    if pa.types.is_integer(kind) or kind in (pa.bool_(), pa.null()):
        return pa.int64()
    if pa.types.is_floating(kind):
        return pa.float32()
    return pa.large_binary() if kind in _BYTES_TYPES else None


def build_column(rows: Sequence[Sequence[Any] | None], kind: pa.DataType) -> pa.Array:
    """A column of a type that `stored_type` accepts, from each row's feature values or None."""
    stored = stored_type(kind)
    if not is_list(kind):
        return _restore(pa.array([row[0] if row else None for row in rows], stored), kind)
    present = [row for row in rows if row]
    if stored == pa.large_binary() or not present:
        items = pa.array([value for row in present for value in row], stored)
    else:
        items = to_arrow(np.concatenate([np.asarray(row) for row in present]))
    bounds = np.cumsum([0, *(len(row or ()) for row in rows)])
    if pa.types.is_fixed_size_list(inner := kind.value_type):
        items = pa.FixedSizeListArray.from_arrays(_restore(items, inner.value_type), inner.list_size)
        bounds //= inner.list_size
    return to_lists(bounds, _restore(items, inner), np.array([row is not None for row in rows])).cast(kind)


def _restore(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_dictionary(kind):
        return values.cast(kind.value_type).dictionary_encode().cast(kind)
    return pa.nulls(len(values)) if kind == pa.null() else values.cast(kind)
