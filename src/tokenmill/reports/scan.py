"""One pass over an output's shards, for the figures that its manifest does not hold."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.arrays.lists import is_list, list_items, numbers, one_array, splits_of, to_arrow
from tokenmill.formats.reading.chunks import SOURCE_FILE, SOURCE_POSITION
from tokenmill.formats.writing.shards import counted_column
from tokenmill.output.manifest import Manifest, ShardEntry
from tokenmill.output.output_folder import OutputFolder
from tokenmill.output.read_output import read_shard
from tokenmill.reports.figures import Frequencies, Lengths, Report, Row
from tokenmill.reports.marking import Decoder, Marked, Token, is_loss_mask, mark_trained, mark_words
from tokenmill.rows.lengths import TOKEN_COUNT
from tokenmill.rows.packing import DOCUMENT_LENGTHS
from tokenmill.rows.packing_whole import SEQ_LENGTHS

T = TypeVar("T")

_MASK = "attention_mask"
_SHARDS_SAMPLED = 32
_TOKENS_SHOWN, _MASKED_TOKENS_SHOWN = 100, 600
_CHARACTERS_SHOWN = 500
_LABELS = {"input_ids": "labels", "chosen_ids": "chosen_labels", "rejected_ids": "rejected_labels"}
_TOKENS_DECODED = 100_000
_TABLES_BEFORE_MERGING = 16


def shard_name(shard: ShardEntry) -> str:
    return shard.files[0].name if shard.files else "(no file)"


def spread(items: Sequence[T], most: int) -> list[T]:
    """Up to `most` of the items, evenly spaced, from the first on."""
    count = min(most, len(items))
    return [items[len(items) * number // count] for number in range(count)]


class Scan:
    def __init__(self, folder: OutputFolder, manifest: Manifest, decoder: Decoder | None) -> None:
        self._folder, self._manifest, self._decoder = folder, manifest, decoder
        self._column = counted_column(manifest.schema)
        self._piece_lengths = next((n for n in (DOCUMENT_LENGTHS, SEQ_LENGTHS) if n in manifest.schema.names), None)
        self._shards = [shard for shard in manifest.shards if shard.rows]

    def fill(self, report: Report, rows: int, most_tokens: int | None) -> None:
        if self._column is None and TOKEN_COUNT in self._manifest.schema.names and self._shards:
            self._fill_from_counts(report, rows, most_tokens is not None)
        if self._column is None or not self._shards:
            return
        tokens, lengths, for_decoding = _ValueCounts(), _ValueCounts(), []
        for batch in self._batches(None if most_tokens is None or report.tokens <= most_tokens else most_tokens):
            bounds, items = self._unpadded(batch)
            tokens.add(items)
            lengths.add(_leaves(batch[self._piece_lengths])[1] if self._piece_lengths else to_arrow(np.diff(bounds)))
            if self._decoder:
                for_decoding.append(numbers(items[: _TOKENS_DECODED // 10]).copy())
        values, counts = lengths.ordered_by("values", "ascending")
        if len(values):
            report.lengths = Lengths.of(self._unit(), numbers(values, np.int64), counts)
        self._add_frequencies(report, *tokens.ordered_by("counts", "descending"))
        report.text_bytes_per_token = self._bytes_per_token(spread(for_decoding, 10))
        report.samples = list(self._samples(rows))

    def _fill_from_counts(self, report: Report, rows: int, sampled: bool) -> None:
        """For rows that have a number of tokens in place of the tokens."""
        shards, lengths = spread(self._shards, _SHARDS_SAMPLED) if sampled else self._shards, _ValueCounts()
        for batch in (batch for shard in shards for batch in self._read(shard, TOKEN_COUNT)):
            lengths.add(batch[TOKEN_COUNT].drop_null())
        values, counts = lengths.ordered_by("values", "ascending")
        if len(values):
            report.lengths = Lengths.of(self._unit(), numbers(values, np.int64), counts)
        if len(shards) < len(self._shards):
            report.notes.append(f"lengths are from {len(shards)} of the shards; --all reads every one")
        report.tokens = report.token_balance.written_extra if report.token_balance else int(counts @ numbers(values))
        if {"text", "start", "end"} <= set(self._manifest.schema.names):
            for name, number, row in self._first_rows(rows, "text", TOKEN_COUNT):
                text = row["text"][0].as_py()
                shown = Marked(text[:_CHARACTERS_SHOWN] + "…" * (len(text) > _CHARACTERS_SHOWN), [])
                report.samples.append(Row(name, number, row[TOKEN_COUNT][0].as_py(), _source(row), shown))

    def _batches(self, most_tokens: int | None) -> Iterator[pa.RecordBatch]:
        shards = self._shards if most_tokens is None else spread(self._shards, _SHARDS_SAMPLED)
        size = sum(shard.tokens for shard in shards)
        for shard in shards:
            left = float("inf") if most_tokens is None else most_tokens * shard.tokens / max(size, 1)
            for batch in self._read(shard, _MASK, DOCUMENT_LENGTHS, SEQ_LENGTHS):
                ends = _leaves(batch[self._column])[0][1:]
                yield batch[: int(np.searchsorted(ends, left)) + 1]
                if len(ends) and (left := left - ends[-1]) <= 0:
                    break

    def _read(self, shard: ShardEntry, *others: str) -> Iterator[pa.RecordBatch]:
        schema = pa.schema([field for field in self._manifest.schema if field.name in (self._column, *others)])
        return read_shard(self._folder.url, self._manifest, shard, self._folder.storage, schema)

    def _unpadded(self, batch: pa.RecordBatch, column: str | None = None) -> tuple[Any, pa.Array]:
        bounds, items = _leaves(batch[column or self._column])
        if _MASK not in batch.schema.names:
            return bounds, items
        is_real = numbers(_leaves(batch[_MASK])[1]) != 0
        return splits_of(is_real.view(np.uint8))[bounds], items.filter(is_real)

    def _unit(self) -> str:
        options = self._manifest.options
        if self._piece_lengths:
            return "packed piece of a document"
        if options.get("max_tokens"):
            return "passage"
        is_whole = self._manifest.totals and not options.get("pack") and options.get("overlap") is None
        is_whole = is_whole and not options.get("chat_column")
        return "document" if is_whole else "row"

    def _add_frequencies(self, report: Report, values: pa.Array, counts: Any) -> None:
        decoder = self._decoder

        def name(place: int) -> tuple[int | None, str | None]:
            value = values[place].as_py()
            return (None, value) if isinstance(value, str) else (value, decoder.spell(value) if decoder else None)

        if len(values):
            report.frequencies = Frequencies.of(counts, name)
            if decoder:
                report.unknown_rate = float(
                    counts[list(map(decoder.is_unknown, values.to_pylist()))].sum() / counts.sum()
                )

    def _bytes_per_token(self, stretches: list[Any]) -> float | None:
        if (decoder := self._decoder) is None:
            return None
        runs = [run for ids in stretches for is_text, run in decoder.runs(ids.tolist()) if is_text]
        return sum(len(decoder.text(run).encode()) for run in runs) / sum(map(len, runs)) if runs else None

    def _first_rows(self, count: int, *columns: str) -> Iterator[tuple[str, int, pa.RecordBatch]]:
        """The first rows of shards from all over the output, each with its shard's name and its number there."""
        shards = spread(self._shards, count)
        for place, shard in enumerate(shards):
            batches = self._read(shard, SOURCE_FILE, SOURCE_POSITION, *columns)
            rows = (batch[row : row + 1] for batch in batches for row in range(len(batch)))
            with closing(rows):
                for number, row in enumerate(islice(rows, len(range(place, count, len(shards))))):
                    yield shard_name(shard), number, row

    def _samples(self, count: int) -> Iterator[Row]:
        for shard, number, row in self._first_rows(count, _MASK, *_LABELS, *_LABELS.values()):
            for column in ("chosen_ids", "rejected_ids") if self._column == "chosen_ids" else (self._column,):
                name = shard + (f", {column}" if self._column == "chosen_ids" else "")
                items = self._unpadded(row, column)[1]
                yield Row(name, number, len(items), _source(row), self._mark_row(row, str(column), items))

    def _mark_row(self, row: pa.RecordBatch, column: str, items: pa.Array) -> Marked:
        name = _LABELS.get(column)
        if name in row.schema.names and len(_leaves(row[name])[1]) == len(_leaves(row[column])[1]):
            ids, labels = items.to_pylist(), self._unpadded(row, name)[1].to_pylist()
            # Tags that are all ignored would pass for a loss mask.
            if is_loss_mask(ids, labels) and max(labels, default=-1) >= 0:
                return mark_trained(self._mark, ids, labels, _MASKED_TOKENS_SHOWN)
        return self._mark(items[:_TOKENS_SHOWN].to_pylist())

    def _mark(self, tokens: list[Any]) -> Marked:
        if self._decoder:
            return self._decoder.mark(tokens)
        words = mark_words(list(map(str, tokens)))
        if self._column == "tokens":
            return words
        return Marked(words.text, [Token(int(word.token), word.token, word.start, word.end) for word in words.tokens])


def _leaves(column: pa.Array) -> tuple[Any, pa.Array]:
    """The tokens of a column of lists of any depth, and the bounds of each row among them."""
    bounds = np.arange(len(column) + 1)
    while is_list(column.type):
        inner, column = list_items(column)
        bounds = inner[bounds]
    return bounds, column


def _source(row: pa.RecordBatch) -> str | None:
    if not {SOURCE_FILE, SOURCE_POSITION} <= set(row.schema.names) or is_list(row[SOURCE_FILE].type):
        return None
    return f"{row[SOURCE_FILE][0]}, position {row[SOURCE_POSITION][0]}"


class _ValueCounts:
    """How often each value occurs, in memory that follows the number of distinct ones."""

    def __init__(self) -> None:
        self._tables: list[pa.Table] = []

    def add(self, values: pa.Array) -> None:
        self._tables.append(pa.Table.from_struct_array(pc.value_counts(values)))
        if len(self._tables) >= _TABLES_BEFORE_MERGING:
            self._tables = [self._merged()]

    def ordered_by(self, column: str, order: str) -> tuple[pa.Array, Any]:
        table = self._merged().sort_by([(column, order), ("values", "ascending")])
        return one_array(table["values"]), numbers(one_array(table["counts"]))

    def _merged(self) -> pa.Table:
        sums = pa.concat_tables(self._tables).group_by("values").aggregate([("counts", "sum")])
        return pa.table({"values": sums["values"], "counts": sums["counts_sum"]})
