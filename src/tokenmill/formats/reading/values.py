"""Columns of Python values, as JSON and CSV give them, into rows of the planned types."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.arrays.lists import to_arrow
from tokenmill.formats.reading.arrays import bounds_of, failing_rows, strings
from tokenmill.formats.reading.chunks import Reading
from tokenmill.formats.reading.column_types import JSON_TEXT, type_of, unify
from tokenmill.formats.reading.contract import BadRecord, Rows

FLAT_LISTS = tuple(map(pa.list_, (pa.string(), pa.int64(), pa.int32())))
"""The types that `json_lists` can make from JSON text."""

_JSON_NAMES = {
    int: "a number",
    float: "a number",
    bool: "a boolean",
    str: "a string",
    list: "a list",
    dict: "an object",
}


def rows_from_values(
    reading: Reading, columns: Sequence[list[Any]], positions: NDArray[np.int64], raw: Callable[[int], bytes]
) -> Rows:
    """A record with a value that its column cannot hold exactly is bad; `raw(row)` gives its bytes."""
    builders = [partial(build_column, reading, field) for field in reading.fields]
    try:
        return Rows([build(values) for build, values in zip(builders, columns, strict=True)], positions)
    except ValueError:
        reasons: dict[int, str] = {}
    for field, build, values in zip(reading.fields, builders, columns, strict=True):
        for row, error in failing_rows(partial(_build_part, build, values), 0, len(values)):
            reasons.setdefault(row, f"{field.name!r} {error}")
    good = [row for row in range(len(positions)) if row not in reasons]
    arrays = [build([values[row] for row in good]) for build, values in zip(builders, columns, strict=True)]
    return Rows(
        arrays, positions[good], [BadRecord(int(positions[row]), why, raw(row)) for row, why in reasons.items()]
    )


def _build_part(build: Callable[[list[Any]], pa.Array], values: list[Any], start: int, end: int) -> None:
    build(values[start:end])


def build_column(reading: Reading, field: pa.Field, values: list[Any]) -> pa.Array:
    """Raises a ValueError that says, after the column's name, what is wrong with a value."""
    if field.type in FLAT_LISTS and msgspec.Raw in map(type, values):
        from tokenmill.formats.reading.json_lists import parse_lists

        if (lists := parse_lists(values, field.type)) is not None:
            return lists
        values = [json.loads(bytes(value)) if type(value) is msgspec.Raw else value for value in values]
    is_text = field in reading.texts
    declared = None if is_text else reading.options.declared_types.get(field.name)
    if declared in ("json", "string"):
        as_is = (type(None), str) if declared == "string" else (type(None),)
        values = [value if type(value) in as_is else json.dumps(value, ensure_ascii=False) for value in values]
    try:
        return _array(values, field.type, is_text)
    except UnicodeEncodeError as error:
        raise ValueError(f"holds a lone surrogate, U+{ord(error.object[error.start]):04X}, which is not text") from None
    except ValueError as error:
        if field.type != pa.string():
            raise
        raise ValueError(f"{error}; to keep such values as text, pass --keep-type {field.name}=string") from None


def json_texts(values: Sequence[Any]) -> pa.Array:
    """A column of each string as it is, and of any other value's JSON text. A `msgspec.Raw` is such text."""
    parts = list(map(_json_text, values))
    is_present = np.array([part is not None for part in parts], np.bool_)
    filled = [part or b"" for part in parts]
    buffers = (np.packbits(is_present, bitorder="little"), bounds_of(filled), b"".join(filled))
    return JSON_TEXT.wrap_array(pa.Array.from_buffers(pa.large_string(), len(parts), list(map(pa.py_buffer, buffers))))


def _json_text(value: Any) -> Any:
    if type(value) is msgspec.Raw:
        if memoryview(value)[0] not in b'"n':
            return value
        value = json.loads(bytes(value))
    return None if value is None else (value if type(value) is str else json.dumps(value, default=str)).encode()


def _array(values: list[Any], kind: pa.DataType, is_text: bool) -> pa.Array:
    if kind == JSON_TEXT:
        if (array := json_texts(values)).null_count and is_text:
            raise ValueError("is null or missing")
        return array
    kinds = set(map(type, values))
    if kinds <= {str} and kind in (pa.string(), pa.large_string(), pa.large_binary()):
        parts = list(map(str.encode, values))
        return strings(b"".join(parts), bounds_of(parts), kind)
    if is_text and type(None) in kinds:
        raise ValueError("is null or missing")
    try:
        if kinds == {int} and kind == pa.int64():
            return to_arrow(np.array(values, np.int64))
        wide = pa.list_(pa.int64()) if kind == pa.list_(pa.int32()) else kind  # Arrow refuses what overflows
        if unify(type_of(values), wide) == wide:
            return refuse_null_items(pa.array(values, kind)) if is_text else pa.array(values, kind)
    except UnicodeEncodeError:
        raise
    except (ValueError, OverflowError):
        pass
    found = _JSON_NAMES[next(type(value) for value in values if value is not None)]
    if kind in (pa.string(), pa.large_string()):
        raise ValueError(f"is {found}, not a string")
    raise ValueError(f"is {found} that a column of {kind} cannot hold exactly")


def refuse_null_items(array: pa.Array) -> pa.Array:
    items = array
    while pa.types.is_list(items.type):
        if (items := items.flatten()).null_count:
            raise ValueError("holds a null item")
    return array
