"""Shards whose numbers are not known until all are written: they wait under `__meta__`, then move into place."""

import queue
import threading
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa

import tokenmill
from tokenmill.errors import OutputError
from tokenmill.formats.writing.options import WriteOptions
from tokenmill.formats.writing.shards import Shard, ShardWriter, shard_stem
from tokenmill.output import metadata
from tokenmill.output.lock import locked
from tokenmill.output.manifest import MANIFEST, Manifest, ShardEntry, TokenizerEntry, encode_schema
from tokenmill.output.output_folder import PLAN, WORK, OutputFolder
from tokenmill.output.settings import recorded_options
from tokenmill.output.widening import widened, widest


class Written(NamedTuple):
    """The shards that one `Draft` left in `folder`, which is named from the output folder."""

    folder: str
    order: tuple[int, ...]
    tokenizer: TokenizerEntry | None
    schema: pa.Schema
    shards: list[Shard]


@dataclass(frozen=True)
class Destination:
    """`run` tells this pipeline's files from another's, and is the identity in its manifest."""

    folder: OutputFolder
    options: WriteOptions
    overwrite: bool
    run: str

    def check_free(self) -> None:
        """Refuse a folder that holds another's files, or shards that may not be replaced."""
        listing = self.folder.listing()
        self.folder.refuse_others_files(listing, self.overwrite)
        if not self.overwrite and listing.keys() & {MANIFEST, PLAN}:
            raise OutputError(f"{self.folder} already holds shards; choose another folder, or pass overwrite=True")

    def commit(self, written: Sequence[Written], empty_schema: pa.Schema) -> Manifest:
        """Number the shards in input order and write the manifest. It is safe to repeat after a crash."""
        once_each = {one.folder: one for one in written}.values()
        written = sorted(once_each, key=lambda one: (one.order, one.folder))
        schema = widest([one.schema for one in written] or [empty_schema])
        tokenizers = {one.tokenizer for one in written}
        tokenizer = tokenizers.pop() if len(tokenizers) == 1 else None
        with locked(self.folder.url, self.folder.storage):
            with suppress(metadata.DamagedMetadataError):
                done = metadata.load(self.folder.storage, self.folder.path(MANIFEST), Manifest)
                if done and done.identity == self.run:
                    return done
            self.check_free()
            writer = writer_for(self.folder, self.options, schema, tokenizer)
            written = [self._conformed(one, writer) for one in written if one.shards]
            if not written:
                folder = f"{WORK}/{self.run}"
                written = [Written(folder, (), None, schema, writer.write_empty(self.folder.path(folder)))]
            entries: list[ShardEntry] = []
            sources: dict[str, str] = {}
            for number, one in enumerate(written):
                for index, shard in enumerate(one.shards):
                    names = {f"{shard_stem(number, index)}.{file.name.partition('.')[2]}": file for file in shard.files}
                    sources |= {name: f"{one.folder}/{file.name}" for name, file in names.items()}
                    files = tuple(replace(file, name=name) for name, file in names.items())
                    entries.append(ShardEntry(files, shard.rows, shard.tokens))
            manifest = rows_manifest(self.run, writer, tokenizer, entries)
            self.folder.commit(manifest, sources)
        return manifest

    def _conformed(self, written: Written, writer: ShardWriter) -> Written:
        """Write again the shards that were finished before a column, or its type, was known."""
        if is_alike(old := writer_for(self.folder, self.options, written.schema, written.tokenizer), writer):
            return written
        folder = f"{written.folder}-wider"
        rows = (batch for shard in written.shards for batch in old.read(self.folder.path(written.folder), shard))
        shards = writer.write(self.folder.path(folder), 0, widened(rows, writer.format.schema))
        return written._replace(folder=folder, shards=shards)


def writer_for(
    folder: OutputFolder, options: WriteOptions, schema: pa.Schema, tokenizer: TokenizerEntry | None
) -> ShardWriter:
    max_id, name = (tokenizer.max_id, tokenizer.name) if tokenizer else (None, "")
    return ShardWriter(options, schema, max_id=max_id, storage=folder.storage, tokenizer_name=name)


def is_alike(one: ShardWriter, other: ShardWriter) -> bool:
    """Whether their shards can stand in one output."""
    return bool(one.format.schema.equals(other.format.schema)) and one.format.id_type == other.format.id_type


def rows_manifest(
    identity: str, writer: ShardWriter, tokenizer: TokenizerEntry | None, shards: Sequence[ShardEntry]
) -> Manifest:
    """The manifest of rows whose inputs are not known."""
    options, schema = writer.format.options, writer.format.schema
    return Manifest(
        format_version=metadata.FORMAT_VERSION,
        tokenmill_version=tokenmill.__version__,
        identity=identity,
        format=options.format,
        tokenizer=tokenizer,
        options=recorded_options(options),
        totals=None,
        arrow_schema=encode_schema(schema),
        inputs=(),
        shards=tuple(shards),
        rejects=(),
        id_type=writer.format.id_type,
        packed=bool({"document_lengths", "seq_lengths"} & set(schema.names)),
    )


class Draft:
    """Shards being written a batch at a time. The writer pulls its batches, so it runs in a thread."""

    def __init__(
        self, destination: Destination, order: tuple[int, ...], schema: pa.Schema, tokenizer: TokenizerEntry | None
    ) -> None:
        self.schema, self._order, self._tokenizer = schema, order, tokenizer
        self._folder = f"{WORK}/{uuid.uuid4().hex}"
        self._batches: queue.Queue[pa.RecordBatch | bool] = queue.Queue(maxsize=2)
        self._shards: Future[list[Shard]] = Future()
        writer = writer_for(destination.folder, destination.options, schema, tokenizer)
        threading.Thread(target=self._write, args=(writer, destination.folder.path(self._folder)), daemon=True).start()

    def add(self, batch: pa.RecordBatch) -> None:
        self._put(batch)

    def close(self) -> None:
        """There are no more batches. The writer goes on with those that it has."""
        self._put(True)

    def written(self) -> Written:
        return Written(self._folder, self._order, self._tokenizer, self.schema, self._shards.result())

    def abandon(self) -> None:
        with suppress(Exception):
            self._put(False)
            self._shards.result()

    def _put(self, item: pa.RecordBatch | bool) -> None:
        while not self._shards.done():
            with suppress(queue.Full):
                return self._batches.put(item, timeout=0.1)
        self._shards.result()

    def _taken(self) -> Iterator[pa.RecordBatch]:
        while not isinstance(item := self._batches.get(), bool):
            yield item
        if not item:
            raise OutputError("the bundle failed")

    def _write(self, writer: ShardWriter, folder: str) -> None:
        try:
            self._shards.set_result(writer.write(folder, 0, widened(self._taken(), self.schema)))
        except BaseException as error:
            self._shards.set_exception(error)
