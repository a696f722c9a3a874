"""Text that spells a special token."""

import re
from collections.abc import Callable, Iterable

import numpy as np

from tokenmill.arrays.batch import Texts, Wanted
from tokenmill.tokenizers.columns import Pieces, Span


class SpecialTextFinder:
    def __init__(self, tokens: Iterable[str]) -> None:
        spellings = sorted({token.encode() for token in tokens if token}, key=len)
        self._pattern = re.compile(b"|".join(map(re.escape, spellings)))
        self._longest_first = re.compile("|".join(re.escape(spelling.decode()) for spelling in spellings[::-1]))
        self._first_bytes = {spelling[0] for spelling in spellings}
        # [i, byte]: whether some spelling has this byte at position i.
        self._possible = np.zeros((len(spellings[0]) if spellings else 0, 256), np.bool_)
        for position, possible in enumerate(self._possible):
            possible[[spelling[position] for spelling in spellings]] = True

    def count(self, texts: Texts) -> int:
        """How many of the texts spell one, at a small fraction of the cost of tokenizing them."""
        data = texts.data[: texts.bounds[-1]]
        searched = data[texts.bounds[0] : max(len(data) - len(self._possible) + 1, 0)]
        found = set()
        for first in self._first_bytes:
            places = np.flatnonzero(searched == first) + texts.bounds[0]
            for position in range(1, len(self._possible)):
                places = places[self._possible[position][data[places + position]]]
            rows = np.searchsorted(texts.bounds, places, "right") - 1
            for place, row, end in zip(places.tolist(), rows.tolist(), texts.bounds[rows + 1].tolist(), strict=True):
                if row not in found and self._pattern.match(data.data, place, end):
                    found.add(row)
        return len(found)

    def split_around(
        self, text: str, wanted: Wanted, split: Callable[[str, Wanted], Pieces], id_of: Callable[[str], int | None]
    ) -> Pieces:
        """Make each spelling its token, a word of its own, and `split` what lies between as separate texts."""
        tokens: list[str] = []
        ids: list[int] = []
        spans: list[Span] = []
        word_ids: list[int] = []

        def add(pieces: Pieces, start: int) -> None:
            first_word = word_ids[-1] + 1 if word_ids else 0
            tokens.extend(pieces.tokens or ())
            ids.extend(pieces.ids or ())
            spans.extend((start + low, start + high) for low, high in pieces.offsets or ())
            word_ids.extend(first_word + word for word in pieces.word_ids or ())

        done = 0
        for found in self._longest_first.finditer(text):
            add(split(text[done : found.start()], wanted), done)
            index = id_of(found[0])
            assert index is not None
            add(Pieces([found[0]], [index], [(0, len(found[0]))], [0]), found.start())
            done = found.end()
        add(split(text[done:], wanted), done)
        return Pieces(tokens, ids, spans, word_ids)
