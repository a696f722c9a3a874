"""Choosing the words to train on."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tokenmill.arrays.batch import Int64s
from tokenmill.counting.build import require_tokens
from tokenmill.counting.counts import Counts
from tokenmill.counting.options import TrainOptions
from tokenmill.counting.summary import WordTotals
from tokenmill.counting.training.merges import BYTES_PER_SYMBOL, MAX_SYMBOLS
from tokenmill.errors import InputError

if TYPE_CHECKING:
    from tokenmill.tokenizers.huggingface.tokenizer import HuggingFaceTokenizer

# sentencepiece builds a suffix array over up to four copies of each word.
_UNIGRAM_COST = 2
# It passes over any word that holds its own mark for an unknown character.
_UNIGRAM_MARK = "▅"
_HELD_OUT = "held out"


class ChosenWords(NamedTuple):
    """`held_out` are the words that a base model's gain is measured on. They are among those `left_out`.

    `unmeasured` are the base's tokens in the held-out words that there was no room for, which count as not shortened.
    """

    words: Counts
    held_out: Counts
    unmeasured: int
    left_out: dict[str, WordTotals]


def choose_words(ordered: Iterable[Counts], options: TrainOptions, base: "HuggingFaceTokenizer | None") -> ChosenWords:
    """The most frequent words that the limits allow."""
    if base:
        from tokenmill.counting.training.base_model import SYMBOL_BYTES, is_held_out, tokens_in

    unigram = options.algorithm == "unigram"
    room = min(options.train_bytes // BYTES_PER_SYMBOL, MAX_SYMBOLS) // (_UNIGRAM_COST if unigram else 1)
    chosen: list[Counts] = []
    held_out: list[Counts] = []
    left_out: dict[str, WordTotals] = {}
    unmeasured = 0
    for table in ordered:
        sizes = np.diff(table.tokens.bounds)
        is_held = np.zeros(table.rows, np.bool_)
        if base:
            sizes, is_held = sizes // SYMBOL_BYTES, is_held_out(table)
        is_rare = (table.counts < options.min_count) & ~is_held
        reasons = {"rarer than --min-count": is_rare, "empty": sizes == 0}
        if unigram:
            marked = np.array([_UNIGRAM_MARK in word for word in table.strings()], np.bool_)
            reasons["holding U+2585, which sentencepiece reserves"] = marked
        sizes = sizes * ~is_rare
        reasons |= {"beyond --train-memory": (beyond := np.cumsum(sizes) > room), _HELD_OUT: is_held}
        room -= int(sizes.sum())
        if base and (is_held & beyond).any():
            unmeasured += tokens_in(table.take(np.flatnonzero(is_held & beyond)), base)
        kept = np.ones(table.rows, np.bool_)
        for reason, applies in reasons.items():
            if (dropped := kept & applies).any():
                left_out[reason] = plus(left_out.get(reason, WordTotals()), table.counts[dropped])
                kept &= ~applies
        for tables, wanted in ((chosen, kept), (held_out, is_held & ~beyond)):
            if wanted.any():
                tables.append(table if wanted.all() else table.take(np.flatnonzero(wanted)))
    if not chosen:
        require_tokens(len(left_out))
        advice = "; pass --hold-out 0" if _HELD_OUT in left_out else ""
        raise InputError(f"no word is left to train on: all are {' or '.join(sorted(left_out))}{advice}")
    words, measured = (Counts.concat([one._replace(documents=None) for one in own]) for own in (chosen, held_out))
    return ChosenWords(words, measured, unmeasured, dict(sorted(left_out.items())))


def plus(totals: WordTotals, counts: Int64s) -> WordTotals:
    return WordTotals(totals.distinct + len(counts), totals.occurrences + int(counts.sum()))
