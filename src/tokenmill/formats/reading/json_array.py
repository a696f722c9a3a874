"""JSON whose records are not one to a line: the elements of an array, or objects that span lines."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from tokenmill.errors import InputError
from tokenmill.formats.reading.arrays import is_utf8
from tokenmill.formats.reading.blocks import Block, ReadBuffer
from tokenmill.formats.reading.contract import FoundColumns, Rows, too_large
from tokenmill.formats.reading.json_layout import JsonLayout, check_after_array
from tokenmill.formats.reading.json_records import RawRecords, TypeFinder, json_rows, sample_types
from tokenmill.formats.reading.json_structure import marks
from tokenmill.formats.reading.places import place_in
from tokenmill.formats.reading.source import Source

_SPACE = re.compile(rb"[ \t\r\n]*")
_OPENING = re.compile(rb"%s\[%s" % (_SPACE.pattern, _SPACE.pattern))


class Elements:
    """The records of a piece: the elements of an array, or of arrays that follow each other, or a run of objects.

    Damage to the array itself hides where its records are, so it is an error even when bad records are skipped.
    """

    def __init__(self, source: Source, layout: JsonLayout) -> None:
        self._source, self._layout = source, layout
        self._inside = self._after_comma = source.piece.start > 0
        self._is_over = False  # the wrapped array

    def find_columns(self, names: Sequence[str], whole: bool) -> FoundColumns:
        if not whole:
            return sample_types(self._source, next(iter(self), RawRecords.none()), names)
        finder = TypeFinder(self._source, names)
        for raw in self:
            finder.add(raw)
            if finder.is_done(int(raw.positions[-1])):
                break
        return finder.result

    def __iter__(self) -> Iterator[RawRecords]:
        return (raw for buffer in self._buffers() for raw in self._take(buffer))

    def rows(self) -> Iterator[Rows]:
        for buffer in self._buffers():
            if self._source.reading.is_scanned and self._layout.kind != "objects" and not self._is_over:
                yield from self._scan(buffer)
            yield from (json_rows(self._source, raw) for raw in self._take(buffer))

    def _scan(self, buffer: ReadBuffer) -> Iterator[Rows]:
        """Take the elements that the kernel can read out of the buffer."""
        from tokenmill.formats.reading.json_scan import scan_elements

        if not self._inside and (opening := _OPENING.match(buffer.data, 0, buffer.size)):
            self._inside = True
            buffer.drop(opening.end())
        block = Block(memoryview(buffer.data)[: buffer.size], buffer.position)
        if self._inside and (scanned := scan_elements(self._source.reading, block)):
            rows, used = scanned
            self._after_comma = True
            buffer.drop(used)
            yield rows

    def _take(self, buffer: ReadBuffer) -> Iterator[RawRecords]:
        """Take all whole elements out of the buffer."""
        data = memoryview(buffer.data)[: buffer.size]
        split = self._split_objects if self._layout.kind == "objects" else self._split
        records, starts, used = ([], [], 0) if self._is_over else split(data, buffer.position)
        yield from RawRecords(records, buffer.position + np.array(starts, np.int64), is_utf8(data[:used])).batches()
        buffer.drop(used)

    def _buffers(self) -> Iterator[ReadBuffer]:
        """The same buffer each time that it is filled."""
        piece = self._source.piece
        with self._source.text(()) as (stream, position):
            position += len(stream.read(0 if piece.start else self._layout.start))
            buffer = ReadBuffer(stream, position, self._source)
            while not buffer.at_end:
                buffer.fill()
                yield buffer
                if buffer.holds_too_much:
                    raise self._error(buffer.position, too_large(self._source.options))
            if piece.end not in (None, piece.file.size):
                if buffer.size or not (self._inside and self._after_comma):
                    advice = "if it is valid JSON, pass a --chunk-size larger than the file"
                    raise self._error(buffer.position, f"no record ends where the array was cut; {advice}")
            elif self._is_over:
                check_after_array(self._source, bytes(buffer.data[: buffer.size]))
            elif self._inside or buffer.size:
                what = "array" if self._inside else "object"
                raise self._error(
                    buffer.position, f"the {what} never ends: the file is cut short, or a quote is missing"
                )

    def _split_objects(self, data: memoryview, position: int) -> tuple[list[bytes], list[int], int]:
        """As `_split`, for objects with only space between them."""
        indices, depths = marks(data)
        records, starts, start = [], [], _after_space(data, 0)
        for edge in indices[depths == 0].tolist():
            if data[edge] != ord("}"):
                raise self._error(position + edge, f"{chr(data[edge])!r} is outside any object")
            records.append(bytes(data[start : edge + 1]))
            starts.append(start)
            start = _after_space(data, edge + 1)
        return records, starts, start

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
            if self._layout.kind == "wrapped" and not self._inside:
                self._is_over = True
                return records, starts, start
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
