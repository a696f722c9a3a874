"""Batches of records to batches of examples. Jobs, `Tokenize` and `Mapper` all do it through `ExampleBuilder`."""

import copy
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from tokenmill.arrays.lists import count_items, to_arrow
from tokenmill.errors import ConfigError, InputError
from tokenmill.rows.bad_rows import BadRows
from tokenmill.rows.columns import ANSWER_POSITIONS, WINDOW, Draft, Recipe
from tokenmill.rows.counts import TokenCounts
from tokenmill.rows.extra_columns import extra_recipe
from tokenmill.rows.options import ExampleOptions
from tokenmill.rows.packing import DOCUMENT_LENGTHS, Packer, pad_row
from tokenmill.tokenizers.base import Tokenizer

OnBad = Callable[[int, str], None]

# Padding and windows can multiply a batch many times over, so it is given out in pieces of about this many tokens.
_PIECE_TOKENS = 2**22
# Raise this when the same options come to give other rows, so that caches and resumed jobs notice.
_RULES_VERSION = 1
# Outputs of format 1 hashed these options in this order, set or not. Never edit it.
_FIRST_OPTIONS: dict[str, Any] = {
    "vocab": None,
    "hash_buckets": 0,
    "offsets": "auto",
    "tokens": False,
    "word_ids": False,
    "attention_mask": False,
    "token_type_ids": False,
    "offset_mapping": False,
    "add_special_tokens": True,
    "prepend_bos": False,
    "append_eos": False,
    "bos_token": None,
    "eos_token": None,
    "max_length": None,
    "overlap": None,
    "truncation": "auto",
    "truncation_side": "right",
    "pad": False,
    "pad_token": None,
    "padding_side": "right",
    "pair_column": None,
    "extra_columns": None,
    "pack": None,
    "drop_remainder": False,
    "span_column": None,
    "labels": (),
    "label_scheme": "bio",
    "answer_column": None,
}
FIRST_COLUMNS = ("input_ids", "token_starts")
"""A tokenizer's columns start with one of these."""
_ABOUT_TOKENS = (
    *(*FIRST_COLUMNS, "token_ends", "tokens", "word_ids", "attention_mask", "token_type_ids"),
    *("sequence_ids", "offset_mapping", "special_tokens_mask", "labels", *ANSWER_POSITIONS, DOCUMENT_LENGTHS),
)


class ExampleBuilder:
    """A tokenizer and its example options, checked against each other. It pickles, and holds no state.

    `keep` names the input columns to carry over: by default, all that the examples are not made from.
    `ids_only` leaves out the columns that other options only imply, for a format that cannot hold them.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        options: ExampleOptions | None = None,
        *,
        text_column: str = "text",
        keep: Sequence[str] | None = None,
        ids_only: bool = False,
    ) -> None:
        if not isinstance(tokenizer, Tokenizer):
            raise ConfigError(f"expected a tokenizer from tokenmill.load or tokenmill.create, not {tokenizer!r:.80}")
        options = options.alone() if options else ExampleOptions()
        self.tokenizer, self.options, self.text_column, self.ids_only = tokenizer, options, text_column, ids_only
        self.keep = None if keep is None else list(dict.fromkeys([keep] if isinstance(keep, str) else keep))
        self.input_columns = options.input_columns(text_column)
        texts = [text_column] if options.pair_column is None else [text_column, options.pair_column]
        self.main = Recipe(tokenizer, options, texts, ids_only)
        self.recipes = {"": self.main}  # by the prefix of their columns
        for column, settings in (options.extra_columns or {}).items():
            self.recipes[f"{column}_"] = extra_recipe(column, settings, self.main, ids_only)

    @classmethod
    def from_keywords(
        cls, tokenizer: Tokenizer, *, text_column: str = "text", keep: Sequence[str] | None = None, **options: Any
    ) -> Self:
        return cls(tokenizer, ExampleOptions.from_keywords(options), text_column=text_column, keep=keep)

    @property
    def max_id(self) -> int | None:
        """The highest value that `input_ids` can hold, or None if there is no such column."""
        return self.main.max_id

    @property
    def fingerprint(self) -> str:
        """Follows the content of every tokenizer and vocabulary, and every option; never a path or a process."""
        parts: list[object] = [_RULES_VERSION, self.keep, self.ids_only]
        for recipe in self.recipes.values():
            settings = _hashed_options(recipe.options) | {"vocab": recipe.lookup and recipe.lookup.fingerprint}
            parts += [recipe.tokenizer.fingerprint, recipe.inputs, recipe.slots, recipe.pad, settings]
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def schema(self, input_schema: pa.Schema) -> pa.Schema:
        """The columns of the rows. An input that does not suit the options is refused here, before any data."""
        return self.start().empty(input_schema).schema

    @property
    def output_columns(self) -> list[str]:
        """The columns that are made, as opposed to kept."""
        options = self.options
        return [
            *(prefix + name for prefix, recipe in self.recipes.items() for name in recipe.names),
            *(ANSWER_POSITIONS if options.answer_column else ()),
            *([WINDOW] if options.overlap is not None else ()),
            *([DOCUMENT_LENGTHS] if options.pack else ()),
        ]

    def keeping(self, names: Sequence[str]) -> Self:
        other = copy.copy(self)
        other.keep = list(names)
        return other

    def kept_columns(self, schema: pa.Schema) -> list[str]:
        """Which of an input's columns are carried over."""
        if self.keep is not None:
            return self.keep
        left_out = (*self.input_columns, *self.stale_columns(schema))
        return [name for name in schema.names if name not in left_out]

    def stale_columns(self, schema: pa.Schema) -> list[str]:
        """The columns that an earlier tokenizing made and this one does not replace. They describe other tokens.

        A dataset's own `tokens` or `labels` stand before those of any tokenizer, or have a type of their own.
        """
        stale = []
        for prefix in self.recipes:
            known = [prefix + name for name in _ABOUT_TOKENS]
            first = next(
                (index for index, name in enumerate(schema.names) if name in known[: len(FIRST_COLUMNS)]), len(schema)
            )
            stale += [
                field.name
                for field in list(schema)[first:]
                if field.name in known and (field.name != f"{prefix}labels" or field.type == pa.list_(pa.int32()))
            ]
        return [name for name in stale if name not in (*self.input_columns, *self.output_columns)]

    def stale_names(self, names: Iterable[str]) -> list[str]:
        """As `stale_columns`, for fields whose types are not known. `labels` then always stays."""
        return self.stale_columns(pa.schema((name, pa.null()) for name in names))

    def prepare(self, batch: pa.RecordBatch) -> "Prepared":
        """Tokenize a batch and set its bad records aside. This is most of the work, and any thread may do it."""
        self.check_columns(batch.schema)
        good, rows = batch, np.arange(batch.num_rows)
        reasons: dict[int, str] = {}
        while True:
            try:
                return Prepared(good, {prefix: Draft(recipe, good) for prefix, recipe in self.recipes.items()}, reasons)
            except BadRows as bad:
                reasons |= {int(rows[row]): reason for row, reason in bad.reasons.items()}
                rows = np.delete(rows, list(bad.reasons))
                good = batch.take(to_arrow(rows))

    def check_columns(self, schema: pa.Schema) -> list[str]:
        """Refuse an input that lacks a column or would have one twice. Gives the columns that are kept."""
        names, kept = schema.names, self.kept_columns(schema)
        for name in (*self.input_columns, *kept):
            if names.count(name) != 1:
                problem = "more than one column is" if name in names else "no column is"
                raise ConfigError(f"{problem} named {name!r}; the columns are {names}")
        if clashes := sorted(set(kept) & set(self.output_columns)):
            raise ConfigError(f"the input's {clashes} cannot be kept: the output has columns of its own by those names")
        return kept

    def start(self) -> "ExampleRun":
        return ExampleRun(self)

    def build(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """All rows of a stream of records, stopping at the first bad one."""
        run = self.start()
        for batch in batches:
            yield from run.process(batch)
        yield from run.flush()


def _hashed_options(options: ExampleOptions) -> dict[str, Any]:
    """An option newer than format 1 counts only when it is set, so that adding one changes no fingerprint."""
    later = {field.name: value for field in fields(options) if (value := getattr(options, field.name)) != field.default}
    return _FIRST_OPTIONS | dict(sorted(later.items())) | {"extra_columns": None}


class Prepared(NamedTuple):
    """A tokenized batch: its good records, a draft for each text column, and why each other row is bad."""

    records: pa.RecordBatch
    drafts: dict[str, Draft]
    reasons: dict[int, str]


class ExampleRun:
    """One stream of records: its counts and, when packing, its unfinished row. Not to be shared between threads."""

    def __init__(self, builder: ExampleBuilder) -> None:
        self.counts = TokenCounts()
        self.records_seen = 0
        self._builder = builder
        self._packer = Packer(builder.options.pack, builder.main.names) if builder.options.pack else None

    def process(self, batch: pa.RecordBatch, on_bad: OnBad | None = None) -> Iterator[pa.RecordBatch]:
        """The rows that `batch` completes. A bad record is left out once `on_bad(row, reason)` has returned.

        Without `on_bad`, it is an `InputError` that gives the record's place in the stream.
        """
        yield from self.finish(self._builder.prepare(batch), on_bad)

    def finish(self, prepared: Prepared, on_bad: OnBad | None = None) -> Iterator[pa.RecordBatch]:
        """The second half of `process`, for a caller that prepares batches in other threads."""
        for row, reason in sorted(prepared.reasons.items()):
            (on_bad or self._fail)(row, reason)
        self.records_seen += prepared.records.num_rows + len(prepared.reasons)
        self.counts = sum((draft.counts for draft in prepared.drafts.values()), self.counts)
        self.counts.documents += prepared.records.num_rows
        ends = np.sum([draft.ends for draft in prepared.drafts.values()], axis=0)
        bounds = np.searchsorted(ends, np.arange(_PIECE_TOKENS, ends[-1], _PIECE_TOKENS)).tolist()
        for start, stop in pairwise(sorted({0, *bounds, len(ends) - 1})):
            rows = self._render(prepared, start, stop)
            if self._packer:
                rows = self._packer.add(rows)
            if rows is not None:
                yield self._give(rows)

    def flush(self) -> Iterator[pa.RecordBatch]:
        """The last, short row of a packed stream. After it the counts must balance, or it is an error."""
        options = self._builder.options
        if self._packer and options.pack and (waiting := self._packer.waiting):
            row = self._packer.take(waiting)
            if options.pad:
                self.counts.padding += options.pack - waiting
                row = pad_row(row, self._builder.main.padding(options.pack - waiting), options.padding_side)
            if options.drop_remainder:
                self.counts.dropped += waiting
            else:
                yield self._give(row)
        self.counts.check()

    def empty(self, input_schema: pa.Schema) -> pa.RecordBatch:
        batch = pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in input_schema], schema=input_schema)
        rows = self._render(self._builder.prepare(batch), 0, 0)
        if self._packer:
            self._packer.add(rows)
            rows = self._packer.take(0)
        return self._give(rows)

    def save(self) -> dict[str, Any]:
        """The run between two batches as plain values, for `restore` to go on from."""
        held = self._packer.save() if self._packer else None
        return {"records_seen": self.records_seen, "counts": dict(vars(self.counts)), "held": held}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.records_seen, self.counts = saved["records_seen"], TokenCounts(**saved["counts"])
        if self._packer and saved["held"]:
            self._packer.restore(saved["held"])

    def _fail(self, row: int, reason: str) -> None:
        raise InputError(f"row {self.records_seen + row} (counting from 0): {reason}")

    def _render(self, prepared: Prepared, start: int, stop: int) -> pa.RecordBatch:
        batch, drafts, _ = prepared
        columns: dict[str, pa.Array] = {}
        for prefix, draft in drafts.items():
            columns |= {prefix + name: column for name, column in draft.render(start, stop).items()}
        cuts = drafts[""].cuts
        records = None if cuts.windows is None else to_arrow(cuts.records[start:stop])
        for name in self._builder.kept_columns(batch.schema):
            # Not `[start:stop]`, which loses the type of datasets' array columns.
            columns[name] = batch[name].slice(start, stop - start) if records is None else batch[name].take(records)
        return pa.RecordBatch.from_pydict(columns)

    def _give(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        written = [count_items(rows[prefix + recipe.counted]) for prefix, recipe in self._builder.recipes.items()]
        self.counts.rows += rows.num_rows
        self.counts.written += written[0]
        self.counts.written_extra += sum(written[1:])
        if self._builder.ids_only:
            return rows.select([name for name in rows.schema.names if name not in (DOCUMENT_LENGTHS, WINDOW)])
        return rows
