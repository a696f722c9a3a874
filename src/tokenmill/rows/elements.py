"""Single Python records (strings, dictionaries, rows) as a batch, and a batch's rows as such records again."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import reduce
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa

from tokenmill.arrays.lists import to_arrow
from tokenmill.errors import InputError
from tokenmill.rows.kind import InputColumn
from tokenmill.rows.python_values import as_json, to_python

T = TypeVar("T")

NUMBER = "__element__"
"""The column that leads from a row back to its record."""

# Enough to make a call's overhead small, and few enough that they seldom outlive a garbage collection.
_BATCH_CHARACTERS = 1 << 20
_BATCH_ELEMENTS = 4096
_UNCONVERTIBLE = (pa.ArrowException, UnicodeError, OverflowError, TypeError)
_TOKEN_TYPES = {
    "tokens": pa.list_(pa.string()),
    **dict.fromkeys(("input_ids", "token_starts", "token_ends", "word_ids"), pa.list_(pa.int32())),
}


def fields_of(element: Any, text_column: str) -> Mapping[str, Any]:
    if element is None or isinstance(element, (str, bytes)):
        return {text_column: element}
    if isinstance(element, (dict, Mapping)):  # the first is the quicker test
        return element
    if hasattr(element, "_asdict"):
        return element._asdict()  # type: ignore[no-any-return]
    if is_dataclass(element):
        return {field.name: getattr(element, field.name) for field in fields(element)}
    kinds = "Arrow batches, strings, dictionaries, dataclasses or Beam rows"
    raise InputError(f"expected {kinds}, not {type(element).__name__}")


def to_batch(
    records: Sequence[Mapping[str, Any]], first: int, columns: Sequence[str], texts: Mapping[str, pa.DataType]
) -> tuple[pa.RecordBatch | None, dict[int, str]]:
    """The records' `columns`, numbered from `first`, and why each record that is left out could not be converted.

    `texts` are the columns that must have a value, with the type it must have.
    """

    def convert(rows: Sequence[int]) -> pa.RecordBatch:
        arrays = {name: pa.array([records[row].get(name) for row in rows], texts.get(name)) for name in columns}
        return pa.record_batch({**arrays, NUMBER: to_arrow(np.asarray(rows, np.int64) + first)})

    bad = {
        row: f"{name!r} is missing or null"
        for name in texts
        for row, record in enumerate(records)
        if record.get(name) is None
    }
    good = [row for row in range(len(records)) if row not in bad]
    try:
        return convert(good) if good else None, bad
    except _UNCONVERTIBLE:
        for row in good:
            try:
                convert([row])
            except _UNCONVERTIBLE as error:
                bad[row] = f"not a valid text: {error}"
    good = [row for row in good if row not in bad]
    return convert(good) if good else None, bad


def input_batch(
    records: Sequence[Mapping[str, Any]], inputs: Sequence[InputColumn], first: int = 0
) -> tuple[pa.RecordBatch | None, dict[int, str]]:
    """The records' `inputs`, numbered from `first`, and why each record that is left out could not be converted."""
    values = {column.name: field_values(records, column.name) for column in inputs}

    def convert(rows: Sequence[int]) -> pa.RecordBatch:
        arrays = {}
        for column in inputs:
            chosen = values[column.name] if len(rows) == len(records) else [values[column.name][row] for row in rows]
            arrays[column.name] = pa.array(as_json(chosen) if column.form == "json" else chosen, column.python_type)
        return pa.record_batch({**arrays, NUMBER: to_arrow(np.asarray(rows, np.int64) + first)})

    bad = {
        row: f"{column.name!r} is missing or null"
        for column in inputs
        if not column.may_be_null
        for row, value in enumerate(values[column.name])
        if value is None
    }
    good = [row for row in range(len(records)) if row not in bad]
    try:
        return convert(good) if good else None, bad
    except _UNCONVERTIBLE:
        for row in good:
            try:
                convert([row])
            except _UNCONVERTIBLE as error:
                bad[row] = f"not a valid text: {error}"
    good = [row for row in good if row not in bad]
    return convert(good) if good else None, bad


def field_values(records: Sequence[Mapping[str, Any]], name: str) -> list[Any]:
    """Each record's field of this name, or else for `a.b` field `b` of its `a`. None where it has neither."""
    if "." not in name:
        return [record.get(name) for record in records]
    return [record[name] if name in record else reduce(_field, name.split("."), record) for record in records]


def _field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)


class Batcher(Generic[T]):
    """Gathers single elements into lists that are worth a call to the tokenizer."""

    def __init__(self) -> None:
        self._items: list[T] = []
        self._size = 0

    def add(self, item: T, size: int = 0) -> list[T] | None:
        """The batch, if this item of `size` characters fills it."""
        self._items.append(item)
        self._size += size
        return self.flush() if self._size >= _BATCH_CHARACTERS or len(self._items) >= _BATCH_ELEMENTS else None

    def flush(self) -> list[T]:
        items, self._items, self._size = self._items, [], 0
        return items


def to_records(rows: pa.RecordBatch) -> Iterator[dict[str, Any]]:
    names = rows.schema.names
    return (dict(zip(names, values, strict=True)) for values in zip(*map(to_python, rows.columns), strict=True))


def from_records(records: Sequence[Mapping[str, Any]], schema: pa.Schema | None) -> pa.RecordBatch:
    """Records as a batch of `schema`. Without one, token columns get their usual types and the rest are inferred."""
    names = list(dict.fromkeys(name for record in records for name in record))
    if schema is not None and (extra := set(names) - set(schema.names)):
        raise InputError(f"the schema lacks {sorted(extra)}, which some records have")
    types = _TOKEN_TYPES if schema is None else dict(zip(schema.names, schema.types, strict=True))
    columns = {}
    for name in names if schema is None else schema.names:
        try:
            columns[name] = pa.array([record.get(name) for record in records], types.get(name))
        except _UNCONVERTIBLE as error:
            raise InputError(f"the values of {name!r} do not fit one Arrow type: {error}") from None
    return pa.record_batch(columns, schema=schema)
