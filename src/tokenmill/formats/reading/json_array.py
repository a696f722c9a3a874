"""A `.json` file: an array of objects if it starts with a bracket, and otherwise JSON Lines."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from tokenmill.errors import InputError
from tokenmill.formats.reading.arrays import is_utf8
from tokenmill.formats.reading.blocks import Block, Window
from tokenmill.formats.reading.contract import Format, Rows, Survey, too_large
from tokenmill.formats.reading.json_lines import JSON_LINES
from tokenmill.formats.reading.json_records import RawRecords, TypeSurvey, json_rows, sample_types
from tokenmill.formats.reading.json_structure import marks
from tokenmill.formats.reading.places import place_in
from tokenmill.formats.reading.source import Source

_SPACE = re.compile(rb"[ \t\r\n]*")
_OPENING = re.compile(rb"%s\[%s" % (_SPACE.pattern, _SPACE.pattern))


def _is_array(source: Source) -> bool:
    if source.piece.start or source.piece.end is not None:
        return False  # an array is never cut
    with source.text() as (stream, _):
        while head := stream.read(1 << 12):
            if head := head.lstrip():
                return head.startswith(b"[")
    return False


def _read(source: Source) -> Iterator[Rows]:
    return _Elements(source).rows() if _is_array(source) else JSON_LINES.read(source)


def _survey(source: Source, names: Sequence[str], whole: bool) -> Survey:
    if not _is_array(source):
        return JSON_LINES.survey(source, names, whole)
    if not whole:
        return sample_types(source, next(iter(_Elements(source)), RawRecords.none()), names)
    survey = TypeSurvey(source, names)
    for raw in _Elements(source):
        survey.add(raw)
        if survey.is_done(int(raw.positions[-1])):
            break
    return survey.result


def _cuts(source: Source, chunk_bytes: int) -> list[int]:
    return JSON_LINES.cuts(source, chunk_bytes) if source.is_plain and not _is_array(source) else []


class _Elements:
    """The elements of the array, or of arrays that follow each other.

    Damage to the array itself hides where its records are, so it is an error even when bad records are skipped.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self._inside = self._after_comma = False

    def __iter__(self) -> Iterator[RawRecords]:
        return (raw for window in self._windows() for raw in self._take(window))

    def rows(self) -> Iterator[Rows]:
        for window in self._windows():
            if self._source.reading.compiled:
                yield from self._scan(window)
            yield from (json_rows(self._source, raw) for raw in self._take(window))

    def _scan(self, window: Window) -> Iterator[Rows]:
        """Take the elements that the kernel can read out of the window."""
        from tokenmill.formats.reading.json_scan import scan_elements

        if not self._inside and (opening := _OPENING.match(window.data, 0, window.size)):
            self._inside = True
            window.drop(opening.end())
        block = Block(memoryview(window.data)[: window.size], window.position)
        if self._inside and (scanned := scan_elements(self._source.reading, block)):
            rows, used = scanned
            self._after_comma = True
            window.drop(used)
            yield rows

    def _take(self, window: Window) -> Iterator[RawRecords]:
        """Take all whole elements out of the window."""
        data = memoryview(window.data)[: window.size]
        records, starts, used = self._split(data, window.position)
        yield from RawRecords(records, window.position + np.array(starts, np.int64), is_utf8(data[:used])).batches()
        window.drop(used)

    def _windows(self) -> Iterator[Window]:
        """The same window each time that it is filled."""
        with self._source.text() as (stream, position):
            window = Window(stream, position, self._source)
            while not window.at_end:
                window.fill()
                yield window
                if window.holds_too_much:
                    raise self._error(window.position, too_large(self._source.options))
            if self._inside:
                raise self._error(window.position, "the array never ends: the file is cut short, or a quote is missing")

    def _split(self, data: memoryview, position: int) -> tuple[list[bytes], list[int], int]:
        """The whole elements in `data`, where they start, and how many bytes are dealt with."""
        indices, depths = marks(data)
        depths += self._inside
        found, deepest = np.frombuffer(data, np.uint8)[indices], self._source.options.max_json_depth
        edges = indices[(depths == 0) | ((depths == 1) & ((found == ord(",")) | (found == ord("["))))]
        records, starts, start = [], [], _after_space(data, 0)
        for edge in edges.tolist():
            mark = chr(data[edge])
            if not self._inside and (mark != "[" or edge != start):
                break
            if self._inside and mark == "}":
                raise self._error(position + edge, "a brace closes the array")
            if self._inside and edge > start:
                records.append(bytes(data[start:edge]).rstrip())
                starts.append(start)
            elif self._inside and (mark == "," or self._after_comma):
                raise self._error(position + edge, "the array has a comma too many")
            self._inside, self._after_comma, start = mark != "]", mark == ",", _after_space(data, edge + 1)
        if not self._inside and start < len(data):
            raise self._error(
                position + start, "there is more after the array; for JSON Lines, pass --input-format jsonl"
            )
        if len(depths) and depths[-1] > deepest + 1:
            raise self._error(position + start, f"it is nested more than {deepest} deep; see --max-json-depth")
        return records, starts, start

    def _error(self, position: int, reason: str) -> InputError:
        return InputError(f"{place_in(self._source, position)}: {reason}")


def _after_space(data: memoryview, start: int) -> int:
    space = _SPACE.match(data, start)
    return space.end() if space else start


JSON = Format(_read, _survey, _cuts, has_lines=True)
