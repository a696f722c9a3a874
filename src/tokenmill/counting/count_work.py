"""The counting and merging tasks of the vocab and train jobs. Every runner calls these.

The driver only describes the tasks, so what loads Numba is imported when one runs.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from tokenmill.arrays.batch import Texts
from tokenmill.counting.count_file import read_counts
from tokenmill.counting.counters import Counter, count_column
from tokenmill.counting.counts import Counts
from tokenmill.counting.workspace import PARTITIONS, Spill, Workspace
from tokenmill.formats.reading.chunks import Chunk, ReadCounts, Reading
from tokenmill.formats.reading.read import read_chunk
from tokenmill.formats.writing.shards import ShardFile
from tokenmill.output.manifest import RecordCounts
from tokenmill.output.rejects import RejectsFile
from tokenmill.storage.files import StoredFile

Report = Callable[[int, int], None]


class Counted(NamedTuple):
    """The counts of one chunk."""

    spills: tuple[Spill, ...]
    tokens: int
    records: RecordCounts = RecordCounts()
    rejects: tuple[ShardFile, ...] = ()


@dataclass(frozen=True)
class CountChunk:
    reading: Reading
    counter: Counter

    def prepare(self, space: Workspace) -> None:
        """Build the engine and load its kernels, so that forked workers share them."""
        from tokenmill.counting.spills import partition
        from tokenmill.counting.tally import Tally

        texts, tally = Texts.from_strings(["a"]), Tally(space.by_document)
        self.counter.add(tally, texts, texts.bounds)
        partition(tally.counts())

    def __call__(self, chunk: Chunk, space: Workspace, report: Report) -> Counted:
        from tokenmill.counting.spills import SpillingTally

        sums, read, tokens, counted = SpillingTally(space), ReadCounts(), 0, 0
        with RejectsFile(space.storage, space.folder, chunk.number) as rejects:
            for records, unreadable, counts in read_chunk(chunk, self.reading):
                for reject in unreadable:
                    rejects.add(reject)
                rejected_before = rejects.count
                texts = records[self.reading.options.text_column]
                added = count_column(self.counter, sums.tally, texts, partial(rejects.refuse, self.reading, records))
                sums.make_room()
                read, tokens = read + counts, tokens + added
                counted += len(records) - (rejects.count - rejected_before)
                report(counts.bytes, added)
        sums.spill()
        balance = RecordCounts(read.records, counted, rejects.count, read.blank_lines, read.title_lines)
        return Counted(tuple(sums.spills), tokens, balance, rejects.describe())


@dataclass(frozen=True)
class LoadCounts:
    """Takes the place of counting when the input is the counts of earlier runs."""

    space: Workspace

    def __call__(self, file: StoredFile, report: Report) -> Counted:
        from tokenmill.counting.spills import SpillingTally

        sums, tokens = SpillingTally(self.space), 0
        for table in read_counts(self.space.storage, file, self.space.by_document):
            sums.add_counts(table)
            tokens += sum(table.counts.tolist())  # as Python integers, so that the job can see an overflow
        sums.spill()
        report(file.size, tokens)
        return Counted(tuple(sums.spills), tokens)


@dataclass(frozen=True)
class MergePartitions:
    """Adds up some partitions of every chunk's counts."""

    space: Workspace
    spills: list[Spill]

    def __call__(self, partitions: range, report: Report) -> Spill:
        return self.space.write(self.tables(partitions))

    def tables(self, partitions: range = range(PARTITIONS)) -> Iterator[Counts]:
        from tokenmill.counting.spills import add_up

        return add_up(self.space.read_partitions(self.spills, partitions), self.space, depth=1)


@dataclass(frozen=True)
class AllCounts:
    """A corpus's counts in spills: as the chunks left them, or `merged` so that each token is in one table."""

    space: Workspace
    spills: list[Spill]
    merged: bool
    tokens: int

    def ordered(self) -> Iterator[Counts]:
        from tokenmill.counting.spills import in_order

        if self.merged:
            tables = (table for spill in self.spills for table in self.space.read(spill))
            return in_order(tables, self.space)
        return in_order(MergePartitions(self.space, self.spills).tables(), self.space)
