"""The fast way through CSV: a kernel takes ordinary records, and stops at the first that `delimited` has to judge."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.arrays.batch import allocate, read_only
from tokenmill.formats.reading.arrays import strings
from tokenmill.formats.reading.blocks import PADDING, ReadBuffer
from tokenmill.formats.reading.chunks import BATCH_ROWS, Reading
from tokenmill.formats.reading.contract import Rows
from tokenmill.formats.reading.csv_header import Header
from tokenmill.formats.reading.utf8_scan import holds_utf8
from tokenmill.kernels.intrinsics import bytes_between, copy16, lowest_bit, u
from tokenmill.kernels.jit import inline, loop
from tokenmill.kernels.utf8 import Bytes

_QUOTE, _LINE_FEED, _RETURN, _SPACE, _TAB = b'"\n\r \t'
# Summed over a line, these give the same for a header in any case, order, spacing and quoting.
_LETTER_WEIGHTS = np.array([(byte | 0x20) ** 3 * bytes([byte]).isalnum() for byte in range(256)], np.int64)


class _Rules(NamedTuple):
    delimiter: int
    quotes: bool
    longest: int
    text_slot: int
    longest_header: int
    header_weight: int


def scan_rows(reading: Reading, buffer: ReadBuffer, header: Header, indices: Sequence[int | None]) -> tuple[Rows, int]:
    """The ordinary records at the start of the buffer, and their bytes. `indices` are the columns of the fields."""
    wanted = sorted({index for index in indices if index is not None})
    slots = np.full(len(header.names), len(wanted))  # the other columns share a last slot, which is thrown away
    slots[wanted] = range(len(wanted))
    weight = int(_LETTER_WEIGHTS[np.frombuffer("".join(header.names).encode(), np.uint8)].sum())
    text_slot = -1 if not reading.texts or indices[0] is None else int(slots[indices[0]])
    dialect, limit = header.dialect, reading.options.record_limit
    rules = _Rules(ord(dialect.delimiter), dialect.quotes, limit, text_slot, header.longest_repeat, weight)
    data, room, most = (
        read_only(np.frombuffer(buffer.data, np.uint8)),
        buffer.size + PADDING,
        min(buffer.size, BATCH_ROWS),
    )
    cells, starts = allocate(room * (len(wanted) + 1), np.uint8), allocate(most + 1, np.int64)
    bounds = allocate((most + 1) * (len(wanted) + 1), np.int64).reshape(-1, most + 1)
    bounds[:, 0] = room * np.arange(len(bounds))
    rows = _scan(data, buffer.size, rules, slots, cells, bounds, starts)

    def column(slot: int, kind: pa.DataType) -> pa.Array:
        own = bounds[slot, : rows + 1]
        return strings(cells[own[0] : own[-1]], own - own[0], kind)

    rows *= holds_utf8(data, int(starts[rows]))
    columns = [
        pa.nulls(rows, field.type) if index is None else column(slots[index], field.type)
        for field, index in zip(reading.fields, indices, strict=True)
    ]
    return Rows(columns, buffer.position + starts[:rows]), int(starts[rows])


@loop
def _scan(
    data: Bytes,
    end: int,
    rules: _Rules,
    slots: NDArray[np.int64],
    cells: Bytes,
    bounds: NDArray[np.int64],
    starts: NDArray[np.int64],
) -> int:
    """Copy each cell without its quoting. Gives the number of records; `starts` also gets where the next one starts."""
    at = rows = starts[0] = 0
    while rows + 1 < len(starts) and not _is_blank(data, at, end, rules.delimiter):
        for column in range(len(slots)):
            slot = u(slots[u(column)])
            written = first = bounds[slot, u(rows)]
            if rules.quotes and data[u(at)] == _QUOTE:
                while True:
                    at, written = _copy_up_to(data, at + 1, end, cells, written, _QUOTE, _QUOTE, _QUOTE)
                    at += 1
                    if at >= end or data[u(at)] != _QUOTE:
                        break
                    written += 1  # the first of the two quotes was copied with the text before it
            else:
                at, written = _copy_up_to(data, at, end, cells, written, rules.delimiter, _LINE_FEED, _RETURN)
            # Near the buffer's end, the record or its CRLF may go on.
            if at + (data[u(at)] != _LINE_FEED) >= end or (written == first and slots[u(column)] == rules.text_slot):
                return rows
            if not (_is_line_end(data[u(at)]) if column + 1 == len(slots) else data[u(at)] == rules.delimiter):
                return rows
            bounds[slot, u(rows + 1)], at = written if slots[u(column)] + 1 < len(bounds) else first, at + 1
        start = starts[u(rows)]
        if at - start > rules.longest:
            return rows
        if at - start <= rules.longest_header + 1 and _weight(data, start, at) == rules.header_weight:
            return rows
        at += data[u(at - 1)] == _RETURN and data[u(at)] == _LINE_FEED
        rows += 1
        starts[u(rows)] = at
    return rows


@inline
def _copy_up_to(
    data: Bytes, at: int, end: int, cells: Bytes, written: int, one: int, two: int, three: int
) -> tuple[int, int]:
    """Copy up to the next of these bytes, and a little more. Gives where it is, or `end` or more, and where it went."""
    while at < end:
        for step in range(0, 64, 16):
            copy16(cells, written + step, data, at + step)
        found = bytes_between(data, at, one, one) | bytes_between(data, at, two, two)
        count: int = lowest_bit(found | bytes_between(data, at, three, three))
        at, written = at + count, written + count
        if count < 64:
            break
    return at, written


@inline
def _weight(data: Bytes, at: int, end: int) -> int:
    total = 0
    while at < end:
        total, at = total + _LETTER_WEIGHTS[data[u(at)]], at + 1
    return total


@inline
def _is_line_end(byte: int) -> bool:
    return byte in (_LINE_FEED, _RETURN)


@inline
def _is_blank(data: Bytes, at: int, end: int, delimiter: int) -> bool:
    while at < end and (data[u(at)] == _SPACE or data[u(at)] == _TAB or data[u(at)] == delimiter):
        at += 1
    return at >= end or _is_line_end(data[u(at)])
