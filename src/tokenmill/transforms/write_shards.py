"""Write a collection as shards with a manifest."""

import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Unpack

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsList, PCollection
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue

from tokenmill.errors import ConfigError
from tokenmill.formats.writing.options import WriteOptions
from tokenmill.keywords import WriteKeywords
from tokenmill.output.batch_notes import tokenizer_of
from tokenmill.output.output_folder import OutputFolder
from tokenmill.output.pending import Destination, Draft, Written
from tokenmill.output.widening import storable, widest
from tokenmill.output.window_folder import WindowFolders
from tokenmill.runners.dask_runner import adapt_to_dask
from tokenmill.signatures import spelled_out
from tokenmill.storage.files import Storage, absolute
from tokenmill.storage.options import StorageOptions
from tokenmill.transforms.elements import ARROW, RowBatches
from tokenmill.transforms.places import NOWHERE, Place, place_at
from tokenmill.transforms.read_corpus import ReadChunkFn
from tokenmill.transforms.write_windows import WriteWindows

_NO_ROWS = pa.schema({"input_ids": pa.list_(pa.int32())})


class WriteShards(beam.PTransform[PCollection[Any], PCollection[str]]):
    """Writes Arrow batches, dictionaries, dataclasses or Beam rows to a folder, and gives the name of each file.

    Shards appear only when all are written. Rows from `ReadCorpus` keep their order. An unbounded collection gives a
    folder for each window, late rows included.

    Args:
        output: The folder, or its URL.
        overwrite: Replace the shards that the folder holds.
        schema: The Arrow types of single records. By default they are inferred from all the records.
        flush_seconds: For a stream, how long a row may wait for its shard to fill.
        storage_option: Settings for remote storage.
        **options: The options of `tokenmill tokenize` that concern output, such as `format` and `shard_size`.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder, beam.Pipeline("FnApiRunner") as p:
    ...     _ = p | beam.Create([{"input_ids": [5, 8]}]) | WriteShards(folder) | beam.Map(print)
    part-00000-000.parquet
    """

    @spelled_out(WriteOptions)
    def __init__(
        self,
        output: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        schema: pa.Schema | None = None,
        flush_seconds: float = 60,
        storage_option: Sequence[str] | Mapping[str, Any] = (),
        **options: Unpack[WriteKeywords],
    ) -> None:
        super().__init__()
        storage = Storage(StorageOptions.from_mapping({"storage_option": storage_option}).storage_option)
        self._folder, self._options = OutputFolder(absolute(output), storage), WriteOptions.from_mapping(options)
        self._overwrite, self._schema, self._flush_seconds = overwrite, schema, flush_seconds
        if not flush_seconds > 0:
            raise ConfigError(f"flush_seconds must be above zero, not {flush_seconds}")
        for name in ("shuffle", "shards"):
            if options.get(name) is not None:
                raise ConfigError(f"WriteShards sees one bundle at a time, so {name} needs a job: use TokenizeFiles")

    def expand(self, rows: PCollection[Any]) -> PCollection[str]:
        adapt_to_dask(rows.pipeline)
        if not rows.is_bounded:
            folders = WindowFolders(self._folder, self._options)
            return WriteWindows(folders, self._schema, self._overwrite, self._flush_seconds).expand(rows)
        destination = Destination(self._folder, self._options, self._overwrite, uuid.uuid4().hex)
        destination.check_free()
        write = WriteShardsFn(destination, self._schema, _comes_straight_from_reading(rows))
        if not rows.windowing.is_default():
            rows = rows | "OneWindow" >> beam.WindowInto(GlobalWindows())
        written = rows | "Write" >> beam.ParDo(write)
        once = rows.pipeline | "Once" >> beam.Create([None])
        commit = beam.FlatMap(_commit, AsList(written), destination, self._schema or _NO_ROWS)
        names: PCollection[str] = once | "Commit" >> commit
        return names


class WriteShardsFn(beam.DoFn):
    """Each bundle writes to folders of its own, so one that fails or is repeated changes nothing.

    It starts new shards wherever its input jumps to another place, and the commit sorts them. Single records count as
    having a place only if they are `in_order`, since after a shuffle each would get a shard to itself.
    """

    def __init__(self, destination: Destination, schema: pa.Schema | None, in_order: bool = False) -> None:
        self._destination, self._schema, self._in_order = destination, schema, in_order
        self._drafts: list[Draft] = []  # the last takes batches, and the one before it may still be writing

    def start_bundle(self) -> None:
        self.teardown()
        self._batches = RowBatches(self._schema)
        self._written: list[Written] = []
        self._micros: int | None = None
        self._place, self._has_jumped = NOWHERE, True

    def process(self, element: Any, windowed: Any = beam.DoFn.WindowedValueParam) -> None:
        if windowed.timestamp_micros != self._micros and (self._in_order or isinstance(element, ARROW)):
            self._micros = windowed.timestamp_micros
            self._go_to(place_at(windowed.timestamp_micros))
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

    def _go_to(self, place: Place) -> None:
        gap = place.batch - self._place.batch
        if place.chunk != self._place.chunk or gap < 0 or (gap > 1 and not self._in_order):
            for batch in self._batches.flush():
                self._add(batch)
            self._has_jumped = True
        self._place = place

    def _add(self, batch: pa.RecordBatch) -> None:
        tokenizer, batch = tokenizer_of(batch), storable(batch, self._destination.options)
        schema = widest([*(draft.schema for draft in self._drafts[-1:]), batch.schema])
        if self._has_jumped or not schema.equals(self._drafts[-1].schema):
            order = (*self._place, len(self._written) + len(self._drafts))
            self._close_draft(leave=1)
            self._drafts.append(Draft(self._destination, order, schema, tokenizer))
            self._has_jumped = False
        self._drafts[-1].add(batch)

    def _close_draft(self, leave: int) -> None:
        if self._drafts:
            self._drafts[-1].close()
        while len(self._drafts) > leave:
            self._written.append(self._drafts.pop(0).written())


def _comes_straight_from_reading(rows: Any) -> bool:
    """Whether only `ParDo`s, such as `Map` and `Filter`, lie between `ReadCorpus` and these rows."""
    while rows.producer and isinstance(step := rows.producer.transform, beam.ParDo):
        if isinstance(step.fn, ReadChunkFn):
            return True
        rows = rows.producer.inputs[0]
    return False


def _commit(_: None, written: list[Written], destination: Destination, empty_schema: pa.Schema) -> list[str]:
    return [file.name for file in destination.commit(written, empty_schema).files]
