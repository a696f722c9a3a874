"""The output of one window of a stream, which grows by a numbered addition at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from tokenmill.errors import OutputError
from tokenmill.formats.writing.options import WriteOptions
from tokenmill.formats.writing.shards import SHARD_NAME, ShardWriter, shard_stem
from tokenmill.output import metadata
from tokenmill.output.batch_notes import tokenizer_of
from tokenmill.output.manifest import MANIFEST, Manifest, ShardEntry
from tokenmill.output.output_folder import WORK, OutputFolder, some
from tokenmill.output.pending import rows_manifest
from tokenmill.output.widening import storable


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
        rows = _one_table([storable(b, self.options) for b in batches], earlier.schema if earlier and kept else None)
        tokenizer = tokenizer_of(batches[0])
        max_id = tokenizer.max_id if tokenizer else None
        writer = ShardWriter(self.options, rows.schema, max_id=max_id, storage=folder.storage)
        written = writer.write(folder.path(WORK), number, rows.to_batches())
        new = [ShardEntry(shard.files, shard.rows, shard.tokens) for shard in written]
        shards = (*kept, *new)
        manifest = rows_manifest(metadata.digest(shards), self.options, tokenizer, rows.schema, shards)
        folder.commit(manifest, {file.name: f"{WORK}/{file.name}" for shard in new for file in shard.files})
        return [f"{window}/{file.name}".lstrip("/") for shard in new for file in shard.files]


def _is_before(shard: ShardEntry, number: int) -> bool:
    return all(file.name < shard_stem(number, 0) for file in shard.files)


def _one_table(batches: Sequence[pa.RecordBatch], schema: pa.Schema | None) -> pa.Table:
    """A bundle of a stream can be one record, so a column that is absent or null there takes its type from the rest."""
    tables = [pa.table(batch.replace_schema_metadata()) for batch in batches]
    advice = "give WriteShards a schema"
    try:
        rows = pa.concat_tables([schema.empty_table(), *tables] if schema else tables, promote_options="default")
    except pa.ArrowException as error:
        raise OutputError(f"shards need one schema: {error}; {advice}") from None
    if schema and not rows.schema.equals(schema):
        changed = [field.name for field in rows.schema if field not in list(schema)]
        raise OutputError(f"shards need one schema, but {changed} is new or has a new type; {advice}")
    return rows
