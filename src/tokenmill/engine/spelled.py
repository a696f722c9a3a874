"""The engine for tokenizers that make strings of their own: the cache holds the numbers of those strings."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.batch import Encoded, Int32s, Texts, Tokens, Wanted, Words
from tokenmill.engine.core import Engine, Library, Measure, Recipe, Resolver
from tokenmill.engine.cut import CutRules
from tokenmill.engine.slices import describe
from tokenmill.engine.strings import StringTable
from tokenmill.engine.words import take
from tokenmill.kernels.utf8 import Bytes

Spell = Callable[[Texts, Bytes], tuple[Words, Texts]]
"""From spans and their kinds to the byte ranges of their tokens, and the tokens' strings."""

_MAX_STRINGS = 2**20
_MAX_STRING_BYTES = 2**27


class SpelledEngine:
    """Threads may share it. With `pieces`, tokens that touch belong to one word.

    `resolver_for(table)` gives a resolver whose ids are numbers in that table.
    """

    def __init__(
        self, rules: CutRules, resolver_for: Callable[[StringTable], Resolver], library: Library, pieces: bool = False
    ) -> None:
        self._rules, self._resolver_for, self._library, self._pieces = rules, resolver_for, library, pieces
        self._idle: list[tuple[Engine, StringTable]] = []

    def encode(self, texts: Texts, wanted: Wanted) -> Encoded:
        try:
            engine, table = self._idle.pop()
        except IndexError:
            table = StringTable()
            engine = Engine(Recipe(self._rules, self._resolver_for(table)), partial(self._ask_library, table))
        splits, numbers, starts, ends = engine.run(texts, "byte", with_offsets=True)
        strings = take(table.strings(), numbers)
        if len(table) < _MAX_STRINGS and table.nbytes < _MAX_STRING_BYTES:
            self._idle.append((engine, table))
        origins = np.repeat(texts.bounds[:-1], np.diff(splits))
        return describe(texts, Words(splits, origins + starts, origins + ends), strings, wanted, self._pieces)

    def _ask_library(self, table: StringTable, spans: Texts, wanted: Wanted) -> Encoded:
        found = self._library(spans, wanted._replace(tokens=True))
        return found._replace(ids=_number(table, Texts.from_arrow(found.tokens)))


class Spelling(NamedTuple):
    """The resolver for a `Spell`."""

    spell: Spell
    table: StringTable

    def resolve(self, spans: Texts, kinds: Bytes, measure: Measure) -> tuple[Tokens, NDArray[np.bool_]]:
        ranges, strings = self.spell(spans, kinds)
        origins = np.repeat(spans.bounds[:-1], np.diff(ranges.row_splits))
        starts, ends = ((edges - origins).astype(np.int32) for edges in (ranges.starts, ranges.ends))
        return Tokens(ranges.row_splits, _number(self.table, strings), starts, ends), np.zeros(spans.rows, np.bool_)


class Declining(NamedTuple):
    """The resolver that leaves every span to the library."""

    table: StringTable

    def resolve(self, spans: Texts, kinds: Bytes, measure: Measure) -> tuple[Tokens, NDArray[np.bool_]]:
        return Tokens.with_room(spans.rows, 0), np.ones(spans.rows, np.bool_)


class WholeWords(NamedTuple):
    """The model in which each word is a token."""

    table: StringTable

    def tokenize(self, data: Bytes, words: Words) -> Tokens:
        numbers = self.table.intern(data, words.starts, words.ends)
        return Tokens(np.arange(len(numbers) + 1), numbers, words.starts.astype(np.int32), words.ends.astype(np.int32))


def _number(table: StringTable, strings: Texts) -> Int32s:
    return table.intern(strings.data, strings.bounds[:-1], strings.bounds[1:])
