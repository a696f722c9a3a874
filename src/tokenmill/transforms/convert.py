"""Turn Arrow batches into the single elements that Beam's own transforms and sinks take."""

import io
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import PCollection, Row
from apache_beam.typehints.row_type import RowTypeConstraint
from apache_beam.utils.windowed_value import WindowedValue

from tokenmill.errors import InputError
from tokenmill.formats.tfrecord.columns import stored_type
from tokenmill.formats.tfrecord.records import read_records
from tokenmill.runners.dask_runner import adapt_to_dask
from tokenmill.transforms import elements
from tokenmill.transforms.schemas import batch_schemas, python_type


class ToDicts(beam.PTransform[PCollection[Any], PCollection[dict[str, Any]]]):
    """Gives a dictionary for each row of each Arrow batch, as `WriteToParquet` and `WriteToBigQuery` take.

    >>> with beam.Pipeline("FnApiRunner") as p:
    ...     _ = p | beam.Create([pa.record_batch({"input_ids": [[5, 8]]})]) | ToDicts() | beam.Map(print)
    {'input_ids': [5, 8]}
    """

    def expand(self, batches: PCollection[Any]) -> PCollection[dict[str, Any]]:
        adapt_to_dask(batches.pipeline)
        rows: PCollection[dict[str, Any]] = batches | beam.FlatMap(_dicts).with_output_types(dict[str, Any])
        return rows


class ToRows(beam.PTransform[PCollection[Any], PCollection[Any]]):
    """Gives a `beam.Row` for each row of each Arrow batch.

    The rows have a Beam schema, as YAML and SQL need, if the batches come straight from `ReadCorpus` or `Tokenize`.

    Args:
        schema: The Arrow schema of batches that come from elsewhere.

    >>> with beam.Pipeline("FnApiRunner") as p:
    ...     _ = p | beam.Create([pa.record_batch({"input_ids": [[5, 8]]})]) | ToRows() | beam.Map(print)
    Row(input_ids=[5, 8])
    """

    def __init__(self, schema: pa.Schema | None = None) -> None:
        super().__init__()
        self._schema = schema

    def expand(self, batches: PCollection[Any]) -> PCollection[Any]:
        adapt_to_dask(batches.pipeline)
        schema = self._schema
        kind: Any = Any
        if schema is None and batches in batch_schemas:
            schema = batch_schemas[batches]()
        if schema is not None:
            kind = RowTypeConstraint.from_fields([(field.name, python_type(field.type, True)) for field in schema])
        rows: PCollection[Any] = batches | beam.FlatMap(_rows).with_output_types(kind)
        return rows


class ToTFExamples(beam.PTransform[PCollection[Any], PCollection[bytes]]):
    """Gives a serialized `tf.train.Example` for each row, as `WriteToTFRecord` takes. It needs no TensorFlow.

    It takes Arrow batches, dictionaries, dataclasses and Beam rows. Each column becomes a feature, as in
    `--format tfrecord`.

    >>> with beam.Pipeline("FnApiRunner") as p:
    ...     _ = p | beam.Create([{"input_ids": [5, 8]}]) | ToTFExamples() | beam.Map(len) | beam.Map(print)
    23
    """

    def expand(self, rows: PCollection[Any]) -> PCollection[bytes]:
        adapt_to_dask(rows.pipeline)
        examples: PCollection[bytes] = rows | beam.ParDo(_ToExamplesFn()).with_output_types(bytes)
        return examples


class _ToExamplesFn(beam.DoFn):
    def __init__(self) -> None:
        self.start_bundle()

    def start_bundle(self) -> None:
        self._batches = elements.RowBatches(None)
        self._waiting: list[WindowedValue] = []

    def process(
        self, element: Any, windowed: Any = beam.DoFn.WindowedValueParam, window: Any = beam.DoFn.WindowParam
    ) -> Iterator[Any]:
        # Asking for the window brings one at a time. Otherwise Beam repeats each result for each overlapping window.
        if isinstance(element, elements.ARROW):
            yield from (example for batch in elements.batches_of(element) for example in _examples(batch))
        else:
            self._waiting.append(windowed)
            yield from self._in_their_windows(self._batches.add(element))

    def finish_bundle(self) -> Iterator[WindowedValue]:
        return self._in_their_windows(self._batches.flush())

    def _in_their_windows(self, batches: list[pa.RecordBatch]) -> Iterator[WindowedValue]:
        for batch in batches:
            waiting, self._waiting = self._waiting, []
            yield from map(WindowedValue.with_value, waiting, _examples(batch))


def _dicts(element: Any) -> Iterator[dict[str, Any]]:
    if not isinstance(element, elements.ARROW):
        raise InputError(f"expected Arrow batches, as ReadCorpus gives, not {type(element).__name__}")
    for batch in elements.batches_of(element):
        yield from elements.to_records(batch)


def _rows(element: Any) -> Iterator[Any]:
    return (Row(**record) for record in _dicts(element))


def _examples(batch: pa.RecordBatch) -> list[bytes]:
    from tokenmill.formats.tfrecord.encode import encode_records

    for field in batch.schema:
        if stored_type(field.type) is None:
            raise InputError(
                f"a tf.train.Example holds numbers, text, bytes and flat lists of them, but the column {field.name!r} "
                f"is {field.type}; leave it out"
            )
    if not batch.num_rows:
        return []
    return [record.data for record in read_records(io.BytesIO(encode_records(pa.table(batch)).data), 2**31)]
