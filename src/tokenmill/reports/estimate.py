"""Estimate a whole job from some records of chunks all over its input, in a few seconds whatever its size."""

import math
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass
from functools import partial
from itertools import accumulate, groupby, islice
from typing import NamedTuple

import pyarrow as pa

from tokenmill.formats.reading.chunks import UNPACKED_FORM, Chunk, ReadBatch, ReadCounts, Reading
from tokenmill.formats.reading.read import read_chunk
from tokenmill.formats.reading.registry import format_of
from tokenmill.formats.reading.source import Source
from tokenmill.output.rejects import RejectsFile
from tokenmill.storage.files import Storage

_STRATA = 8
# A decompressor reads ahead, so it takes some megabytes to tell how much text a stored byte holds.
_STORED_BYTES = 4 << 20
_MOST_BATCHES = 32
_FIRST_BYTES = 128 << 10
_SECONDS_A_STRATUM = 0.4
_SLICES_TO_WARM_UP = 2


@dataclass(frozen=True)
class Amounts:
    """`input_bytes` are stored bytes, and `seconds` are one worker's."""

    input_bytes: float = 0
    records: float = 0
    rejected: float = 0
    rows: float = 0
    tokens: float = 0
    output_bytes: float = 0
    seconds: float = 0
    special_text: float = 0

    def __add__(self, other: "Amounts") -> "Amounts":
        return Amounts(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    def __mul__(self, factor: float) -> "Amounts":
        return Amounts(*(amount * factor for amount in astuple(self)))


Refuse = Callable[[pa.RecordBatch, int, str], None]
Read = Callable[[Chunk, Reading], Iterator[ReadBatch]]
Work = Callable[[Iterator[tuple[pa.RecordBatch, Refuse]], str], Amounts]
"""Does the job to a stream of records, with a scratch folder, and gives the rows, tokens and output bytes."""


class Estimate(NamedTuple):
    sample: Amounts
    whole: Amounts
    first_records: list[pa.RecordBatch]
    """One from each place that was sampled."""


def estimate(reading: Reading, chunks: Sequence[Chunk], work: Work, warm_up: Work, read: Read = read_chunk) -> Estimate:
    """Each stretch of chunks is taken to be like the start of its largest one. `warm_up` must leave no trace."""
    sample = whole = Amounts()
    first_records = []
    with tempfile.TemporaryDirectory(prefix="tokenmill-") as scratch:
        for number, stratum in enumerate(_strata(chunks)):
            chunk = max(stratum, key=lambda chunk: chunk.size)
            chunk = _counted_in_rows(chunk, reading) if read is read_chunk else chunk
            if not number:
                # Loading kernels is no part of the rate. More text than that needs would be cached, and then seem fast.
                _Start(reading, chunk, read).run(warm_up, scratch, math.inf, _SLICES_TO_WARM_UP)
            start = _Start(reading, chunk, read)
            amounts = start.run(work, scratch, _SECONDS_A_STRATUM)
            sample += amounts
            size = sum(chunk.size for chunk in stratum)
            whole += amounts * (size / amounts.input_bytes if amounts.input_bytes else 1)
            first_records += [records.take([0]) for records in start.batches[:1]]
    return Estimate(sample, whole, first_records)


def _strata(chunks: Sequence[Chunk]) -> list[list[Chunk]]:
    starts = list(accumulate((chunk.size for chunk in chunks), initial=0))
    places = [_STRATA * start // max(starts[-1], 1) for start in starts] if len(chunks) > _STRATA else range(_STRATA)
    groups = groupby(zip(places, chunks, strict=False), lambda placed: placed[0])
    return [[chunk for _, chunk in group] for _, group in groups]


def _counted_in_rows(chunk: Chunk, reading: Reading) -> Chunk:
    """A reader's place in a columnar file says little of how far it has come, so give it a range of rows."""
    first, *others = chunk.pieces
    if first.form == UNPACKED_FORM:  # which could be reached only by unpacking all before it
        first = first._replace(start=0, end=None, size=first.file.size, form="")
    input_format = format_of(first.file.name, reading.options)
    if first.end is None and not input_format.has_lines:
        ends = input_format.cuts(Source(first, reading), max(first.size, 1))
        first = first._replace(end=ends[-1] or None) if ends else first
    return chunk._replace(pieces=(first, *others))


class _Start:
    """The first records of a chunk, and what reading them took."""

    def __init__(self, reading: Reading, chunk: Chunk, read_batches: Read) -> None:
        self._reading = reading
        self.batches: list[pa.RecordBatch] = []
        started, read = time.perf_counter(), ReadCounts()
        for records, _, counts in islice(read_batches(chunk, reading), _MOST_BATCHES):
            self.batches += [records] if len(records) else []
            if (read := read + counts).bytes >= _STORED_BYTES and chunk.size > 2 * _STORED_BYTES:
                break
        self._read = Amounts(read.bytes, read.rejected, read.rejected, seconds=time.perf_counter() - started)

    def run(self, work: Work, scratch: str, seconds: float, most_slices: int | None = None) -> Amounts:
        """Work on growing slices of the records, until they end or the time is up."""
        started, deadline = time.perf_counter(), time.process_time() + seconds
        parts: list[pa.RecordBatch] = []

        def slices() -> Iterator[tuple[pa.RecordBatch, Refuse]]:
            limit = _FIRST_BYTES
            for records in self.batches:
                while len(records) and not (parts and time.process_time() >= deadline):
                    parts.append(part := records[: max(len(records) * limit // self._weight([records]), 1)])
                    yield part, partial(rejects.refuse, self._reading)
                    records, limit = records[len(part) :], 4 * limit

        with RejectsFile(Storage(), scratch, 0) as rejects:
            made = work(islice(slices(), most_slices), scratch)
        done = Amounts(records=sum(map(len, parts)), rejected=rejects.count, seconds=time.perf_counter() - started)
        return made + done + self._read * (self._weight(parts) / self._weight(self.batches) if parts else 1)

    def _weight(self, batches: Sequence[pa.RecordBatch]) -> int:
        return sum(records.nbytes for records in batches)
