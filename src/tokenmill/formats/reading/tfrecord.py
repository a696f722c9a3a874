"""TFRecord files of `tf.train.Example` as job input.

A feature is always a list, and bytes have no encoding. So a column is plain where every record has one value in it,
and holds text where all its bytes are UTF-8.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import islice
from typing import Any

import pyarrow as pa

from tokenmill.errors import InputError
from tokenmill.formats.reading.chunks import BATCH_BYTES, BATCH_ROWS
from tokenmill.formats.reading.column_types import TypeConflictError
from tokenmill.formats.reading.columns import conform
from tokenmill.formats.reading.contract import (
    BadRecord,
    Format,
    FoundColumns,
    Rows,
    conflict_message,
    no_rows,
    oversized,
)
from tokenmill.formats.reading.source import Source
from tokenmill.formats.tfrecord.columns import build_column, stored_type
from tokenmill.formats.tfrecord.examples import feature_values, parse_features
from tokenmill.formats.tfrecord.records import FramingError, Record, read_records

_SAMPLED_RECORDS = 100
_WORDS = {bytes: "bytes", int: "integers", float: "floats"}
_VALUE_CLASSES = {pa.large_binary(): bytes, pa.int64(): int, pa.float32(): float}
_LISTS = {kind: pa.list_(kind) for kind in (pa.null(), pa.int64(), pa.float32(), pa.string(), pa.binary())}


def _records(source: Source) -> Iterator[Record]:
    with source.unpacked() as stream:
        try:
            yield from read_records(stream, source.options.record_limit)
        except FramingError as error:
            raise InputError(f"{source.name}: {error}") from None


def _read(source: Source) -> Iterator[Rows]:
    waiting = _Waiting(source)
    for position, record in enumerate(_records(source)):
        if bad := waiting.add(position, record):
            yield from waiting.flush()
            yield no_rows(source.reading.fields)._replace(bad=[bad])
        elif waiting.is_full:
            yield from waiting.flush()
    yield from waiting.flush()


class _Waiting:
    """A run of good records, on their way to becoming a batch."""

    def __init__(self, source: Source) -> None:
        self._source = source
        texts, declared = source.reading.texts, source.options.declared_types
        self._columns = [_Column(field, True, False) for field in texts]
        self._columns += [_Column(field, False, field.name in declared) for field in source.reading.kept]
        self._messages: list[bytes] = []
        self._rows: list[list[Sequence[Any] | None]] = []
        self._size = self._end = 0

    @property
    def is_full(self) -> bool:
        return self._size >= BATCH_BYTES or len(self._rows) >= BATCH_ROWS

    def add(self, position: int, record: Record) -> BadRecord | None:
        if record.fault == "oversized":
            return oversized(self._source.options, position, record.data)
        if record.fault:
            return BadRecord(position, "the record is corrupt: its checksum is wrong", record.data)
        try:
            features = parse_features(record.data)
            self._rows.append([column.check(feature_values(features, column.name)) for column in self._columns])
        except ValueError as error:
            return BadRecord(position, str(error), record.data)
        self._messages.append(record.data)
        self._size, self._end = self._size + len(record.data), position + 1
        return None

    def flush(self) -> Iterator[Rows]:
        if self._rows:
            by_column = zip(self._columns, zip(*self._rows, strict=True), strict=True)
            batch = pa.record_batch([column.build(rows) for column, rows in by_column], [c.name for c in self._columns])
            messages, self._messages, self._rows, self._size = self._messages, [], [], 0
            yield from conform(self._source, batch, self._end - len(batch), messages.__getitem__)


class _Column:
    """Holds a feature's values to the planned type of its column."""

    def __init__(self, field: pa.Field, is_text: bool, is_declared: bool) -> None:
        self.name, self._is_text = field.name, is_text
        self._is_list = pa.types.is_list(field.type)
        self._prints_numbers = is_declared and not is_text and field.type == pa.string()
        self._stored = stored_type(field.type)
        self._class = _VALUE_CLASSES.get(self._stored)

    def check(self, values: Sequence[Any] | None) -> Sequence[Any] | None:
        if values is None:
            if self._is_text:
                raise ValueError(f"{self.name!r} is missing")
            return None
        if len(values) != 1 and not self._is_list:
            raise ValueError(f"{self.name!r} has {len(values)} values, not one")
        if values and (found := type(values[0])) is not self._class:
            if self._prints_numbers:
                return [str(values[0]).encode()]
            raise ValueError(f"{self.name!r} holds {_WORDS[found]}, which its column does not")
        return values

    def build(self, rows: Sequence[Sequence[Any] | None]) -> pa.Array:
        if self._stored is None:
            return pa.nulls(len(rows))
        return build_column(rows, pa.list_(self._stored) if self._is_list else self._stored)


def _find_columns(source: Source, names: Sequence[str], whole: bool) -> FoundColumns:
    found: dict[str, Counter[pa.DataType]] = defaultdict(Counter)
    seen: dict[str, None] = {}
    for record in islice(_records(source), None if whole else _SAMPLED_RECORDS):
        with suppress(ValueError):  # reading reports a bad record
            features = {} if record.fault else parse_features(record.data)
            if len(seen) < _SAMPLED_RECORDS:
                seen |= dict.fromkeys(sorted(features))
            for name in filter(features.__contains__, names):
                found[name][_type_of(feature_values(features, name), is_text=not whole)] += 1
    types = {}
    for name, counts in found.items():
        try:
            # A text takes the usual type, so that a stray record is only a reject.
            types[name] = reduce(unify_features, counts) if whole else counts.most_common(1)[0][0]
        except TypeConflictError as error:
            raise InputError(conflict_message(source.name, name, error, "string")) from None
    return FoundColumns(types, list(seen))


def _type_of(values: Sequence[Any] | None, *, is_text: bool) -> pa.DataType:
    if not values:
        return pa.null() if values is None else _LISTS[pa.null()]
    if not isinstance(values[0], bytes):
        kind = pa.int64() if isinstance(values[0], int) else pa.float32()
        return kind if len(values) == 1 and not is_text else _LISTS[kind]
    if is_text:
        return pa.binary() if len(values) == 1 else _LISTS[pa.string()]
    try:
        b" ".join(values).decode()
        kind = pa.string()
    except UnicodeDecodeError:
        kind = pa.binary()
    return kind if len(values) == 1 else _LISTS[kind]


def unify_features(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    """The type that holds both: a list if either is one, and bytes if either is not text."""
    items = {kind.value_type if pa.types.is_list(kind) else kind for kind in (first, second)} - {pa.null()}
    if items == {pa.string(), pa.binary()}:
        items = {pa.binary()}
    if len(items) > 1:
        raise TypeConflictError(f"both {first} and {second}")
    item = items.pop() if items else pa.null()
    return pa.list_(item) if pa.types.is_list(first) or pa.types.is_list(second) else item


TFRECORD = Format(_read, _find_columns, unify=unify_features)
