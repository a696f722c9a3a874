"""A text with its tokens marked, in the form from which both a terminal and a page draw it."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, pairwise, takewhile
from typing import NamedTuple

import msgspec

from tokenmill.arrays.batch import Texts, Wanted
from tokenmill.errors import ConfigError
from tokenmill.rows.layout import IGNORED
from tokenmill.tokenizers.base import Tokenizer
from tokenmill.tokenizers.markers import Marker
from tokenmill.vocab.vocab import Vocab

_PART_OF_A_CHARACTER = "\ufffd"
_CONTEXT, _STRIDE = 8, 32  # tokens


class Token(msgspec.Struct, frozen=True, omit_defaults=True):
    """The span counts characters. `id` is None without a vocabulary, and `trained` in a row without a loss mask."""

    id: int | None
    token: str
    start: int
    end: int
    trained: bool | None = None


class Piece(NamedTuple):
    """A stretch of text and the tokens that cover it: none in a gap, and several where they share a character."""

    text: str
    tokens: list[Token]


class Marked(msgspec.Struct, frozen=True):
    text: str
    tokens: list[Token]

    @property
    def has_mask(self) -> bool:
        return bool(self.tokens) and self.tokens[0].trained is not None

    def stretches(self) -> Iterator[tuple[bool, list[Piece]]]:
        """Consecutive pieces, and whether they are trained."""
        for trained, pieces in groupby(self.pieces(), lambda piece: any(token.trained for token in piece.tokens)):
            yield trained, list(pieces)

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
        """The decoded text, in which special tokens have empty spans."""
        text, tokens = "", []
        for is_text, run in self.runs(ids):
            whole = self.text(run) if is_text else ""
            spans = self._spans(run, whole) if is_text else [(0, 0)] * len(run)
            for id, (start, end) in zip(run, spans, strict=True):
                tokens.append(Token(id, self.spell(id), len(text) + start, len(text) + end))
            text += whole
        return Marked(text, tokens)

    def _spans(self, run: list[int], whole: str) -> Iterator[tuple[int, int]]:
        """A token's text is what it adds to the few tokens before it."""
        start = first = skipped = origin = 0
        for count in range(1, len(run) + 1):
            so_far = self.text(run[first:count])[skipped:]
            shared = sum(takewhile(bool, map(str.__eq__, so_far, whole[origin : origin + len(so_far)])))
            end = max(start, origin + shared)
            yield start, end + (shared < len(so_far) and so_far.endswith(_PART_OF_A_CHARACTER))
            start = end
            if count - first >= _STRIDE and shared == len(so_far):
                context = self.text(run[count - _CONTEXT : count])
                if _PART_OF_A_CHARACTER not in context:
                    first, skipped, origin = count - _CONTEXT, len(context), end


def is_loss_mask(ids: Sequence[int], labels: Sequence[int]) -> bool:
    """Whether these are a language model's labels, and not tags or a decoder's targets."""
    return len(ids) == len(labels) and all(label in (IGNORED, id) for id, label in zip(ids, labels, strict=True))


def mark_trained(
    mark: Callable[[list[int]], Marked], ids: list[int], labels: list[int], most: int | None = None
) -> Marked:
    """A row with its trained tokens flagged.

    To show no more than about `most`, the middles of long stretches are left out, as mistakes lie at their ends.
    """
    flags = [label != IGNORED for label in labels]
    shown, done = [[0, 0]], 0
    for _, stretch in groupby(flags):
        length = len(list(stretch))
        if most and sum(stop - start for start, stop in shown) >= most:
            break
        if most and length > most // 5:
            shown[-1][1] = done + most // 15
            shown.append([done + length - most // 15, 0])
        shown[-1][1] = done = done + length
    text, tokens = "", []
    for (start, stop), (following, _) in pairwise([*shown, [len(ids), 0]]):
        part = mark(ids[start:stop])
        for token, trained in zip(part.tokens, flags[start:stop], strict=True):
            tokens.append(Token(token.id, token.token, len(text) + token.start, len(text) + token.end, trained))
        text += part.text + (f" [… {following - stop:,} more tokens …] " if following > stop else "")
    return Marked(text, tokens)


def mark_words(words: Sequence[str]) -> Marked:
    """Token strings, with spaces between them."""
    tokens, start = [], 0
    for word in words:
        tokens.append(Token(None, word, start, start + len(word)))
        start += len(word) + 1
    return Marked(" ".join(words), tokens)
