"""Single Python records (strings, dictionaries, dataclasses, rows) as Arrow batches, and a batch's rows as records."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import reduce
from itertools import repeat
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
from apache_beam.pvalue import Row

from tokenmill.arrays.lists import to_arrow
from tokenmill.errors import InputError
from tokenmill.rows.kind import InputColumn
from tokenmill.rows.python_values import as_json, to_python

T = TypeVar("T")

ARROW = (pa.RecordBatch, pa.Table)
NUMBER = "__element__"
"""The column that leads from a row back to its record."""

# Enough to make a call's overhead small, and few enough that they seldom outlive a garbage collection.
_BATCH_CHARACTERS = 1 << 20
_BATCH_ELEMENTS = 4096
_UNCONVERTIBLE = (pa.ArrowException, UnicodeError, OverflowError, TypeError)
_TOKEN_TYPES = {
    "tokens": pa.list_(pa.string()),
    "token_kinds": pa.list_(pa.int8()),
    **dict.fromkeys(("input_ids", "token_starts", "token_ends", "word_ids"), pa.list_(pa.int32())),
}


class Batcher(Generic[T]):
    """Gathers single elements into lists that are worth a call to the tokenizer or to Arrow."""

    def __init__(self) -> None:
        self._items: list[T] = []
        self.size = 0

    def add(self, item: T, size: int = 0) -> list[T] | None:
        """The batch, if this item of `size` characters fills it."""
        self._items.append(item)
        self.size += size
        return self.flush() if self.size >= _BATCH_CHARACTERS or len(self._items) >= _BATCH_ELEMENTS else None

    def flush(self) -> list[T]:
        items, self._items, self.size = self._items, [], 0
        return items


def batches_of(element: pa.RecordBatch | pa.Table) -> list[pa.RecordBatch]:
    return element.to_batches() if isinstance(element, pa.Table) else [element]


def is_pair(element: Any) -> bool:
    """Whether this is one of Beam's key-value pairs. A named tuple is a row."""
    return type(element) is tuple and len(element) == 2


def is_row(element: Any) -> bool:
    return hasattr(element, "_asdict") or is_dataclass(element)


def fields_of(element: Any, text_column: str) -> Mapping[str, Any]:
    """A record's fields. For a key-value pair, those of the value. Anything without fields is taken to be the text."""
    if isinstance(element, dict):
        return element
    if isinstance(element, str):
        return {text_column: element}
    if hasattr(element, "_asdict"):
        return element._asdict()  # type: ignore[no-any-return]
    if is_dataclass(element):
        return {field.name: getattr(element, field.name) for field in fields(element)}
    if is_pair(element):
        return fields_of(element[1], text_column)
    return element if isinstance(element, Mapping) else {text_column: element}


def shaped_like(element: Any, record: dict[str, Any]) -> Any:
    """New fields in the form of the element that they came from: a pair, a row or else a dictionary."""
    if is_pair(element):
        return element[0], shaped_like(element[1], record)
    return Row(**record) if is_row(element) else record


def field_values(records: Sequence[Mapping[str, Any]], name: str) -> list[Any]:
    """Each record's field of this name, or else for `a.b` field `b` of its `a`. None where it has neither."""
    if "." not in name:
        return [record.get(name) for record in records]
    return [record[name] if name in record else reduce(_field, name.split("."), record) for record in records]


def size_of(value: Any) -> int:
    """Roughly the characters in a text, or in the texts of a list or a conversation."""
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, list | tuple):
        return len(value) if value and isinstance(value[0], int) else sum(map(size_of, value))
    if isinstance(value, dict):
        return sum(map(size_of, value.values()))
    return size_of(fields_of(value, "")) if is_row(value) else 0


def input_batch(
    values: Mapping[str, Sequence[Any]], inputs: Sequence[InputColumn], first: int
) -> tuple[pa.RecordBatch | None, dict[int, str]]:
    """The `inputs` of some records, numbered from `first`, and why each record that is left out cannot be converted."""
    count = len(values[inputs[0].name])

    def convert(rows: Sequence[int]) -> pa.RecordBatch:
        arrays = {}
        for column in inputs:
            chosen = values[column.name] if len(rows) == count else [values[column.name][row] for row in rows]
            if column.form != "text":
                chosen = _with_plain_records(chosen)
            arrays[column.name] = pa.array(as_json(chosen) if column.form == "json" else chosen, column.python_type)
        numbers = np.arange(count) if len(rows) == count else np.asarray(rows, np.int64)
        return pa.record_batch({**arrays, NUMBER: to_arrow(numbers + first)})

    def sort_out(rows: Sequence[int]) -> list[int]:
        """Halve the rows until those that Arrow refuses stand alone."""
        try:
            convert(rows)
        except _UNCONVERTIBLE as error:
            if len(rows) > 1:
                return sort_out(rows[: len(rows) // 2]) + sort_out(rows[len(rows) // 2 :])
            bad[rows[0]] = f"not a valid text: {error}"
            return []
        return list(rows)

    bad = {
        row: f"{column.name!r} is missing or null"
        for column in inputs
        if not column.may_be_null and type(None) in set(map(type, values[column.name]))
        for row, value in enumerate(values[column.name])
        if value is None
    }
    good: Sequence[int] = [row for row in range(count) if row not in bad] if bad else range(count)
    try:
        return convert(good) if good else None, bad
    except _UNCONVERTIBLE:
        good = sort_out(good)
    try:
        return convert(good) if good else None, bad
    except _UNCONVERTIBLE as error:
        raise InputError(f"the elements' values in {list(values)} do not all have one type: {error}") from None


def to_records(rows: pa.RecordBatch, **before: Sequence[Any]) -> Iterator[dict[str, Any]]:
    """A dictionary for each row, made only when it is asked for: many live lists keep the garbage collector busy."""
    names = (*before, *rows.schema.names)
    values = zip(*before.values(), *map(to_python, rows.columns), strict=True)
    return map(dict, map(zip, repeat(names), values))


def from_records(records: Sequence[Mapping[str, Any]], schema: pa.Schema | None) -> pa.RecordBatch:
    """Records as a batch of `schema`. Without one, token columns get their usual types and the rest are inferred."""
    names = list(dict.fromkeys(name for record in records for name in record))
    if schema is not None and (extra := set(names) - set(schema.names)):
        raise InputError(f"the schema lacks {sorted(extra)}, which some records have")
    types = _TOKEN_TYPES if schema is None else dict(zip(schema.names, schema.types, strict=True))
    columns = {}
    for name in names if schema is None else schema.names:
        try:
            columns[name] = pa.array(_with_plain_records([record.get(name) for record in records]), types.get(name))
        except _UNCONVERTIBLE as error:
            raise InputError(f"the values of {name!r} do not fit one Arrow type: {error}") from None
    return pa.record_batch(columns, schema=schema)


class RowBatches:
    """Any elements as Arrow batches. Batches pass through, and single records are gathered into batches of `schema`."""

    def __init__(self, schema: pa.Schema | None) -> None:
        self._schema = schema
        self._batcher: Batcher[Mapping[str, Any]] = Batcher()

    def add(self, element: Any) -> list[pa.RecordBatch]:
        if isinstance(element, ARROW):
            return [*self.flush(), *batches_of(element)]
        if is_pair(element):
            raise InputError(f"the key of {element!r:.80} has no column: make it a field, or apply beam.Values()")
        record = fields_of(element, "text")
        full = self._batcher.add(record, size_of(record.get("text") or record.get("input_ids")))
        return [from_records(full, self._schema)] if full else []

    def flush(self) -> list[pa.RecordBatch]:
        records = self._batcher.flush()
        return [from_records(records, self._schema)] if records else []


def _field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)


def _with_plain_records(values: Sequence[Any]) -> Sequence[Any]:
    """Arrow takes a dictionary for a struct, but not a row or a dataclass. The first value shows if there are any."""
    first = next((value for value in values if value is not None and not (type(value) is list and not value)), None)
    inner = first[0] if isinstance(first, list) else first
    return list(map(_plain, values)) if is_row(inner) or isinstance(inner, dict) else values


def _plain(value: Any) -> Any:
    if isinstance(value, dict) or is_row(value):
        return {name: _plain(item) for name, item in fields_of(value, "").items()}
    return list(map(_plain, value)) if isinstance(value, list) else value
