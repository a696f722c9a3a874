"""Examples for a caller's own table, whose other columns stay beside the new ones."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from tokenmill.arrays.lists import to_arrow
from tokenmill.arrays.threads import run_ahead
from tokenmill.rows.builder import ExampleBuilder
from tokenmill.rows.run import ExampleRun, Prepared

SOURCE_ROW = "source_row"

# Batches between these sizes repay a call and stay in cache.
_SMALL_BYTES = 2**18
_LARGE_BYTES = 2**21


class TableBuilder:
    """An `ExampleBuilder` for input of the given schema. Its rows have the kept columns first.

    By default every column is kept, but for those of an earlier tokenizing, and the text that windows or packing
    cut up: to repeat a long text beside each of its pieces would take space by the square of its length.
    With `numbered`, windows get the number of their record.
    """

    def __init__(self, builder: ExampleBuilder, schema: pa.Schema, *, numbered: bool = True) -> None:
        options = builder.options
        self._input_schema = schema
        only_filters = bool(options.min_length) and options.overlap is None
        self.reshapes = not builder.one_row_each
        self._numbered = numbered and self.reshapes and not options.pack and not only_filters
        if builder.keep is None:
            cut_up = builder.input_columns if options.pack or (self.reshapes and not only_filters) else []
            cut_up = [name for name in cut_up if name != options.answer_column]
            left_out = (*builder.output_columns, *builder.stale_columns(schema), *cut_up)
            self.kept = [name for name in schema.names if name not in left_out]
        else:
            self.kept = builder.keep
        if self._numbered:
            self.kept = [name for name in self.kept if name != SOURCE_ROW]
        self.builder = builder.keeping([*self.kept, *([SOURCE_ROW] if self._numbered else [])])

    def schema(self) -> pa.Schema:
        """The columns of the rows. An input that does not suit the options is refused."""
        input_schema = self._input_schema
        if self._numbered:
            others = [field for field in input_schema if field.name != SOURCE_ROW]
            input_schema = pa.schema([*others, pa.field(SOURCE_ROW, pa.int64())])
        return next(self._arranged([self.builder.start().empty(input_schema)])).schema

    def prepare(self, batch: pa.RecordBatch, first_row: int) -> Prepared:
        if self._numbered:
            batch = batch.select([name for name in batch.schema.names if name != SOURCE_ROW])
            batch = batch.append_column(SOURCE_ROW, to_arrow(np.arange(first_row, first_row + batch.num_rows)))
        return self.builder.prepare(batch)

    def finish(self, run: ExampleRun, prepared: Prepared) -> Iterator[pa.RecordBatch]:
        return self._arranged(run.finish(prepared))

    def flush(self, run: ExampleRun) -> Iterator[pa.RecordBatch]:
        return self._arranged(run.flush())

    def build(self, run: ExampleRun, batches: Iterable[pa.RecordBatch], threads: int) -> Iterator[pa.RecordBatch]:
        """All rows of a stream, in order, while `threads` threads (perhaps none) tokenize the batches ahead."""

        def tasks(first_row: int) -> Iterator[Callable[[], Prepared]]:
            for batch in regroup(batches):
                yield partial(self.prepare, batch, first_row)
                first_row += batch.num_rows

        for prepared in run_ahead(tasks(run.records_seen), threads):
            yield from self.finish(run, prepared)
        yield from self.flush(run)

    def _arranged(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        made = self.builder.output_columns
        return (rows.select([*(name for name in rows.schema.names if name not in made), *made]) for rows in batches)


def regroup(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The same records with small batches joined and large ones halved."""
    small: list[pa.RecordBatch] = []
    small_bytes = 0
    for batch in batches:
        size = batch.nbytes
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
    sizes = [half.nbytes for half in halves]
    # Halves that are no smaller hold one long record, or share a dictionary that no slicing will shrink.
    if batch.num_rows < 2 or not halves or min(sizes) > 0.9 * size:
        yield batch
        return
    for half, half_size in zip(halves, sizes, strict=True):
        yield from _halved(half, half_size)
