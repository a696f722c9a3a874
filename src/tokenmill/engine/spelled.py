"""The engine for tokenizers that make strings of their own: the cache holds the numbers of those strings."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tokenmill.engine.batch import Encoded, Texts, Tokens, Wanted, Words
from tokenmill.engine.core import Engine, Library, Measure, Recipe
from tokenmill.engine.cut import CutRules
from tokenmill.engine.slices import describe
from tokenmill.engine.strings import StringTable
from tokenmill.engine.utf8 import Bytes
from tokenmill.engine.words import gather
from tokenmill.errors import InputError

Spell = Callable[[Texts, Bytes], tuple[Words, Texts]]
"""From spans and their kinds to the byte ranges of their tokens, and the tokens' strings."""

_MAX_STRINGS = 2**20
_MAX_STRING_BYTES = 2**27


class SpelledEngine:
    """Threads may share it. With `pieces`, tokens that touch belong to one word."""

    def __init__(self, rules: CutRules, spell: Spell, library: Library, pieces: bool = False) -> None:
        self._rules, self._spell, self._library, self._pieces = rules, spell, library, pieces
        self._idle: list[tuple[Engine, StringTable]] = []

    def encode(self, texts: Texts, wanted: Wanted) -> Encoded:
        try:
            engine, table = self._idle.pop()
        except IndexError:
            table = StringTable()
            engine = Engine(Recipe(self._rules, _Numbering(self._spell, table)), self._library)
        try:
            splits, numbers, starts, ends = engine.run(texts, "byte", with_offsets=True)
        except InputError:  # the library refused a span; given the whole texts, it can say which
            return self._library(texts, wanted)
        known = table.strings()
        strings = gather(known.data, known.bounds[numbers], known.bounds[numbers + 1])
        if len(table) < _MAX_STRINGS and table.nbytes < _MAX_STRING_BYTES:
            self._idle.append((engine, table))
        origins = np.repeat(texts.bounds[:-1], np.diff(splits))
        return describe(texts, Words(splits, origins + starts, origins + ends), strings, wanted, self._pieces)


class _Numbering:
    def __init__(self, spell: Spell, table: StringTable) -> None:
        self._spell, self._table = spell, table

    def resolve(self, spans: Texts, kinds: Bytes, measure: Measure) -> tuple[Tokens, NDArray[np.bool_]]:
        ranges, strings = self._spell(spans, kinds)
        numbers = self._table.intern(strings.data, strings.bounds[:-1], strings.bounds[1:])
        origins = np.repeat(spans.bounds[:-1], np.diff(ranges.row_splits))
        starts, ends = ((edges - origins).astype(np.int32) for edges in (ranges.starts, ranges.ends))
        return Tokens(ranges.row_splits, numbers, starts, ends), np.zeros(spans.rows, np.bool_)
