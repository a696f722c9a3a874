"""The protocol for a kind of row: plain text, chats, tagged words and so on.

A new kind is a subclass of `RowKind` and a group of options (see `KindOptions`). `ExampleBuilder` does the rest:
bad records, kept columns, packing and the token balance, in the job, in Beam and in datasets.
"""

from abc import ABC, abstractmethod
from typing import ClassVar, Literal, NamedTuple, Protocol

import pyarrow as pa

from tokenmill.arrays.batch import Texts, Wanted
from tokenmill.arrays.lists import Indices, count_items
from tokenmill.errors import ConfigError
from tokenmill.rows.counts import TokenCounts
from tokenmill.rows.options import ExampleOptions
from tokenmill.tokenizers.base import Tokenizer
from tokenmill.vocab.vocab import Vocab

# Sets of options, from which to make up a kind's `takes`.
LOOKUP = frozenset({"vocab", "hash_buckets"})
COLUMNS = frozenset(
    {"offsets", "tokens", "word_ids", "attention_mask", "token_type_ids", "offset_mapping", "special_tokens_mask"}
)
MARKERS = frozenset({"add_special_tokens", "prepend_bos", "append_eos", "bos_token", "eos_token"})
LENGTHS = frozenset({"min_length", "max_length", "truncation_side", "pad", "pad_token", "padding_side"})
PACKING = frozenset({"pack", "pack_whole", "drop_remainder"})


class InputColumn(NamedTuple):
    """A column that a kind of row reads.

    Args:
        name: The column's name. `a.b` is field `b` of the struct `a`.
        form: `text` is tokenized. `value` is anything else, in the type that the input gives it. `json` is a column
            of JSON text if the input is JSON or Python objects, and otherwise as `value`.
        optional: Whether the input may lack the column. The kind then gets nulls.
        type: The type to give Python values. By default that is a string for `text` and `json`, and is inferred
            for `value`.
    """

    name: str
    form: Literal["text", "json", "value"] = "text"
    optional: bool = False
    type: pa.DataType | None = None

    @property
    def may_be_null(self) -> bool:
        return self.optional or self.form != "text"

    @property
    def python_type(self) -> pa.DataType | None:
        return pa.large_string() if self.type is None and self.form != "value" else self.type


class Draft(Protocol):
    """The rows of one batch, planned and counted. They are built a few at a time, since padding can multiply them."""

    @property
    def counts(self) -> TokenCounts:
        """All but `documents`, `rows` and the written tokens, which the builder measures for itself."""

    @property
    def ends(self) -> Indices:
        """The number of tokens before each row, and last their total."""

    @property
    def records(self) -> Indices | None:
        """The record that each row comes from, in order. None if row `i` is record `i`."""

    def render(self, start: int, stop: int) -> dict[str, pa.Array]:
        """The kind's `columns` for rows `start` to `stop`."""


class ReadyDraft(NamedTuple):
    """A `Draft` whose columns are already built."""

    columns: dict[str, pa.Array]
    counts: TokenCounts
    ends: Indices
    records: Indices | None = None

    def render(self, start: int, stop: int) -> dict[str, pa.Array]:
        return {name: column.slice(start, stop - start) for name, column in self.columns.items()}


class RowKind(ABC):
    """Turns a batch of records into a draft of rows. It must pickle, and holds no state between batches.

    A subclass sets `inputs` and `columns` in `__init__`, and raises `ConfigError` there for what cannot work.

    Args:
        tokenizer: The main tokenizer.
        options: All example options. Only those in `takes` can be set. In `self.options`, no side is `auto`.
        text_column: The column that the user named as the text.
        ids_only: The output format holds `input_ids` alone, so leave out columns that were not asked for.
    """

    chosen_by: ClassVar[str]
    """The option that asks for this kind, for error messages."""
    takes: ClassVar[frozenset[str]]
    """The other options that this kind honours. The builder refuses the rest."""

    inputs: list[InputColumn]
    columns: list[str]
    """The columns that it makes, in order."""
    one_row_each = True
    """False if a record may give no row, or several."""
    only_drops = False
    """True if it may give none, but never several."""
    vocab: Vocab | None = None
    """The vocabulary that gives ids to a tokenizer without its own."""

    def __init__(self, tokenizer: Tokenizer, options: ExampleOptions, text_column: str, ids_only: bool) -> None:
        self.tokenizer, self.text_column, self.ids_only = tokenizer, text_column, ids_only
        self.options = options.with_sides_of(tokenizer)
        self.tokenizers = [tokenizer]
        self.max_id = tokenizer.max_id

    @abstractmethod
    def draft(self, records: pa.RecordBatch) -> Draft:
        """Tokenize a batch, which has just the `inputs` and may be empty. Any thread may call this.

        Raises:
            BadRows: For the records that cannot be used. The builder then calls again without them.
        """

    @property
    def token_columns(self) -> list[str]:
        """The columns that have an item for each token, ids first. Packing joins and cuts these."""
        return self.columns

    def identity(self) -> list[object]:
        """Everything that decides the rows, as values with a stable `repr`. The fingerprint is its hash."""
        return [self.chosen_by, self.tokenizer.fingerprint, self.text_column, self.options.changed()]

    def written(self, rows: pa.RecordBatch) -> tuple[int, int]:
        """The tokens in finished rows: in the main column, and in any others that count towards the balance."""
        return count_items(rows[self.token_columns[0]]), 0

    def padding(self, length: int) -> dict[str, pa.Array]:
        """`length` items of padding for each of the `token_columns`, to fill up a packed row."""
        raise ConfigError(f"pad cannot be used with pack and {self.chosen_by}")

    def input_rules(self, schema: pa.Schema) -> list[object]:
        """Whatever in an input's schema decides the rows, beyond its types: the names of a `ClassLabel`, say."""
        return []

    @property
    def has_labels_apart(self) -> bool:
        """Whether `labels` are the ids of another text, and not one for each of `input_ids`."""
        return False

    def label_names(self, schema: pa.Schema) -> list[str] | None:
        """The name of each id in `labels`, if they are classes, for an input with this schema."""
        return None

    def add_token_kinds(self) -> None:  # noqa: B027
        """Add the column `token_kinds` if the kind has token strings. See `TokenKind`."""

    def warm_up(self) -> None:
        """Build the engines and load their kernels, so that forked workers share them."""
        for tokenizer in self.tokenizers:
            if tokenizer.takes == "text":
                tokenizer.encode_flat(Texts.from_strings(["a"]), Wanted())
