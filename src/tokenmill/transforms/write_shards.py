"""Write a collection as shards with a manifest."""

import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsList, PCollection
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue

from tokenmill.errors import ConfigError
from tokenmill.formats.writing.options import WriteOptions
from tokenmill.output.batch_notes import BatchNotes
from tokenmill.output.output_folder import OutputFolder
from tokenmill.output.pending import Destination, Draft, Written
from tokenmill.output.window_folder import WindowFolders
from tokenmill.runners.dask_runner import adapt_to_dask
from tokenmill.storage.files import Storage, absolute
from tokenmill.storage.options import StorageOptions
from tokenmill.transforms.row_batches import RowBatches
from tokenmill.transforms.write_windows import WriteWindows

_NO_ROWS = pa.schema({"input_ids": pa.list_(pa.int32())})


class WriteShards(beam.PTransform[PCollection[Any], PCollection[str]]):
    """Write Arrow batches, dictionaries or Beam rows to a folder, and give the name of each file written.

    The options are those of `tokenmill tokenize` that concern output. Shards appear only when all are written, and
    rows from `ReadCorpus` keep their order unless a step between shuffles them. `schema` gives the types of
    dictionaries and rows, which are otherwise inferred a batch at a time.

    An unbounded collection gives a folder for each window, late rows included. Rows are written when they fill a
    shard, when their window closes, or after `flush_seconds`.
    """

    def __init__(
        self,
        output: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        schema: pa.Schema | None = None,
        flush_seconds: float = 60,
        storage_option: Sequence[str] | Mapping[str, Any] = (),
        **options: Any,
    ) -> None:
        super().__init__()
        storage = Storage(StorageOptions.from_mapping({"storage_option": storage_option}).storage_option)
        self._folder, self._options = OutputFolder(absolute(output), storage), WriteOptions.from_mapping(options)
        self._overwrite, self._schema, self._flush_seconds = overwrite, schema, flush_seconds
        if not flush_seconds > 0:
            raise ConfigError(f"flush_seconds must be above zero, not {flush_seconds}")
        if self._options.shuffle is not None:
            raise ConfigError("WriteShards does not shuffle; run a tokenize job with --shuffle")

    def expand(self, rows: PCollection[Any]) -> PCollection[str]:
        adapt_to_dask(rows.pipeline)
        if not rows.is_bounded:
            folders = WindowFolders(self._folder, self._options)
            return WriteWindows(folders, self._schema, self._overwrite, self._flush_seconds).expand(rows)
        destination = Destination(self._folder, self._options, self._overwrite, uuid.uuid4().hex)
        destination.check_free()
        if not rows.windowing.is_default():
            rows = rows | "OneWindow" >> beam.WindowInto(GlobalWindows())
        written = rows | "Write" >> beam.ParDo(WriteShardsFn(destination, self._schema))
        once = rows.pipeline | "Once" >> beam.Create([None])
        commit = beam.FlatMap(_commit, AsList(written), destination, self._schema or _NO_ROWS)
        names: PCollection[str] = once | "Commit" >> commit
        return names


class WriteShardsFn(beam.DoFn):
    """Each bundle writes to a folder of its own, so one that fails or is repeated changes nothing."""

    def __init__(self, destination: Destination, schema: pa.Schema | None) -> None:
        self._destination, self._schema = destination, schema
        self._drafts: list[Draft] = []  # the last takes batches, and the one before it may still be writing
        self._batches = RowBatches(schema)
        self._written: list[Written] = []

    def start_bundle(self) -> None:
        self.teardown()
        self._batches, self._written = RowBatches(self._schema), []

    def process(self, element: Any) -> None:
        for batch in self._batches.add(element):
            self._add(batch)

    def finish_bundle(self) -> Iterator[WindowedValue]:
        for batch in self._batches.flush():
            self._add(batch)
        self._close_draft(leave=0)
        return map(GlobalWindows.windowed_value, self._written)

    def teardown(self) -> None:
        while self._drafts:
            self._drafts.pop().abandon()

    def infer_output_type(self, input_type: Any) -> Any:
        return Any

    def _add(self, batch: pa.RecordBatch) -> None:
        notes = BatchNotes.of(batch)
        if not self._drafts or self._drafts[-1].notes.chunk != notes.chunk:
            self._close_draft(leave=1)
            self._drafts.append(Draft(self._destination, notes, batch.schema.remove_metadata()))
        self._drafts[-1].add(batch)

    def _close_draft(self, leave: int) -> None:
        if self._drafts:
            self._drafts[-1].close()
        while len(self._drafts) > leave:
            self._written.append(self._drafts.pop(0).written())


def _commit(_: None, written: list[Written], destination: Destination, empty_schema: pa.Schema) -> list[str]:
    return [file.name for file in destination.commit(written, empty_schema).files]
