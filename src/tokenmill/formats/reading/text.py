"""Plain text, with a document in each line, paragraph or file."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.arrays.lists import to_arrow
from tokenmill.errors import InputError
from tokenmill.formats.reading.arrays import NOT_UTF8, is_utf8, strings
from tokenmill.formats.reading.blocks import LINE_END, Block, ReadBuffer, Separator, read_blocks
from tokenmill.formats.reading.chunks import BATCH_ROWS, Piece
from tokenmill.formats.reading.contract import BadRecord, Format, FoundColumns, Rows, byte_cuts, no_column, oversized
from tokenmill.formats.reading.options import TextUnit
from tokenmill.formats.reading.source import Source, unpacked_pieces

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
    reading, options = source.reading, source.options
    _check_one_text(source)
    if reading.texts[0].type not in (pa.large_string(), pa.large_binary()):
        raise InputError(f"{source.name}: this is plain text, but other input holds {reading.texts[0].type}")
    for rows in read_texts(source, options.text_unit, reading.texts[0].type, keep_blank=options.keep_blank_lines):
        kept = [pa.nulls(len(rows.positions), field.type) for field in reading.kept]
        yield rows._replace(columns=[*rows.columns, *kept])


def _check_one_text(source: Source) -> None:
    reading, own = source.reading, source.options.text_column
    if missing := [name for name in (reading.main_column, *(field.name for field in reading.texts)) if name != own]:
        advice = " For files to read side by side pass --input-format parallel, and for tagged words conll."
        raise InputError(no_column(source.name, missing[0], [own]) + advice)
    if not reading.texts:
        raise InputError(f"{source.name}: this is plain text, so column {own!r} cannot hold other values")


def read_texts(source: Source, unit: TextUnit, kind: pa.DataType, *, keep_blank: bool = False) -> Iterator[Rows]:
    """The piece's lines, paragraphs or whole text, as one column of large strings or bytes."""
    if unit == "file":
        yield _whole_file(source, kind)
        return
    for block in read_blocks(source, LINE_END if unit == "line" else _PARAGRAPH_END):
        if isinstance(block, Rows):
            yield block._replace(columns=[pa.nulls(0, kind)])
            continue
        starts, ends, blank = _documents(source, block, unit, keep_blank)
        for first in range(0, max(len(starts), 1), BATCH_ROWS):
            rows = _rows(source, block, starts[first : first + BATCH_ROWS], ends[first : first + BATCH_ROWS], kind)
            yield rows._replace(blank_lines=0 if first else blank)


def blank_lines(data: memoryview, starts: NDArray[np.int64], ends: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Which of these lines are empty or hold only spaces."""
    is_blank: NDArray[np.bool_] = ends == starts
    filled, content = np.flatnonzero(ends > starts), np.frombuffer(data, np.uint8)
    for line in filled[_IS_SPACE[content[starts[filled]]] & _IS_SPACE[content[ends[filled] - 1]]].tolist():
        is_blank[line] = not bytes(data[starts[line] : ends[line]]).strip(_SPACE)
    return is_blank


def _whole_file(source: Source, kind: pa.DataType) -> Rows:
    with source.text() as (stream, position):
        buffer = ReadBuffer(stream, position, source)
        while not buffer.at_end and not buffer.holds_too_much:
            buffer.fill()
    block = Block(memoryview(buffer.data)[: buffer.size], position)
    return _rows(source, block, np.array([0]), np.array([buffer.size]), kind)


def _documents(
    source: Source, block: Block, unit: TextUnit, keep_blank: bool
) -> tuple[NDArray[np.int64], NDArray[np.int64], int]:
    """Where each document starts and ends, and the number of blank lines passed over."""
    data = np.frombuffer(block.data, np.uint8)
    ends = np.flatnonzero(data == ord("\n"))
    if not len(ends) and block.position <= 3 and (data[:-1] == ord("\r")).any():
        raise InputError(f"{source.name}: its lines end with a carriage return alone; save it with LF or CRLF")
    if data[-1] != ord("\n"):
        ends = np.append(ends, len(data))
    starts = np.append(0, ends[:-1] + 1)
    ends -= (ends > starts) & (data[ends - 1] == ord("\r"))
    if keep_blank:
        return starts, ends, 0
    is_first = is_last = has_text = ~blank_lines(block.data, starts, ends)
    if unit == "paragraph":
        is_first, is_last = has_text & ~np.append(False, has_text[:-1]), has_text & ~np.append(has_text[1:], False)
    return starts[is_first], ends[is_last], len(has_text) - int(np.count_nonzero(has_text))


def _rows(source: Source, block: Block, starts: NDArray[np.int64], ends: NDArray[np.int64], kind: pa.DataType) -> Rows:
    data, options = block.data, source.options
    is_large = ends - starts > options.record_limit
    bad = {
        row: oversized(options, block.position + int(starts[row]), data[starts[row] : ends[row]])
        for row in np.flatnonzero(is_large).tolist()
    }
    if kind == pa.large_string() and len(starts) and not is_utf8(data[starts[0] : ends[-1]]):
        for row, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
            if row not in bad and not is_utf8(data[start:end]):
                bad[row] = BadRecord(block.position + start, NOT_UTF8, bytes(data[start:end]))
    good = np.delete(np.arange(len(starts)), list(bad))
    # The documents and the gaps between them, in turn, form one array, from which Arrow copies the documents.
    bounds = np.append(np.column_stack((starts, ends)), len(data))
    texts = strings(data, bounds, kind).take(to_arrow(2 * good))
    return Rows([texts], block.position + starts[good], list(bad.values()))


def _find_columns(source: Source, names: Sequence[str], whole: bool) -> FoundColumns:
    _check_one_text(source)
    return FoundColumns({source.options.text_column: pa.string()}, [source.options.text_column])


def _cuts(source: Source, chunk_bytes: int) -> list[int]:
    return [] if source.options.text_unit == "file" else byte_cuts(source, chunk_bytes)


def _finer(source: Source, chunk_bytes: int) -> list[Piece]:
    return [] if source.options.text_unit == "file" else unpacked_pieces(source, chunk_bytes)


TEXT = Format(_read, _find_columns, _cuts, _finer, has_lines=True)
