"""The stages that make rows: one tokenizes each chunk of input, and one packs what those left over."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import msgspec
import pyarrow as pa

from tokenmill.formats.reading.chunks import Chunk
from tokenmill.formats.writing.shards import ShardFile, ShardWriter
from tokenmill.jobs.records import RecordStream, SourceReader, is_long, sizes_of
from tokenmill.jobs.selection import Quota
from tokenmill.jobs.shuffle import Shuffle
from tokenmill.jobs.stage import Planned, Stage, Workspace
from tokenmill.output import metadata
from tokenmill.output.manifest import InputRange, Totals
from tokenmill.output.output_folder import RECEIPTS, OutputFolder
from tokenmill.output.receipts import Receipt
from tokenmill.output.rejects import RejectsFile
from tokenmill.rows.builder import ExampleBuilder
from tokenmill.runners.progress import Report


@dataclass(frozen=True)
class RowSink:
    """Where a chunk's rows go: to shards, or to spills if the job shuffles."""

    writer: ShardWriter
    shuffle: Shuffle | None

    def write(self, number: int, rows: Iterable[pa.RecordBatch], workspace: Workspace) -> Receipt:
        if self.shuffle is None:
            return Receipt(shards=tuple(self.writer.write(workspace.folder.url, number, rows)))
        return Receipt(spills=self.shuffle.spill(replace(workspace.folder, storage=workspace.scratch), number, rows))


class InputChunk(NamedTuple):
    """A chunk of one source. `name` stands for its input, and `identity` for that, the options and the schema."""

    source: int
    chunk: Chunk
    name: str
    identity: str
    quota: Quota | None = None
    leaves_tail: bool = False
    """Whether the tokens that do not fill a last packed row are left for `JoinTails`."""

    @property
    def key(self) -> str:
        is_plain = self.quota is None and not self.leaves_tail  # these keep the keys that format 1 began with
        digest = self.identity if is_plain else metadata.digest(self.identity, self.quota, self.leaves_tail)
        return f"{self.chunk.number:05d}-{digest}"


@dataclass(frozen=True)
class Tokenize(Stage[Sequence[InputChunk], InputChunk]):
    label, reads_input = "Tokenizing", True

    sources: Sequence[SourceReader]
    sink: RowSink
    limits: str

    def plan(self, inputs: Sequence[InputChunk]) -> list[Planned[InputChunk]]:
        return [
            Planned(item.key, size, item)
            for item, size in zip(inputs, sizes_of(one.chunk for one in inputs), strict=True)
        ]

    def prepare(self) -> None:
        for source in self.sources:
            source.builder.warm_up()

    def run(self, item: InputChunk, workspace: Workspace, report: Report) -> Receipt:
        source, chunk, folder = self.sources[item.source], item.chunk, workspace.folder
        records, run = RecordStream(source, item.quota.chooser() if item.quota else None), source.builder.start()
        tails: list[ShardFile] = []

        def rows() -> Iterator[pa.RecordBatch]:
            reported, refuse = 0, partial(rejects.refuse, source.reading)
            for batch in run.build(records.batches(chunk, rejects.add, report), refuse, int(is_long(chunk)), False):
                yield batch
                report(0, run.counts.made - reported)
                reported = run.counts.made
            if item.leaves_tail and (tail := run.take_tail()) is not None:
                # It stays beside the receipt, to be packed again when the output gets more input.
                name = f"{RECEIPTS}{item.key}.tail"
                with folder.storage.create(folder.path(name)) as file, pa.ipc.new_stream(file, tail.schema) as stream:
                    stream.write(tail)
                tails.append(folder.describe(name))
            yield from run.flush()

        with RejectsFile(folder.storage, folder.url, chunk.number) as rejects:
            written = self.sink.write(chunk.number, rows(), workspace)
        return msgspec.structs.replace(
            written,
            limits=self.limits,
            sources=tuple(InputRange(file.name, one.start, one.end) for one in chunk.pieces for file in one.files),
            totals=Totals(records.read.bytes, records.counts(run.counts.documents, rejects.count), run.counts),
            path_used=source.builder.tokenizer.path_used,
            rejects=rejects.describe(),
            others=tuple(tails),
        )


class Tails(NamedTuple):
    number: int
    files: Sequence[ShardFile]


@dataclass(frozen=True)
class JoinTails(Stage[Sequence[Tails], Tails]):
    """Packs the ends of all chunks together, so that only the very last row can be short."""

    label = "Packing"

    builder: ExampleBuilder
    sink: RowSink
    folder: OutputFolder
    identity: str

    def plan(self, inputs: Sequence[Tails]) -> list[Planned[Tails]]:
        return [
            Planned(
                f"{tails.number:05d}-{metadata.digest(self.identity, [file.checksum for file in tails.files])}",
                sum(file.size for file in tails.files),
                tails,
                tails.files,
            )
            for tails in inputs
        ]

    def run(self, item: Tails, workspace: Workspace, report: Report) -> Receipt:
        run = self.builder.start()

        def rows() -> Iterator[pa.RecordBatch]:
            for file in item.files:
                content = self.folder.storage.read(self.folder.path(file.name))
                yield from run.add_tail(pa.ipc.open_stream(content).read_next_batch())
                report(file.size, 0)
            yield from run.flush()

        written = self.sink.write(item.number, rows(), workspace)
        return msgspec.structs.replace(written, totals=Totals(tokens=run.counts))
