"""The output of one window of a stream, which grows by a numbered addition at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import pyarrow as pa

from tokenmill.errors import OutputError
from tokenmill.formats.writing.options import WriteOptions
from tokenmill.formats.writing.shards import SHARD_NAME, Shard, shard_stem
from tokenmill.output import metadata
from tokenmill.output.batch_notes import tokenizer_of
from tokenmill.output.manifest import MANIFEST, Manifest, ShardEntry
from tokenmill.output.output_folder import WORK, OutputFolder, some
from tokenmill.output.pending import is_alike, rows_manifest, writer_for
from tokenmill.output.widening import storable, widened, widest


@dataclass(frozen=True)
class WindowFolders:
    root: OutputFolder
    options: WriteOptions

    def check_free(self, overwrite: bool, is_windowed: bool) -> None:
        listing = self.root.listing()
        shards = [name for name in listing if SHARD_NAME.fullmatch(name.rpartition("/")[2])]
        if shards and not overwrite:
            raise OutputError(f"{self.root} already holds shards; choose another folder, or pass overwrite=True")
        if others := [name for name in shards if ("/" in name) != is_windowed]:
            raise OutputError(f"{self.root} holds {some(others)}, which would mix with this stream; move it away")
        self.root.refuse_others_files(listing, overwrite)

    def add(self, window: str, number: int, batches: Sequence[pa.RecordBatch]) -> list[str]:
        """Write addition `number` and the window's manifest, and give the new files' names within the root.

        It replaces any addition from `number` on. A runner that goes back to a checkpoint gives out the same numbers
        again, perhaps with the rows divided in another way, and so no row is there twice.
        """
        folder = OutputFolder(self.root.path(window).rstrip("/"), self.root.storage)
        earlier = metadata.load(folder.storage, folder.path(MANIFEST), Manifest) if number else None
        kept = [shard for shard in (earlier.shards if earlier else ()) if _is_before(shard, number)]
        tokenizer, batches = tokenizer_of(batches[0]), [storable(batch, self.options) for batch in batches]
        schema = widest([*([earlier.schema] if earlier and kept else []), *(batch.schema for batch in batches)])
        writer = writer_for(folder, self.options, schema, tokenizer)
        old = writer_for(folder, self.options, earlier.schema, earlier.tokenizer) if earlier and kept else writer
        rewritten: list[Shard] = []
        if not is_alike(old, writer):
            # A column has appeared or got its type. Each addition keeps its number, for a return to a checkpoint.
            for addition, shards in groupby(kept, _addition):
                stored = (Shard(one.rows, one.tokens, one.files) for one in shards)
                rows = (batch for shard in stored for batch in old.read(folder.url, shard))
                rewritten += writer.write(folder.path(WORK), addition, widened(rows, schema))
            kept = []
        new = writer.write(folder.path(WORK), number, widened(batches, schema))
        entries = (*kept, *(ShardEntry(shard.files, shard.rows, shard.tokens) for shard in (*rewritten, *new)))
        sources = {file.name: f"{WORK}/{file.name}" for shard in (*rewritten, *new) for file in shard.files}
        folder.commit(rows_manifest(metadata.digest(entries), writer, tokenizer, entries), sources)
        return [f"{window}/{file.name}".lstrip("/") for shard in new for file in shard.files]


def _is_before(shard: ShardEntry, number: int) -> bool:
    return all(file.name < shard_stem(number, 0) for file in shard.files)


def _addition(shard: ShardEntry) -> str:
    return shard.files[0].name.split("-")[1] if shard.files else ""
