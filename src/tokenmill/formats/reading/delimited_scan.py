"""The fast way through CSV: a kernel takes ordinary records, and stops at the first that `delimited` has to judge."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.arrays.batch import allocate, read_only
from tokenmill.engine.words import gather
from tokenmill.formats.reading.arrays import is_utf8, strings
from tokenmill.formats.reading.blocks import PADDING, Window
from tokenmill.formats.reading.chunks import BATCH_ROWS, Reading
from tokenmill.formats.reading.contract import Rows
from tokenmill.formats.reading.json_scan import spells
from tokenmill.kernels.intrinsics import bytes_between, lowest_bit, u
from tokenmill.kernels.jit import inline, loop
from tokenmill.kernels.utf8 import Bytes, copy_bytes

_QUOTE, _LINE_FEED, _RETURN, _SPACE, _TAB = b'"\n\r \t'


class _Rules(NamedTuple):
    columns: int
    delimiter: int
    quotes: bool
    longest: int


def take_rows(
    reading: Reading, window: Window, names: Sequence[str], delimiter: str, indices: Sequence[int | None]
) -> Rows | None:
    """Take the ordinary records off the start of the window, if any. `indices` are the columns of the fields."""
    rules = _Rules(len(names), ord(delimiter), reading.options.csv_quotes, reading.options.record_limit)
    data, header = read_only(np.frombuffer(window.data, np.uint8)), np.frombuffer("".join(names).encode(), np.uint8)
    cells, starts = allocate(window.size + PADDING, np.uint8), allocate(BATCH_ROWS + 1, np.int64)
    bounds = allocate(min(window.size, BATCH_ROWS * len(names)) + 2, np.int64)
    rows = _scan(data, window.size, rules, header, cells, bounds, starts)
    if not rows or not is_utf8(data[: starts[rows]]):
        return None

    def column(index: int, kind: pa.DataType) -> pa.Array:
        ranges = (bounds[first :: len(names)][:rows].copy() for first in (index, index + 1))
        return strings(*gather(read_only(cells), *ranges), kind)

    columns = [
        pa.nulls(rows, field.type) if index is None else column(index, field.type)
        for field, index in zip(reading.fields, indices, strict=True)
    ]
    positions = window.position + starts[:rows]
    window.drop(int(starts[rows]))
    return Rows(columns, positions)


@loop
def _scan(
    data: Bytes,
    end: int,
    rules: _Rules,
    header: Bytes,
    cells: Bytes,
    bounds: NDArray[np.int64],
    starts: NDArray[np.int64],
) -> int:
    """Copy each cell without its quoting. Gives the number of records; `starts` also gets where the next one starts."""
    at = rows = written = bounds[0] = starts[0] = 0
    while rows + 1 < len(starts) and not _is_blank(data, at, end, rules.delimiter):
        for column in range(rules.columns):
            if rules.quotes and data[u(at)] == _QUOTE:
                first, at = at + 1, _find(data, at + 1, end, _QUOTE, _QUOTE, _QUOTE)
                while at + 1 < end and data[u(at + 1)] == _QUOTE:
                    written = copy_bytes(cells, written, data, first, at)
                    first, at = at + 1, _find(data, at + 2, end, _QUOTE, _QUOTE, _QUOTE)
                written, at = copy_bytes(cells, written, data, first, at), at + 1
            else:
                first, at = at, _find(data, at, end, rules.delimiter, _LINE_FEED, _RETURN)
                written = copy_bytes(cells, written, data, first, at)
            # Near the window's end, the record or its CRLF may go on.
            if at + 1 >= end:
                return rows
            if not (_is_line_end(data[u(at)]) if column + 1 == rules.columns else data[u(at)] == rules.delimiter):
                return rows
            bounds[u(rows * rules.columns + column + 1)], at = written, at + 1
        first = bounds[u(rows * rules.columns)]
        if at - starts[u(rows)] > rules.longest or spells(cells, first, written - first, header):
            return rows
        at += data[u(at - 1)] == _RETURN and data[u(at)] == _LINE_FEED
        rows += 1
        starts[u(rows)] = at
    return rows


@inline
def _find(data: Bytes, at: int, end: int, one: int, two: int, three: int) -> int:
    """Where the next of these bytes is, or `end`."""
    while at < end:
        found = bytes_between(data, at, one, one) | bytes_between(data, at, two, two)
        count: int = lowest_bit(found | bytes_between(data, at, three, three))
        at += count
        if count < 64:
            break
    return min(at, end)


@inline
def _is_line_end(byte: int) -> bool:
    return byte in (_LINE_FEED, _RETURN)


@inline
def _is_blank(data: Bytes, at: int, end: int, delimiter: int) -> bool:
    while at < end and (data[u(at)] == _SPACE or data[u(at)] == _TAB or data[u(at)] == delimiter):
        at += 1
    return at >= end or _is_line_end(data[u(at)])
