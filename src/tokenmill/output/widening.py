"""One schema for rows whose columns and types come to be known only as they arrive."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from tokenmill.errors import ConfigError, OutputError
from tokenmill.formats.writing.options import WriteOptions
from tokenmill.rows.columns import TOKEN_KINDS

_TARGETS = ("labels", "input_ids", "start_positions", "completion_mask")


def widest(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """The schema that holds rows of them all: with every column, and a type for those that some have only as null."""
    if all(schema.equals(schemas[0]) for schema in schemas[1:]):
        return schemas[0]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise OutputError(f"shards need one schema: {error}") from None


def widened(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """The batches in `schema`, which is at least as wide as theirs."""
    for batch in batches:
        if batch.schema.equals(schema):
            yield batch
            continue
        try:
            rows = pa.concat_tables([schema.empty_table(), pa.table(batch)], promote_options="permissive")
        except pa.ArrowException as error:
            raise OutputError(f"shards need one schema: {error}") from None
        yield from rows.to_batches()


def storable(batch: pa.RecordBatch, options: WriteOptions) -> pa.RecordBatch:
    """The columns that the format stores. One that holds only ids may leave out anything but what a model trains on."""
    if options.ids_only and "input_ids" in batch.schema.names:
        if lost := [name for name in batch.schema.names if name != "input_ids" and name.endswith(_TARGETS)]:
            raise ConfigError(f"format {options.format} holds ids alone, so it would lose {lost[0]}; write Parquet")
        batch = batch.select(["input_ids"])
    return batch.select([name for name in batch.schema.names if name != TOKEN_KINDS]).replace_schema_metadata()
