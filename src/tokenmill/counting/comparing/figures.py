"""What `tokenmill count` finds. `--json` prints a `Comparison` as it is, so these names are part of the interface."""

import msgspec

from tokenmill.formats.writing.shards import ShardFile
from tokenmill.output import metadata
from tokenmill.output.manifest import RecordCounts

COMPARISON = f"{metadata.META}/comparison.json"
PERCENTILES = (50, 90, 99)


class Figures(msgspec.Struct, frozen=True):
    """One tokenizer on some documents. Markers such as BOS are not counted, and words are what white space separates.

    A ratio is None where it would divide by zero, and so is a figure that needs a vocabulary where there is none.
    """

    documents: int
    tokens: int
    bytes: int
    characters: int
    words: int
    bytes_per_token: float | None
    characters_per_token: float | None
    tokens_per_word: float | None
    unknown_tokens: int | None
    unknown_rate: float | None
    distinct_ids: int | None
    vocabulary_used: float | None
    lengths: dict[str, int]
    """Tokens in a document: `min`, `p50`, `p90`, `p99` and `max`. A percentile is a length that a document has."""


class TokenizerFigures(msgspec.Struct, frozen=True):
    name: str
    vocabulary_size: int | None
    total: Figures
    groups: dict[str, Figures]
    """By each value of `--by`."""
    unknown_words: list[tuple[str, int]]
    """For a word vocabulary, the commonest words that it lacks."""


class Comparison(metadata.Versioned, frozen=True):
    identity: str
    by: str | None
    records: RecordCounts
    tokenizers: list[TokenizerFigures]
    rejects: tuple[ShardFile, ...]

    @property
    def all_files(self) -> list[ShardFile]:
        return list(self.rejects)
