"""The work on one chunk: read, tokenize, write, and last of all leave a receipt. Every runner calls these."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tokenmill.arrays.batch import Texts, Wanted
from tokenmill.arrays.threads import in_background
from tokenmill.formats.reading.chunks import Chunk, ReadCounts, Reading
from tokenmill.formats.reading.read import read_chunk
from tokenmill.formats.writing.shards import Shard, ShardFile, ShardWriter
from tokenmill.jobs.shuffle import Shuffle
from tokenmill.output import metadata
from tokenmill.output.manifest import RecordCounts, Source, Totals
from tokenmill.output.output_folder import OutputFolder
from tokenmill.output.receipts import Receipt
from tokenmill.output.rejects import RejectsFile
from tokenmill.rows.builder import ExampleBuilder

_BYTES_WORTH_THREADS = 8 << 20


@dataclass(frozen=True)
class TokenizeChunk:
    """`identity` stands for the tokenizer, the options and the schema. With a `shuffle`, rows go to its spills."""

    reading: Reading
    builder: ExampleBuilder
    writer: ShardWriter
    shuffle: Shuffle | None
    folder: OutputFolder
    identity: str
    limits: str

    def key(self, chunk: Chunk) -> str:
        return f"{chunk.number:05d}-{metadata.digest(self.identity, chunk.identity)}"

    def prepare(self) -> None:
        """Build the engine and load its kernels, so that forked workers share them."""
        for recipe in self.builder.recipes.values():
            if recipe.tokenizer.takes == "text":
                recipe.tokenizer.encode_flat(Texts.from_strings(["a"]), Wanted())

    def __call__(self, chunk: Chunk, report: Callable[[int, int], None]) -> Receipt:
        shards: list[Shard] = []
        spills: tuple[ShardFile, ...] = ()
        with RejectsFile(self.folder.storage, self.folder.url, chunk.number) as rejects:
            rows = _Rows(self.reading, self.builder, rejects)
            if self.shuffle:
                spills = self.shuffle.spill(chunk.number, rows.make(chunk, report))
            else:
                shards = self.writer.write(self.folder.url, chunk.number, rows.make(chunk, report))
        receipt = Receipt(
            metadata.FORMAT_VERSION,
            self.key(chunk),
            self.limits,
            sources=tuple(Source(piece.file.name, piece.start, piece.end) for piece in chunk.pieces),
            totals=rows.totals(),
            path_used=self.builder.tokenizer.path_used,
            shards=tuple(shards),
            rejects=rejects.describe(),
            spills=spills,
        )
        receipt.save(self.folder.storage, self.folder.url)
        return receipt


class _Rows:
    """The rows of one chunk, and the counts of what became of its records."""

    def __init__(self, reading: Reading, builder: ExampleBuilder, rejects: RejectsFile) -> None:
        self._reading, self._rejects = reading, rejects
        self._prepare, self._run = builder.prepare, builder.start()
        self._read = ReadCounts()

    def make(self, chunk: Chunk, report: Callable[[int, int], None]) -> Iterator[pa.RecordBatch]:
        # One worker has all of a file that cannot be cut, so it reads, tokenizes and writes in a thread each.
        is_long = any(piece.end is None and piece.size >= _BYTES_WORTH_THREADS for piece in chunk.pieces)
        stage: Callable[..., Iterator[Any]] = in_background if is_long else iter
        batches = stage(read_chunk(chunk, self._reading))
        for (records, rejects, counts), prepared in stage((read, self._prepare(read.records)) for read in batches):
            self._read += counts
            for reject in rejects:
                self._rejects.add(reject)
            made_before = self._run.counts.made
            yield from self._run.finish(prepared, self._rejects.refuser(records, self._reading))
            report(counts.bytes, self._run.counts.made - made_before)
        yield from self._run.flush()

    def totals(self) -> Totals:
        read, tokens = self._read, self._run.counts
        records = RecordCounts(read.records, tokens.documents, self._rejects.count, read.blank_lines, read.title_lines)
        return Totals(read.bytes, records, tokens)
