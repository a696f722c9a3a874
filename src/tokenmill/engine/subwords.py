"""Step 3 for subword models: normalise a span, split it into words, tokenize each, and trace the tokens back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.batch import Texts, Tokens, Words
from tokenmill.engine.core import Measure
from tokenmill.engine.normalize import CharacterMap, Normalized, Spacing, normalize
from tokenmill.engine.offsets import count_in_bytes
from tokenmill.kernels.intrinsics import i64, u
from tokenmill.kernels.jit import tight_loop
from tokenmill.kernels.utf8 import Bytes

DECLINED = -2
"""A model gives this id to leave a span to the library."""

# A token ends with its last character, as in tokenizers, or where the next one starts, as in SentencePiece.
COVERING, TILING = range(2)


class Model(Protocol):
    def tokenize(self, data: Bytes, words: Words) -> Tokens:
        """The tokens of each word, as byte ranges of `data`."""


@dataclass(frozen=True)
class Subwords:
    mapping: CharacterMap
    spacing: Spacing
    split: Callable[[Texts], Words]
    model: Model
    alignment: int = COVERING

    def resolve(self, spans: Texts, kinds: Bytes, measure: Measure) -> tuple[Tokens, NDArray[np.bool_]]:
        normalized = normalize(self.mapping, self.spacing, spans, kinds)
        words = self.split(normalized.texts)
        by_word = self.model.tokenize(normalized.texts.data, words)
        tokens = by_word._replace(splits=by_word.splits[words.row_splits])
        _trace(normalized, self.alignment, tokens)
        if measure == "byte":
            count_in_bytes(spans, tokens)
        elif measure == "word":
            tokens.starts[:] = 0
            tokens.starts[by_word.splits[:-1]] = 1
        return tokens, normalized.declined


def whole_spans(texts: Texts) -> Words:
    """The split of a model that has no words."""
    return Words(np.arange(texts.rows + 1), texts.bounds[:-1], texts.bounds[1:])


@tight_loop
def _trace(normalized: Normalized, alignment: int, tokens: Tokens) -> None:
    """Turn ranges of normalised bytes into ranges of the span's characters."""
    sources = normalized.sources
    for span in range(len(normalized.declined)):
        span_end = normalized.texts.bounds[span + 1]
        for token in range(tokens.splits[span], tokens.splits[span + 1]):
            first, last = i64(tokens.starts[u(token)]), i64(tokens.ends[u(token)])
            start = i64(sources[u(first)])
            if alignment == COVERING:
                end = i64(sources[u(last - 1)]) + 1
            else:
                end = i64(sources[u(last)] if last < span_end else normalized.source_ends[span])
            tokens.starts[u(token)], tokens.ends[u(token)] = start, end
            if tokens.ids[u(token)] == DECLINED:
                normalized.declined[span] = True
