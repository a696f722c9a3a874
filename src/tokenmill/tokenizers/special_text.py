"""Find the documents that spell a special token, at a small fraction of the cost of tokenizing them."""

import re
from collections.abc import Iterable

import numpy as np

from tokenmill.engine.batch import Texts


class SpecialTextFinder:
    def __init__(self, tokens: Iterable[str]) -> None:
        spellings = sorted({token.encode() for token in tokens if token}, key=len)
        self._pattern = re.compile(b"|".join(map(re.escape, spellings)))
        self._first_bytes = {spelling[0] for spelling in spellings}
        # [i, byte]: whether some spelling has this byte at position i.
        self._possible = np.zeros((len(spellings[0]) if spellings else 0, 256), np.bool_)
        for position, possible in enumerate(self._possible):
            possible[[spelling[position] for spelling in spellings]] = True

    def count(self, texts: Texts) -> int:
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
