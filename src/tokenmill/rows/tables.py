"""Examples for a caller's own table, whose other columns stay beside the new ones."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from tokenmill.arrays.lists import to_arrow
from tokenmill.rows.builder import ExampleBuilder
from tokenmill.rows.passages.fields import beside_passages
from tokenmill.rows.run import ExampleRun, OnBad
from tokenmill.rows.stale import refuse_token_labels

SOURCE_ROW = "source_row"

# Batches between these sizes repay a call and stay in cache.
_SMALL_BYTES = 2**18
_LARGE_BYTES = 2**21


class TableBuilder:
    """An `ExampleBuilder` for input of the given schema. Its rows have the kept columns first.

    By default every column is kept, but for those of an earlier tokenizing, and the text that windows or packing
    cut up: to repeat a long text beside each of its pieces would take space by the square of its length.

    Args:
        numbered: Where a record may give several rows, add `source_row`, the number of their record.
        class_labels: Where `labels` are classes with names, give them the type of datasets' `ClassLabel`.
    """

    def __init__(
        self, builder: ExampleBuilder, schema: pa.Schema, *, numbered: bool = True, class_labels: bool = False
    ) -> None:
        options = builder.options
        self._input_schema = schema
        several = not (builder.kind.one_row_each or builder.kind.only_drops)
        self._numbered = numbered and several and not options.pack
        if builder.keep is None:
            if options.max_tokens:
                beside_passages(schema.names, builder.text_column)  # refuses a column that would be replaced
            cut_up = builder.source_columns(schema.names) if several or options.pack else []
            cut_up = [name for name in cut_up if name != options.answer_column]
            left_out = (*builder.output_columns, *builder.stale_columns(schema), *cut_up)
            self.kept = [name for name in schema.names if name not in left_out]
        else:
            self.kept = builder.keep
        if self._numbered:
            self.kept = [name for name in self.kept if name != SOURCE_ROW]
        self.may_keep_old_labels = builder.keep is None and "labels" in self.kept
        self.label_names = builder.kind.label_names(schema) if class_labels else None
        self.builder = builder.for_input(schema).keeping([*self.kept, *([SOURCE_ROW] if self._numbered else [])])

    def schema(self) -> pa.Schema:
        """The columns of the rows. An input that does not suit the options is refused."""
        input_schema = self._input_schema
        if self._numbered:
            others = [field for field in input_schema if field.name != SOURCE_ROW]
            input_schema = pa.schema([*others, pa.field(SOURCE_ROW, pa.int64())])
        return self.arrange(self.builder.start().empty(input_schema)).schema

    def admit(self, batch: pa.RecordBatch, first_row: int) -> pa.RecordBatch:
        """A batch of records as `builder` takes it."""
        if self.may_keep_old_labels:
            refuse_token_labels(batch)
        if not self._numbered:
            return batch
        batch = batch.select([name for name in batch.schema.names if name != SOURCE_ROW])
        return batch.append_column(SOURCE_ROW, to_arrow(np.arange(first_row, first_row + batch.num_rows)))

    def arrange(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """A batch of `builder`'s rows as the caller gets it."""
        if self.label_names:
            labels = rows["labels"].cast(pa.list_(pa.int64()))
            rows = rows.set_column(rows.schema.get_field_index("labels"), "labels", labels)
        made = self.builder.output_columns
        return rows.select([*(name for name in rows.schema.names if name not in made), *made])

    def build(
        self, run: ExampleRun, batches: Iterable[pa.RecordBatch], threads: int, on_bad: OnBad | None = None
    ) -> Iterator[pa.RecordBatch]:
        """All rows of a stream, as from `ExampleRun.build`. `on_bad` gets a record's place in the stream."""

        def admitted(first_row: int) -> Iterator[pa.RecordBatch]:
            for batch in regroup(batches):
                yield self.admit(batch, first_row)
                first_row += batch.num_rows

        report = (lambda _, row, reason: on_bad(run.records_seen + row, reason)) if on_bad else None
        return map(self.arrange, run.build(admitted(run.records_seen), report, threads))


def regroup(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The same records with small batches joined and large ones halved."""
    small: list[pa.RecordBatch] = []
    small_bytes = 0
    for batch in batches:
        size = _size(batch)
        if size < _SMALL_BYTES:
            small.append(batch)
            small_bytes += size
        if small and max(size, small_bytes) >= _SMALL_BYTES:
            yield pa.concat_batches(small)
            small, small_bytes = [], 0
        if size >= _SMALL_BYTES:
            yield from _halved(batch, size)
    if small:
        yield pa.concat_batches(small) if len(small) > 1 else small[0]


def _halved(batch: pa.RecordBatch, size: int) -> Iterator[pa.RecordBatch]:
    halves = [batch[: batch.num_rows // 2], batch[batch.num_rows // 2 :]] if size > _LARGE_BYTES else []
    sizes = [_size(half) for half in halves]
    # Halves that are no smaller hold one long record, or share a dictionary that no slicing will shrink.
    if batch.num_rows < 2 or not halves or min(sizes) > 0.9 * size:
        yield batch
        return
    for half, half_size in zip(halves, sizes, strict=True):
        yield from _halved(half, half_size)


def _size(batch: pa.RecordBatch) -> int:
    try:
        return int(batch.nbytes)
    except pa.ArrowTypeError:  # older versions of Arrow cannot measure a slice of string views
        return int(batch.get_total_buffer_size())
