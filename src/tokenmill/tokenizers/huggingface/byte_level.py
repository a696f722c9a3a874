"""Byte-level BPE: GPT-2, RoBERTa, Llama 3, Qwen, DeepSeek, gpt-oss, CLIP and most other current models."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tokenmill.arrays.batch import Texts, Words
from tokenmill.engine.build import seeds_of
from tokenmill.engine.characters import code_points
from tokenmill.engine.core import Recipe
from tokenmill.engine.crossings import NO_CROSSINGS, build_crossings
from tokenmill.engine.cut import INNER
from tokenmill.engine.models.byte_bpe import ByteBPE, Spelling, build_whole_words
from tokenmill.engine.models.merges import UNMERGEABLE, build_merges
from tokenmill.engine.models.whole_characters import find_whole_characters
from tokenmill.engine.splitting.rules import derive_rules
from tokenmill.engine.splitting.splitter import Splitter, build_splitter, compile_steps
from tokenmill.engine.subwords import whole_spans
from tokenmill.engine.unsupported import require
from tokenmill.engine.words import gather
from tokenmill.kernels.utf8 import Bytes
from tokenmill.tokenizers.byte_alphabet import ALPHABET
from tokenmill.tokenizers.huggingface.config import Config
from tokenmill.tokenizers.huggingface.models import read_rules
from tokenmill.tokenizers.huggingface.pre_tokenizers import read_steps

_NEVER_IN_TEXT = {0xC0, 0xC1, *range(0xF5, 0x100)}


def recipe(splitters: Sequence[Config], model: Config) -> Recipe:
    places = [place for place, step in enumerate(splitters) if step["type"] == "ByteLevel"]
    require(len(places) == 1, "two ByteLevel steps")
    on_text, on_bytes = splitters[: places[0] + 1], splitters[places[0] + 1 :]
    prefixed, suffix = on_text[-1]["add_prefix_space"], model.get("end_of_word_suffix") or ""
    require(not (prefixed and places[0]), "a space put before each piece of an earlier split")
    require(model["type"] == "BPE", f"{model['type']} over bytes")
    classes, machine = compile_steps(read_steps(on_text))
    split: Callable[[Texts], Words] = build_splitter(classes, machine).split
    if on_bytes:
        by_character, later = compile_steps(read_steps(on_bytes))
        split = _Resplit(
            build_splitter(classes, machine), build_splitter(by_character[code_points(ALPHABET)], later)
        ).split
    ignores_merges = bool(model.get("ignore_merges"))
    require(not (ignores_merges and (suffix or on_bytes)), "ignore_merges with a suffix or a split of bytes")
    tokens, rules, endings = _as_bytes(model["vocab"]), read_rules(model), dict.fromkeys(["", suffix])
    # The library decides on a missing byte.
    byte_ids = [model["vocab"].get(spelled + ending, UNMERGEABLE) for ending in endings for spelled in ALPHABET]
    characters = find_whole_characters({} if suffix else tokens, rules)
    spelling = Spelling(np.array(byte_ids, np.int32), characters, NO_CROSSINGS, build_whole_words({}))
    plain = ByteBPE(whole_spans, spelling, build_merges(*rules.T))
    words = _as_words(tokens)
    whole_words = _out_of_reach(plain, words) if ignores_merges else {}
    crossings = NO_CROSSINGS if suffix or on_bytes else _crossings(tokens, whole_words)
    spelling = spelling._replace(crossings=crossings, whole_words=build_whole_words(whole_words))
    resolver = replace(plain, split=split, spelling=spelling, prefix_space=prefixed)
    knows_words = all(id_ != UNMERGEABLE or at % 256 in _NEVER_IN_TEXT for at, id_ in enumerate(byte_ids))
    seeds = seeds_of(resolver, sorted(words, key=words.__getitem__))
    return Recipe(derive_rules(classes, machine, crossings), resolver, knows_words=knows_words, seeds=seeds)


class _Resplit(NamedTuple):
    """Steps after `ByteLevel` see a character for each byte, and can part the bytes of one."""

    by_character: Splitter
    by_byte: Splitter

    def split(self, texts: Texts) -> Words:
        first = self.by_character.split(texts)
        pieces = gather(texts.data, first.starts, first.ends)
        second = self.by_byte.split(pieces)
        shifts = np.repeat(first.starts - pieces.bounds[:-1], np.diff(second.row_splits))
        return Words(second.row_splits[first.row_splits], second.starts + shifts, second.ends + shifts)


def _as_bytes(ids: dict[str, int]) -> dict[bytes, int]:
    """Leaves out tokens that are not spelled in the byte alphabet, which no text can reach."""
    unspell = dict.fromkeys(range(256), 0x100) | {ord(spelled): byte for byte, spelled in enumerate(ALPHABET)}
    tokens = {}
    for token, id_ in ids.items():
        try:
            tokens[token.translate(unspell).encode("latin-1")] = id_
        except UnicodeError:
            continue
    return tokens


def _crossings(tokens: dict[bytes, int], whole_words: dict[str, int]) -> Bytes:
    missing = [byte for byte in range(0x80, 0x100) if bytes([byte]) not in tokens]
    if missing and missing[0] < 0xC0:  # the library may skip such a byte, and join its neighbours
        return NO_CROSSINGS
    skipped = [bytes([before, lead]) for before in range(0x80, 0xC0) for lead in missing]
    # A part of a word must not be taken for one of the whole words.
    lasts, firsts = ([word[edge] for word in whole_words] for edge in (-1, 0))
    return build_crossings([*tokens, *skipped], lasts, firsts)


def _as_words(tokens: dict[bytes, int]) -> dict[str, int]:
    """The tokens that are whole characters."""
    decoded = ((token.decode(errors="replace"), id_) for token, id_ in tokens.items() if token)
    return {word: id_ for word, id_ in decoded if "\ufffd" not in word or tokens.get(word.encode()) == id_}


def _out_of_reach(model: ByteBPE, words: dict[str, int]) -> dict[str, int]:
    """The tokens that merging does not arrive at. Only for these does `ignore_merges` change anything."""
    texts = Texts.from_strings(list(words))
    found = model.resolve(texts, np.full(texts.rows, INNER, np.uint8), "char")[0]
    reached = (np.diff(found.splits) == 1) & (found.ids[found.splits[:-1]] == list(words.values()))
    return {word: id_ for (word, id_), same in zip(words.items(), reached.tolist(), strict=True) if not same}
