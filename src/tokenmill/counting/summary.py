"""summary.json: how a vocabulary or a model was made. A folder without one is not finished."""

from typing import Any

import msgspec

from tokenmill.formats.writing.shards import ShardFile
from tokenmill.output import metadata
from tokenmill.output.manifest import InputFile, RecordCounts

SUMMARY = f"{metadata.META}/summary.json"


class VocabFigures(msgspec.Struct, frozen=True, tag="vocab"):
    """`coverage` is the share of the corpus's tokens that get an id of their own, and `unknown_rate` the rest.

    `added` is set for a vocabulary that grew from a base. With `keys`, the figures are those of all their vocabularies.
    """

    distinct_tokens: int
    size: int
    coverage: float
    unknown_rate: float
    added: int | None = None
    keys: "dict[str, VocabFigures]" = {}


class WordTotals(msgspec.Struct, frozen=True):
    distinct: int = 0
    occurrences: int = 0


class HeldOut(msgspec.Struct, frozen=True):
    """The tokens that the base model and the new one make of text that was not trained on."""

    tokens_before: int
    tokens_after: int


class ModelFigures(msgspec.Struct, frozen=True, tag="model"):
    """The words that a model was trained on and, by reason, those that were left out."""

    size: int
    used: WordTotals
    left_out: dict[str, WordTotals]
    added: int | None = None
    held_out: HeldOut | None = None


class SourceFigures(msgspec.Struct, frozen=True):
    """The counts of the source's `tokens` were multiplied by `factor`, to give it its weight's share."""

    name: str
    weight: float | None
    tokens: int
    factor: float


class Summary(metadata.Versioned, frozen=True):
    tokenmill_version: str
    identity: str
    """A digest of the input, the tokenizer and the options."""
    counted: str
    """What cut the text into the `tokens`."""
    options: dict[str, Any]
    records: RecordCounts
    tokens: int
    result: VocabFigures | ModelFigures
    files: tuple[ShardFile, ...]
    rejects: tuple[ShardFile, ...]
    inputs: tuple[InputFile, ...]
    sources: tuple[SourceFigures, ...] = ()

    @property
    def all_files(self) -> list[ShardFile]:
        return [*self.files, *self.rejects]
