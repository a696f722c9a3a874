"""CSV and TSV.

Records are matched with patterns, because the libraries do not say where a record starts or what its bytes were.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.errors import InputError
from tokenmill.formats.reading.arrays import NOT_UTF8, is_utf8
from tokenmill.formats.reading.blocks import ReadBuffer
from tokenmill.formats.reading.chunks import BATCH_ROWS, Piece
from tokenmill.formats.reading.contract import (
    BadRecord,
    Format,
    FoundColumns,
    Rows,
    no_column,
    no_rows,
    oversized,
    too_large,
)
from tokenmill.formats.reading.csv_cuts import record_cuts
from tokenmill.formats.reading.csv_header import Header, after_line, find_header
from tokenmill.formats.reading.places import place_in
from tokenmill.formats.reading.source import Source, cut_pieces
from tokenmill.formats.reading.values import rows_from_values
from tokenmill.storage.files import is_local

_TEXT_TYPES = (pa.string(), pa.large_string(), pa.large_binary())
_NO_QUOTES_HINT = "; if quotes are plain text in this file, pass --no-csv-quotes"
_NO_TEXT = "its text is empty, as in a row of units or totals; to read it as an empty document, pass --keep-blank-lines"
# Files with these separators are often written with no regard for quotes.
_OFTEN_UNQUOTED = "\t|"


class _Table:
    """The records below a header."""

    def __init__(self, source: Source, buffer: ReadBuffer, header: Header) -> None:
        self._source, self._buffer, self._header = source, buffer, header
        self._indices = [header.column(field.name) for field in source.reading.fields]
        for field, index in zip(source.reading.fields, self._indices, strict=True):
            if index is None and field in source.reading.texts:
                raise InputError(no_column(source.name, field.name, header.names))
            if index is not None and header.names.count(header.names[index]) > 1:
                raise InputError(f"{source.name}: the header has two columns named {header.names[index]!r}")
        self._texts = [index for index in self._indices[: len(source.reading.texts)] if index is not None]
        # Joined files repeat their header. With one column and no header, a row may well be that column's name.
        self._longest_header = header.longest_repeat if len(header.names) > 1 or not source.options.csv_header else 0
        read = (field for field, index in zip(source.reading.fields, self._indices, strict=True) if index is not None)
        self._is_scanned = (
            source.reading.compiled
            and "json" not in source.options.declared_types.values()
            and not header.dialect.is_spaced
            and all(field.type in _TEXT_TYPES for field in read)
        )

    def __iter__(self) -> Iterator[Rows]:
        buffer = self._buffer
        while not buffer.at_end or buffer.size:
            buffer.fill()
            while buffer.size and (rows := self._scanned() or self._rows()) is not None:
                yield rows
            if buffer.holds_too_much:
                raise self._error(0, f"{too_large(self._source.options)}; or a quote is never closed")

    def _scanned(self) -> Rows | None:
        if not self._is_scanned:
            return None
        from tokenmill.formats.reading.delimited_scan import scan_rows

        rows, used = scan_rows(self._source.reading, self._buffer, self._header, self._indices)
        if not used:
            return None
        starts = rows.positions - self._buffer.position
        self._refuse_merged_rows(starts, np.append(starts[1:], used))
        self._buffer.drop(used)
        return rows

    def _rows(self) -> Rows | None:
        """Take a batch of whole records out of the buffer."""
        buffer, dialect, options = self._buffer, self._header.dialect, self._source.options
        data, limit = memoryview(buffer.data)[: buffer.size], options.record_limit
        records: list[list[bytes]] = []
        spans: list[tuple[int, int]] = []
        bad: list[BadRecord] = []
        start = blank_lines = 0
        while start < len(data) and len(records) + len(bad) < BATCH_ROWS:
            blank = dialect.blank.match(data, start)
            fields, end = ([b""] * len(self._header.names), start) if blank else dialect.record(data, start)
            after = after_line(data, end)
            if after == len(data) and not buffer.at_end:
                break  # the record, or its CRLF, may go on
            if blank and not options.keep_blank_lines:
                blank_lines += 1
            elif end - start > limit:
                bad.append(oversized(options, buffer.position + start, data[start:end]))
            elif fields is not None and not (fault := self._fault(fields, end - start)):
                records.append(fields)
                spans.append((start, end))
            else:
                raw = bytes(data[start:after]).rstrip(b"\r\n")
                fault = self._quoting_fault(raw, start, end == len(data)) if fields is None else fault
                bad.append(BadRecord(buffer.position + start, fault, raw))
            start = after
        if not start:
            return None
        self._refuse_merged_rows(*np.array(spans, np.int64).reshape(-1, 2).T)
        if not is_utf8(data[:start]):
            is_good = [is_utf8(data[first:last]) for first, last in spans]
            invalid = (span for span, good in zip(spans, is_good, strict=True) if not good)
            bad += [BadRecord(buffer.position + first, NOT_UTF8, bytes(data[first:last])) for first, last in invalid]
            records, spans = list(compress(records, is_good)), list(compress(spans, is_good))
        positions = buffer.position + np.array([first for first, _ in spans], np.int64)
        columns = [
            self._values(records, *column) for column in zip(self._source.reading.fields, self._indices, strict=True)
        ]
        rows = rows_from_values(self._source.reading, columns, positions, lambda row: bytes(data[slice(*spans[row])]))
        buffer.drop(start)
        return rows._replace(bad=[*bad, *rows.bad], blank_lines=blank_lines)

    def _fault(self, fields: list[bytes], size: int) -> str:
        if len(fields) != len(self._header.names):
            return f"it has {len(fields)} fields, but there are {len(self._header.names)} columns"
        if size <= self._longest_header and self._header.is_repeated_by(fields):
            return "it repeats the header, as where two files were joined"
        is_empty = self._texts and not any(fields[index] for index in self._texts)
        return _NO_TEXT if is_empty and not self._source.options.keep_blank_lines else ""

    def _quoting_fault(self, raw: bytes, start: int, is_open: bool) -> str:
        reason = ("a quote is never closed" if is_open else "text follows a closing quote") + _NO_QUOTES_HINT
        # With broken quoting over several lines, there is no telling where the next record starts.
        if is_open or b"\n" in raw or b"\r" in raw:
            raise self._error(start, reason)
        return reason

    def _refuse_merged_rows(self, starts: NDArray[np.int64], ends: NDArray[np.int64]) -> None:
        """Raise at a record that spans lines which would each be a row if its quotes were plain text."""
        delimiter = self._header.dialect.delimiter
        if delimiter not in _OFTEN_UNQUOTED or self._source.options.csv_multiline or not len(starts):
            return
        data = np.frombuffer(self._buffer.data, np.uint8)[: ends[-1]]
        edges = np.append(0, np.flatnonzero(data[:-1] == ord("\n")) + 1)
        first, last = np.searchsorted(edges, starts, "right") - 1, np.searchsorted(edges, ends)
        if (spanning := np.flatnonzero(last - first > 1)).size:
            edges = np.append(edges, len(data))
            gaps = np.diff(np.searchsorted(np.flatnonzero(data == ord(delimiter)), edges))
            is_blank = np.isin(data[edges[:-1]], (ord("\n"), ord("\r")))
            unlike = np.append(0, np.cumsum((gaps != len(self._header.names) - 1) & ~is_blank))
            for row in spanning[unlike[last[spanning]] == unlike[first[spanning]]][:1]:
                raise self._error(
                    int(starts[row]),
                    f"a quote opens here and closes {last[row] - first[row] - 1} lines on, yet each line has the "
                    "header's number of columns. If these are separate rows and quotes are plain text, pass "
                    "--no-csv-quotes; if they are one row, pass --csv-multiline",
                )

    def _values(self, records: list[list[bytes]], field: pa.Field, index: int | None) -> list[Any]:
        if index is None:
            return [None] * len(records)
        cells = [record[index].decode() for record in records]
        is_typed = self._source.options.declared_types.get(field.name) in ("int64", "float64", "bool")
        return list(map(_scalar, cells)) if is_typed and field not in self._source.reading.texts else cells

    def _error(self, start: int, reason: str) -> InputError:
        return InputError(f"{place_in(self._source, self._buffer.position + start)}: {reason}")


def _scalar(cell: str) -> Any:
    """A number or a truth value as JSON spells it; anything else stays a string, and so spoils its record."""
    if not (bare := cell.strip().lower()):
        return None
    try:
        return cell if bare[0] in "[{" else json.loads(bare)
    except ValueError:
        return cell


def _read(source: Source) -> Iterator[Rows]:
    header = source.once(find_header)
    with source.text(()) as (stream, position):
        if not source.piece.start:
            position += len(stream.read(header.end))
            yield no_rows(source.reading.fields)._replace(
                blank_lines=header.blank_lines, title_lines=header.title_lines
            )
        if header.names or stream.peek(1):  # type: ignore[attr-defined]
            yield from _Table(source, ReadBuffer(stream, position, source), header)


def _find_columns(source: Source, names: Sequence[str], whole: bool) -> FoundColumns:
    header = find_header(source)
    return FoundColumns({name: pa.string() for name in names if header.column(name) is not None}, header.names)


def _finer(source: Source, chunk_bytes: int) -> list[Piece]:
    if not (source.is_plain and is_local(source.piece.file.url)) or (header := find_header(source)).dialect.is_spaced:
        return []
    return cut_pieces(source.piece, record_cuts(source, header, chunk_bytes))


CSV = TSV = Format(_read, _find_columns, finer=_finer, has_lines=True)
