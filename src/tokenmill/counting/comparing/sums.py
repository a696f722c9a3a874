"""Exact sums over texts and their tokens, which add up across batches and chunks."""

from dataclasses import dataclass
from typing import TypeVar

import msgspec
import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenmill.arrays.batch import Int32s, Int64s, Texts, Wanted
from tokenmill.arrays.lists import to_arrow
from tokenmill.counting.comparing.figures import PERCENTILES, Figures
from tokenmill.errors import ConfigError
from tokenmill.tokenizers.base import Tokenizer
from tokenmill.tokenizers.lookup import Lookup
from tokenmill.tokenizers.word_level import WordTokenizer

Key = TypeVar("Key")

_BLOCK_BYTES = 1 << 17  # so that each pass over it stays in the CPU's cache
# The white space beyond ASCII, as `str.split` has it.
_WIDE_SPACES = [char.encode() for char in map(chr, range(0x80, 0x3001)) if char.isspace()]
_THREE_BYTE_SPACES = np.array([int.from_bytes(space) for space in _WIDE_SPACES if len(space) == 3])


class TextSums(msgspec.Struct):
    documents: int = 0
    bytes: int = 0
    characters: int = 0
    words: int = 0

    @classmethod
    def of(cls, texts: Texts) -> "TextSums":
        data = texts.data[texts.bounds[0] : texts.bounds[-1]]
        is_space, continuing = np.ones(len(data) + 1, np.bool_), 0  # for the byte before each
        for start in range(0, len(data), _BLOCK_BYTES):
            block, spaces = data[start : start + _BLOCK_BYTES], is_space[start + 1 : start + _BLOCK_BYTES + 1]
            np.logical_or(block - np.uint8(9) < 5, block - np.uint8(28) < 5, out=spaces)
            continuing += int(np.count_nonzero(block.view(np.int8) < -64))
        if continuing:
            _mark_wide_spaces(data, is_space[1:])
        # A word starts after a space, or at the start of a document that follows one without a space at its end.
        starts = (texts.bounds[:-1] - texts.bounds[0])[np.diff(texts.bounds) > 0]
        words = np.count_nonzero(is_space[:-1] > is_space[1:]) + np.count_nonzero(
            ~(is_space[starts] | is_space[starts + 1])
        )
        return cls(texts.rows, len(data), len(data) - continuing, int(words))

    def add(self, other: "TextSums") -> None:
        for name in self.__struct_fields__:
            setattr(self, name, getattr(self, name) + getattr(other, name))


def _mark_wide_spaces(data: NDArray[np.uint8], is_space: NDArray[np.bool_]) -> None:
    at = np.flatnonzero(data[:-1] == 0xC2)
    at = at[(data[at + 1] == 0x85) | (data[at + 1] == 0xA0)]
    is_space[at] = is_space[at + 1] = True
    at = np.flatnonzero(data[:-2] - np.uint8(0xE1) < 3)
    at = at[(data[at + 1] < 0x82) | (data[at + 1] == 0x9A)]
    at = at[np.isin(sum(data[at + byte].astype(np.int64) << 8 * (2 - byte) for byte in range(3)), _THREE_BYTE_SPACES)]
    is_space[at] = is_space[at + 1] = is_space[at + 2] = True


class Tokenized(msgspec.Struct):
    """A batch's tokens: each document's range of them, their ids if there are any, and the unknown words."""

    splits: Int64s
    ids: Int32s | None
    unknown_words: dict[str, int]


@dataclass(frozen=True)
class Contestant:
    """A tokenizer to measure, with the word vocabulary that gives it ids if it has none."""

    tokenizer: Tokenizer
    lookup: Lookup | None = None

    def __post_init__(self) -> None:
        if self.tokenizer.takes != "text":
            raise ConfigError(f"{self.tokenizer.name} takes {self.tokenizer.takes}, and count measures text")

    @property
    def size(self) -> int | None:
        most = self.lookup.max_id if self.lookup else self.tokenizer.max_id
        return None if most is None else most + 1

    @property
    def unknown_id(self) -> int | None:
        """GPT-2's files name its EOS as the unknown token too, though no text is unknown to it."""
        if self.lookup:
            return self.lookup.max_id if self.lookup.hash_buckets else self.lookup.vocab.unk_id
        token = self.tokenizer.roles.get("unk_token")
        return None if token in (None, self.tokenizer.roles.get("eos_token")) else self.tokenizer.token_id(str(token))

    def tokenize(self, texts: Texts) -> Tokenized:
        has_words = self.lookup is not None or isinstance(self.tokenizer, WordTokenizer)
        encoded = self.tokenizer.encode_flat(texts, Wanted(tokens=has_words))
        ids = self.lookup.ids(encoded.tokens) if self.lookup else encoded.ids
        unknown = {}
        if has_words and ids is not None and encoded.tokens is not None and self.unknown_id is not None:
            counts = pc.value_counts(encoded.tokens.take(to_arrow(np.flatnonzero(ids == self.unknown_id))))
            unknown = dict(zip(counts.field(0).to_pylist(), counts.field(1).to_pylist(), strict=True))
        return Tokenized(encoded.row_splits, ids, unknown)


class TokenSums(msgspec.Struct):
    """`seen` has a byte for each id, and `lengths` says how many documents have each number of tokens."""

    seen: bytearray
    unknown: int = 0
    lengths: dict[int, int] = {}

    def add_rows(self, tokenized: Tokenized, start: int, stop: int, unknown_id: int | None) -> None:
        splits = tokenized.splits[start : stop + 1]
        lengths, counts = np.unique(np.diff(splits), return_counts=True)
        add_counts(self.lengths, dict(zip(lengths.tolist(), counts.tolist(), strict=True)))
        if tokenized.ids is not None:
            from tokenmill.counting.comparing.marking import mark_seen

            ids = tokenized.ids[splits[0] : splits[-1]]
            mark_seen(ids, np.frombuffer(self.seen, np.uint8))
            self.unknown += 0 if unknown_id is None else int(np.count_nonzero(ids == unknown_id))

    def add(self, other: "TokenSums") -> None:
        seen = np.frombuffer(self.seen, np.uint8)
        seen |= np.frombuffer(other.seen, np.uint8)
        self.unknown += other.unknown
        add_counts(self.lengths, other.lengths)

    def figures(self, text: TextSums) -> Figures:
        lengths, counts = np.array(sorted(self.lengths.items()), np.int64).reshape(-1, 2).T
        tokens, size = int(lengths @ counts), len(self.seen)
        ranks = {"min": 1, **{f"p{p}": -(-p * text.documents // 100) for p in PERCENTILES}, "max": text.documents}
        distinct = size - self.seen.count(0)
        return Figures(
            *(text.documents, tokens, text.bytes, text.characters, text.words),
            bytes_per_token=_ratio(text.bytes, tokens),
            characters_per_token=_ratio(text.characters, tokens),
            tokens_per_word=_ratio(tokens, text.words),
            unknown_tokens=self.unknown if size else None,
            unknown_rate=_ratio(self.unknown, tokens) if size else None,
            distinct_ids=distinct if size else None,
            vocabulary_used=_ratio(distinct, size),
            lengths={
                name: int(lengths[np.searchsorted(counts.cumsum(), rank)])
                for name, rank in ranks.items()
                if len(counts)
            },
        )


def add_counts(total: dict[Key, int], more: dict[Key, int]) -> None:
    for key, count in more.items():
        total[key] = total.get(key, 0) + count


def _ratio(one: int, other: int) -> float | None:
    return one / other if other else None
