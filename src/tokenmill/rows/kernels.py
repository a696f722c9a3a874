"""The loops over tokens. Plain documents need none of them, so import this module (and Numba) only on use."""

import numpy as np
from numpy.typing import NDArray

from tokenmill.kernels.jit import kernel

Ints = NDArray[np.int32]
Indices = NDArray[np.int64]


@kernel
def copy_runs(
    first: Ints, second: Ints, sides: Indices, constants: Ints, starts: Indices, lengths: Indices, out: Ints
) -> None:
    """Fill `out` with one run for each [row, slot]: from `first` (side 0), `second` (1), or the slot's constant."""
    at = np.uint64(0)
    for row in range(len(lengths)):
        for slot in range(len(sides)):
            start, length = np.uint64(starts[row, slot]), np.uint64(lengths[row, slot])
            if sides[slot] == 0:
                for i in range(length):
                    out[at + i] = first[start + i]
            elif sides[slot] == 1:
                for i in range(length):
                    out[at + i] = second[start + i]
            else:
                constant = constants[slot]
                for i in range(length):
                    out[at + i] = constant
            at += length


@kernel
def cover_spans(
    token_splits: Indices, token_starts: Ints, token_ends: Ints, span_splits: Indices, starts: Indices, ends: Indices
) -> tuple[Indices, Indices]:
    """The range of tokens under each span. A text's spans are in order, and a token goes to the first it touches."""
    firsts, stops = np.empty(len(starts), np.int64), np.empty(len(starts), np.int64)
    for text in range(len(token_splits) - 1):
        token, last = token_splits[text], token_splits[text + 1]
        for span in range(span_splits[text], span_splits[text + 1]):
            while token < last and (token_ends[token] <= starts[span] or token_ends[token] == token_starts[token]):
                token += 1
            firsts[span] = stops[span] = token
            while token < last and token_starts[token] < ends[span]:
                token += 1
                if token_ends[token - 1] > token_starts[token - 1]:
                    stops[span] = token
    return firsts, stops


@kernel
def write_tags(firsts: Indices, stops: Indices, opening: Indices, inner: Indices, tags: Ints) -> None:
    for span in range(len(firsts)):
        for token in range(firsts[span], stops[span]):
            tags[token] = opening[span] if token == firsts[span] else inner[span]


@kernel
def spelled_at(
    text: NDArray[np.uint8], lows: Indices, highs: Indices, chars: Indices, quotes: NDArray[np.uint8], bounds: Indices
) -> NDArray[np.bool_]:
    """Whether quote `i` is what `text[lows[i]:highs[i]]` says from its character `chars[i]` on."""
    matches = np.zeros(len(chars), np.bool_)
    at = 0
    for i in range(len(chars)):
        # Within one text, go on from the quote before.
        goes_on = i > 0 and lows[i] == lows[i - 1] and highs[i] == highs[i - 1] and chars[i] >= chars[i - 1] >= 0
        at, to_skip = (at, chars[i] - chars[i - 1]) if goes_on else (lows[i], chars[i])
        while to_skip > 0 and at < highs[i]:
            # At least one byte for each character, so whole stretches can be counted without a test for the end.
            stretch = text[at : min(at + to_skip, highs[i])]
            for position in range(len(stretch)):
                to_skip -= (stretch[position] & 0xC0) != 0x80
            at += len(stretch)
        while at < highs[i] and (text[at] & 0xC0) == 0x80:
            at += 1
        quote = quotes[bounds[i] : bounds[i + 1]]
        matches[i] = at + len(quote) <= highs[i]
        for position in range(len(quote) if matches[i] else 0):
            matches[i] &= text[at + position] == quote[position]
    return matches


@kernel
def spread_words(
    word_splits: Indices,
    entries: Ints,
    entry_splits: Indices,
    values: Ints,
    tags: tuple[Ints, Ints],
    out: tuple[Ints, Ints, Ints],
) -> Indices:
    """From words to tokens, where word `i` has `values[entry_splits[entries[i]]:entry_splits[entries[i] + 1]]`.

    `tags` has each word's label for its first token, and for its others. `out` gets each token's value, word and
    label. It needs two spare places, and so does `values`. Returns the rows' splits.
    """
    (first_tags, later_tags), (found, word_ids, labels) = tags, out
    splits = np.zeros(len(word_splits), np.int64)
    at, one = np.uint64(0), np.uint64(1)
    for row in range(len(word_splits) - 1):
        for number in range(word_splits[row + 1] - word_splits[row]):
            word = np.uint64(word_splits[row] + number)
            entry = np.uint64(entries[word])
            start = np.uint64(entry_splits[entry])
            size = np.uint64(entry_splits[entry + one]) - start
            # Two tokens are written whatever the size, which saves most words a branch that is hard to predict.
            found[at], word_ids[at], labels[at] = values[start], number, first_tags[word]
            found[at + one], word_ids[at + one], labels[at + one] = values[start + one], number, later_tags[word]
            for token in range(one + one, size):
                found[at + token], word_ids[at + token] = values[start + token], number
                labels[at + token] = later_tags[word]
            at += size
        splits[row + 1] = at
    return splits
