"""Batches of records to batches of rows. The job, `Tokenize`, `Mapper` and `tokenize_dataset` all go through here."""

import copy
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tokenmill.arrays.lists import find_column, plain_layout, to_arrow
from tokenmill.errors import ConfigError
from tokenmill.rows import stale
from tokenmill.rows.bad_rows import BadRows, refuse_nulls
from tokenmill.rows.kind import InputColumn, RowKind
from tokenmill.rows.options import ExampleOptions
from tokenmill.rows.packing import DOCUMENT_LENGTHS
from tokenmill.rows.packing_whole import SEQ_LENGTHS
from tokenmill.rows.plain import PlainRows
from tokenmill.rows.run import ExampleRun, Prepared
from tokenmill.tokenizers.base import Tokenizer
from tokenmill.tokenizers.options import TokenizerOptions, make_tokenizer
from tokenmill.vocab.vocab import Vocab

TokenizerOrName = Tokenizer | str | os.PathLike[str]

AS_JSON = "__json__"
"""A column named with this before an input's name holds that input as JSON text, and is read in its place."""

# Raise this when the same options come to give other rows in every kind, so that caches and resumed jobs notice.
_RULES_VERSION = 1


class ExampleBuilder:
    """Makes training rows from Arrow batches of records. It pickles, and holds no state.

    Args:
        tokenizer: From `tokenmill.load` or `tokenmill.create`.
        options: What a row is made of. `from_keywords` takes the same options as keywords.
        text_column: The column to tokenize.
        keep: The input columns to carry over. By default, all that the rows are not made from.
        ids_only: Leave out the columns that other options only imply, for a format that holds ids alone.
        null_is_bad: Treat a null text as a bad record. Otherwise it gives a row of nulls, where the options allow.
        token_kinds: Where rows have token strings, say in a further column which are markers, padding or overlap.

    >>> import pyarrow as pa
    >>> builder = ExampleBuilder.from_keywords("samples/tokenizer.json", append_eos=True, offsets="none")
    >>> [rows.schema.names for rows in builder.build([pa.record_batch({"id": [7], "text": ["the mill"]})])]
    [['input_ids', 'id']]
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        options: ExampleOptions | None = None,
        *,
        text_column: str = "text",
        keep: Sequence[str] | None = None,
        ids_only: bool = False,
        null_is_bad: bool = False,
        token_kinds: bool = False,
    ) -> None:
        if not isinstance(tokenizer, Tokenizer):
            raise ConfigError(f"expected a tokenizer from tokenmill.load or tokenmill.create, not {tokenizer!r:.80}")
        options = options.alone() if options else ExampleOptions()
        kind = options.row_kind() or PlainRows
        for name in sorted(options.changed().keys() - kind.takes - {kind.chosen_by}):
            raise ConfigError(f"{name} (--{name.replace('_', '-')}) cannot be used with {kind.chosen_by}")
        self.tokenizer, self.text_column, self.ids_only = tokenizer, text_column, ids_only
        self.options = options
        self.keep = None if keep is None else list(dict.fromkeys([keep] if isinstance(keep, str) else keep))
        self.kind: RowKind = kind(tokenizer, options, text_column, ids_only)
        if token_kinds:
            self.kind.add_token_kinds()
        self.inputs: list[InputColumn] = list({column.name: column for column in self.kind.inputs}.values())
        self.input_columns = [column.name for column in self.inputs]
        self._null_is_bad = null_is_bad
        self._metadata: dict[bytes, bytes] | None = None
        self._prefixes = ["", *(f"{column}_" for column in options.extra_columns or ())]

    @classmethod
    def from_keywords(
        cls,
        tokenizer: TokenizerOrName,
        *,
        text_column: str = "text",
        keep: Sequence[str] | None = None,
        null_is_bad: bool = False,
        token_kinds: bool = False,
        **options: Any,
    ) -> Self:
        """Make a builder from the fields of `ExampleOptions`. A tokenizer's name also takes `TokenizerOptions`."""
        loading = {field.name: options.pop(field.name) for field in fields(TokenizerOptions) if field.name in options}
        checked = ExampleOptions.from_keywords(options)
        if isinstance(tokenizer, str | os.PathLike):
            tokenizer = make_tokenizer(TokenizerOptions.from_mapping(loading | {"tokenizer": tokenizer}))
        elif loading:
            raise ConfigError(f"{next(iter(loading))} is for a tokenizer given by name; this one is already loaded")
        return cls(
            tokenizer, checked, text_column=text_column, keep=keep, null_is_bad=null_is_bad, token_kinds=token_kinds
        )

    @property
    def max_id(self) -> int | None:
        """The highest value that `input_ids` can hold, or None if there is no such column."""
        return self.kind.max_id

    @property
    def tokenizers(self) -> list[Tokenizer]:
        return self.kind.tokenizers

    @property
    def vocab(self) -> Vocab | None:
        """The vocabulary of the `vocab` option."""
        return self.kind.vocab

    @property
    def one_row_each(self) -> bool:
        """Whether row `i` is record `i`, as long as no record is bad."""
        return self.kind.one_row_each and not self.options.pack

    @property
    def fingerprint(self) -> str:
        """Follows the content of every tokenizer and vocabulary, and every option; never a path or a process."""
        parts = [_RULES_VERSION, self.keep, self.ids_only, *self.kind.identity()]
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    @property
    def output_columns(self) -> list[str]:
        """The columns that are made, as opposed to kept."""
        lengths = SEQ_LENGTHS if self.options.pack_whole else DOCUMENT_LENGTHS
        return [*self.kind.columns, *([lengths] if self.options.pack else ())]

    def schema(self, input_schema: pa.Schema) -> pa.Schema:
        """The columns of the rows. An input that does not suit the options is refused here, before any data."""
        return self.start().empty(input_schema).schema

    def input_schema(self) -> pa.Schema:
        """The `inputs` as they come from Python records, as far as that is known without data."""
        return pa.schema((column.name, column.python_type or pa.null()) for column in self.inputs)

    def for_input(self, schema: pa.Schema) -> Self:
        """A builder that takes the names of `ClassLabel` columns from this schema, as batches may have lost them."""
        other = copy.copy(self)
        other._metadata = self._metadata or schema.metadata
        return other

    def input_rules(self, schema: pa.Schema) -> list[object]:
        """What decides the rows besides the fingerprint and the input's types. Usually nothing."""
        return self.kind.input_rules(schema)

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

    def source_columns(self, names: Sequence[str]) -> list[str]:
        """Those of an input's top-level columns that rows are made from."""
        needed = {name if name in names else name.partition(".")[0] for name in self.input_columns}
        return [name for name in names if name in needed]

    def stale_columns(self, schema: pa.Schema) -> list[str]:
        """The columns that an earlier tokenizing made and this one does not replace. They describe other tokens."""
        return self._stale(schema.names, lambda name: stale.is_id_list_type(schema.field(name).type))

    def stale_fields(self, record: Mapping[str, Any]) -> list[str]:
        """As `stale_columns`, for one Python record."""
        if not any(prefix + name in record for prefix in self._prefixes for name in stale.FIRST_COLUMNS):
            return []
        names = list(record)
        if stale.has_token_labels(record):
            names.append(names.pop(names.index("labels")))  # wherever they stood, they are the tokenizer's
        return self._stale(names, lambda name: stale.is_id_list(record[name]))

    def _stale(self, names: list[str], holds_ids: Callable[[str], bool]) -> list[str]:
        found = stale.stale_names(names, self._prefixes, holds_ids)
        return [name for name in found if name not in (*self.input_columns, *self.output_columns)]

    def check_columns(self, schema: pa.Schema) -> list[str]:
        """Refuse an input that lacks a column or would have one twice. Gives the columns that are kept."""
        names, kept = schema.names, self.kept_columns(schema)
        required = [column.name for column in self.inputs if not column.optional]
        for name in (*(name for name in required if name.partition(".")[0] not in names), *kept):
            if name not in names:
                raise _no_column(name, names)
        for name in (*self.source_columns(names), *kept):
            if names.count(name) > 1:
                raise ConfigError(f"more than one column is named {name!r}; the columns are {names}")
        if clashes := sorted(set(kept) & set(self.output_columns)):
            raise ConfigError(f"the input's {clashes} cannot be kept: the output has columns of its own by those names")
        return kept

    def warm_up(self) -> None:
        """Build the engines and load their kernels, so that forked workers share them."""
        self.kind.warm_up()

    def prepare(self, batch: pa.RecordBatch) -> Prepared:
        """Tokenize a batch and set its bad records aside. This is most of the work, and any thread may do it."""
        if "labels" in self.check_columns(batch.schema) and self.keep is None:
            stale.refuse_token_labels(batch)
        good, rows = batch, np.arange(batch.num_rows)
        reasons: dict[int, str] = {}
        while True:
            try:
                return Prepared(good, self.kind.draft(self._inputs_of(good)), reasons)
            except BadRows as bad:
                reasons |= {int(rows[row]): reason for row, reason in bad.reasons.items()}
                rows = np.delete(rows, list(bad.reasons))
                good = _take(batch, to_arrow(rows))

    def _inputs_of(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = []
        for column in self.inputs:
            found = find_column(
                batch, AS_JSON + column.name if AS_JSON + column.name in batch.schema.names else column.name
            )
            if found is None and not column.optional:
                raise _no_column(column.name, batch.schema.names)
            columns.append(pa.nulls(len(batch)) if found is None else plain_layout(found))
        inputs = pa.RecordBatch.from_arrays(
            columns, self.input_columns, metadata=self._metadata or batch.schema.metadata
        )
        if self._null_is_bad:
            refuse_nulls(inputs, [column.name for column in self.inputs if not column.may_be_null])
        return inputs

    def start(self) -> ExampleRun:
        """Begin a stream of records, to get its counts or to deal with its bad records."""
        return ExampleRun(self)

    def build(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """All rows of a stream of records, stopping at the first bad one."""
        return self.start().build(batches)


def _no_column(name: str, names: list[str]) -> ConfigError:
    return ConfigError(f"no column is named {name!r}; the columns are {names}")


def _take(batch: pa.RecordBatch, rows: pa.Array) -> pa.RecordBatch:
    """Arrow cannot take from a column of views, but it can join slices of any column."""
    try:
        return batch.take(rows)
    except pa.ArrowNotImplementedError:
        return pa.concat_batches([batch[:0], *(batch.slice(row, 1) for row in rows.to_pylist())])
