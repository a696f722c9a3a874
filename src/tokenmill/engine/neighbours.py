"""Finding the spans in which a normaliser does not treat each character on its own.

Thai, Arabic and Indian scripts are full of marks that a normaliser could reorder or join to a letter, and seldom does.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.batch import Texts
from tokenmill.engine.characters import CharacterSet
from tokenmill.engine.trie import ROOT, Trie, longest_match
from tokenmill.kernels.intrinsics import i64, u
from tokenmill.kernels.jit import tight_loop
from tokenmill.kernels.utf8 import Bytes, decode

ANYTHING = 255


class Neighbours(NamedTuple):
    """Two characters clash if the first leaves more than the second tolerates, or if they are one of the pairs."""

    leaves: Bytes  # by code point
    tolerates: Bytes  # by code point; `ANYTHING` if it is never the second of a clash
    pairs: Trie

    @property
    def sensitive(self) -> CharacterSet:
        """No span may start with one of these, unless its text does."""
        return np.not_equal(self.tolerates, ANYTHING)


@tight_loop
def mark_clashes(neighbours: Neighbours, spans: Texts, clashing: NDArray[np.bool_]) -> None:
    for span in range(len(clashing)):
        at, end = spans.bounds[span], spans.bounds[span + 1]
        before, left = at, 0
        while at < end:
            point, after = decode(spans.data, at, end)
            tolerated = i64(neighbours.tolerates[u(point)])
            if tolerated != ANYTHING and (
                left > tolerated or longest_match(neighbours.pairs, ROOT, spans.data, before, after)[0] >= 0
            ):
                clashing[span] = True
                break
            before, at, left = at, after, i64(neighbours.leaves[u(point)])
