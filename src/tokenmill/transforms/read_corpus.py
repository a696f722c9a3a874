"""Read a corpus as Arrow batches."""

import os
import pickle
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Unpack

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import PBegin, PCollection
from apache_beam.transforms.window import TimestampedValue

from tokenmill.errors import ConfigError
from tokenmill.formats.reading.chunks import Chunk, Reading, Reject
from tokenmill.formats.reading.listing import Inputs
from tokenmill.formats.reading.options import ReadOptions
from tokenmill.formats.reading.plan import plan_chunks
from tokenmill.formats.reading.read import read_chunk
from tokenmill.keywords import ReadKeywords
from tokenmill.runners import beam_metrics as metrics
from tokenmill.runners.dask_runner import adapt_to_dask, is_dask
from tokenmill.signatures import spelled_out
from tokenmill.storage.credentials import guarded
from tokenmill.transforms.places import Place
from tokenmill.transforms.rejects import WithRejects
from tokenmill.transforms.schemas import batch_schemas
from tokenmill.transforms.tokenize import Tokenize


class ReadCorpus(beam.PTransform[PBegin, PCollection[pa.RecordBatch]]):
    """Reads a corpus as Arrow batches.

    Each batch has the text column, the columns named in `keep`, `source_file` and `source_position`. The inputs are
    listed as the pipeline is built. A bad record fails the pipeline; see `with_rejects`.

    Args:
        inputs: Files, folders, globs or URLs.
        columns_for: A `Tokenize`, or its keywords. The batches then have the columns that it needs, in place of the
            text column, read as a job reads them. Use it for chats, pairs, spans and tagged words.
        **options: The options of `tokenmill tokenize` that concern input, such as `text_column` and `keep`.

    >>> with beam.Pipeline("FnApiRunner") as p:
    ...     _ = p | ReadCorpus("samples/corpus") | beam.Map(len) | beam.CombineGlobally(sum) | beam.Map(print)
    30
    """

    @spelled_out(ReadOptions)
    def __init__(
        self,
        inputs: Inputs,
        *,
        columns_for: Tokenize | Mapping[str, Any] | None = None,
        **options: Unpack[ReadKeywords],
    ) -> None:
        super().__init__()
        names = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
        self._inputs, self._options = [guarded(os.fspath(name)) for name in names], ReadOptions.from_mapping(options)
        step = Tokenize(**columns_for) if isinstance(columns_for, Mapping) else columns_for
        self._wanted = step.input_columns if step else None
        if self._options.on_error == "skip":
            raise ConfigError("to skip bad records use ReadCorpus(...).with_rejects(), which hands them to you")

    def expand(self, begin: PBegin) -> PCollection[pa.RecordBatch]:
        return self._described(self._read(begin, self._options), begin)

    def with_rejects(self) -> beam.PTransform[PBegin, tuple[PCollection[pa.RecordBatch], PCollection[Reject]]]:
        """A transform that gives two collections: the batches, and a `Reject` for each bad record."""
        skipping = replace(self._options, on_error="skip")
        return WithRejects(self.label, lambda begin: self._read(begin, skipping), self._described)

    def _read(self, begin: PBegin, options: ReadOptions) -> PCollection[Any]:
        reading, chunks = plan_chunks(self._inputs, options, wanted=self._wanted)
        self._schema = reading.schema
        adapt_to_dask(begin.pipeline, one_element_a_task=True)
        if is_dask(begin.pipeline.runner):  # which cannot redistribute
            planned = begin | "Chunks" >> beam.Create(chunks).with_output_types(Any)
        else:
            # Beam would compress the plan too, but slowly and several times.
            unpack = beam.FlatMap(_unpack, zlib.compress(pickle.dumps(chunks))).with_output_types(Any)
            planned = begin | beam.Impulse() | "Chunks" >> unpack | "Spread" >> beam.Reshuffle()
        kind = Any if options.on_error == "skip" else pa.RecordBatch
        read: PCollection[Any] = planned | "Read" >> beam.ParDo(ReadChunkFn(reading)).with_output_types(kind)
        return read

    def _described(self, batches: PCollection[Any], _: PBegin) -> PCollection[pa.RecordBatch]:
        schema, batches.element_type = self._schema, pa.RecordBatch
        batch_schemas[batches] = lambda: schema
        return batches


class ReadChunkFn(beam.DoFn):
    """A chunk to its batches, and to a `Reject` for each bad record if the options say to skip those."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading

    def process(self, chunk: Chunk) -> Iterator[Any]:
        for number, (records, rejects, counts) in enumerate(read_chunk(chunk, self._reading)):
            metrics.BYTES.inc(counts.bytes)
            metrics.REJECTS.inc(counts.rejected)
            timestamp = Place(chunk.number, number).timestamp
            yield from (TimestampedValue(value, timestamp) for value in (records, *rejects))


def _unpack(_: bytes, plan: bytes) -> Any:
    return pickle.loads(zlib.decompress(plan))
