"""Temporary files of counts."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from tokenmill.counting.counts import Counts, count_schema
from tokenmill.storage.files import Storage, join

PARTITION_BITS = 6
PARTITIONS = 1 << PARTITION_BITS


class Spill(NamedTuple):
    """A file of tables."""

    url: str
    footprint: int


@dataclass(frozen=True)
class SpillFolder:
    """A folder for spills, and how much memory to fill before making one."""

    storage: Storage
    folder: str
    memory: int
    by_document: bool

    def write(self, tables: Iterable[Counts]) -> Spill:
        """Each file has a new name, so a repeated task never disturbs what an earlier try reported."""
        url, footprint = join(self.folder, f"{uuid.uuid4().hex}.arrow"), 0
        schema = count_schema(self.by_document)
        with self.storage.create(url) as file, pa.ipc.new_file(file, schema) as writer:
            for table in tables:
                writer.write_batch(table.to_arrow())
                footprint += table.footprint
        return Spill(url, footprint)

    def read(self, spill: Spill, wanted: Iterable[int] | None = None) -> Iterator[Counts]:
        """The file's tables, or those with the `wanted` numbers."""
        with self.storage.open(spill.url) as file:
            reader = pa.ipc.open_file(file)
            for number in range(reader.num_record_batches) if wanted is None else wanted:
                yield Counts.from_arrow(reader.get_batch(number))

    def read_partitions(self, spills: Iterable[Spill], partitions: range) -> Iterator[Counts]:
        for spill in spills:
            yield from self.read(spill, partitions)

    def remove(self, spills: Iterable[Spill]) -> None:
        for spill in spills:
            self.storage.remove(spill.url)


def partition_groups(spills: Sequence[Spill], memory: int) -> list[range]:
    """Runs of partitions, each likely to fit in `memory`."""
    total = sum(spill.footprint for spill in spills)
    size = max(1, int(0.9 * PARTITIONS * memory / max(total, 1)))
    return [range(first, min(first + size, PARTITIONS)) for first in range(0, PARTITIONS, size)]
