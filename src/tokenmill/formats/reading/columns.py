"""Arrow columns, as a file holds them, into rows of the planned types."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.arrays.batch import Texts
from tokenmill.arrays.lists import find_column, plain_layout
from tokenmill.errors import InputError
from tokenmill.formats.reading.arrays import failing_rows
from tokenmill.formats.reading.chunks import BATCH_BYTES, BATCH_ROWS
from tokenmill.formats.reading.column_types import JSON_TEXT, plain_type
from tokenmill.formats.reading.contract import (
    RAW_BYTES_OF_OVERSIZED,
    BadRecord,
    FoundColumns,
    Rows,
    no_column,
    too_large,
)
from tokenmill.formats.reading.source import Source
from tokenmill.formats.reading.values import json_texts, refuse_null_items
from tokenmill.formats.writing.row_groups import row_weights


def columns_of_schema(schema: pa.Schema, names: Sequence[str]) -> FoundColumns:
    empty = pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema.names)
    found = {name: find_column(empty, name) for name in names}
    types = {name: plain_type(array.type) for name, array in found.items() if array is not None}
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        labels = {
            name: _plain_feature(features[name]) for name in types if '"ClassLabel"' in json.dumps(features.get(name))
        }
    except (TypeError, KeyError, ValueError, AttributeError):
        labels = {}
    return FoundColumns(types, schema.names, labels)


def _plain_feature(feature: Any) -> Any:
    """A feature of `datasets` without what differs between that library's versions."""
    if isinstance(feature, list):
        return {"feature": _plain_feature(feature[0]), "_type": "List"}
    if "_type" not in feature:
        return {name: _plain_feature(field) for name, field in feature.items()}
    if feature["_type"] in ("Sequence", "List", "LargeList"):
        return {"feature": _plain_feature(feature["feature"]), "_type": "List"}
    return {key: value for key, value in feature.items() if value is not None and key != "num_classes"}


def check_has_texts(source: Source, schema: pa.Schema) -> None:
    found = columns_of_schema(schema, [field.name for field in source.reading.texts])
    for field in source.reading.texts:
        if field.name not in found.types:
            raise InputError(no_column(source.name, field.name, found.names))
        if field.type != JSON_TEXT and _family(found.types[field.name]) not in (_family(field.type), "null"):
            wanted = "text" if _family(field.type) == "text" else field.type
            raise InputError(f"{source.name}: column {field.name!r} holds {found.types[field.name]}, not {wanted}")


def conform(
    source: Source, batch: pa.RecordBatch, first: int, raw: Callable[[int], bytes] | None = None
) -> Iterator[Rows]:
    """The rows of a batch of any size whose first row is record `first` of the file. An absent column is null.

    `raw(row)` gives a bad record's bytes; by default they are those of the value at fault.
    """
    fields, limit = source.reading.fields, source.options.record_limit
    found = [find_column(batch, field.name) for field in fields]
    columns = [pa.nulls(len(batch)) if column is None else column for column in found]
    valid = [_is_valid(source, column) for column in columns]
    weights = sum((_weights(column) for column in columns), np.zeros(len(batch), np.int64))
    ends, start = np.cumsum(weights), 0
    while start < len(batch):
        most = int(np.searchsorted(ends, ends[start] - weights[start] + 2 * BATCH_BYTES, "right"))
        end = min(max(most, start + 1), start + BATCH_ROWS)
        part = [column[start:end] for column in columns]
        builders = [
            partial(_convert, column, field, index < len(source.reading.texts), valid[index])
            for index, (column, field) in enumerate(zip(part, fields, strict=True))
        ]
        faults = {int(row): (too_large(source.options), 0) for row in np.flatnonzero(weights[start:end] > limit)}
        arrays = _build(builders, fields, end - start, faults)
        bad = [
            BadRecord(first + start + row, reason, raw(start + row) if raw else _raw(part[column], row, limit))
            for row, (reason, column) in faults.items()
        ]
        yield Rows(arrays, np.delete(np.arange(first + start, first + end), list(faults)), bad)
        start = end


def _build(
    builders: Sequence[Callable[..., pa.Array]],
    fields: Sequence[pa.Field],
    rows: int,
    faults: dict[int, tuple[str, int]],
) -> list[pa.Array]:
    """Convert the columns without their bad rows, which join `faults` with a reason and the column's index."""
    if not faults:
        try:
            return [build(0, rows) for build in builders]
        except ValueError:
            pass
    for column, (build, field) in enumerate(zip(builders, fields, strict=True)):
        for row, error in failing_rows(build, 0, rows):
            faults.setdefault(row, (f"{field.name!r} {error}", column))
    edges = [-1, *sorted(faults), rows]
    runs = [(bad + 1, end) for bad, end in pairwise(edges) if bad + 1 < end]
    return [
        pa.concat_arrays([pa.nulls(0, field.type), *(build(start, end) for start, end in runs)])
        for build, field in zip(builders, fields, strict=True)
    ]


def _convert(column: pa.Array, field: pa.Field, is_text: bool, is_valid: bool, start: int, end: int) -> pa.Array:
    array = column[start:end]
    try:
        array = plain_layout(array)
        if field.type == JSON_TEXT and array.type != JSON_TEXT:
            array = json_texts(array.to_pylist())
        elif array.type == pa.string() and field.type == pa.large_string() and not array.null_count:
            array = Texts.from_arrow(array).to_arrow()
        elif pa.types.is_null(array.type):
            array = pa.nulls(len(array), field.type)
        elif array.type != field.type:
            # A cast, like a validation, would also look at a list's items outside the slice.
            array = (pa.concat_arrays([array]) if array.type.num_fields else array).cast(field.type)
        if not is_valid:
            pa.concat_arrays([array]).validate(full=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
        problem = "is not valid UTF-8" if "UTF8" in str(error) else f"does not fit a column of {field.type} ({error})"
        raise ValueError(problem) from None
    if is_text and array.null_count:
        raise ValueError("is null")
    return refuse_null_items(array) if is_text else array


def _is_valid(source: Source, column: pa.Array) -> bool:
    """Whether the strings are UTF-8, which neither Parquet's reader nor Arrow's checks."""
    # A list's own offsets need no check where Arrow has just built them from Parquet's levels.
    strings = column.values if source.format == "parquet" and pa.types.is_list(column.type) else column
    if source.reading.compiled and strings.type in (pa.string(), pa.large_string()):
        from tokenmill.formats.reading.utf8_scan import are_utf8

        if are_utf8(Texts.from_arrow(strings)):
            return True
    try:
        column.validate(full=True)
    except pa.ArrowInvalid as error:
        if "UTF8" not in str(error):
            raise InputError(f"{source.name}: the file is corrupt ({error})") from None
        return False
    return True


def _weights(column: pa.Array) -> NDArray[np.int64]:
    if pa.types.is_dictionary(column.type):
        indices = column.indices
        # The index under a null can be anything.
        entries = np.frombuffer(
            indices.buffers()[1] or b"", f"<u{indices.type.byte_width}", indices.offset + len(indices)
        )
        return np.append(_weights(column.dictionary), 0).take(entries[indices.offset :].astype(np.int64), mode="clip")
    if column.type in (pa.string_view(), pa.binary_view()):
        return np.frombuffer(column.buffers()[1], "<i4")[4 * column.offset :: 4][: len(column)].astype(np.int64)
    return row_weights(pa.RecordBatch.from_arrays([column], ["column"]))


def _raw(column: pa.Array, row: int, limit: int) -> bytes:
    value = column[row]
    if pa.types.is_dictionary(column.type) and value.is_valid:
        value = value.value
    if not value.is_valid:
        return b""
    if isinstance(value, pa.BinaryScalar):
        content = value.as_buffer()
        return bytes(content if len(content) <= limit else content[:RAW_BYTES_OF_OVERSIZED])
    try:
        return repr(value.as_py()).encode()[:limit]
    except UnicodeDecodeError as error:
        return error.object


def _family(kind: pa.DataType) -> str:
    if kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return "text"
    return "null" if pa.types.is_null(kind) else "list" if pa.types.is_list(kind) else str(kind)
