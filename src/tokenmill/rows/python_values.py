"""Columns as Python lists, for the callers that cannot take Arrow."""

import functools
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.arrays.lists import list_items, numbers
from tokenmill.errors import InputError

NUMBER_LISTS = (pa.list_(pa.int32()), pa.list_(pa.int8()))
_SHARED_NUMBERS = 2**18
_WORTH_SHARING = 10_000
_SHORT_ROW = 128


class TypedList(list[Any]):
    """A column's values that still know their Arrow type, so that datasets does not infer another from them."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        super().__init__(value for chunk in column.chunks for value in to_python(chunk))
        self._column = column

    def __arrow_array__(self, type: pa.DataType | None = None) -> pa.Array:
        # From the values, not the column, as a caller may have changed them.
        return pa.array(list(self), type or self._column.type)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def first(self) -> Any:
        """The value of a lone record."""
        if self[0] is None or self._column.type not in NUMBER_LISTS:
            return self[0]
        return _TypedNumbers(self[0], str(self._column.type.value_type))


class _TypedNumbers(list[int]):
    """One row's numbers. Datasets asks a row for its NumPy form, which gives even an empty one a type."""

    def __init__(self, numbers: list[int], dtype: str) -> None:
        super().__init__(numbers)
        self._dtype = dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.fromiter(self, dtype or self._dtype, len(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def to_python(column: pa.Array) -> Iterable[Any]:
    """Each row's value. Lists of ids and offsets refer to shared `int` objects, which halves their cost."""
    if column.type not in NUMBER_LISTS or column.null_count:
        return column.to_pylist()  # type: ignore[no-any-return]
    splits, items = list_items(column)
    values, bounds = numbers(items), pairwise(splits.tolist())
    unsigned = values.view(f"u{values.itemsize}")
    highest = int(unsigned.max(initial=0))
    if highest < min(256, np.iinfo(values.dtype).max):  # masks, and the offsets of short texts
        small = values.astype(np.uint8).tobytes()
        return ([*small[start:stop]] for start, stop in bounds)
    if len(values) < _WORTH_SHARING:
        return column.to_pylist()  # type: ignore[no-any-return]
    limit = min(_SHARED_NUMBERS, np.iinfo(values.dtype).max)
    if highest < limit and len(values) < _SHORT_ROW * len(column):
        flat = _numbers().take(values, mode="clip").tolist()  # a call to NumPy for each row would cost more
        return (flat[start:stop] for start, stop in bounds)
    has_unshared = np.diff(np.searchsorted(np.flatnonzero(unsigned >= limit), splits)).tolist()
    return (
        (values[start:stop] if plain else _numbers().take(values[start:stop], mode="clip")).tolist()
        for (start, stop), plain in zip(bounds, has_unshared, strict=True)
    )


@functools.cache
def _numbers() -> NDArray[np.object_]:
    return np.arange(_SHARED_NUMBERS).astype(object)


def from_python(values: Any, name: str, kind: pa.DataType | None = None) -> pa.Array:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    try:
        return pa.array(values if isinstance(values, list) else list(values), kind)
    except (pa.ArrowException, UnicodeEncodeError, OverflowError) as error:
        raise InputError(f"column {name!r} cannot be read: {error}") from None


def as_json(values: Iterable[Any]) -> list[str | bytes | None]:
    """Each value as JSON text. A string is taken to be that already."""
    return [value if value is None or isinstance(value, str) else _encode_json(value) for value in values]


def _json_value(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "_asdict"):
        return value._asdict()
    raise TypeError(f"{type(value).__name__} has no JSON form")


_encode_json = msgspec.json.Encoder(enc_hook=_json_value).encode
