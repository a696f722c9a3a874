"""Single Python records (strings, dictionaries, rows) as a batch, and a batch's rows as such records again."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tokenmill.arrays.lists import to_arrow
from tokenmill.errors import InputError
from tokenmill.rows.python_values import to_python

NUMBER = "__element__"
"""The column that leads from a row back to its record."""

_UNCONVERTIBLE = (pa.ArrowException, UnicodeError, OverflowError)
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
    raise InputError(f"expected Arrow batches, strings, dictionaries or Beam rows, not {type(element).__name__}")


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
