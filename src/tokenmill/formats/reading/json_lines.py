"""JSON Lines: an object on each line."""

from collections.abc import Iterator, Sequence

import numpy as np

from tokenmill.formats.reading.arrays import bounds_of, is_utf8
from tokenmill.formats.reading.blocks import Block, read_blocks
from tokenmill.formats.reading.chunks import BATCH_ROWS
from tokenmill.formats.reading.contract import Format, Rows, Survey, byte_cuts
from tokenmill.formats.reading.json_records import RawRecords, json_rows, survey_json
from tokenmill.formats.reading.source import Source


def _read(source: Source) -> Iterator[Rows]:
    for block in read_blocks(source):
        if isinstance(block, Rows):
            yield block
        else:
            yield from (json_rows(source, raw) for raw in _lines(block))


def _survey(source: Source, names: Sequence[str], whole: bool) -> Survey:
    blocks = read_blocks(source)
    batches = (raw for block in blocks for raw in (_lines(block) if isinstance(block, Block) else [RawRecords.none()]))
    return survey_json(source, batches, names, whole)


def _lines(block: Block) -> Iterator[RawRecords]:
    lines = bytes(block.data).split(b"\n")
    if not lines[-1]:
        lines.pop()
    positions = block.position + bounds_of(lines)[:-1] + np.arange(len(lines))
    all_utf8 = is_utf8(block.data)
    for start in range(0, len(lines), BATCH_ROWS):
        yield RawRecords(lines[start : start + BATCH_ROWS], positions[start : start + BATCH_ROWS], all_utf8)


JSON_LINES = Format(_read, _survey, byte_cuts, has_lines=True)
