"""JSON Lines: an object on each line."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from tokenmill.formats.reading.arrays import bounds_of, is_utf8
from tokenmill.formats.reading.blocks import Block, read_blocks
from tokenmill.formats.reading.contract import FoundColumns, Rows
from tokenmill.formats.reading.json_records import SAMPLED_RECORDS, RawRecords, TypeFinder, json_rows, sample_types
from tokenmill.formats.reading.source import Source

_FIRST_LINES = re.compile(rb"(?:\s*+[^\n]++){0,%d}+" % SAMPLED_RECORDS)


def read_lines(source: Source) -> Iterator[Rows]:
    for block in read_blocks(source):
        if isinstance(block, Rows):
            yield block
        elif source.reading.is_scanned and (rows := _scanned(source, block)):
            yield rows
        else:
            yield from (json_rows(source, raw) for raw in _lines(block))


def _scanned(source: Source, block: Block) -> Rows | None:
    from tokenmill.formats.reading.json_scan import scan_block

    return scan_block(source.reading, block)


def columns_of_lines(source: Source, names: Sequence[str], whole: bool) -> FoundColumns:
    blocks = read_blocks(source)
    if not whole:
        first = next(blocks, None)
        return sample_types(source, _head(first) if isinstance(first, Block) else RawRecords.none(), names)
    finder = TypeFinder(source, names)
    for block in blocks:
        if isinstance(block, Block):
            if not finder.result.names:
                finder.add(_head(block))
            if not finder.covers(block.data):
                for raw in _lines(block):
                    finder.add(raw)
            if finder.is_done(block.position + len(block.data)):
                break
    return finder.result


def _head(block: Block) -> RawRecords:
    """The first records of a block."""
    head = _FIRST_LINES.match(block.data)
    return next(_lines(block._replace(data=block.data[: head.end() if head else 0])), RawRecords.none())


def _lines(block: Block) -> Iterator[RawRecords]:
    lines = bytes(block.data).split(b"\n")
    if not lines[-1]:
        lines.pop()
    positions = block.position + bounds_of(lines)[:-1] + np.arange(len(lines))
    return RawRecords(lines, positions, is_utf8(block.data)).batches()
