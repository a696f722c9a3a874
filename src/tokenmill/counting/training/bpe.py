"""The three models made of BPE merges. They differ in their first symbols and in how a token is spelled."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from tokenmill.arrays.batch import Int64s
from tokenmill.arrays.lists import splits_of
from tokenmill.counting.counts import Counts
from tokenmill.counting.options import TrainOptions
from tokenmill.counting.training.cutting import byte_pre_tokenizer, normalizer
from tokenmill.counting.training.merges import Limits, learn_merges
from tokenmill.engine.characters import code_points
from tokenmill.errors import ConfigError
from tokenmill.tokenizers.byte_alphabet import ALPHABET

_CONTINUES, _ENDS = "##", "</w>"


def train_byte_bpe(words: Counts, options: TrainOptions) -> Tokenizer:
    alphabet = sorted(ALPHABET)
    symbol_of = np.array([alphabet.index(letter) for letter in ALPHABET], np.int32)
    data, bounds = words.tokens
    vocab, merges = _learn(alphabet, symbol_of[data[bounds[0] : bounds[-1]]], bounds - bounds[0], words, options)
    tokenizer = _assemble(models.BPE(vocab, merges), byte_pre_tokenizer(options), decoders.ByteLevel(), options)
    tokenizer.post_processor = processors.ByteLevel(add_prefix_space=False, trim_offsets=False)
    return tokenizer


def train_character_bpe(words: Counts, options: TrainOptions) -> Tokenizer:
    points, bounds = characters_of(words)
    marked = np.zeros(len(points), np.bool_)
    marked[bounds[1:] - 1] = True
    vocab, merges = _learn(*_symbols(points, marked, "{}" + _ENDS), bounds, words, options)
    model = models.BPE(vocab, merges, unk_token=options.unknown, end_of_word_suffix=_ENDS)
    return _assemble(model, pre_tokenizers.BertPreTokenizer(), decoders.BPEDecoder(_ENDS), options)


def train_wordpiece(words: Counts, options: TrainOptions) -> Tokenizer:
    points, bounds = characters_of(words)
    marked = np.ones(len(points), np.bool_)
    marked[bounds[:-1]] = False
    vocab, _ = _learn(*_symbols(points, marked, _CONTINUES + "{}"), bounds, words, options)
    model = models.WordPiece(vocab, unk_token=options.unknown)
    tokenizer = _assemble(model, pre_tokenizers.BertPreTokenizer(), decoders.WordPiece(), options)
    if {"[CLS]", "[SEP]"} <= set(options.specials):
        tokenizer.post_processor = processors.BertProcessing(("[SEP]", vocab["[SEP]"]), ("[CLS]", vocab["[CLS]"]))
    return tokenizer


def characters_of(words: Counts) -> tuple[NDArray[np.uint32], Int64s]:
    """The code points of all words, and the bounds of each word among them."""
    strings = words.strings()
    return code_points("".join(strings)), splits_of(np.fromiter(map(len, strings), np.int64, len(strings)))


def _symbols(points: NDArray[np.uint32], marked: NDArray[np.bool_], form: str) -> tuple[list[str], NDArray[np.int32]]:
    """The alphabet, and each character's place in it: all plain characters, then the marked ones that occur."""
    size = int(points.max()) + 1
    codes = points + marked * np.uint32(size)
    present = np.zeros(2 * size, np.bool_)
    present[points] = present[codes] = True
    alphabet = [chr(code) if code < size else form.format(chr(code - size)) for code in np.flatnonzero(present)]
    return alphabet, (np.cumsum(present) - 1).astype(np.int32)[codes]


def _learn(
    alphabet: list[str], symbols: NDArray[np.int32], bounds: Int64s, words: Counts, options: TrainOptions
) -> tuple[dict[str, int], list[tuple[str, str]]]:
    wanted = options.vocab_size - len(options.specials) - len(alphabet)
    if wanted < 0:
        raise ConfigError(options.too_small(len(alphabet)))
    pairs = learn_merges(symbols, bounds, words.counts, len(alphabet), wanted, Limits(options.max_token_length)).merges
    if len(pairs) < wanted:
        raise ConfigError(options.too_large(options.vocab_size - wanted + len(pairs)))
    dropped = len(_CONTINUES) if options.algorithm == "wordpiece" else 0
    tokens, merges = list(alphabet), []
    for left, right in pairs.tolist():
        merges.append((tokens[left], tokens[right]))
        tokens.append(tokens[left] + tokens[right][dropped:])
    if clashes := sorted(set(options.specials).intersection(tokens)):
        raise ConfigError(options.clashing(clashes[0]))
    return {token: number for number, token in enumerate(options.specials + tokens)}, merges


def _assemble(model: Any, pre_tokenizer: Any, decoder: Any, options: TrainOptions) -> Tokenizer:
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer, tokenizer.decoder = normalizer(options), pre_tokenizer, decoder
    return tokenizer
