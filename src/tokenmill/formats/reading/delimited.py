"""CSV and TSV.

Records are matched with patterns, because the libraries do not say where a record starts or what its bytes were.
"""

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill.errors import InputError
from tokenmill.formats.reading.arrays import NOT_UTF8, is_utf8
from tokenmill.formats.reading.blocks import Window
from tokenmill.formats.reading.chunks import BATCH_ROWS
from tokenmill.formats.reading.contract import BadRecord, Format, Rows, Survey, no_column, no_rows, oversized, too_large
from tokenmill.formats.reading.places import place_in
from tokenmill.formats.reading.source import Source
from tokenmill.formats.reading.values import rows_from_values

_DELIMITERS = ",;\t|"
_MOST_LINES_ABOVE_HEADER = 20
_QUOTED = rb'"[^"]*+(?:""[^"]*+)*+"'
_LINE_END = rb"(?:\r\n|\n|\r|\Z)"
_REST_OF_LINE = re.compile(rb"[^\r\n]*+" + _LINE_END)
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.large_binary())
_NO_QUOTES_HINT = "; if quotes are plain text in this file, pass --no-csv-quotes"


class _Dialect:
    def __init__(self, delimiter: str, quotes: bool, *, is_spaced: bool = False) -> None:
        self.delimiter, self._quotes, self.is_spaced = delimiter, quotes, is_spaced
        gap = re.escape(delimiter.encode())
        # Within a field, as in `5" nails`, a quote is plain text.
        field = rb'(?:%s|(?!")[^%s\r\n]*+)' % (_QUOTED, gap) if quotes else rb"[^%s\r\n]*+" % gap
        self._fields = re.compile(rb"(%s)(%s)?" % (field, gap + b" ?" * is_spaced))
        self.blank = re.compile(rb"[ \t%s]*+%s" % (gap, _LINE_END))

    def record(self, data: memoryview, start: int) -> tuple[list[bytes] | None, int]:
        """The fields of the record at `start` and where they end, or None and where its quoting goes wrong."""
        fields = []
        while match := self._fields.match(data, start):
            value, gap = match.groups()
            fields.append(value[1:-1].replace(b'""', b'"') if self._quotes and value.startswith(b'"') else value)
            start = match.end()
            if not gap:
                return (fields if start == len(data) or data[start] in b"\r\n" else None), start
        return None, len(data)


class _Header(NamedTuple):
    names: list[str]
    dialect: _Dialect
    end: int = 0
    blank_lines: int = 0
    title_lines: int = 0

    def column(self, name: str) -> int | None:
        """The column of this name, or else the one that differs from it only in case and surrounding space."""
        if name in self.names:
            return self.names.index(name)
        alike = [index for index, other in enumerate(self.names) if _folded(other) == _folded(name)]
        return alike[0] if len(alike) == 1 else None


def _folded(name: str) -> str:
    return name.strip().strip('"').casefold()


def _header(source: Source, window: Window, usual: str) -> _Header:
    """The first line that names the text column, by any usual delimiter; failing that, the first line."""
    options = source.options
    delimiters = options.delimiter or usual + _DELIMITERS.replace(usual, "")
    dialects = [_Dialect(delimiter, options.csv_quotes) for delimiter in delimiters]
    if options.csv_header:
        return _Header(options.csv_header.split(","), dialects[0])
    window.fill()
    data, first = memoryview(window.data)[: window.size], None
    start = blank_lines = 0
    titles: list[int] = []
    while start < len(data) and len(titles) < _MOST_LINES_ABOVE_HEADER:
        if blank := next(filter(None, (dialect.blank.match(data, start) for dialect in dialects)), None):
            start, blank_lines = blank.end(), blank_lines + 1
            continue
        headers = []
        for dialect in dialects:
            fields, end = dialect.record(data, start)
            names = [field.decode(errors="replace") for field in fields or ()]
            # A header typed as `id, text` shows that the space belongs to the separator.
            is_spaced = len(names) > 1 and all(name.startswith(" ") for name in names[1:])
            if is_spaced:
                names[1:] = [name[1:] for name in names[1:]]
            typed = _Dialect(dialect.delimiter, options.csv_quotes, is_spaced=is_spaced)
            headers.append(_Header(names, typed, _after_line(data, end), blank_lines, len(titles)))
        for header in headers:
            if header.column(options.text_column) is not None and _are_titles(header, data, titles):
                return header
        first = first or max(headers, key=lambda header: len(header.names))
        titles.append(start)
        start = _after_line(data, start)
    return first or _Header([], dialects[0], len(data), blank_lines)


def _are_titles(header: _Header, data: memoryview, starts: Sequence[int]) -> bool:
    """A line above the header that has a value for every column may be a record, and must not be passed over."""
    lines = (data[start : _after_line(data, start)] for start in starts)
    return all(
        bytes(line[:4]).lower() == b"sep="  # Excel's hint
        or sum(map(bool, header.dialect.record(line, 0)[0] or [b"one field"])) < sum(map(bool, header.names))
        for line in lines
    )


def _after_line(data: memoryview, start: int) -> int:
    line = _REST_OF_LINE.match(data, start)
    return line.end() if line else len(data)


class _Table:
    """The records below a header."""

    def __init__(self, source: Source, window: Window, header: _Header) -> None:
        self._source, self._window, self._header = source, window, header
        self._indices = [header.column(field.name) for field in source.reading.fields]
        for field, index in zip(source.reading.fields, self._indices, strict=True):
            if index is None and field in source.reading.texts:
                raise InputError(no_column(source.name, field.name, header.names))
            if index is not None and header.names.count(header.names[index]) > 1:
                raise InputError(f"{source.name}: the header has two columns named {header.names[index]!r}")
        # Joined files repeat their header.
        self._repeated = [name.encode() for name in header.names] if len(header.names) > 1 else None
        read = (field for field, index in zip(source.reading.fields, self._indices, strict=True) if index is not None)
        self._is_scanned = (
            source.reading.compiled
            and "json" not in source.options.declared_types.values()
            and not header.dialect.is_spaced
            and all(field.type in _TEXT_TYPES for field in read)
        )

    def __iter__(self) -> Iterator[Rows]:
        window = self._window
        while not window.at_end or window.size:
            window.fill()
            while (rows := self._scanned() or self._rows()) is not None:
                yield rows
            if window.holds_too_much:
                raise self._error(0, f"{too_large(self._source.options)}; or a quote is never closed")

    def _scanned(self) -> Rows | None:
        if not self._is_scanned:
            return None
        from tokenmill.formats.reading.delimited_scan import take_rows

        header = self._header
        return take_rows(self._source.reading, self._window, header.names, header.dialect.delimiter, self._indices)

    def _rows(self) -> Rows | None:
        """Take a batch of whole records out of the window."""
        window, dialect, options = self._window, self._header.dialect, self._source.options
        data, limit = memoryview(window.data)[: window.size], options.record_limit
        records: list[list[bytes]] = []
        spans: list[tuple[int, int]] = []
        bad: list[BadRecord] = []
        start = blank_lines = 0
        while start < len(data) and len(records) + len(bad) < BATCH_ROWS:
            blank = dialect.blank.match(data, start)
            fields, end = ([b""] * len(self._header.names), start) if blank else dialect.record(data, start)
            after = _after_line(data, end)
            if after == len(data) and not window.at_end:
                break  # the record, or its CRLF, may go on
            if blank and not options.keep_blank_lines:
                blank_lines += 1
            elif end - start > limit:
                bad.append(oversized(options, window.position + start, data[start:end]))
            elif fields is not None and len(fields) == len(self._header.names) and fields != self._repeated:
                records.append(fields)
                spans.append((start, end))
            else:
                raw = bytes(data[start:after]).rstrip(b"\r\n")
                bad.append(BadRecord(window.position + start, self._fault(fields, raw, start, end == len(data)), raw))
            start = after
        if not start:
            return None
        if not is_utf8(data[:start]):
            is_good = [is_utf8(data[first:last]) for first, last in spans]
            invalid = (span for span, good in zip(spans, is_good, strict=True) if not good)
            bad += [BadRecord(window.position + first, NOT_UTF8, bytes(data[first:last])) for first, last in invalid]
            records, spans = list(compress(records, is_good)), list(compress(spans, is_good))
        positions = window.position + np.array([first for first, _ in spans], np.int64)
        columns = [
            self._values(records, *column) for column in zip(self._source.reading.fields, self._indices, strict=True)
        ]
        rows = rows_from_values(self._source.reading, columns, positions, lambda row: bytes(data[slice(*spans[row])]))
        window.drop(start)
        return rows._replace(bad=[*bad, *rows.bad], blank_lines=blank_lines)

    def _fault(self, fields: list[bytes] | None, raw: bytes, start: int, is_open: bool) -> str:
        if fields is None:
            reason = "a quote is never closed" if is_open else "text follows a closing quote"
            # With broken quoting over several lines, there is no telling where the next record starts.
            if is_open or b"\n" in raw or b"\r" in raw:
                raise self._error(start, reason + _NO_QUOTES_HINT)
            return reason + _NO_QUOTES_HINT
        if fields == self._repeated:
            return "it repeats the header"
        return f"it has {len(fields)} fields, but there are {len(self._header.names)} columns"

    def _values(self, records: list[list[bytes]], field: pa.Field, index: int | None) -> list[Any]:
        if index is None:
            return [None] * len(records)
        cells = [record[index].decode() for record in records]
        is_typed = self._source.options.declared_types.get(field.name) in ("int64", "float64", "bool")
        return list(map(_scalar, cells)) if is_typed and field not in self._source.reading.texts else cells

    def _error(self, start: int, reason: str) -> InputError:
        return InputError(f"{place_in(self._source, self._window.position + start)}: {reason}")


def _scalar(cell: str) -> Any:
    """A number or a truth value as JSON spells it; anything else stays a string, and so spoils its record."""
    if not (bare := cell.strip().lower()):
        return None
    try:
        return cell if bare[0] in "[{" else json.loads(bare)
    except ValueError:
        return cell


def _read(usual: str, source: Source) -> Iterator[Rows]:
    with source.text() as (stream, position):
        window = Window(stream, position, source)
        header = _header(source, window, usual)
        window.drop(header.end)
        yield no_rows(source.reading.fields)._replace(blank_lines=header.blank_lines, title_lines=header.title_lines)
        if header.names or window.size or not window.at_end:
            yield from _Table(source, window, header)


def _survey(usual: str, source: Source, names: Sequence[str], whole: bool) -> Survey:
    with source.text() as (stream, position):
        header = _header(source, Window(stream, position, source), usual)
    return Survey({name: pa.string() for name in names if header.column(name) is not None}, header.names)


CSV = Format(partial(_read, ","), partial(_survey, ","), has_lines=True)
TSV = Format(partial(_read, "\t"), partial(_survey, "\t"), has_lines=True)
