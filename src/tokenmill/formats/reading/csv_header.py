"""The dialect and the header of a CSV or TSV file."""

import codecs
import re
from collections.abc import Sequence
from typing import NamedTuple

from tokenmill.formats.reading.source import Source

_DELIMITERS = ",;\t|"
_HEAD_BYTES = (1 << 16, 4 << 20)
_MOST_LINES_ABOVE_HEADER = 20
QUOTED = rb'"[^"]*+(?:""[^"]*+)*+"'
_LINE_END = rb"(?:\r\n|\n|\r|\Z)"
_REST_OF_LINE = re.compile(rb"[^\r\n]*+" + _LINE_END)


class Dialect:
    def __init__(self, delimiter: str, quotes: bool, *, is_spaced: bool = False) -> None:
        self.delimiter, self.quotes, self.is_spaced = delimiter, quotes, is_spaced
        gap = re.escape(delimiter.encode())
        # Within a field, as in `5" nails`, a quote is plain text.
        field = rb'(?:%s|(?!")[^%s\r\n]*+)' % (QUOTED, gap) if quotes else rb"[^%s\r\n]*+" % gap
        self._fields = re.compile(rb"(%s)(%s)?" % (field, gap + b" ?" * is_spaced))
        self.blank = re.compile(rb"[ \t%s]*+%s" % (gap, _LINE_END))

    def record(self, data: memoryview, start: int) -> tuple[list[bytes] | None, int]:
        """The fields of the record at `start` and where they end, or None and where its quoting goes wrong."""
        fields = []
        while match := self._fields.match(data, start):
            value, gap = match.groups()
            fields.append(value[1:-1].replace(b'""', b'"') if self.quotes and value.startswith(b'"') else value)
            start = match.end()
            if not gap:
                return (fields if start == len(data) or data[start] in b"\r\n" else None), start
        return None, len(data)


class Header(NamedTuple):
    names: list[str]
    dialect: Dialect
    end: int = 0
    blank_lines: int = 0
    title_lines: int = 0

    def column(self, name: str) -> int | None:
        """The column of this name, or else the one that differs from it only in case and surrounding space."""
        if name in self.names:
            return self.names.index(name)
        alike = [index for index, other in enumerate(self.names) if _folded(other) == _folded(name)]
        return alike[0] if len(alike) == 1 else None

    @property
    def longest_repeat(self) -> int:
        """The most bytes in a line that repeats the header, with quotes, spaces and a byte order mark."""
        return sum(len(name.encode()) + 5 for name in self.names) + 3

    def is_repeated_by(self, fields: Sequence[bytes]) -> bool:
        """Whether a row is the header of a second file that was joined on, in any case and order."""
        names = (field.removeprefix(codecs.BOM_UTF8).decode(errors="replace") for field in fields)
        return sorted(map(_folded, names)) == sorted(map(_folded, self.names))


def find_header(source: Source) -> Header:
    """The first line that names the text column, by any usual delimiter; failing that, the first line."""
    options, usual = source.options, "\t" if source.format == "tsv" else ","
    delimiters = options.delimiter or usual + _DELIMITERS.replace(usual, "")
    dialects = [Dialect(delimiter, options.csv_quotes) for delimiter in delimiters]
    if options.csv_header:
        return Header(options.csv_header.split(","), dialects[0])
    for size in _HEAD_BYTES:
        header = _header_in(head := memoryview(source.head(size)), dialects, source.reading.main_column)
        if len(head) < size or (header.end < size and header.column(source.reading.main_column) is not None):
            break
    return header


def after_line(data: memoryview, start: int) -> int:
    line = _REST_OF_LINE.match(data, start)
    return line.end() if line else len(data)


def _folded(name: str) -> str:
    return name.strip().strip('"').casefold()


def _header_in(data: memoryview, dialects: Sequence[Dialect], column: str) -> Header:
    first, start, blank_lines = None, 0, 0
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
            typed = Dialect(dialect.delimiter, dialect.quotes, is_spaced=is_spaced)
            headers.append(Header(names, typed, after_line(data, end), blank_lines, len(titles)))
        for header in headers:
            if header.column(column) is not None and _are_titles(header, data, titles):
                return header
        first = first or max(headers, key=lambda header: len(header.names))
        titles.append(start)
        start = after_line(data, start)
    return first or Header([], dialects[0], len(data), blank_lines)


def _are_titles(header: Header, data: memoryview, starts: Sequence[int]) -> bool:
    """A line above the header that has a value for every column may be a record, and must not be passed over."""
    lines = (data[start : after_line(data, start)] for start in starts)
    return all(
        bytes(line[:4]).lower() == b"sep="  # Excel's hint
        or sum(map(bool, header.dialect.record(line, 0)[0] or [b"one field"])) < sum(map(bool, header.names))
        for line in lines
    )
