"""What happens to whole texts before they are cut, and is undone on their tokens afterwards.

Added tokens divide a text into sections, and normalisers rewrite the sections. Most texts hold nothing for either, and
pass through without a copy.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from tokenmill.arrays.batch import Int64s, Texts, Tokens
from tokenmill.engine.cut import ADDED, AFTER_ADDED, OPENS_TEXT, Sections
from tokenmill.kernels.utf8 import Bytes

Undo = Callable[[Tokens, bool], Tokens]
"""From the tokens of a stage's result to those of its input. The flag says whether they have offsets to correct."""


class Prepared(NamedTuple):
    data: Bytes
    sections: Sections
    firsts: Int64s  # for each text, and for the end, the number of its first section
    undos: tuple[Undo, ...] = ()

    @property
    def texts(self) -> Texts:
        return Texts(self.data, self.sections.bounds[self.firsts])

    def restore(self, tokens: Tokens, with_offsets: bool) -> Tokens:
        """From the tokens of each section to those of each text, with offsets into the text as it was given."""
        for undo in reversed(self.undos):
            tokens = undo(tokens, with_offsets)
        return tokens


class Stage(Protocol):
    def apply(self, prepared: Prepared) -> Prepared:
        """The sections after this stage. Their offsets count characters."""


class TrackingStart(NamedTuple):
    """Runs stages, after which a section opens its text only if its first character comes from the text's first."""

    stages: Sequence[Stage]

    def apply(self, prepared: Prepared) -> Prepared:
        result = prepared._replace(undos=())
        for stage in self.stages:
            result = stage.apply(result)
        _, kinds, offsets = result.sections
        openers = Tokens(np.arange(len(kinds) + 1), np.zeros_like(offsets), offsets.copy(), offsets + 1)
        opens = result.restore(openers, with_offsets=True).starts == 0
        kinds = np.where(kinds == ADDED, ADDED, np.where(opens, OPENS_TEXT, AFTER_ADDED)).astype(np.uint8)
        return result._replace(sections=result.sections._replace(kinds=kinds), undos=prepared.undos + result.undos)


def prepare(stages: Sequence[Stage], texts: Texts) -> Prepared:
    whole = Sections(texts.bounds, np.full(texts.rows, OPENS_TEXT, np.uint8), np.zeros(texts.rows, np.int32))
    prepared = Prepared(texts.data, whole, np.arange(texts.rows + 1))
    for stage in stages:
        prepared = stage.apply(prepared)
    return prepared
