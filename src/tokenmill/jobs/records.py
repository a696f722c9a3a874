"""The records of one chunk on their way to the row builder: read, sampled, put through the steps, and split."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tokenmill.arrays.threads import in_background
from tokenmill.formats.reading.chunks import UNPACKED_FORM, Chunk, ReadBatch, ReadCounts, Reading, Reject
from tokenmill.formats.reading.read import read_chunk
from tokenmill.jobs.selection import Choose, Hashes, chosen_rows, draw, hash_column, hash_key
from tokenmill.jobs.steps import Steps
from tokenmill.output.manifest import RecordCounts
from tokenmill.rows.builder import ExampleBuilder
from tokenmill.runners.progress import Report

_BYTES_WORTH_THREADS = 8 << 20


@dataclass(frozen=True)
class Selection:
    """`split` is the range of draws that go to this output."""

    seed: int = 0
    sample: float | None = None
    split: tuple[float, float] | None = None
    split_key: str | None = None


@dataclass(frozen=True)
class SourceReader:
    """All that a worker needs to make rows from the chunks of one source."""

    reading: Reading
    builder: ExampleBuilder
    steps: Steps
    selection: Selection
    read_chunk: Callable[[Chunk, Reading], Iterator[ReadBatch]] = read_chunk


def is_long(chunk: Chunk) -> bool:
    """One worker has all of a file that cannot be cut, so it reads, tokenizes and writes in a thread each."""
    return any(piece.end is None and piece.size >= _BYTES_WORTH_THREADS for piece in chunk.pieces)


def sizes_of(chunks: Iterable[Chunk]) -> Iterator[int]:
    """Runners take the largest chunk first. Those of one compressed file go in order, so their sizes never rise."""
    size = 0
    for chunk in chunks:
        follows = chunk.pieces[0].form == UNPACKED_FORM and chunk.pieces[0].start > 0
        yield (size := min(size, chunk.size) if follows else chunk.size)


class RecordStream:
    """The chosen records of a chunk, and the counts of what became of the others."""

    def __init__(self, source: SourceReader, choose: Choose | None = None) -> None:
        self.read = ReadCounts()
        self._source, self._choose = source, choose
        self._counts: Counter[str] = Counter()

    def batches(self, chunk: Chunk, reject: Callable[[Reject], None], report: Report) -> Iterator[pa.RecordBatch]:
        batches: Iterator[Any] = self._source.read_chunk(chunk, self._source.reading)
        for records, rejects, counts in in_background(batches) if is_long(chunk) else batches:
            self.read += counts
            for unreadable in rejects:
                reject(unreadable)
            if len(records := self.select(records)):
                yield records
            report(counts.bytes, 0)

    def select(self, records: pa.RecordBatch) -> pa.RecordBatch:
        source, wanted = self._source, self._source.selection
        text = source.builder.input_columns[0]
        hashes: Hashes | None = None

        def text_hashes() -> Hashes:
            nonlocal hashes
            hashes = hash_column(records[text]) if hashes is None else hashes
            return hashes

        if wanted.sample is not None:
            sampled = draw(text_hashes(), "sample", wanted.seed) < wanted.sample
            self._counts["not_sampled"] += len(records) - int(sampled.sum())
            records, hashes = chosen_rows(records, sampled), text_hashes()[sampled]
        if source.steps.functions:
            before, records, hashes = len(records), source.steps(records), None
            self._counts["added" if len(records) > before else "filtered"] += abs(len(records) - before)
        chosen = np.ones(len(records), np.bool_)
        if self._choose:  # before the split, since all splits share one budget
            chosen = self._choose(draw(text_hashes(), "budget", wanted.seed))
            self._counts["over_budget"] += len(records) - int(chosen.sum())
        if wanted.split:
            keys = hash_key(records[wanted.split_key], records[text]) if wanted.split_key else text_hashes()
            draws = draw(keys, "split", wanted.seed)
            is_ours = (wanted.split[0] <= draws) & (draws < wanted.split[1])
            self._counts["other_splits"] += int((chosen & ~is_ours).sum())
            chosen &= is_ours
        records = chosen_rows(records, chosen)
        return records

    def counts(self, tokenized: int, rejected: int) -> RecordCounts:
        read = self.read
        return RecordCounts(read.records, tokenized, rejected, read.blank_lines, read.title_lines, **self._counts)
