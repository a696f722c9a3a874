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
    word_splits: Indices, entries: Ints, entry_splits: Indices, first_tags: Ints, later_tags: Ints
) -> tuple[Indices, Ints, Ints, Ints, int]:
    """From words to tokens, where word `i` has tokens `entry_splits[entries[i]]:entry_splits[entries[i] + 1]`.

    Returns the rows' splits; each token's place among the entries' tokens, its word and its label; and how many
    words have no token.
    """
    total = 0
    for entry in entries:
        total += entry_splits[np.uint32(entry + 1)] - entry_splits[np.uint32(entry)]
    splits = np.zeros(len(word_splits), np.int64)
    sources, word_ids, labels = (
        np.empty(total + 2, np.int32),
        np.empty(total + 2, np.int32),
        np.empty(total + 2, np.int32),
    )
    at, empty = np.uint64(0), 0
    for row in range(len(word_splits) - 1):
        first_word = word_splits[row]
        for number in range(word_splits[row + 1] - first_word):
            word = np.uint64(first_word + number)
            start = entry_splits[np.uint32(entries[word])]
            size = entry_splits[np.uint32(entries[word] + 1)] - start
            # Two tokens are written whatever the size, which saves most words a branch that is hard to predict.
            second = at + np.uint64(1)
            sources[at], word_ids[at], labels[at] = start, number, first_tags[word]
            sources[second], word_ids[second], labels[second] = start + 1, number, later_tags[word]
            for token in range(2, size):
                place = at + np.uint64(token)
                sources[place], word_ids[place], labels[place] = start + token, number, later_tags[word]
            at, empty = at + np.uint64(size), empty + (size == 0)
        splits[row + 1] = at
    return splits, sources[:total], word_ids[:total], labels[:total], empty
