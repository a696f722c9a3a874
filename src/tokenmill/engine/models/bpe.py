"""BPE models over characters: spell a word in its first symbols, merge them, and read off the tokens."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tokenmill.arrays.batch import Int32s, Tokens, Words, allocate
from tokenmill.engine.models.merge import merge
from tokenmill.engine.models.merges import ABSORBED, UNMERGEABLE, Merges
from tokenmill.engine.subwords import DECLINED
from tokenmill.engine.trie import ROOT, Trie, build_trie, is_empty, longest_match
from tokenmill.kernels.intrinsics import choose, i64, u
from tokenmill.kernels.jit import inline, tight_loop
from tokenmill.kernels.utf8 import Bytes, decode

ABSENT = -1


class Alphabet(NamedTuple):
    """How a word is spelled before merging."""

    characters: Int32s  # ids by code point, or ABSENT
    last_characters: Int32s  # the same for a word's last character
    byte_ids: Int32s  # for an absent character, if there are 256
    unknown: int  # for an absent character otherwise; ABSENT leaves the word to the library
    fuse_unknown: bool
    closer: int  # a symbol of no width that ends each word, or ABSENT
    whole_words: Trie  # words that are one token whatever the merges say
    frozen: Trie  # strings that are one symbol wherever they stand


class BPE(NamedTuple):
    alphabet: Alphabet
    merges: Merges

    def tokenize(self, data: Bytes, words: Words) -> Tokens:
        tokens = Tokens.with_room(len(words.starts), len(data) + len(words.starts))
        _spell(self.alphabet, data, words, tokens)
        merge(self.merges, tokens.ids, tokens.splits)
        if not is_empty(self.alphabet.whole_words):
            _keep_whole(self.alphabet.whole_words, data, words, tokens)
        compact(tokens, allocate(len(tokens.ids) + 1, np.int32))
        return tokens


def build_alphabet(
    ids: Mapping[str, int],
    *,
    suffix: str = "",
    byte_ids: Sequence[int] = (),
    unknown: int = ABSENT,
    fuse_unknown: bool = False,
    closer: int = ABSENT,
    whole_words: Mapping[str, int] | None = None,
    frozen: Mapping[str, int] | None = None,
) -> Alphabet:
    def by_code_point(ending: str) -> Int32s:
        found = {ord(token[0]): id_ for token, id_ in ids.items() if token and token[1:] == ending}
        table = np.full(max(found, default=-1) + 1, ABSENT, np.int32)
        table[list(found)] = list(found.values())
        return table

    tries = build_trie(whole_words or {}), build_trie(frozen or {})
    return Alphabet(
        by_code_point(""), by_code_point(suffix), np.array(byte_ids, np.int32), unknown, fuse_unknown, closer, *tries
    )


@inline
def _add(tokens: Tokens, count: int, id_: int, start: int, end: int) -> int:
    tokens.ids[u(count)], tokens.starts[u(count)], tokens.ends[u(count)] = id_, start, end
    return count + 1


@tight_loop
def _spell(alphabet: Alphabet, data: Bytes, words: Words, tokens: Tokens) -> None:
    count = 0
    for word in range(len(words.starts)):
        at, end, after_unknown = words.starts[word], words.ends[word], False
        while at < end:
            id_, after = longest_match(alphabet.frozen, ROOT, data, at, end)
            if id_ == ABSENT:
                point, after = decode(data, at, end)
                table = alphabet.last_characters if after == end else alphabet.characters
                id_ = i64(table[u(point)]) if point < len(table) else ABSENT
            if id_ != ABSENT:
                count = _add(tokens, count, id_, at, after)
            elif len(alphabet.byte_ids):
                for position in range(at, after):
                    count = _add(tokens, count, alphabet.byte_ids[data[u(position)]], position, position + 1)
            elif after_unknown and alphabet.fuse_unknown:
                tokens.ends[u(count - 1)] = after
            else:
                count = _add(tokens, count, UNMERGEABLE if alphabet.unknown == ABSENT else alphabet.unknown, at, after)
            at, after_unknown = after, id_ == ABSENT
        if alphabet.closer != ABSENT:
            count = _add(tokens, count, alphabet.closer, end, end)
        tokens.splits[word + 1] = count


@tight_loop
def _keep_whole(whole_words: Trie, data: Bytes, words: Words, tokens: Tokens) -> None:
    for word in range(len(words.starts)):
        id_, stop = longest_match(whole_words, ROOT, data, words.starts[word], words.ends[word])
        if id_ >= 0 and stop == words.ends[word]:
            tokens.ids[tokens.splits[word] : tokens.splits[word + 1]] = ABSORBED
            tokens.ids[tokens.splits[word]] = id_


@tight_loop
def compact(tokens: Tokens, tokens_before: Int32s) -> None:
    """Drop the absorbed symbols, each of which extends the token before it."""
    count = 0
    for symbol in range(tokens.splits[-1]):
        id_, tokens_before[symbol] = i64(tokens.ids[symbol]), count
        tokens.ids[u(count)], tokens.starts[u(count)] = choose(id_ == UNMERGEABLE, DECLINED, id_), tokens.starts[symbol]
        count += id_ != ABSORBED
        tokens.ends[u(count - 1)] = tokens.ends[symbol]
    tokens_before[tokens.splits[-1]] = count
    for word in range(len(tokens.splits)):
        tokens.splits[word] = tokens_before[u(tokens.splits[word])]
