"""JSON objects into rows, however a file separates them."""

import codecs
import functools
import json
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.errors import InputError
from tokenmill.formats.reading.arrays import NOT_UTF8
from tokenmill.formats.reading.chunks import BATCH_ROWS, Reading
from tokenmill.formats.reading.column_types import JSON_TEXT, TypeConflictError, type_of, unify
from tokenmill.formats.reading.contract import BadRecord, FoundColumns, Rows, are_settled, conflict_message, oversized
from tokenmill.formats.reading.json_structure import is_deeper_than
from tokenmill.formats.reading.places import place_in
from tokenmill.formats.reading.source import Source
from tokenmill.formats.reading.values import FLAT_LISTS, rows_from_values

SAMPLED_RECORDS = 100


class RawRecords(NamedTuple):
    records: list[bytes]
    positions: NDArray[np.int64]
    all_utf8: bool

    @classmethod
    def none(cls) -> Self:
        return cls([], np.zeros(0, np.int64), True)

    def batches(self) -> Iterator["RawRecords"]:
        for start in range(0, len(self.records), BATCH_ROWS):
            part = slice(start, start + BATCH_ROWS)
            yield RawRecords(self.records[part], self.positions[part], self.all_utf8)


class FieldParser:
    """Parses JSON objects and picks the named fields. msgspec checks the others without building them.

    A field in `unparsed` comes as its JSON text, a `msgspec.Raw`, where that is quick.
    """

    def __init__(self, names: tuple[str, ...], unparsed: tuple[str, ...]) -> None:
        self.names = names
        self._slots = {f"slot{index}": name for index, name in enumerate(names)}
        self._struct: Any = None
        if not any(character in '."\\' or character < " " for name in names for character in name):
            slots: Any = [(slot, msgspec.Raw if name in unparsed else Any, None) for slot, name in self._slots.items()]
            self._struct = msgspec.defstruct("Record", slots, rename=self._slots, gc=False)
        self.decoder: Any = msgspec.json.Decoder(self._struct or dict)

    def from_dict(self, record: dict[str, Any]) -> Any:
        """What the decoder would give for this object."""
        return self._struct(*map(record.get, self.names)) if self._struct else record

    def column(self, records: Sequence[Any], index: int) -> list[Any]:
        if self._struct:
            return list(map(attrgetter(f"slot{index}"), records))
        return [_nested(record, self.names[index]) for record in records]


_cached_parser = functools.cache(FieldParser)


def parser_for(names: tuple[str, ...], reading: Reading, typed: Iterable[pa.Field] = ()) -> FieldParser:
    """In a large job, it leaves the flat lists among `typed` as JSON text, for `build_column` to parse."""
    lists = [field.name for field in typed if reading.compiled and field.type in FLAT_LISTS]
    return _cached_parser(names, (*(field.name for field in reading.fields if field.type == JSON_TEXT), *lists))


class _Parsed(NamedTuple):
    columns: list[list[Any]]
    rows: list[int]
    """The raw record that each value comes from."""
    bad: list[BadRecord]


def json_rows(source: Source, raw: RawRecords) -> Rows:
    reading = source.reading
    blank = {field.name: "" for field in reading.texts} if source.options.keep_blank_lines else None
    columns, rows, bad = _parse(raw, tuple(field.name for field in reading.fields), reading, blank, reading.fields)
    made = rows_from_values(reading, columns, raw.positions[rows], lambda row: raw.records[rows[row]].rstrip(b"\r"))
    return made._replace(bad=[*bad, *made.bad], blank_lines=len(raw.records) - len(rows) - len(bad))


class TypeFinder:
    """Works out the types of the named columns from all the records that it is given."""

    def __init__(self, source: Source, names: Sequence[str]) -> None:
        self._source, self._names = source, tuple(names)
        self._types: dict[str, pa.DataType] = {}
        self._present: dict[str, None] = {}

    @property
    def result(self) -> FoundColumns:
        return FoundColumns(self._types, list(self._present))

    def is_done(self, position: int) -> bool:
        """Whether the records from this position on need not be seen."""
        return are_settled(self._types, self._names, position)

    def add(self, raw: RawRecords) -> None:
        texts = tuple(field.name for field in self._source.reading.texts)
        columns, rows, _ = _parse(raw, texts + self._names, self._source.reading)
        # A record that will be rejected for its text has no say.
        good = [index for index in range(len(rows)) if all(text[index] is not None for text in columns[: len(texts)])]
        self._present |= dict.fromkeys(_keys(raw.records[row] for row in rows[:10]))
        for name, column in zip(self._names, columns[len(texts) :], strict=True):
            values, known = [column[index] for index in good], self._types.get(name, pa.null())
            found = _widen(self._source, name, known, values, raw.positions[rows][good])
            if found != pa.null() or name in self._present:
                self._types[name] = found

    def covers(self, lines: memoryview) -> bool:
        """A quick test that these JSON lines would change no type."""
        known = [pa.field(name, self._types.get(name, pa.null())) for name in self._names]
        parser = parser_for(self._names, self._source.reading, known)
        try:
            records = parser.decoder.decode_lines(lines)
            return all(_holds(field.type, parser.column(records, index)) for index, field in enumerate(known))
        except (ValueError, RecursionError):
            return False


def _holds(kind: pa.DataType, values: list[Any]) -> bool:
    if kind in FLAT_LISTS and msgspec.Raw in map(type, values):
        from tokenmill.formats.reading.json_lists import parse_lists

        if parse_lists([value for value in values if value is not None], kind) is not None:
            return True
        values = [value and msgspec.json.decode(value) for value in values]
    return bool(unify(kind, type_of(values)) == kind)


def sample_types(source: Source, raw: RawRecords, names: Sequence[str]) -> FoundColumns:
    """The commonest kind of value among the first records, so that one bad record does not set a column's type."""
    first = [index for index, record in enumerate(raw.records) if record.strip()][:SAMPLED_RECORDS]
    raw = RawRecords([raw.records[index] for index in first], raw.positions[first], raw.all_utf8)
    columns, rows, _ = _parse(raw, tuple(names), source.reading)
    present = _keys(raw.records[row] for row in rows[:10])
    types = {}
    for name, values in zip(names, columns, strict=True):
        lists = [value for value in values if type(value) is list]
        if 2 * len(lists) > len(values) - values.count(None):
            types[name] = _widen(source, name, pa.null(), lists, None)
        elif name in present or values.count(None) < len(values):
            types[name] = pa.string()
    return FoundColumns(types, present)


def _widen(
    source: Source, name: str, known: pa.DataType, values: list[Any], positions: NDArray[np.int64] | None
) -> pa.DataType:
    try:
        return unify(known, type_of(values))
    except (TypeConflictError, UnicodeError):
        pass
    for index, value in enumerate(values):
        try:
            known = unify(known, type_of([value]))
        except UnicodeError:
            continue  # a key with a lone surrogate: reading rejects the record
        except TypeConflictError as error:
            if positions is not None:
                place = place_in(source, int(positions[index]))
                raise InputError(conflict_message(place, name, error)) from None
    return known


def _keys(records: Iterable[bytes]) -> list[str]:
    keys: dict[str, Any] = {}
    for record in records:
        try:
            keys |= msgspec.json.decode(record, type=dict[str, msgspec.Raw])
        except msgspec.DecodeError:
            keys |= _parse_leniently(record)
    return list(keys)


def _parse(
    raw: RawRecords,
    names: tuple[str, ...],
    reading: Reading,
    blank: dict[str, Any] | None = None,
    typed: Iterable[pa.Field] = (),
) -> _Parsed:
    """Blank records are left out, unless there is an object to stand for them."""
    distinct, options = tuple(dict.fromkeys(names)), reading.options
    parser, limit, depth = parser_for(distinct, reading, typed), options.record_limit, options.max_json_depth
    decode, records, rows, bad = parser.decoder.decode, [], [], []
    for row, record in enumerate(raw.records):
        try:
            if len(record) > limit and len(record.removesuffix(b"\r")) > limit:
                bad.append(oversized(options, int(raw.positions[row]), record))
                continue
            if not raw.all_utf8:
                record.decode()
            if len(record) > depth and is_deeper_than(record, depth):
                raise ValueError(f"it is nested more than {depth} deep; if that is right, raise --max-json-depth")
            if not record or record.isspace():
                if blank is None:
                    continue
                records.append(parser.from_dict(blank))
            else:
                try:
                    records.append(decode(record))
                except msgspec.DecodeError:
                    records.append(parser.from_dict(_parse_leniently(record)))
            rows.append(row)
        except ValueError as error:
            reason = NOT_UTF8 if isinstance(error, UnicodeDecodeError) else str(error)
            bad.append(BadRecord(int(raw.positions[row]), reason, record.removesuffix(b"\r")))
    return _Parsed([parser.column(records, distinct.index(name)) for name in names], rows, bad)


def _parse_leniently(record: bytes) -> dict[str, Any]:
    """Python's own parser takes the NaN and Infinity that Python writes, and says where a record goes wrong."""
    try:
        # Joining files leaves their byte order marks at the start of lines.
        value = json.loads(record.removeprefix(codecs.BOM_UTF8).decode())
    except json.JSONDecodeError as error:
        reason = f"it is not valid JSON ({error.msg.removesuffix(' at')} at character {error.pos + 1})"
        if record.strip() in (b"{", b"[") or record.rstrip().endswith(b","):
            reason += "; a file must hold a whole object on each line, or one array of objects"
        elif error.msg == "Extra data" and b"\r" in record.strip():
            reason += "; its lines end with a carriage return alone, not with LF or CRLF"
        raise ValueError(reason) from None
    if not isinstance(value, dict):
        raise ValueError("it is not a JSON object" + "; an array needs --input-format json" * isinstance(value, list))
    return value


def _nested(record: dict[str, Any], name: str) -> Any:
    if name in record:
        return record[name]
    value: Any = record
    for step in name.split("."):
        value = value.get(step) if isinstance(value, dict) else None
    return value
