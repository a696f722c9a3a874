"""WordPiece: the longest entry at each position, or one unknown token for the whole word."""

from collections.abc import Mapping
from typing import NamedTuple

from tokenmill.arrays.batch import Tokens, Words
from tokenmill.engine.trie import ROOT, Trie, build_trie, longest_match
from tokenmill.kernels.intrinsics import u
from tokenmill.kernels.jit import tight_loop
from tokenmill.kernels.utf8 import Bytes, starts_character


class WordPiece(NamedTuple):
    openers: Trie
    continuations: Trie
    unknown: int
    max_characters: int
    keeps_start: bool  # whether the unknown token stands only for the rest of the word

    def tokenize(self, data: Bytes, words: Words) -> Tokens:
        tokens = Tokens.with_room(len(words.starts), len(data))
        _tokenize(self, data, words, tokens)
        return tokens


def build_wordpiece(
    ids: Mapping[str, int], prefix: str, unknown: int, max_characters: int, keeps_start: bool = False
) -> WordPiece:
    continuations = {token.removeprefix(prefix): id_ for token, id_ in ids.items() if token.startswith(prefix)}
    return WordPiece(build_trie(ids), build_trie(continuations), unknown, max_characters, keeps_start)


@tight_loop
def _tokenize(model: WordPiece, data: Bytes, words: Words, tokens: Tokens) -> None:
    count = 0
    for word in range(len(words.starts)):
        start, end, first = words.starts[word], words.ends[word], count
        characters = 0
        if end - start > model.max_characters:
            for at in range(start, end):
                characters += starts_character(data[u(at)])
        at = start
        while at < end:
            id_, stop = longest_match(model.openers if at == start else model.continuations, ROOT, data, at, end)
            if id_ < 0 or characters > model.max_characters:
                id_, stop = model.unknown, end
                if not model.keeps_start:
                    count, at = first, start
            tokens.ids[u(count)], tokens.starts[u(count)], tokens.ends[u(count)] = id_, at, stop
            count, at = count + 1, stop
        tokens.splits[word + 1] = count
