"""Applying a vocabulary: token strings to ids."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.arrays.batch import Texts
from tokenmill.engine.strings import StringTable
from tokenmill.errors import ConfigError
from tokenmill.tokenizers.base import Tokenizer
from tokenmill.tokenizers.state import Portable, derived
from tokenmill.vocab.hashing import fnv1a
from tokenmill.vocab.terms import PLAIN
from tokenmill.vocab.vocab import VocabSource
from tokenmill.vocab.word_vocab import MissingTokenError, load_for_words


def index_of(tokens: list[str]) -> StringTable:
    """A table that numbers distinct `tokens` by their place."""
    table, texts = StringTable(), Texts.from_strings(tokens)
    table.intern(texts.data, texts.bounds[:-1], texts.bounds[1:])
    return table


class Lookup(Portable):
    """Gives a token its id. Any other token gets `len(vocab) + fnv1a(token) % hash_buckets`, or else the unknown id.

    Text that spells a special token is such another token, unless `match_special_tokens` is set.
    """

    def __init__(self, vocab: VocabSource, hash_buckets: int = 0, match_special_tokens: bool = False) -> None:
        self.vocab = load_for_words(vocab)
        self.hash_buckets = hash_buckets
        self.match_special_tokens = match_special_tokens
        if not 0 <= hash_buckets <= 2**31 - len(self.vocab):
            raise ConfigError(f"hash_buckets must be from 0 to {2**31 - len(self.vocab)}, not {hash_buckets}")

    @property
    def max_id(self) -> int:
        return len(self.vocab) + self.hash_buckets - 1

    def fed_by(self, tokenizer: Tokenizer) -> Tokenizer:
        """The tokenizer, made to lowercase its tokens or join them into n-grams if the vocabulary's entries are."""
        if self.vocab.terms == PLAIN:
            return tokenizer
        from tokenmill.tokenizers.terms import TermTokenizer

        return TermTokenizer(tokenizer, self.vocab.terms)

    @derived
    def _table(self) -> StringTable:
        return index_of(self.vocab.all_tokens)

    def ids(self, tokens: pa.Array) -> NDArray[np.int32]:
        """The id of each string of a flat array that has no nulls."""
        data, bounds = Texts.from_arrow(tokens)
        ids = self._table.lookup(data, bounds[:-1], bounds[1:])
        outside = ids < 0
        if not self.match_special_tokens:
            for role, token in self.vocab.roles.items():
                if role != "unk_token":
                    outside |= ids == self.vocab[token]
        missing = np.flatnonzero(outside)
        if self.hash_buckets:
            buckets = fnv1a(data, bounds[missing], bounds[missing + 1]) % np.uint64(self.hash_buckets)
            ids[missing] = buckets + np.uint64(len(self.vocab))
        elif self.vocab.has_unk:
            ids[missing] = self.vocab.unk_id
        elif len(missing):
            raise MissingTokenError(tokens[missing[0]].as_py(), int(missing[0]))
        return ids
