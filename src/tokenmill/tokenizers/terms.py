"""Lowercasing tokens and joining them into n-grams, in the same way for counting and for applying a vocabulary."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.arrays.batch import Encoded, Int64s, Texts, Wanted
from tokenmill.arrays.lists import splits_of
from tokenmill.tokenizers.base import Tokenizer
from tokenmill.tokenizers.columns import string_array
from tokenmill.vocab.terms import Terms


class FoundTerms(NamedTuple):
    """Term `i` is made of the tokens `firsts[i]` to `lasts[i]`."""

    strings: pa.Array
    row_splits: Int64s
    firsts: Int64s
    lasts: Int64s


def find_terms(tokens: pa.Array, row_splits: Int64s, terms: Terms) -> FoundTerms:
    """The terms of each row of tokens: by where they start, and then from the shortest to the longest."""
    places = np.arange(len(tokens))
    tokens = _lowercase(tokens) if terms.lowercase else tokens
    if terms.longest == 1:
        return FoundTerms(tokens, row_splits, places, places)
    room = np.repeat(row_splits[1:], np.diff(row_splits)) - places
    sizes = np.maximum(np.minimum(room, terms.longest) - terms.shortest + 1, 0)
    firsts, splits = np.repeat(places, sizes), splits_of(sizes)
    lasts = firsts + (np.arange(len(firsts)) - splits[firsts]) + terms.shortest - 1
    # With a space after each token, an n-gram is a range of the buffer.
    from tokenmill.engine.words import gather

    empty, space = string_array(["", " "]).cast(pa.large_string())
    data, bounds = Texts.from_arrow(pc.binary_join_element_wise(tokens.cast(pa.large_string()), empty, space))
    strings = gather(data, bounds[firsts], bounds[lasts + 1] - 1).to_arrow()
    return FoundTerms(strings, splits[row_splits], firsts, lasts)


def _lowercase(tokens: pa.Array) -> pa.Array:
    """As `str.lower`. Arrow's function differs from that only at a final sigma and a dotted capital I."""
    lowered = pc.utf8_lower(tokens)
    data = Texts.from_arrow(tokens).data
    if not ((data == 0xCE) | (data == 0xC4)).any():
        return lowered
    differs = pc.or_(pc.match_substring(tokens, "Σ"), pc.match_substring(tokens, "İ"))
    right = string_array([token.lower() for token in tokens.filter(differs).to_pylist()])
    return pc.replace_with_mask(lowered, differs, right.cast(lowered.type))


class TermTokenizer(Tokenizer):
    """Gives the terms of another tokenizer's tokens, as strings. An n-gram's offsets span all its tokens."""

    def __init__(self, tokenizer: Tokenizer, terms: Terms) -> None:
        super().__init__(match_special_tokens=tokenizer.match_special_tokens)
        self.tokenizer, self.terms, self.name = tokenizer, terms, tokenizer.name

    @property
    def path_used(self) -> str:
        return self.tokenizer.path_used

    def encode_flat(self, texts: Texts, wanted: Wanted) -> Encoded:
        made = self.tokenizer.encode_flat(texts, wanted._replace(tokens=True))
        found = find_terms(made.tokens, made.row_splits, self.terms)
        picked = {"starts": found.firsts, "ends": found.lasts, "word_ids": found.firsts}
        columns = {name: values[at] for name, at in picked.items() if (values := getattr(made, name)) is not None}
        return Encoded(found.row_splits, None)._replace(tokens=found.strings, **columns)
