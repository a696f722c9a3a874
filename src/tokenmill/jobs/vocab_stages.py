"""The stages of the vocab and train jobs. What loads Numba is imported when a chunk runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from tokenmill.arrays.batch import Texts
from tokenmill.counting.all_counts import AllCounts, SourceCounts, merge_partitions
from tokenmill.counting.count_file import read_counts
from tokenmill.counting.counters import Counter, count_column, text_bytes
from tokenmill.counting.counts import Counts
from tokenmill.counting.results import ModelWriter, VocabWriter
from tokenmill.counting.spill_folder import Spill, SpillFolder
from tokenmill.formats.reading.chunks import Chunk
from tokenmill.formats.writing.shards import ShardFile
from tokenmill.jobs.records import RecordReader, RecordStream
from tokenmill.jobs.stage import Planned, Stage, Workspace
from tokenmill.output import metadata
from tokenmill.output.manifest import Totals
from tokenmill.output.output_folder import OutputFolder
from tokenmill.output.plan import input_file
from tokenmill.output.receipts import Receipt
from tokenmill.output.rejects import RejectsFile
from tokenmill.runners.progress import Report
from tokenmill.storage.files import Storage, StoredFile


class Part(NamedTuple):
    """A chunk of text or a file of earlier counts, and the number of its source."""

    source: int
    content: Any

    @property
    def size(self) -> int:
        return int(self.content.size)


class TextSource(NamedTuple):
    """`identity` is a digest of all that decides its counts. `key` is set if it is counted under its own name."""

    reader: RecordReader
    identity: str
    key: str | None = None


@dataclass(frozen=True)
class CountText(Stage[Sequence[Part], Part]):
    """Counts each chunk into spills that are partitioned by hash. With `by`, it counts for each value of a column."""

    label, reads_input = "Counting", True

    sources: Sequence[TextSource]
    counter: Counter
    by: str | None
    space: SpillFolder
    limits: str

    def plan(self, inputs: Sequence[Part]) -> list[Planned[Part]]:
        keys = (metadata.digest(self.sources[source].identity, one.number, one.identity) for source, one in inputs)
        return [Planned(f"count-{key}", part.size, part) for key, part in zip(keys, inputs, strict=True)]

    def prepare(self) -> None:
        from tokenmill.counting.spills import partition
        from tokenmill.counting.tally import Tally

        texts, tally = Texts.from_strings(["a"]), Tally(self.space.by_document)
        self.counter.add(tally, texts, texts.bounds)
        partition(tally.counts())

    def run(self, item: Part, workspace: Workspace, report: Report) -> Receipt:
        from tokenmill.counting.spills import SpillingTally

        chunk: Chunk = item.content
        source, space = self.sources[item.source], replace(self.space, folder=workspace.folder.url)
        sums, stream = SpillingTally(space), RecordStream(source.reader)
        tokens = counted = size = 0
        with RejectsFile(space.storage, space.folder, chunk.number) as rejects:
            for records in stream.batches(chunk, rejects.add, report):
                texts, rejected_before = records[source.reader.text_column], rejects.count
                refuse = partial(rejects.refuse, source.reader.reading, records)
                if self.by is None:
                    added = count_column(self.counter, sums.tally, texts, refuse)
                else:
                    from tokenmill.counting.keys import count_by_key

                    keys = records[self.by] if source.key is None else pa.repeat(source.key, len(records))
                    added = count_by_key(self.counter, sums.tally, texts, keys, refuse)
                sums.make_room()
                tokens, size = tokens + added, size + text_bytes(texts)
                counted += len(records) - (rejects.count - rejected_before)
                report(0, added)
        sums.spill()
        receipt, totals = (
            _receipt(workspace, sums.spills, tokens, size),
            Totals(0, stream.counts(counted, rejects.count)),
        )
        return msgspec.structs.replace(receipt, limits=self.limits, totals=totals, rejects=rejects.describe())


@dataclass(frozen=True)
class LoadCounts(Stage[Sequence[Part], Part]):
    """Takes the place of counting when the input is the counts of earlier runs. Each source has its own storage."""

    label, reads_input = "Counting", True

    storages: Sequence[Storage]
    space: SpillFolder

    def plan(self, inputs: Sequence[Part]) -> list[Planned[Part]]:
        keys = (metadata.digest(self.space.by_document, source, input_file(file)) for source, file in inputs)
        return [Planned(f"load-{key}", part.size, part) for key, part in zip(keys, inputs, strict=True)]

    def run(self, item: Part, workspace: Workspace, report: Report) -> Receipt:
        from tokenmill.counting.spills import SpillingTally

        file: StoredFile = item.content
        sums, tokens = SpillingTally(replace(self.space, folder=workspace.folder.url)), 0
        for table in read_counts(self.storages[item.source], file, self.space.by_document):
            sums.add_counts(table)
            tokens += sum(table.counts.tolist())  # as Python integers, so that the job can see an overflow
        sums.spill()
        report(file.size, tokens)
        return _receipt(workspace, sums.spills, tokens, tokens)


@dataclass(frozen=True)
class MergeCounts(Stage[tuple[Sequence[range], Sequence[Receipt]], range]):
    """Adds up some partitions of every chunk's counts, and applies the weights."""

    label = "Merging"

    space: SpillFolder
    sources: Sequence[SourceCounts]
    identity: str

    def plan(self, inputs: tuple[Sequence[range], Sequence[Receipt]]) -> list[Planned[range]]:
        needs = _needs(inputs[1])
        return [Planned(f"merge-{self.identity}-{part.start}-{part.stop}", 0, part, needs) for part in inputs[0]]

    def run(self, item: range, workspace: Workspace, report: Report) -> Receipt:
        space, totals = replace(self.space, folder=workspace.folder.url), []

        def noted(table: Counts) -> Counts:
            totals.append(int(table.counts.sum()))
            return table

        spill = space.write(map(noted, merge_partitions(space, self.sources, item)))
        return _receipt(workspace, [spill], sum(totals))


@dataclass(frozen=True)
class WriteResult(Stage[Sequence[Receipt], None]):
    """One chunk, which puts all the counts in order and makes the user's files from them."""

    label = "Writing"

    writer: ModelWriter | VocabWriter
    counts: AllCounts
    identity: str

    def plan(self, inputs: Sequence[Receipt]) -> list[Planned[None]]:
        return [Planned(f"write-{self.identity}", 0, None, _needs(inputs))]

    def run(self, item: None, workspace: Workspace, report: Report) -> Receipt:
        counts = replace(self.counts, space=replace(self.counts.space, folder=workspace.folder.url))
        names, figures = self.writer(counts, workspace.folder)
        return Receipt(others=tuple(map(workspace.folder.describe, names)), result=figures)


class Train(WriteResult):
    label = "Training"


def _receipt(workspace: Workspace, spills: Sequence[Spill], tokens: int, size: int = 0) -> Receipt:
    """`size` is what a source's weight is measured against. Totals are strings, as they may pass 64 bits."""
    sizes = workspace.folder.listing()
    files = [ShardFile(name := spill.url.rpartition("/")[2], sizes[name], "") for spill in spills]
    result = {"footprints": [spill.footprint for spill in spills], "tokens": str(tokens), "size": str(size)}
    return Receipt(others=tuple(files), result=result)


def total_of(name: str, receipts: Sequence[Receipt]) -> int:
    """The sum of their `tokens` or `size`."""
    return sum(int(receipt.result[name]) for receipt in receipts)


def spills_of(folder: OutputFolder, receipts: Sequence[Receipt]) -> list[Spill]:
    pairs = (pair for receipt in receipts for pair in zip(receipt.others, receipt.result["footprints"], strict=True))
    return [Spill(folder.path(file.name), footprint) for file, footprint in pairs]


def _needs(receipts: Sequence[Receipt]) -> list[ShardFile]:
    return [file for receipt in receipts for file in receipt.others]
