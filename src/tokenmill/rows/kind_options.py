"""The options of the kinds of row that are built on the plain one."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from tokenmill.errors import ConfigError
from tokenmill.options import check_number, option
from tokenmill.rows.options_base import KindOptions

if TYPE_CHECKING:
    from tokenmill.rows.kind import RowKind


@dataclass(frozen=True, kw_only=True)
class IdsOptions(KindOptions):
    """Ids as input"""

    ids_column: str | None = option(None, "take ids from this column, and tokenize nothing", metavar="COLUMN")
    token_columns: tuple[str, ...] = option(
        (), "a column to carry that has an item for each of those ids, such as labels", metavar="COLUMN"
    )

    def row_kind(self) -> "type[RowKind] | None":
        if self.ids_column is None:
            return super().row_kind()
        from tokenmill.rows.ids import IdRows

        return IdRows


@dataclass(frozen=True, kw_only=True)
class WordOptions(KindOptions):
    """Words with tags"""

    words_column: str | None = option(None, "column of text that is already split into words", metavar="COLUMN")
    tags_column: str | None = option(None, "column with a tag for each word; gives labels", metavar="COLUMN")
    label_all_tokens: bool = option(False, "label every token of a word, not only its first")
    space_words: bool | None = option(
        None, "put a space before each word; by default only for GPT-2, RoBERTa and their kin"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tags_column and not self.words_column:
            raise ConfigError("tags_column needs words_column: name the column that holds the words")
        if self.label_all_tokens and not self.tags_column:
            raise ConfigError("label_all_tokens has no effect without tags_column")

    def row_kind(self) -> "type[RowKind] | None":
        if self.words_column is None:
            return super().row_kind()
        from tokenmill.rows.words import WordRows

        return WordRows


@dataclass(frozen=True, kw_only=True)
class TargetOptions(KindOptions):
    """Targets"""

    target_column: str | None = option(None, "column of the text to be predicted; gives labels", metavar="COLUMN")
    target_style: Literal["auto", "completion", "labels"] = option(
        "auto", "completion follows the text, for a decoder; labels stands apart, for an encoder-decoder"
    )
    prefix: str | None = option(None, "text to put before each text, such as 'summarize: '", metavar="TEXT")
    max_target_length: int | None = option(
        None, "cut an encoder-decoder's labels to this many tokens; by default max_length", metavar="N"
    )
    source_language: str | None = option(None, "the text's language code, for mBART and NLLB", metavar="CODE")
    target_language: str | None = option(None, "the target's language code, for mBART and NLLB", metavar="CODE")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_target_length is not None:
            check_number("max_target_length", self.max_target_length, 1, 2**30)

    def row_kind(self) -> "type[RowKind] | None":
        if self.target_column is None:
            return super().row_kind()
        from tokenmill.rows.targets import TargetRows

        return TargetRows


@dataclass(frozen=True, kw_only=True)
class LengthOptions(KindOptions):
    """Lengths"""

    lengths_only: bool = option(False, "write each row's number of tokens as token_count, and no ids")

    def row_kind(self) -> "type[RowKind] | None":
        if not self.lengths_only:
            return super().row_kind()
        from tokenmill.rows.lengths import LengthRows

        return LengthRows
