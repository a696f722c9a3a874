"""From word counts to the files of a tokenizer."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tokenmill.arrays.batch import Int64s
from tokenmill.counting.build import require_tokens
from tokenmill.counting.counts import Counts
from tokenmill.counting.options import TrainOptions
from tokenmill.counting.summary import ModelFigures, WordTotals
from tokenmill.counting.training import bpe
from tokenmill.counting.training.merges import BYTES_PER_SYMBOL, MAX_SYMBOLS
from tokenmill.errors import InputError
from tokenmill.storage.files import Storage, absolute, join

_BPE_TRAINERS = {"byte-bpe": bpe.train_byte_bpe, "bpe": bpe.train_character_bpe, "wordpiece": bpe.train_wordpiece}
# sentencepiece builds a suffix array over up to four copies of each word.
_UNIGRAM_COST = 2
# It passes over any word that holds its own mark for an unknown character.
_UNIGRAM_MARK = "▅"


@dataclass(frozen=True)
class TrainedTokenizer:
    """The content of each file by name, and what it was trained on."""

    files: dict[str, bytes]
    figures: ModelFigures

    def save(self, folder: str | os.PathLike[str], storage: Storage | None = None) -> None:
        for name, content in self.files.items():
            (storage or Storage()).write(join(absolute(folder), name), content)


def train(ordered: Iterable[Counts], options: TrainOptions) -> TrainedTokenizer:
    """Train on word counts that come in `Vocab`'s order."""
    words, left_out = _choose_words(ordered, options)
    files = {}
    if options.algorithm == "unigram":
        from tokenmill.counting.training import unigram

        files["tokenizer.model"] = unigram.train_sentencepiece(words, options)
        tokenizer = unigram.as_tokenizer(files["tokenizer.model"])
    else:
        tokenizer = _BPE_TRAINERS[options.algorithm](words, options)
    tokenizer.add_special_tokens(options.specials)
    config = {"tokenizer_class": "PreTrainedTokenizerFast", **options.roles}
    files["tokenizer_config.json"] = json.dumps(config, indent=2, ensure_ascii=False).encode() + b"\n"
    files["tokenizer.json"] = tokenizer.to_str(pretty=True).encode()
    return TrainedTokenizer(files, ModelFigures(options.vocab_size, _plus(WordTotals(), words.counts), left_out))


def _choose_words(ordered: Iterable[Counts], options: TrainOptions) -> tuple[Counts, dict[str, WordTotals]]:
    """The most frequent words that the limits allow."""
    unigram = options.algorithm == "unigram"
    room = min(options.train_bytes // BYTES_PER_SYMBOL, MAX_SYMBOLS) // (_UNIGRAM_COST if unigram else 1)
    chosen: list[Counts] = []
    left_out: dict[str, WordTotals] = {}
    for table in ordered:
        sizes = np.diff(table.tokens.bounds)
        reasons = {"rarer than --min-count": table.counts < options.min_count, "empty": sizes == 0}
        if unigram:
            marked = np.array([_UNIGRAM_MARK in word for word in table.strings()], np.bool_)
            reasons["holding U+2585, which sentencepiece reserves"] = marked
        reasons["beyond --train-memory"] = np.cumsum(sizes) > room
        room -= table.text_bytes
        kept = np.ones(table.rows, np.bool_)
        for reason, applies in reasons.items():
            if (dropped := kept & applies).any():
                left_out[reason] = _plus(left_out.get(reason, WordTotals()), table.counts[dropped])
                kept &= ~applies
        if kept.any():
            chosen.append(table if kept.all() else table.take(np.flatnonzero(kept)))
    if not chosen:
        require_tokens(len(left_out))
        raise InputError(f"no word is left to train on: all are {' or '.join(sorted(left_out))}")
    return Counts.concat(chosen), dict(sorted(left_out.items()))


def _plus(totals: WordTotals, counts: Int64s) -> WordTotals:
    return WordTotals(totals.distinct + len(counts), totals.occurrences + int(counts.sum()))
