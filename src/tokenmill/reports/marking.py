"""A text with its tokens marked, in the form from which both a terminal and a page draw it."""

from collections.abc import Iterator, Sequence
from itertools import groupby, takewhile
from typing import NamedTuple

import msgspec

from tokenmill.arrays.batch import Texts, Wanted
from tokenmill.errors import ConfigError
from tokenmill.tokenizers.base import Tokenizer
from tokenmill.tokenizers.markers import Marker
from tokenmill.vocab.vocab import Vocab

_PART_OF_A_CHARACTER = "\ufffd"


class Token(msgspec.Struct, frozen=True):
    """The span counts characters. `id` is None for a tokenizer that has no vocabulary."""

    id: int | None
    token: str
    start: int
    end: int


class Piece(NamedTuple):
    """A stretch of text and the tokens that cover it: none in a gap, and several where they share a character."""

    text: str
    tokens: list[Token]


class Marked(msgspec.Struct, frozen=True):
    text: str
    tokens: list[Token]

    def pieces(self) -> Iterator[Piece]:
        """The whole text in order, with nothing repeated. A token with an empty span is a piece with no text."""
        group: list[Token] = []
        start = end = 0
        for token in self.tokens:
            if group and token.start >= end:
                yield Piece(self.text[start:end], group)
                group = []
            if not group:
                if token.start > end:
                    yield Piece(self.text[end : token.start], [])
                start = max(token.start, end)
            group.append(token)
            end = max(end, token.end)
        if group:
            yield Piece(self.text[start:end], group)
        if end < len(self.text):
            yield Piece(self.text[end:], [])


def mark(tokenizer: Tokenizer, text: str, add_special_tokens: bool = False) -> Marked:
    """Tokenize one text with the library, which needs no compiling. Markers get empty spans at the text's ends."""
    if tokenizer.takes == "integers":
        raise ConfigError(f"{tokenizer.name} turns integers into ids, so it has no text to mark")
    encoded = tokenizer.encode_with_library(Texts.from_strings([text]), Wanted("char", tokens=True))
    assert encoded.tokens is not None and encoded.starts is not None and encoded.ends is not None
    ids = [None] * len(encoded.tokens) if encoded.ids is None else encoded.ids.tolist()
    tokens = list(map(Token, ids, encoded.tokens.to_pylist(), encoded.starts.tolist(), encoded.ends.tolist()))
    if add_special_tokens:
        template = tokenizer.markers.single
        tokens = [*_placed(template.before, 0), *tokens, *_placed(template.after, len(text))]
    return Marked(text, tokens)


def _placed(markers: Sequence[Marker], place: int) -> list[Token]:
    return [Token(marker.id, marker.token, place, place) for marker in markers]


class Decoder:
    """Turns the ids in an output back into text. `vocab` is the one that a job applied to the tokenizer's words."""

    def __init__(self, tokenizer: Tokenizer, vocab: Vocab | None = None) -> None:
        self._tokenizer, self._applied = tokenizer, vocab is not None
        self._vocab = tokenizer.vocab if vocab is None else vocab
        named = tokenizer if vocab is None else vocab
        self._special = set(named.special_tokens)
        # GPT-2's files name its EOS as the unknown token too, though no text is unknown to it.
        unknown = named.roles.get("unk_token")
        self._unknown = None if unknown == named.roles.get("eos_token") else unknown

    def spell(self, id: int) -> str:
        if self._vocab is None:
            return str(self._tokenizer.decode([id]))
        if id < 0:
            return self._unknown or "<unk>"
        return self._vocab.to_tokens(id) if id < len(self._vocab) else f"<hash {id - len(self._vocab)}>"

    def is_unknown(self, id: int) -> bool:
        """Whether the id stands for text that has no id of its own."""
        if self._vocab is None:
            return False
        return not 0 <= id < len(self._vocab) or self.spell(id) == self._unknown

    def runs(self, ids: Sequence[int]) -> Iterator[tuple[bool, list[int]]]:
        """Consecutive ids, and whether they stand for text. Special and unknown tokens do not."""
        for is_text, run in groupby(ids, lambda id: self.spell(id) not in self._special and not self.is_unknown(id)):
            yield is_text, list(run)

    def text(self, ids: Sequence[int]) -> str:
        return " ".join(map(self.spell, ids)) if self._applied else str(self._tokenizer.decode(list(ids)))

    def mark(self, ids: Sequence[int]) -> Marked:
        """The decoded text, in which special tokens have empty spans. It is quadratic, so for short rows only."""
        text, tokens = "", []
        for is_text, run in self.runs(ids):
            whole = self.text(run) if is_text else ""
            start = 0
            for count, id in enumerate(run, 1):
                so_far = self.text(run[:count]) if is_text else ""
                end = max(start, sum(takewhile(bool, map(str.__eq__, so_far, whole))))
                is_partial = end < len(so_far) and so_far.endswith(_PART_OF_A_CHARACTER)
                tokens.append(Token(id, self.spell(id), len(text) + start, len(text) + end + is_partial))
                start = end
            text += whole
        return Marked(text, tokens)


def mark_words(words: Sequence[str]) -> Marked:
    """Token strings, with spaces between them."""
    tokens, start = [], 0
    for word in words:
        tokens.append(Token(None, word, start, start + len(word)))
        start += len(word) + 1
    return Marked(" ".join(words), tokens)
