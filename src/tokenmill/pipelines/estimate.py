"""Estimate a whole job from some records of chunks all over its input, in a few seconds whatever its size."""

import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import astuple, dataclass
from itertools import accumulate, groupby
from typing import NamedTuple

import pyarrow as pa

from tokenmill.formats.reading.chunks import Chunk, Reading
from tokenmill.formats.reading.read import read_chunk
from tokenmill.formats.rejects import RejectsFile
from tokenmill.formats.storage import Storage

_STRATA = 8
_FIRST_BYTES = 128 << 10
_SECONDS_A_STRATUM = 0.4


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

    def __add__(self, other: "Amounts") -> "Amounts":
        return Amounts(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    def __mul__(self, factor: float) -> "Amounts":
        return Amounts(*(amount * factor for amount in astuple(self)))


Refuse = Callable[[int, str], None]
Work = Callable[[Iterator[tuple[pa.RecordBatch, Refuse]], str], Amounts]
"""Does the job to a stream of records, with a scratch folder, and gives the rows, tokens and output bytes."""


class Estimate(NamedTuple):
    sample: Amounts
    whole: Amounts
    first_records: list[pa.RecordBatch]
    """One from each place that was sampled."""


def estimate(reading: Reading, chunks: Sequence[Chunk], work: Work, warm_up: Work) -> Estimate:
    """Each stretch of chunks is taken to be like the start of its largest one. `warm_up` must leave no trace."""
    sample = whole = Amounts()
    first_records = []
    with tempfile.TemporaryDirectory(prefix="tokenmill-") as scratch:
        for number, stratum in enumerate(_strata(chunks)):
            chunk = max(stratum, key=lambda chunk: chunk.size)
            # Compiling is no part of the rate, and some kernels are loaded only for a larger batch than the first.
            for seconds in () if number else (0, _SECONDS_A_STRATUM):
                _Sample(reading, chunk, seconds).run(warm_up, scratch)
            taken = _Sample(reading, chunk, _SECONDS_A_STRATUM)
            amounts = taken.run(work, scratch)
            sample += amounts
            whole += amounts * (
                sum(chunk.size for chunk in stratum) / amounts.input_bytes if amounts.input_bytes else 1
            )
            first_records += taken.first_record
    return Estimate(sample, whole, first_records)


def _strata(chunks: Sequence[Chunk]) -> list[list[Chunk]]:
    starts = list(accumulate((chunk.size for chunk in chunks), initial=0))
    places = [_STRATA * start // max(starts[-1], 1) for start in starts] if len(chunks) > _STRATA else range(_STRATA)
    groups = groupby(zip(places, chunks, strict=False), lambda placed: placed[0])
    return [[chunk for _, chunk in group] for _, group in groups]


class _Sample:
    """The records from a chunk's start, in growing slices, until they end or the time is up."""

    def __init__(self, reading: Reading, chunk: Chunk, seconds: float) -> None:
        self._reading, self._chunk, self._seconds = reading, chunk, seconds
        self._taken = Amounts()
        self._reading_seconds = 0.0
        self.first_record: list[pa.RecordBatch] = []

    def run(self, work: Work, scratch: str) -> Amounts:
        started = time.perf_counter()
        with RejectsFile(Storage(), scratch, 0) as rejects, closing(self._slices(rejects)) as slices:
            made = work(slices, scratch)
        working = time.perf_counter() - started - self._reading_seconds
        return self._taken + made + Amounts(rejected=rejects.count, seconds=working)

    def _slices(self, rejects: RejectsFile) -> Generator[tuple[pa.RecordBatch, Refuse], None, None]:
        limit, column = _FIRST_BYTES, self._reading.options.text_column
        started = asked = time.perf_counter()
        for records, _, counts in read_chunk(self._chunk, self._reading):
            seconds = time.perf_counter() - asked
            self._reading_seconds += seconds
            read = Amounts(counts.bytes, rejected=counts.rejected, records=counts.rejected, seconds=seconds)
            size, start = _weight(records, column), 0
            if not size:
                self._taken += read
            while start < len(records):
                part = records[start : start + max(len(records) * limit // size, 1)]
                self.first_record = self.first_record or [part.take([0])]
                yield part, rejects.refuser(part, self._reading)
                self._taken += read * (_weight(part, column) / size) + Amounts(records=len(part))
                start, limit = start + len(part), 4 * limit
                if time.perf_counter() - started - seconds > self._seconds:
                    return
            if not size and time.perf_counter() - started > 10 * _SECONDS_A_STRATUM:
                return
            asked = time.perf_counter()


def _weight(records: pa.RecordBatch, column: str) -> int:
    return int(records[column].nbytes) if len(records) else 0
