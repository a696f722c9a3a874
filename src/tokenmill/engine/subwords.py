"""Step 3 for subword models: normalise a span, split it into words, tokenize each, and trace the tokens back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.batch import Int32s, Texts, Tokens, Words, allocate
from tokenmill.engine.core import Measure
from tokenmill.engine.cut import OPENS_TEXT
from tokenmill.engine.normalize import CharacterMap, Normalized, Spacing, normalize
from tokenmill.kernels.intrinsics import i64, u
from tokenmill.kernels.jit import tight_loop
from tokenmill.kernels.utf8 import Bytes, starts_character

DECLINED = -2
"""A model gives this id to leave a span to the library."""

# A token ends with its last character, as in tokenizers, or where the next one starts, as in SentencePiece.
COVERING, TILING = range(2)
# The trimming post-processors move a token's ends past its spaces, perhaps sparing one at the start of a text.
NO_TRIM, TRIM, TRIM_BUT_PREFIX = range(3)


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
    trim: int = NO_TRIM

    def resolve(self, spans: Texts, kinds: Bytes, measure: Measure) -> tuple[Tokens, NDArray[np.bool_]]:
        normalized = normalize(self.mapping, self.spacing, spans, kinds)
        words = self.split(normalized.texts)
        by_word = self.model.tokenize(normalized.texts.data, words)
        tokens = by_word._replace(splits=by_word.splits[words.row_splits])
        _trace(normalized, kinds, self.alignment, self.trim, tokens)
        if measure == "byte":
            _count_in_bytes(spans, tokens, allocate(len(spans.data) + 1, np.int32))
        elif measure == "word":
            tokens.starts[:] = 0
            tokens.starts[by_word.splits[:-1]] = 1
        return tokens, normalized.declined


def whole_spans(texts: Texts) -> Words:
    """The split of a model that has no words."""
    return Words(np.arange(texts.rows + 1), texts.bounds[:-1], texts.bounds[1:])


@tight_loop
def _trace(normalized: Normalized, kinds: Bytes, alignment: int, trim: int, tokens: Tokens) -> None:
    """Turn ranges of normalised bytes into ranges of the span's characters."""
    data, sources = normalized.texts.data, normalized.sources
    for span in range(len(kinds)):
        span_end = normalized.texts.bounds[span + 1]
        for token in range(tokens.splits[span], tokens.splits[span + 1]):
            first, last = i64(tokens.starts[u(token)]), i64(tokens.ends[u(token)])
            start = i64(sources[u(first)])
            if alignment == COVERING:
                end = i64(sources[u(last - 1)]) + 1
            else:
                end = i64(sources[u(last)] if last < span_end else normalized.source_ends[span])
            if trim != NO_TRIM:
                leading = trailing = 0
                while leading < last - first and data[u(first + leading)] == 0x20:
                    leading += 1
                while trailing < last - first and data[u(last - 1 - trailing)] == 0x20:
                    trailing += 1
                opens_text = kinds[span] == OPENS_TEXT and start == 0
                if not (trim == TRIM_BUT_PREFIX and leading == 1 and opens_text):
                    start = min(start + leading, end)
                if end >= trailing:
                    end = max(end - trailing, start)
            tokens.starts[u(token)], tokens.ends[u(token)] = start, end
            if tokens.ids[u(token)] == DECLINED:
                normalized.declined[span] = True


@tight_loop
def _count_in_bytes(spans: Texts, tokens: Tokens, positions: Int32s) -> None:
    for span in range(len(spans.bounds) - 1):
        start, end, characters = spans.bounds[span], spans.bounds[span + 1], 0
        for at in range(start, end):
            positions[u(characters)] = at - start
            characters += starts_character(spans.data[u(at)])
        positions[u(characters)] = end - start
        for token in range(tokens.splits[span], tokens.splits[span + 1]):
            tokens.starts[u(token)] = positions[u(min(i64(tokens.starts[u(token)]), characters))]
            tokens.ends[u(token)] = positions[u(min(i64(tokens.ends[u(token)]), characters))]
