"""BPE models: spell a word in its first symbols, merge them, and read off the tokens."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.engine import bpe
from tokenmill.engine.batch import Tokens, Words
from tokenmill.engine.intrinsics import i64, u
from tokenmill.engine.jit import inline, tight_loop
from tokenmill.engine.subwords import DECLINED
from tokenmill.engine.trie import ROOT, Trie, build_trie, longest_match
from tokenmill.engine.utf8 import Bytes, decode

Int32s = NDArray[np.int32]

ABSENT = -1


class Alphabet(NamedTuple):
    """How a word is spelled before merging."""

    characters: Int32s  # ids by code point, or ABSENT; empty for a byte-level model
    last_characters: Int32s  # the same for a word's last character
    byte_ids: Int32s  # for an absent character, if there are 256
    unknown: int  # for an absent character otherwise; ABSENT leaves the word to the library
    fuse_unknown: bool
    closer: int  # a symbol of no width that ends each word, or ABSENT
    whole_words: Trie  # words that are one token whatever the merges say
    frozen: Trie  # strings that are one symbol wherever they stand


class BPE(NamedTuple):
    alphabet: Alphabet
    merges: bpe.Merges

    def tokenize(self, data: Bytes, words: Words) -> Tokens:
        tokens = Tokens.with_room(len(words.starts), len(data) + len(words.starts))
        _spell(self.alphabet, data, words, tokens)
        bpe.merge(self.merges, tokens.ids, tokens.splits)
        _compact(tokens)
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
    count, byte_level = 0, len(alphabet.characters) == 0 and len(alphabet.byte_ids) > 0
    for word in range(len(words.starts)):
        at, end, after_unknown = words.starts[word], words.ends[word], False
        id_, stop = longest_match(alphabet.whole_words, ROOT, data, at, end)
        if id_ >= 0 and stop == end:
            count, at = _add(tokens, count, id_, at, end), end
        while at < end:
            id_, after = (ABSENT, end) if byte_level else longest_match(alphabet.frozen, ROOT, data, at, end)
            if id_ == ABSENT and not byte_level:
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
                count = _add(
                    tokens, count, bpe.UNMERGEABLE if alphabet.unknown == ABSENT else alphabet.unknown, at, after
                )
            at, after_unknown = after, id_ == ABSENT
        if alphabet.closer != ABSENT:
            count = _add(tokens, count, alphabet.closer, end, end)
        tokens.splits[word + 1] = count


@tight_loop
def _compact(tokens: Tokens) -> None:
    count = symbol = 0
    for word in range(1, len(tokens.splits)):
        while symbol < tokens.splits[word]:
            id_ = i64(tokens.ids[u(symbol)])
            tokens.ids[u(count)] = DECLINED if id_ == bpe.UNMERGEABLE else id_
            tokens.starts[u(count)] = tokens.starts[u(symbol)]
            count += id_ != bpe.ABSORBED
            tokens.ends[u(count - 1)] = tokens.ends[u(symbol)]
            symbol += 1
        tokens.splits[word] = count
