"""Adding up and sorting more counts than fit in memory, through temporary files."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from tokenmill.arrays.lists import splits_of
from tokenmill.counting.counts import Counts
from tokenmill.counting.order import vocab_order
from tokenmill.counting.spill_folder import PARTITION_BITS, PARTITIONS, Spill, SpillFolder, partition_groups
from tokenmill.counting.tally import Tally
from tokenmill.vocab.hashing import fnv1a

# A partition that is still too large after this many splits is a few huge tokens, which no split would help.
_DEEPEST = 5
_SPREAD = np.uint64(0x9E3779B97F4A7C15)
_BLOCK_ROWS = 1 << 14


def partition(table: Counts, depth: int = 0) -> list[Counts]:
    """Deal the rows into `PARTITIONS` tables by hash. Each depth uses other bits, and so splits a partition again."""
    hashes = fnv1a(table.tokens.data, table.tokens.bounds[:-1], table.tokens.bounds[1:]) * _SPREAD
    numbers = (hashes >> np.uint64(64 - PARTITION_BITS * (depth + 1))).astype(np.uint8) % PARTITIONS
    grouped = table.take(np.argsort(numbers, kind="stable"))
    return [grouped.slice(*ends) for ends in pairwise(splits_of(np.bincount(numbers, minlength=PARTITIONS)))]


class SpillingTally:
    """A tally that moves to a partitioned file whenever it is full."""

    def __init__(self, space: SpillFolder, depth: int = 0) -> None:
        self.tally = Tally(space.by_document)
        self.spills: list[Spill] = []
        self._space, self._depth = space, depth

    def add_counts(self, table: Counts) -> None:
        for block in table.blocks(_BLOCK_ROWS):
            self.tally.add_counts(block)
            self.make_room()

    def make_room(self) -> None:
        if self.tally.footprint > self._space.memory and len(self.tally) > 1 and self._depth < _DEEPEST:
            self.spill()

    def spill(self) -> None:
        table, self.tally = self.tally.counts(), Tally(self._space.by_document)
        if table.rows:
            self.spills.append(self._space.write(partition(table, self._depth)))


def add_up(tables: Iterable[Counts], space: SpillFolder, depth: int) -> Iterator[Counts]:
    """Tables that hold each token once between them. `depth` is how often `tables` have been partitioned."""
    sums = SpillingTally(space, depth)
    for table in tables:
        sums.add_counts(table)
    if not sums.spills:
        table = sums.tally.counts()
        del sums
        yield table
        return
    sums.spill()
    for group in partition_groups(sums.spills, space.memory):
        yield from add_up(space.read_partitions(sums.spills, group), space, depth + 1)
    space.remove(sums.spills)


def in_order(tables: Iterable[Counts], space: SpillFolder) -> Iterator[Counts]:
    """The rows of tables that share no token, in `Vocab`'s order."""
    runs: list[Spill] = []
    held: list[Counts] = []
    size = 0
    for table in tables:
        if held and size + table.footprint > 2 * space.memory:  # sorting needs half of what counting does
            runs.append(space.write(_sorted(held).blocks(_BLOCK_ROWS)))
            size = 0
        held.append(table)
        size += table.footprint
    if not runs:
        yield _sorted(held)
        return
    runs.append(space.write(_sorted(held).blocks(_BLOCK_ROWS)))
    # Merging holds a block of each run, and a file open for it.
    while len(runs) > PARTITIONS:
        runs = [*runs[PARTITIONS:], space.write(_merged(runs[:PARTITIONS], space))]
    yield from _merged(runs, space)


def _sorted(tables: list[Counts]) -> Counts:
    """Empties the list, to free its memory early."""
    table = Counts.concat(tables)
    tables.clear()
    return table.take(vocab_order(table))


def _merged(runs: Sequence[Spill], space: SpillFolder) -> Iterator[Counts]:
    """Sort a block of each run together, and let out the rows that no unread row can precede."""
    unread = {number: space.read(run) for number, run in enumerate(runs)}
    held, origins = Counts.concat([]), np.zeros(0, np.int64)
    while unread:
        tables, sources = [held] if held.rows else [], [origins]
        waiting = np.bincount(origins, minlength=len(runs))
        for number in [number for number in unread if waiting[number] < _BLOCK_ROWS // 2]:
            if (block := next((table for table in unread[number] if table.rows), None)) is None:
                del unread[number]
            else:
                tables.append(block)
                sources.append(np.full(block.rows, number))
        held = Counts.concat(tables)
        order = vocab_order(held)
        held, origins = held.take(order), np.concatenate(sources)[order]
        ends = np.zeros(len(runs), np.int64)
        np.maximum.at(ends, origins, np.arange(1, held.rows + 1))
        safe = int(ends[list(unread)].min(initial=held.rows))
        yield from held.slice(0, safe).blocks(_BLOCK_ROWS)
        held, origins = held.slice(safe, held.rows), origins[safe:]
    space.remove(runs)
