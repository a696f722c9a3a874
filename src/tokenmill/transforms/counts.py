"""Count tokens exactly. Tables of counts cross the shuffle, never single tokens."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, Unpack
from urllib.parse import unquote

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import PCollection
from apache_beam.utils.windowed_value import WindowedValue

from tokenmill.arrays.lists import find_column, plain_layout
from tokenmill.counting.counters import Counter, ReadyTokens, TokenCounter, count_column
from tokenmill.counting.counts import Counts
from tokenmill.counting.keys import count_by_key, split_by_key
from tokenmill.counting.options import CountOptions, TermOptions
from tokenmill.counting.spill_folder import SpillFolder
from tokenmill.counting.spills import add_up, partition
from tokenmill.counting.tally import Tally
from tokenmill.errors import InputError
from tokenmill.keywords import CountTokensKeywords
from tokenmill.output.rejects import reject_row
from tokenmill.rows.builder import TokenizerOrName
from tokenmill.rows.columns import TOKEN_KINDS
from tokenmill.runners import beam_metrics as metrics
from tokenmill.runners.dask_runner import adapt_to_dask
from tokenmill.signatures import spelled_out
from tokenmill.storage.files import Storage, absolute
from tokenmill.tokenizers.options import TokenizerOptions
from tokenmill.transforms import elements
from tokenmill.transforms.coders import from_bytes, to_bytes
from tokenmill.transforms.option_groups import take, take_tokenizer
from tokenmill.transforms.shipping import Shipped
from tokenmill.transforms.token_kinds import Markers, flat_kinds, text_tokens, with_notes
from tokenmill.vocab.terms import PLAIN, Terms

_WINDOWS_HELD = 64
KEY = "key"


@contextmanager
def local_spill_folder(options: CountOptions) -> Iterator[SpillFolder]:
    with tempfile.TemporaryDirectory(prefix="tokenmill-") as folder:
        yield SpillFolder(Storage(), folder, options.count_bytes, options.document_frequency)


class _Window:
    """What a bundle has counted in one window, and the single elements that wait for a batch to fill."""

    def __init__(self, timestamp: Any, counter: Counter, column: str, by: str | None, by_document: bool) -> None:
        self.timestamp, self.tally = timestamp, Tally(by_document)
        self._counter, self._column, self._by = counter, column, by
        self.markers: Markers = set()
        self._waiting: elements.Batcher[tuple[Any, Any, Any]] = elements.Batcher()

    @property
    def footprint(self) -> int:
        return self.tally.footprint + self._waiting.size

    def add(self, element: Any) -> bool:
        """Returns whether anything was counted."""
        pair_key, element = element if elements.is_pair(element) else (None, element)
        if isinstance(element, elements.ARROW):
            for batch in elements.batches_of(element):
                self._count(batch, pair_key)
            return True
        record, is_ready = elements.fields_of(element, self._column), isinstance(self._counter, ReadyTokens)
        [value] = elements.field_values([record], self._column)
        if not isinstance(value, list | tuple if is_ready else str | bytes | list):
            raise InputError(f"the element {element!r:.80} has nothing to count in {self._column!r}")
        [key] = elements.field_values([record], self._by) if self._by else [None]
        key = pair_key if key is None and self._by == KEY else key
        if full := self._waiting.add((value, record.get(TOKEN_KINDS) if is_ready else None, key), len(value)):
            self._count_values(full)
        return bool(full)

    def count_waiting(self) -> None:
        if waiting := self._waiting.flush():
            self._count_values(waiting)

    def _count_values(self, waiting: list[tuple[Any, Any, Any]]) -> None:
        values, text = (
            [value for value, _, _ in waiting],
            pa.large_binary() if self._counter.binary else pa.large_string(),
        )
        try:
            columns = {
                self._column: pa.array(values, text if isinstance(values[0], str | bytes) else pa.large_list(text))
            }
        except (pa.ArrowException, UnicodeError) as error:
            raise InputError(f"an element's {self._column!r} is not valid text: {error}") from None
        if any(kinds for _, kinds, _ in waiting):
            columns[TOKEN_KINDS] = pa.array(
                [kinds or [0] * len(value) for value, kinds, _ in waiting], pa.list_(pa.int8())
            )
        if self._by and self._by != self._column:
            columns[self._by] = pa.array([key_text(key) for _, _, key in waiting], pa.string())
        self._count(pa.record_batch(columns))

    def _count(self, batch: pa.RecordBatch, pair_key: Any = None) -> None:
        def refuse(row: int, reason: str) -> NoReturn:
            name = self._column if self._column in batch.schema.names else self._column.partition(".")[0]
            reject = reject_row(batch, row, reason, name)
            raise InputError(f"{reject.file or 'in a batch'}, position {reject.position}: {reason}")

        if (column := find_column(batch, self._column)) is None:
            raise InputError(f"no column {self._column!r} to count among {batch.schema.names}")
        column = plain_layout(column)
        if isinstance(self._counter, ReadyTokens) and (kinds := flat_kinds(batch)) is not None:
            column = text_tokens(column, kinds, self.markers)
        if self._by is None:
            metrics.COUNTED.inc(count_column(self._counter, self.tally, column, refuse))
            return
        if (keys := find_column(batch, self._by)) is None:
            if self._by != KEY or pair_key is None:
                raise InputError(
                    f"no column {self._by!r} to count by among {batch.schema.names}; have ReadCorpus keep it"
                )
            keys = pa.repeat(pair_key, len(batch))
        metrics.COUNTED.inc(count_by_key(self._counter, self.tally, column, keys, refuse))


def key_text(key: Any) -> str | None:
    """A Python value as Arrow spells a column of them."""
    return key if key is None or isinstance(key, str) else str(pa.scalar(key).cast(pa.string()))


class CountPartsFn(beam.DoFn):
    """Counts a bundle window by window, and gives `(partition, (part, markers))` at its end or if memory is full."""

    def __init__(
        self, counter: Shipped[Counter], column: str, by: str | None, options: CountOptions, files: SpillFolder | None
    ) -> None:
        self._shipped, self._column, self._by, self._options, self._files = counter, column, by, options, files

    def setup(self) -> None:
        self._counter = self._shipped.open()

    def start_bundle(self) -> None:
        self._windows: dict[Any, _Window] = {}

    def process(
        self, element: Any, timestamp: Any = beam.DoFn.TimestampParam, window: Any = beam.DoFn.WindowParam
    ) -> Iterator[WindowedValue]:
        if window not in self._windows:
            if len(self._windows) >= _WINDOWS_HELD:
                yield from self.finish_bundle()
            self._windows[window] = _Window(
                timestamp, self._counter, self._column, self._by, self._options.document_frequency
            )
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
                    part = spill or to_bytes(table.to_arrow())
                    yield WindowedValue((number, (part, sorted(held.markers))), held.timestamp, (window,))


class CountTokens(beam.PTransform[PCollection[Any], PCollection[pa.RecordBatch]]):
    """Counts the tokens of Arrow batches, strings, dictionaries, dataclasses or Beam rows, in each window.

    Gives batches of `token`, `count` and, with `document_frequency=True`, `documents`. A window's token is in one row.
    With `by`, they have a `key` column too, and a token has a row for each key. `by="key"` takes the keys of pairs.

    Args:
        tokenizer: A tokenizer, or a name or path for `tokenmill.load`. Without one, it counts the `tokens` that
            `Tokenize` made, leaving out markers, padding and the overlap of windows.
        text_column: The column to tokenize.
        spill_folder: A folder that all workers reach, for partial counts that would otherwise cross Beam's shuffle.
            Remove it after the run.
        **options: `lowercase`, `ngrams`, `by`, `document_frequency` and `count_memory`, and for a tokenizer given
            by name, those that load it.

    >>> with beam.Pipeline("FnApiRunner") as p:
    ...     _ = p | beam.Create(["mill mill"]) | CountTokens("whitespace") | beam.Map(lambda b: print(b.to_pylist()))
    [{'token': 'mill', 'count': 2}]
    """

    @spelled_out(TokenizerOptions, TermOptions, CountOptions)
    def __init__(
        self,
        tokenizer: TokenizerOrName | None = None,
        *,
        text_column: str = "text",
        spill_folder: str | os.PathLike[str] | None = None,
        **options: Unpack[CountTokensKeywords],
    ) -> None:
        super().__init__()
        counter: Counter
        what = take(TermOptions, keywords := dict(options))
        if tokenizer is None:
            counter, text_column = ReadyTokens(what.terms), "tokens"
        else:
            counter = TokenCounter(take_tokenizer(tokenizer, keywords), what.terms)
        self._count = CountWith(counter, text_column, CountOptions.from_mapping(keywords), spill_folder, what.by)

    def expand(self, records: PCollection[Any]) -> PCollection[pa.RecordBatch]:
        return self._count.expand(records)


class CountWith(beam.PTransform[PCollection[Any], PCollection[pa.RecordBatch]]):
    def __init__(
        self,
        counter: Counter,
        column: str,
        options: CountOptions,
        spill_folder: str | os.PathLike[str] | None,
        by: str | None = None,
    ) -> None:
        super().__init__()
        self._by, self._terms = by, getattr(counter, "terms", PLAIN)
        self._counter, self._column, self._options, self._files = Shipped(counter), column, options, None
        if spill_folder is not None:
            self._files = SpillFolder(
                Storage(), absolute(spill_folder), options.count_bytes, options.document_frequency
            )

    def expand(self, records: PCollection[Any]) -> PCollection[pa.RecordBatch]:
        adapt_to_dask(records.pipeline)
        fn = CountPartsFn(self._counter.to(records.pipeline), self._column, self._by, self._options, self._files)
        counts: PCollection[pa.RecordBatch] = (
            records
            | "CountBundles" >> beam.ParDo(fn).with_output_types(tuple[int, Any])
            | "ByPartition" >> beam.GroupByKey()
            | "AddUp" >> beam.FlatMap(_add_parts, self._options, self._files, self._terms, bool(self._by))
        )
        return counts


def _add_parts(
    grouped: tuple[int, Iterable[Any]], options: CountOptions, files: SpillFolder | None, terms: Terms, has_keys: bool
) -> Iterator[pa.RecordBatch]:
    number, markers = grouped[0], Markers()

    def parts() -> Iterator[Any]:
        for part, found in grouped[1]:
            markers.update(found)
            yield part

    if files is None:
        tables: Iterable[Counts] = (Counts.from_arrow(from_bytes(part)) for part in parts())
    else:
        tables = files.read_partitions(list(parts()), range(number, number + 1))
    with local_spill_folder(options) as space:
        for table in add_up(tables, space, depth=1):
            for key, own in split_by_key(table) if has_keys else [(None, table)] * bool(table.rows):
                batch = own.to_arrow()
                batch = batch if key is None else batch.add_column(0, KEY, pa.repeat(unquote(key), own.rows))
                yield with_notes(batch, markers, terms)
