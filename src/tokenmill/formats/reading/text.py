"""Plain text, with a document in each line, paragraph or file."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.arrays.lists import to_arrow
from tokenmill.errors import InputError
from tokenmill.formats.reading.arrays import NOT_UTF8, is_utf8, strings
from tokenmill.formats.reading.blocks import LINE_END, Block, Separator, Window, read_blocks
from tokenmill.formats.reading.chunks import BATCH_ROWS
from tokenmill.formats.reading.contract import BadRecord, Format, Rows, Survey, byte_cuts, no_column, oversized
from tokenmill.formats.reading.source import Source

_SPACE = b" \t\r"
_IS_SPACE = np.array([byte in _SPACE + b"\n" for byte in range(256)])
_BLANK_LINE = re.compile(rb"\n[ \t\r]*+\n")
_EMPTY_LINES = (b"\n\n", b"\n\r\n")


def _first_paragraph_end(data: bytearray, size: int) -> int:
    match = _BLANK_LINE.search(data, 0, size)
    return match.end() if match else 0


def _last_paragraph_end(data: bytearray, size: int) -> int:
    start = max(0, *(data.rfind(ending, 0, size) for ending in _EMPTY_LINES))
    return max((match.end() for match in _BLANK_LINE.finditer(data, start, size)), default=0)


_PARAGRAPH_END = Separator(_EMPTY_LINES, _first_paragraph_end, _last_paragraph_end)


def _read(source: Source) -> Iterator[Rows]:
    if len(source.reading.texts) > 1:
        raise InputError(no_column(source.name, source.reading.texts[1].name, [source.options.text_column]))
    if source.reading.texts[0].type not in (pa.large_string(), pa.large_binary()):
        raise InputError(f"{source.name}: this is plain text, but other input holds {source.reading.texts[0].type}")
    if source.options.text_unit == "file":
        yield _whole_file(source)
        return
    for block in read_blocks(source, LINE_END if source.options.text_unit == "line" else _PARAGRAPH_END):
        if isinstance(block, Rows):
            yield block
            continue
        starts, ends, blank_lines = _documents(source, block)
        for first in range(0, max(len(starts), 1), BATCH_ROWS):
            rows = _rows(source, block, starts[first : first + BATCH_ROWS], ends[first : first + BATCH_ROWS])
            yield rows._replace(blank_lines=0 if first else blank_lines)


def _whole_file(source: Source) -> Rows:
    with source.text() as (stream, position):
        window = Window(stream, position, source)
        while not window.at_end and not window.holds_too_much:
            window.fill()
    return _rows(
        source, Block(memoryview(window.data)[: window.size], position), np.array([0]), np.array([window.size])
    )


def _documents(source: Source, block: Block) -> tuple[NDArray[np.int64], NDArray[np.int64], int]:
    """Where each document starts and ends, and the number of blank lines passed over."""
    data = np.frombuffer(block.data, np.uint8)
    ends = np.flatnonzero(data == ord("\n"))
    if not len(ends) and block.position <= 3 and (data[:-1] == ord("\r")).any():
        raise InputError(f"{source.name}: its lines end with a carriage return alone; save it with LF or CRLF")
    if data[-1] != ord("\n"):
        ends = np.append(ends, len(data))
    starts = np.append(0, ends[:-1] + 1)
    ends -= (ends > starts) & (data[ends - 1] == ord("\r"))
    if source.options.keep_blank_lines:
        return starts, ends, 0
    has_text = ends > starts
    for line in np.flatnonzero(has_text & _IS_SPACE[data[starts]] & _IS_SPACE[data[ends - 1]]).tolist():
        has_text[line] = bool(bytes(block.data[starts[line] : ends[line]]).strip(_SPACE))
    is_first = is_last = has_text
    if source.options.text_unit == "paragraph":
        is_first, is_last = has_text & ~np.append(False, has_text[:-1]), has_text & ~np.append(has_text[1:], False)
    return starts[is_first], ends[is_last], len(has_text) - int(np.count_nonzero(has_text))


def _rows(source: Source, block: Block, starts: NDArray[np.int64], ends: NDArray[np.int64]) -> Rows:
    data, options, reading = block.data, source.options, source.reading
    is_large = ends - starts > options.record_limit
    bad = {
        row: oversized(options, block.position + int(starts[row]), data[starts[row] : ends[row]])
        for row in np.flatnonzero(is_large).tolist()
    }
    if reading.texts[0].type == pa.large_string() and len(starts) and not is_utf8(data[starts[0] : ends[-1]]):
        for row, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
            if row not in bad and not is_utf8(data[start:end]):
                bad[row] = BadRecord(block.position + start, NOT_UTF8, bytes(data[start:end]))
    good = np.delete(np.arange(len(starts)), list(bad))
    # The documents and the gaps between them, in turn, form one array, from which Arrow copies the documents.
    bounds = np.append(np.column_stack((starts, ends)), len(data))
    texts = strings(data, bounds, reading.texts[0].type).take(to_arrow(2 * good))
    kept = [pa.nulls(len(good), field.type) for field in reading.kept]
    return Rows([texts, *kept], block.position + starts[good], list(bad.values()))


def _survey(source: Source, names: Sequence[str], whole: bool) -> Survey:
    return Survey({source.options.text_column: pa.string()}, [source.options.text_column])


def _cuts(source: Source, chunk_bytes: int) -> list[int]:
    return [] if source.options.text_unit == "file" else byte_cuts(source, chunk_bytes)


TEXT = Format(_read, _survey, _cuts, has_lines=True)
