"""Count tokens exactly. Tables of counts cross the shuffle, never single tokens."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import PCollection
from apache_beam.utils.windowed_value import WindowedValue

from tokenmill.counting.counters import Counter, ReadyTokens, TokenCounter, count_column
from tokenmill.counting.counts import Counts
from tokenmill.counting.options import CountOptions
from tokenmill.counting.spills import add_up, partition
from tokenmill.counting.tally import Tally
from tokenmill.counting.workspace import Workspace
from tokenmill.errors import InputError
from tokenmill.formats.reading.chunks import BATCH_BYTES, BATCH_ROWS
from tokenmill.output.rejects import reject_row
from tokenmill.rows import elements
from tokenmill.runners import beam_metrics as metrics
from tokenmill.runners.dask_runner import adapt_to_dask
from tokenmill.storage.files import Storage, absolute
from tokenmill.transforms.keywords import TokenizerOrName, take_tokenizer
from tokenmill.transforms.parcel import Parcel
from tokenmill.transforms.row_batches import from_bytes, to_bytes

_WINDOWS_HELD = 64


@contextmanager
def local_workspace(options: CountOptions) -> Iterator[Workspace]:
    with tempfile.TemporaryDirectory(prefix="tokenmill-") as folder:
        yield Workspace(Storage(), folder, options.count_bytes, options.document_frequency)


class _Window:
    """What a bundle has counted in one window, and the single elements that wait for a batch to fill."""

    def __init__(self, timestamp: Any, counter: Counter, column: str, by_document: bool) -> None:
        self.timestamp, self.tally = timestamp, Tally(by_document)
        self._counter, self._column = counter, column
        self._waiting: list[Any] = []
        self._size = 0

    @property
    def footprint(self) -> int:
        return self.tally.footprint + self._size

    def add(self, element: Any) -> bool:
        """Returns whether anything was counted."""
        if isinstance(element, pa.RecordBatch | pa.Table):
            for batch in element.to_batches() if isinstance(element, pa.Table) else [element]:
                self._count(batch)
            return True
        value = elements.fields_of(element, self._column).get(self._column)
        if not isinstance(value, list | tuple if isinstance(self._counter, ReadyTokens) else str | bytes | list):
            raise InputError(f"the element {element!r:.80} has nothing to count in {self._column!r}")
        self._waiting.append(value)
        self._size += len(value)
        if is_full := self._size >= BATCH_BYTES or len(self._waiting) >= BATCH_ROWS:
            self.count_waiting()
        return is_full

    def count_waiting(self) -> None:
        waiting, self._waiting, self._size = self._waiting, [], 0
        text = pa.large_binary() if self._counter.binary else pa.large_string()
        if waiting:
            try:
                column = pa.array(waiting, text if isinstance(waiting[0], str | bytes) else pa.large_list(text))
            except (pa.ArrowException, UnicodeError) as error:
                raise InputError(f"an element's {self._column!r} is not valid text: {error}") from None
            self._count(pa.record_batch({self._column: column}))

    def _count(self, batch: pa.RecordBatch) -> None:
        def refuse(row: int, reason: str) -> NoReturn:
            reject = reject_row(batch, row, reason, self._column)
            raise InputError(f"{reject.file or 'in a batch'}, position {reject.position}: {reason}")

        if self._column not in batch.schema.names:
            raise InputError(f"no column {self._column!r} to count among {batch.schema.names}")
        metrics.COUNTED.inc(count_column(self._counter, self.tally, batch[self._column], refuse))


class CountPartsFn(beam.DoFn):
    """Counts a bundle window by window, and gives `(partition, part)` when the bundle ends or memory is full."""

    def __init__(self, counter: Parcel[Counter], column: str, options: CountOptions, files: Workspace | None) -> None:
        self._parcel, self._column, self._options, self._files = counter, column, options, files

    def setup(self) -> None:
        self._counter = self._parcel.open()

    def start_bundle(self) -> None:
        self._windows: dict[Any, _Window] = {}

    def process(
        self, element: Any, timestamp: Any = beam.DoFn.TimestampParam, window: Any = beam.DoFn.WindowParam
    ) -> Iterator[WindowedValue]:
        if window not in self._windows:
            if len(self._windows) >= _WINDOWS_HELD:
                yield from self.finish_bundle()
            self._windows[window] = _Window(timestamp, self._counter, self._column, self._options.document_frequency)
        has_grown = self._windows[window].add(element)
        if has_grown and sum(held.footprint for held in self._windows.values()) > self._options.count_bytes:
            yield from self.finish_bundle()

    def finish_bundle(self) -> Iterator[WindowedValue]:
        while self._windows:
            window, held = self._windows.popitem()
            held.count_waiting()
            tables = partition(held.tally.counts())
            spill = self._files and self._files.write(tables)
            for number, table in enumerate(tables):
                if table.rows:
                    yield WindowedValue((number, spill or to_bytes(table.to_arrow())), held.timestamp, (window,))


class CountTokens(beam.PTransform[PCollection[Any], PCollection[pa.RecordBatch]]):
    """Count the tokens of Arrow batches, strings, dictionaries or Beam rows, in each window.

    Gives batches of `token`, `count` and, with `document_frequency=True`, `documents`; a window's token is in one row.
    Without a tokenizer it counts the `tokens` that `Tokenize` made. Partial counts cross the shuffle, or with a
    `spill_folder` that all workers reach, only their files' names do; remove that folder after the run.
    """

    def __init__(
        self,
        tokenizer: TokenizerOrName | None = None,
        *,
        text_column: str = "text",
        spill_folder: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        counter: Counter
        if tokenizer is None:
            counter, text_column = ReadyTokens(), "tokens"
        else:
            counter = TokenCounter(take_tokenizer(tokenizer, options))
        self._count = CountWith(counter, text_column, CountOptions.from_mapping(options), spill_folder)

    def expand(self, records: PCollection[Any]) -> PCollection[pa.RecordBatch]:
        return self._count.expand(records)


class CountWith(beam.PTransform[PCollection[Any], PCollection[pa.RecordBatch]]):
    def __init__(
        self, counter: Counter, column: str, options: CountOptions, spill_folder: str | os.PathLike[str] | None
    ) -> None:
        super().__init__()
        self._counter, self._column, self._options, self._files = Parcel(counter), column, options, None
        if spill_folder is not None:
            self._files = Workspace(Storage(), absolute(spill_folder), options.count_bytes, options.document_frequency)

    def expand(self, records: PCollection[Any]) -> PCollection[pa.RecordBatch]:
        adapt_to_dask(records.pipeline)
        fn = CountPartsFn(self._counter.sent_with(records.pipeline), self._column, self._options, self._files)
        counts: PCollection[pa.RecordBatch] = (
            records
            | "CountBundles" >> beam.ParDo(fn).with_output_types(tuple[int, Any])
            | "ByPartition" >> beam.GroupByKey()
            | "AddUp" >> beam.FlatMap(_add_parts, self._options, self._files)
        )
        return counts


def _add_parts(
    grouped: tuple[int, Iterable[Any]], options: CountOptions, files: Workspace | None
) -> Iterator[pa.RecordBatch]:
    number, parts = grouped
    if files is None:
        tables: Iterable[Counts] = (Counts.from_arrow(from_bytes(part)) for part in parts)
    else:
        tables = files.read_partitions(parts, range(number, number + 1))
    with local_workspace(options) as space:
        yield from (table.to_arrow() for table in add_up(tables, space, depth=1) if table.rows)
