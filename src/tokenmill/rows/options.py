"""What a training example is made of. The command line, Beam and datasets all take these options."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Literal, Self

from tokenmill.errors import ConfigError
from tokenmill.options import option
from tokenmill.rows.chat.options import ChatOptions
from tokenmill.rows.hints import HINTS
from tokenmill.rows.kind_options import IdsOptions, LengthOptions, TargetOptions, WordOptions
from tokenmill.rows.passages.options import PassageOptions
from tokenmill.vocab.options import LookupOptions

if TYPE_CHECKING:
    from tokenmill.tokenizers.base import Tokenizer

_LONGEST_ROW = 2**30

_NEEDS = (
    ("overlap", "max_length", "it sets the length of a window"),
    ("drop_remainder", "pack", "only packing leaves a remainder"),
    ("pack_whole", "pack", "it sets the length of a row"),
    ("span_column", "labels", "name the labels that the spans use"),
)
_CLASHES = (
    ("pack", "overlap", "packing already carries a long document over to the next row"),
    ("pack_whole", "drop_remainder", "whole documents leave no remainder"),
    ("pack", "pair_column", "a packed row has no first and second text"),
    ("pack", "extra_columns", "packed rows would not line up with the other columns"),
    ("pack", "answer_column", "an answer's position belongs to one example, and a packed row holds several"),
    ("overlap", "extra_columns", "the windows of one column would not line up with the others"),
    ("overlap", "prefix", "only the first window would have it"),
)


@dataclass(frozen=True, kw_only=True)
class ExampleOptions(
    PassageOptions,
    ChatOptions,
    IdsOptions,
    WordOptions,
    TargetOptions,
    LengthOptions,
    LookupOptions,
):
    """Examples"""

    offsets: Literal["auto", "char", "byte", "none"] = option(
        "auto", "unit of token_starts and token_ends; auto is char, but none for packed rows and Megatron"
    )
    tokens: bool = option(False, "add a column of token strings")
    word_ids: bool = option(False, "add a column that gives each token's word (-1 for markers and padding)")
    attention_mask: bool = option(False, "add a column that is 1 for tokens and 0 for padding (implied by pad)")
    token_type_ids: bool = option(False, "add the model's type ids (implied by pair_column)")
    offset_mapping: bool = option(False, "add the offsets as (start, end) pairs, as transformers names them")
    special_tokens_mask: bool = option(False, "add a column that is 1 for markers and padding, and 0 for the text")

    add_special_tokens: bool = option(True, "add the model's own markers, such as [CLS] and [SEP]")
    prepend_bos: bool = option(False, "start each example with one BOS token")
    append_eos: bool = option(False, "end each example with one EOS token")
    bos_token: str | None = option(None, "the BOS token, if not the model's own", metavar="TEXT")
    eos_token: str | None = option(None, "the EOS token, if not the model's own", metavar="TEXT")

    min_length: int | None = option(None, "leave out, and count, a text of fewer tokens than this", metavar="N")
    max_length: int | None = option(None, "cut each example to this many tokens, markers included", metavar="N")
    overlap: int | None = option(
        None, "the tokens that neighbouring passages, or windows of max_length, share", metavar="N"
    )
    truncation: Literal["auto", "longest_first", "only_first", "only_second"] = option(
        "auto", "which text of a pair to cut; auto is longest_first, but only_second for windows"
    )
    truncation_side: Literal["auto", "right", "left"] = option(
        "auto", "which end of a text to cut; auto is the model's"
    )
    pad: bool = option(False, "pad each row to max_length, or to the length of a packed row")
    pad_token: str | None = option(None, "the padding token, if not the model's own", metavar="TEXT")
    padding_side: Literal["auto", "right", "left"] = option("auto", "which end of a row to pad; auto is the model's")

    pair_column: str | None = option(None, "column with the second text of a pair", metavar="COLUMN")
    extra_columns: Mapping[str, Any] | None = option(
        None,
        "another text column, with a SPEC or '{tokenizer: SPEC, vocab: FILE}'; gives COLUMN_input_ids and so on",
        metavar="COLUMN=SPEC",
    )

    pack: int | None = option(None, "join documents, each ended by EOS, into rows of N tokens", metavar="N")
    pack_whole: bool = option(False, "pack by best fit, cutting no document that fits a row; gives seq_lengths")
    drop_remainder: bool = option(False, "count a last packed row that is short as dropped, and leave it out")

    span_column: str | None = option(None, "column of (start, end, label) spans to tag tokens with", metavar="COLUMN")
    labels: tuple[str, ...] = option(
        (), "the labels of spans, or the tags of words, in the order of their ids", metavar="LABEL"
    )
    label_scheme: Literal["bio", "io"] = option("bio", "whether a span's first token has a tag of its own")
    answer_column: str | None = option(None, "column of answer spans to give token positions for", metavar="COLUMN")

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.labels) == 1:  # as in --labels PER,LOC
            object.__setattr__(self, "labels", tuple(label.strip() for label in self.labels[0].split(",")))
        for name, least in (("min_length", 0), ("max_length", 1), ("overlap", 0), ("pack", 1)):
            value = getattr(self, name)
            if value is not None and (type(value) is not int or not least <= value <= _LONGEST_ROW):
                raise ConfigError(f"{name} must be a whole number from {least} to {_LONGEST_ROW}, not {value!r}")
        for name, needed, why in _NEEDS:
            if self._is_set(name) and not self._is_set(needed):
                raise ConfigError(f"{name} needs {needed}: {why}")
        for name, other, why in _CLASHES:
            if self._is_set(name) and self._is_set(other):
                raise ConfigError(f"{name} cannot be used with {other}: {why}")
        self._check_unused()
        self._check_lengths()
        if len(set(self.labels)) < len(self.labels):
            raise ConfigError(f"labels must differ from each other, but are {list(self.labels)}")
        if self.offsets == "byte" and (self.span_column or self.answer_column):
            raise ConfigError("spans and answers count characters, so they cannot be used with byte offsets")

    @classmethod
    def from_mapping(cls, values: Mapping[Any, Any]) -> Self:
        known = {field.name for field in fields(cls)}
        for key, value in values.items():
            if (name := str(key).replace("-", "_")) in HINTS and name not in known:
                raise ConfigError(f"unknown option {name!r}: {HINTS[name]}")
            if name == "truncation" and isinstance(value, bool):
                raise ConfigError("truncation says which text of a pair to cut; to cut texts, just set max_length")
        return super().from_mapping(values)

    @staticmethod
    def from_keywords(keywords: Mapping[str, Any]) -> "ExampleOptions":
        """From a caller's keyword arguments, where `offsets=None` means none, as it does for `encode_arrow`."""
        return ExampleOptions.from_mapping({**keywords, "offsets": keywords.get("offsets", "auto") or "none"})

    def alone(self) -> "ExampleOptions":
        """These options without the rest of a job's config, which inherits from them."""
        return self.from_keywords({field.name: getattr(self, field.name) for field in fields(ExampleOptions)})

    def changed(self) -> dict[str, Any]:
        """The options that differ from their defaults, sorted by name."""
        values = ((field, getattr(self, field.name)) for field in fields(ExampleOptions))
        return dict(sorted((field.name, value) for field, value in values if value != field.default))

    def with_sides_of(self, tokenizer: "Tokenizer") -> "ExampleOptions":
        """These options with each side that is `auto` settled. Windows and packed rows always run to the right."""
        follows_model = {
            "padding_side": self.pad and not self.pack,
            "truncation_side": self.max_length and self.overlap is None,
        }
        sides: dict[str, Any] = {
            name: getattr(tokenizer, name) if follows else "right"
            for name, follows in follows_model.items()
            if getattr(self, name) == "auto"
        }
        return replace(self, **sides)

    def refuse_for_lists(self) -> None:
        """Each text in a list is an example of its own, which options that work on whole records cannot follow."""
        for name in (
            "overlap",
            "pack",
            "min_length",
            "prefix",
            "target_column",
            "pair_column",
            "span_column",
            "answer_column",
        ):
            if self._is_set(name):
                raise ConfigError(f"{name} needs one text in each record, but the text column holds lists")

    def _is_set(self, name: str) -> bool:
        if name == "overlap" and self.max_tokens:  # passages overlap by rules of their own
            return False
        value = getattr(self, name)
        return bool(value) or type(value) is int

    def _check_unused(self) -> None:
        if self.labels and not (self.span_column or self.tags_column):
            raise ConfigError("labels needs span_column or tags_column: name the column that uses them")
        if self.bos_token is not None and not self.prepend_bos:
            raise ConfigError("bos_token has no effect without prepend_bos")
        if self.eos_token is not None and not (self.append_eos or self.pack or self.target_column):
            raise ConfigError("eos_token has no effect without append_eos or pack")
        if (self.pad_token is not None or self.padding_side == "left") and not self.pad:
            raise ConfigError("pad_token and padding_side have no effect without pad")
        if (self.truncation != "auto" or self.truncation_side == "left") and not self.max_length:
            raise ConfigError("truncation and truncation_side have no effect without max_length")

    def _check_lengths(self) -> None:
        if self.pad and not (self.max_length or self.pack):
            raise ConfigError("pad needs max_length or pack: it sets the length to pad to")
        if self.pack_whole and self.padding_side == "left":
            raise ConfigError("pack_whole pads on the right: leave out padding_side")
        if self.pad and self.drop_remainder:
            raise ConfigError("pad cannot be used with drop_remainder: a short packed row is padded or dropped")
        if self.truncation == "only_second" and not self.pair_column:
            raise ConfigError("truncation only_second needs pair_column: there is no second text")
        if self.overlap is None or self.max_length is None:
            return
        if self.overlap >= self.max_length:
            raise ConfigError(f"overlap ({self.overlap}) must be less than max_length ({self.max_length})")
        if self.truncation_side == "left":
            raise ConfigError("overlap cannot be used with truncation_side left: windows cut nothing off")
        if self.pair_column and self.truncation == "longest_first":
            raise ConfigError("windows slide over one text of a pair: set truncation to only_first or only_second")
