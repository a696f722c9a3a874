"""The records of one chunk: read, sampled, put through the steps, and split."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tokenmill.arrays.threads import in_background
from tokenmill.errors import ConfigError
from tokenmill.formats.reading.chunks import UNPACKED_FORM, Chunk, ReadBatch, ReadCounts, Reading, Reject
from tokenmill.formats.reading.plan import plan_files
from tokenmill.formats.reading.read import read_chunk
from tokenmill.jobs.selection import Choose, Hashes, chosen_rows, draw, hash_column, hash_key
from tokenmill.jobs.steps import Steps
from tokenmill.output.manifest import RecordCounts
from tokenmill.record_options import Source
from tokenmill.rows.builder import ExampleBuilder
from tokenmill.rows.kind import InputColumn
from tokenmill.runners.progress import Report
from tokenmill.storage.files import StoredFile

_BYTES_WORTH_THREADS = 8 << 20
_BATCHES_TRIED = 64


@dataclass(frozen=True)
class Selection:
    """`split` is the range of draws that go to this output."""

    seed: int = 0
    sample: float | None = None
    split: tuple[float, float] | None = None
    split_key: str | None = None


@dataclass(frozen=True)
class RecordReader:
    """All that a worker needs to get the chosen records from the chunks of one source."""

    reading: Reading
    steps: Steps
    selection: Selection
    text_column: str
    read_chunk: Callable[[Chunk, Reading], Iterator[ReadBatch]] = read_chunk

    def after_trying_steps(self, chunks: Iterable[Chunk]) -> Self:
        """The columns that the steps give are found by running them on the first records."""
        first = (batch.records for chunk in chunks for batch in self.read_chunk(chunk, self.reading))
        return replace(self, steps=self.steps.tried_on(islice(first, _BATCHES_TRIED), self.reading.schema))


@dataclass(frozen=True)
class SourceReader(RecordReader):
    """A source's records, and what makes rows of them."""

    builder: ExampleBuilder = field(kw_only=True)


def plan_records(
    source: Source,
    files: Sequence[StoredFile],
    steps: Steps,
    selection: Selection,
    columns: Sequence[InputColumn] = (),
    binary: bool = False,
) -> tuple[RecordReader, list[Chunk]]:
    """Plan the reading of a source's text, its kept columns and any further `columns`."""
    wanted = [InputColumn(source.text_column), *(column for column in columns if column.name != source.text_column)]
    reading, chunks = plan_files(files, source.read_options, wanted=wanted, binary=binary)
    reader = RecordReader(reading, steps, selection, source.text_column).after_trying_steps(chunks)
    assert reader.steps.schema is not None
    if source.text_column not in reader.steps.schema.names:
        raise ConfigError(f"the steps drop the column {source.text_column!r}, which the job needs")
    return reader, chunks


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

    def __init__(self, source: RecordReader, choose: Choose | None = None) -> None:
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
        text = source.text_column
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
        return chosen_rows(records, chosen)

    def counts(self, tokenized: int, rejected: int) -> RecordCounts:
        read = self.read
        return RecordCounts(read.records, tokenized, rejected, read.blank_lines, read.title_lines, **self._counts)
