"""Rows that are passages of a text: its slices, each within a token budget."""

import numpy as np
import pyarrow as pa

from tokenmill.arrays.batch import Texts
from tokenmill.arrays.lists import nest, numbers, splits_of, to_arrow
from tokenmill.errors import ConfigError, RowError
from tokenmill.rows.bad_rows import BadRows, refuse_nulls
from tokenmill.rows.counts import TokenCounts
from tokenmill.rows.kind import Draft, InputColumn, RowKind
from tokenmill.rows.layout import Layout, Slot
from tokenmill.rows.lengths import TOKEN_COUNT
from tokenmill.rows.options import ExampleOptions
from tokenmill.rows.passages.options import PASSAGE_OPTIONS
from tokenmill.rows.template import make_template
from tokenmill.tokenizers.base import Tokenizer
from tokenmill.tokenizers.columns import as_array, as_texts
from tokenmill.tokenizers.passages.cutter import Passages, cut_passages
from tokenmill.tokenizers.passages.rules import Rules

# Raise this when the same options come to give other passages.
_RULES_VERSION = 1


class PassageRows(RowKind):
    """A row for each passage, with its text, its place in the record's text, and its number of tokens."""

    chosen_by = "max_tokens"
    takes = PASSAGE_OPTIONS
    one_row_each = False

    def __init__(self, tokenizer: Tokenizer, options: ExampleOptions, text_column: str, ids_only: bool) -> None:
        super().__init__(tokenizer, options, text_column, ids_only)
        if ids_only:
            raise ConfigError("this format holds ids alone, so it has no place for passages: use parquet")
        if options.ids and not tokenizer.has_ids:
            raise ConfigError(f"ids needs a tokenizer with a vocabulary, and {type(tokenizer).__name__} has none")
        assert options.max_tokens is not None
        self._slots, _ = make_template(tokenizer, None, options)
        self._rules = Rules(
            options.max_tokens,
            markers=len(self._slots) - 1,
            overlap=options.overlap or 0,
            markdown=options.markdown,
            fill=options.fill,
            prefix=options.prefix or "",
            prefix_tokens=len(tokenizer.encode(options.prefix.rstrip())) if options.prefix else 0,
        )
        self.inputs = [InputColumn(text_column)]
        self.columns = ["text", "start", "end", TOKEN_COUNT, *(["input_ids"] if options.ids else [])]
        self.max_id = tokenizer.max_id if options.ids else None

    def draft(self, records: pa.RecordBatch) -> Draft:
        column = as_array(records[self.text_column])
        if column.type not in (pa.string(), pa.large_string()):
            raise ConfigError(f"passages need one string in each record, but {self.text_column!r} is {column.type}")
        refuse_nulls(records, [self.text_column])
        texts = as_texts(column)
        try:
            passages = self._cut(texts)
        except RowError:
            raise BadRows(self._culprits(texts, 0)) from None
        shared, markers = int(passages.shared.sum()), len(passages.sizes) * self._rules.markers
        counts = TokenCounts(
            blank=int(np.count_nonzero(np.bincount(passages.records, minlength=texts.rows) == 0)),
            special_text=self.tokenizer.count_special_text(texts),
            made=int(passages.sizes.sum()) - markers - shared,
            overlap=shared,
            markers=markers,
        )
        return _PassageDraft(passages, self._slots, counts)

    def _cut(self, texts: Texts) -> Passages:
        return cut_passages(self.tokenizer.encode_flat, texts, self._rules, self.options.ids)

    def _culprits(self, texts: Texts, first: int) -> dict[int, str]:
        """Halve a batch until its bad texts stand alone. One at a time, many of them would take quadratic time."""
        try:
            self._cut(texts)
        except RowError as error:
            if texts.rows == 1:
                return {first: error.reason}
            half = texts.rows // 2
            found = self._culprits(Texts(texts.data, texts.bounds[: half + 1]), first)
            return found | self._culprits(Texts(texts.data, texts.bounds[half:]), first + half) or {
                first + error.row: error.reason
            }
        return {}

    def identity(self) -> list[object]:
        return [*super().identity(), self._slots, _RULES_VERSION]

    def written(self, rows: pa.RecordBatch) -> tuple[int, int]:
        tokens = int(numbers(rows[TOKEN_COUNT]).sum())
        return (tokens, 0) if self.options.ids else (0, tokens)


class _PassageDraft:
    def __init__(self, passages: Passages, slots: list[Slot], counts: TokenCounts) -> None:
        self._passages, self._slots = passages, slots
        self.counts, self.records = counts, passages.records
        self.ends = splits_of(passages.sizes)

    def render(self, start: int, stop: int) -> dict[str, pa.Array]:
        passages, rows = self._passages, slice(start, stop)
        bounds = passages.texts.bounds[start : stop + 1]
        columns = {
            "text": Texts(passages.texts.data[bounds[0] : bounds[-1]], bounds - bounds[0]).to_strings(),
            "start": to_arrow(passages.starts[rows].astype(np.int32)),
            "end": to_arrow(passages.ends[rows].astype(np.int32)),
            TOKEN_COUNT: to_arrow(passages.sizes[rows].astype(np.int32)),
        }
        if passages.ids is not None:
            lengths = passages.sizes[None, rows] - (len(self._slots) - 1)
            layout = Layout(self._slots, passages.first_ids[None, rows], lengths, None, 0)
            ids = layout.numbers([passages.ids], [slot.id for slot in self._slots])
            columns["input_ids"] = nest(layout.splits, to_arrow(ids))
        return columns
