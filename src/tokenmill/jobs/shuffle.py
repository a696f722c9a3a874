"""A repeatable shuffle of any number of rows, in bounded memory.

Each row gets a random 64-bit key from the seed, its chunk and its place in that chunk, and the output is the rows in
key order. First, every chunk's rows are *spilled*: written to Arrow files of 256 cells, one for each value of the
keys' first byte. Then a *bucket*, a range of cells, is read from all the spills and sorted in memory. Where a cell is
too large for that, each cell is first spilled again by the keys' next byte.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.arrays.batch import Texts
from tokenmill.arrays.lists import is_list, list_items, numbers, one_array, to_arrow, to_lists
from tokenmill.errors import OutputError
from tokenmill.formats.writing.row_groups import RowQueue
from tokenmill.formats.writing.shards import HashingSink, ShardFile, ShardWriter
from tokenmill.jobs.stage import Planned, Stage, Stages, Workspace
from tokenmill.output import metadata
from tokenmill.output.output_folder import OutputFolder
from tokenmill.output.receipts import Receipt
from tokenmill.runners.progress import Report
from tokenmill.storage.options import redact

_CELLS = 256
_BUCKETS_IN_A_RANGE = 32
_WRITE_BYTES = 1 << 18
_NO_THREADS = pa.ipc.IpcReadOptions(use_threads=False)


class KeyRange(NamedTuple):
    """Spills whose keys all share their first `depth` bytes."""

    spills: tuple[ShardFile, ...]
    depth: int = 0

    @property
    def size(self) -> int:
        return sum(spill.size for spill in self.spills)


class Bucket(NamedTuple):
    """Some cells of some spills. `size` is about their bytes."""

    number: int
    source: KeyRange
    cells: range

    @property
    def size(self) -> int:
        return self.source.size * len(self.cells) // _CELLS


@dataclass(frozen=True)
class Shuffle:
    """Shuffles rows of `schema` in the output `folder`. The order does not depend on the two limits."""

    folder: OutputFolder
    seed: int
    schema: pa.Schema
    spill_bytes: int = 64 << 20
    range_bytes: int = _CELLS * (64 << 20)
    """The most that a key range holds once it is ready to be read, so that a cell is no larger than a spill."""

    def run(self, stages: Stages, receipts: Sequence[Receipt], writer: ShardWriter, identity: str) -> list[Receipt]:
        """The stages from the spills in `receipts` to shards. Only a very large job has more than one."""
        ranges = [KeyRange(tuple(spill for receipt in receipts for spill in receipt.spills))]
        identity = metadata.digest(identity, [spill.checksum for spill in ranges[0].spills])
        while narrower := self.respills(ranges):
            spread = stages.run(_Spread(self, identity), [bucket for group in narrower for bucket in group])
            made = (receipt.spills[0] for receipt in spread)
            ranges = [KeyRange(tuple(islice(made, len(group))), group[0].source.depth + 1) for group in narrower]
        return stages.run(_Sort(self, identity, writer), self.buckets(ranges))

    def spill(self, target: OutputFolder, chunk: int, batches: Iterable[pa.RecordBatch]) -> tuple[ShardFile, ...]:
        """Spill one chunk's rows to files in `target`."""
        random = np.random.PCG64([chunk, self.seed])  # NumPy promises that a bit generator's stream never changes
        queue = RowQueue(batches)
        spills: list[ShardFile] = []
        while queue.next_weight():
            rows = queue.take(self.spill_bytes)[0]
            columns = [to_arrow(random.random_raw(rows.num_rows)), *map(one_array, rows.columns)]
            del rows
            spills.append(_write(target, f"{chunk:05d}-{len(spills):03d}.arrow", columns, depth=0))
            del columns
        return tuple(spills)

    def respills(self, ranges: Sequence[KeyRange]) -> list[list[Bucket]]:
        """For each narrower key range, in order, the buckets that `respill` turns into its spills.

        There are none once every range is ready for `buckets`.
        """
        if all(source.size <= self.range_bytes for source in ranges):
            return []
        narrower: list[list[Bucket]] = []
        number = 0
        for source in ranges:
            spans = _divide(range(len(source.spills)), -(-source.size // self.range_bytes))
            parts = [source._replace(spills=source.spills[span.start : span.stop]) for span in spans]
            for cell in range(_CELLS):
                narrower.append([Bucket(number + i, part, range(cell, cell + 1)) for i, part in enumerate(parts)])
                number += len(parts)
        return narrower

    def respill(self, target: OutputFolder, bucket: Bucket) -> ShardFile:
        """Spill a bucket by its keys' next byte."""
        return _write(target, "spread.arrow", self._gather(bucket.source, bucket.cells), bucket.source.depth + 1)

    def buckets(self, ranges: Sequence[KeyRange]) -> list[Bucket]:
        """The pieces of the output, numbered in order."""
        pieces = []
        for source in ranges:
            count = -(-source.size * 4 // self.spill_bytes)
            pieces += [(source, cells) for cells in _divide(range(_CELLS), min(count, _BUCKETS_IN_A_RANGE))]
        return [Bucket(number, *piece) for number, piece in enumerate(pieces)]

    def read(self, bucket: Bucket) -> Iterator[pa.RecordBatch]:
        """A bucket's rows in their shuffled order."""
        for cells in _divide(bucket.cells, -(-bucket.size // self.spill_bytes)):
            keys, *columns = self._gather(bucket.source, cells)
            _sort(columns, numbers(keys))
            yield pa.record_batch(columns, schema=self.schema)
            del columns

    def _gather(self, source: KeyRange, cells: range) -> list[pa.Array]:
        batches = []
        for spill in source.spills:
            url = self.folder.path(spill.name)
            with self.folder.storage.open(url, spill.size) as file:
                try:
                    reader = pa.ipc.open_file(file, options=_NO_THREADS)
                    batches += [reader.get_batch(cell) for cell in cells]
                except (pa.ArrowException, OSError) as error:
                    raise OutputError(f"cannot read {redact(url)}: {error}; delete it and run again") from None
        return [one_array(column) for column in pa.Table.from_batches(batches).columns]


@dataclass(frozen=True)
class _Spread(Stage[Sequence[Bucket], Bucket]):
    label = "Spreading"

    shuffle: Shuffle
    identity: str

    def plan(self, inputs: Sequence[Bucket]) -> list[Planned[Bucket]]:
        prefix = f"{self.label.lower()}-{self.identity}"
        return [
            Planned(f"{prefix}-{one.source.depth}-{one.number:05d}", one.size, one, one.source.spills) for one in inputs
        ]

    def run(self, item: Bucket, workspace: Workspace, report: Report) -> Receipt:
        spill = self.shuffle.respill(OutputFolder(workspace.folder.url, workspace.scratch), item)
        report(item.size, 0)
        return Receipt(spills=(spill,))


@dataclass(frozen=True)
class _Sort(_Spread):
    label = "Shuffling"

    writer: ShardWriter

    def run(self, item: Bucket, workspace: Workspace, report: Report) -> Receipt:
        shards = self.writer.write(workspace.folder.url, item.number, self.shuffle.read(item))
        report(item.size, sum(shard.tokens for shard in shards))
        return Receipt(shards=tuple(shards))


def _write(target: OutputFolder, name: str, columns: list[pa.Array], depth: int) -> ShardFile:
    """The first column holds the keys."""
    cells = (numbers(columns[0]) >> (56 - 8 * depth)).astype(np.uint8)
    _sort(columns, cells)
    rows = pa.record_batch(columns, [str(index) for index in range(len(columns))])
    with target.storage.create(target.path(name)) as file:
        # Arrow makes many small writes for each cell, which it gathers here before it calls Python.
        stream = pa.BufferedOutputStream(pa.PythonFile(sink := HashingSink(name, file), "w"), _WRITE_BYTES)
        with pa.ipc.new_file(stream, rows.schema) as writer:
            for start, stop in pairwise([0, *np.bincount(cells, minlength=_CELLS).cumsum()]):
                writer.write_batch(rows[start:stop])
        stream.detach()
        return sink.describe()


def _divide(whole: range, count: int) -> list[range]:
    """Up to `count` even parts, none empty."""
    count = min(count, len(whole))
    return [whole[len(whole) * part // count : len(whole) * (part + 1) // count] for part in range(count)]


def _sort(columns: list[pa.Array], keys: NDArray[np.unsignedinteger]) -> None:
    """Each column is replaced in turn, so that only one is ever held twice."""
    order = to_arrow(np.argsort(keys, kind="stable"))
    for index in range(len(columns)):
        columns[index] = _take(columns[index], order)


def _take(array: pa.Array, rows: pa.Array) -> pa.Array:
    """Arrow takes a list item by item, but a binary value in one copy, so lists of integers are taken as binary."""
    if not (is_list(array.type) and pa.types.is_integer(array.type.value_type)) or array.null_count:
        return array.take(rows)
    bounds, items = list_items(array)
    if items.null_count:
        return array.take(rows)
    values = numbers(items)
    taken = Texts(values.view(np.uint8), bounds * values.itemsize).to_arrow().view(pa.large_binary()).take(rows)
    data, bounds = Texts.from_arrow(taken)
    return to_lists(bounds // values.itemsize, to_arrow(data[: bounds[-1]].view(values.dtype))).cast(array.type)
