"""Reads the output folder of a job back, whatever its format."""

import os
from collections.abc import Iterator, Sequence

import pyarrow as pa

from tokenmill.errors import ConfigError, OutputError
from tokenmill.formats.writing.shards import checksum, read_shard_files
from tokenmill.output.manifest import Manifest, ShardEntry, load_manifest
from tokenmill.storage.files import Storage, absolute, join
from tokenmill.storage.options import StorageOptions, redact


def read_output(
    folder: str | os.PathLike[str], columns: Sequence[str] | None = None, *, storage_option: Sequence[str] = ()
) -> pa.RecordBatchReader:
    """The rows of a finished job, in order and with the types they were written with, a batch at a time.

    Iterate over the result, or call its `read_all()` for a table. An unfinished job, or a shard that is missing or
    differs from the manifest, is an error.

    Args:
        folder: The job's output, as a path or a URL.
        columns: The columns to read. All of them by default.
        storage_option: `KEY=VALUE` settings for the filesystem of a URL.

    >>> import tempfile, tokenmill
    >>> out = tempfile.TemporaryDirectory()
    >>> job = tokenmill.TokenizeJob(inputs=["samples/corpus"], tokenizer="samples/tokenizer.json", output=out.name)
    >>> _ = tokenmill.run_tokenize(job)
    >>> tokenmill.read_output(out.name, columns=["input_ids"]).read_all().shape
    (30, 1)
    >>> out.cleanup()
    """
    url, storage = absolute(folder), Storage(StorageOptions(storage_option=tuple(storage_option)).storage_option)
    manifest = load_manifest(url, storage)
    schema = chosen_columns(manifest, columns)

    def batches() -> Iterator[pa.RecordBatch]:
        for shard in manifest.shards:
            _check(url, shard, storage)
            yield from read_shard(url, manifest, shard, storage, schema)

    return pa.RecordBatchReader.from_batches(schema, batches())


def chosen_columns(manifest: Manifest, columns: Sequence[str] | None) -> pa.Schema:
    schema = manifest.schema
    if columns is None:
        return schema
    if isinstance(columns, str) or not columns or not set(columns) <= set(schema.names):
        raise ConfigError(f"columns must be a list of some of {schema.names}, not {columns!r}")
    return pa.schema([schema.field(name) for name in columns])


def read_shard(
    folder: str, manifest: Manifest, shard: ShardEntry, storage: Storage, schema: pa.Schema | None = None
) -> Iterator[pa.RecordBatch]:
    """The rows of one shard, or just the columns in `schema`. Its checksum is not compared."""
    return read_shard_files(manifest.format, folder, shard, schema or manifest.schema, storage)


def _check(folder: str, shard: ShardEntry, storage: Storage) -> None:
    for expected in shard.files:
        with storage.open(url := join(folder, expected.name)) as file:
            if checksum(file) != expected.checksum:
                raise OutputError(f"{redact(url)} has changed since it was written: its checksum is not the manifest's")
