"""The engine: cut texts into spans, look each up, resolve the misses, and copy the tokens out with offsets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.batch import Encoded, Int32s, Int64s, Texts, Tokens, UInt32s, Wanted
from tokenmill.arrays.lists import row_of
from tokenmill.engine.cache import MAX_SPANS, NO_SEEDS, Output, TokenCache
from tokenmill.engine.crossings import NO_CROSSINGS
from tokenmill.engine.cut import ADDED, Block, CutRules, Cutter
from tokenmill.engine.normalize import CharacterMap, is_verbatim
from tokenmill.engine.offsets import Trimming, count_in_bytes
from tokenmill.engine.prepare import Prepared, Stage, prepare
from tokenmill.engine.slices import number_words
from tokenmill.engine.table import Entries
from tokenmill.engine.words import gather, take
from tokenmill.errors import RowError

Library = Callable[[Texts, Wanted], Encoded]
"""Raises `RowError` for a text that it refuses, or that is too long for it."""
Measure = Literal["char", "byte", "word"]
"""What a token's start and end hold. For "word", the start is 1 if the token opens a word and 0 if not."""


class Resolver(Protocol):
    def resolve(self, spans: Texts, kinds: NDArray[np.uint8], measure: Measure) -> tuple[Tokens, NDArray[np.bool_]]:
        """Step 3: the tokens of each span, and the spans that it leaves to the library instead."""


@dataclass(frozen=True)
class Recipe:
    """All that is particular to one model. It pickles."""

    rules: CutRules
    resolver: Resolver
    stages: Sequence[Stage] = ()
    """What is done to whole texts first: finding added tokens, and normalising."""
    knows_words: bool = False
    """Whether every cut that needs no crossings is between words, and every word has a token."""
    word_openers: Int32s | None = None
    """If a token's id tells whether it opens a word: 1 or 0 for each id."""
    finish: Callable[[Tokens], Tokens] | None = None
    """A last pass over whole texts."""
    trimming: Trimming | None = None
    unknown_spelling: CharacterMap | None = None
    """If an unknown token's string is its text as this normalises it, with nothing added."""
    seeds: Entries = field(default_factory=NO_SEEDS.copy)
    """What a cache for offsets in characters starts with."""


class Engine:
    """Runs a recipe. Threads may share it: each takes a cache of its own for the time of a call.

    `library` takes whole texts. `span_library` takes the spans that the resolver declines, which have been through the
    recipe's stages; it is the same if there are none.
    """

    def __init__(
        self, recipe: Recipe, library: Library, max_spans: int = MAX_SPANS, span_library: Library | None = None
    ) -> None:
        self._recipe, self._library, self._max_spans = recipe, library, max_spans
        self._span_library = span_library or library
        self._idle: dict[Measure, list[tuple[Cutter, TokenCache]]] = {"char": [], "byte": [], "word": []}
        self._tokens_per_byte = 0.5
        self._unit: Measure = "char"  # each unit has its own caches, and ids alone come from those last used

    def encode(self, texts: Texts, wanted: Wanted) -> Encoded:
        """Ids, and the offsets and word ids that are wanted."""
        openers = self._recipe.word_openers
        if wanted.word_ids and openers is None and not self._recipe.knows_words:
            return self._library(texts, wanted)
        with_offsets = wanted.offsets != "none"
        unit = self._unit if wanted.offsets == "none" else wanted.offsets
        tokens, self._unit = self.run(texts, unit, with_offsets), unit
        encoded = Encoded(tokens.splits, tokens.ids)
        if with_offsets:
            encoded = encoded._replace(starts=tokens.starts, ends=tokens.ends)
        if wanted.word_ids:
            opens = self.run(texts, "word", with_offsets=True).starts if openers is None else openers[tokens.ids]
            encoded = encoded._replace(word_ids=number_words(opens, tokens.splits))
        return encoded

    def is_verbatim(self, data: NDArray[np.uint8], starts: Int64s, ends: Int64s, limits: Int64s) -> NDArray[np.bool_]:
        mapping = self._recipe.unknown_spelling
        return np.zeros(len(starts), np.bool_) if mapping is None else is_verbatim(mapping, data, starts, ends, limits)

    def run(self, texts: Texts, measure: Measure, with_offsets: bool) -> Tokens:
        recipe, has_offsets = self._recipe, with_offsets and measure != "word"
        converts = measure == "byte" and bool(recipe.stages or recipe.trimming)  # those count in characters
        prepared = prepare(recipe.stages, texts)
        tokens = self._run_sections(prepared, "char" if converts else measure, with_offsets)
        tokens = prepared.restore(tokens, has_offsets)
        if recipe.finish:
            tokens = recipe.finish(tokens)
        if has_offsets and recipe.trimming:
            recipe.trimming.apply(texts, tokens)
        if has_offsets and converts:
            count_in_bytes(texts, tokens)
        return tokens

    def _run_sections(self, prepared: Prepared, measure: Measure, with_offsets: bool) -> Tokens:
        try:
            cutter, cache = self._idle[measure].pop()
        except IndexError:
            rules = self._recipe.rules._replace(crossings=NO_CROSSINGS) if measure == "word" else self._recipe.rules
            seeds = self._recipe.seeds if measure == "char" else NO_SEEDS
            cutter, cache = Cutter(rules, measure == "byte"), TokenCache(self._max_spans, seeds)
        texts, sections = prepared.texts, prepared.sections
        size = int(texts.bounds[-1] - texts.bounds[0])
        expected = int(size * self._tokens_per_byte * 1.25) + min(size, 4096)
        output = Output(len(sections.kinds), expected, with_offsets)
        for block in cutter.blocks(texts.data, sections):
            if len(misses := cache.look_up(block)):
                self._resolve(texts, block, misses, cache, measure)
            if measure == "word":
                block.offsets[: len(block.kinds)] = 0
            cache.emit(block, output)
        # A cache that was interrupted has entries without tokens, so it comes back only on success.
        self._idle[measure].append((cutter, cache))
        self._tokens_per_byte = max(0.9 * self._tokens_per_byte, output.count / (size + 4096))
        return output.filled()

    def _resolve(self, texts: Texts, block: Block, misses: UInt32s, cache: TokenCache, measure: Measure) -> None:
        spans = gather(block.data, block.edges.take(misses), block.edges[1:].take(misses))
        kinds = block.kinds.take(misses)
        tokens, declined = self._recipe.resolver.resolve(spans, kinds, measure)
        cache.store(misses, tokens)
        if len(added := misses[kinds == ADDED]):  # a placeholder each, which opens a word
            ones = np.ones(len(added), np.int32)
            cache.store(added, Tokens(np.arange(len(added) + 1), ones, ones, ones))
        if len(left := np.flatnonzero(declined & (kinds != ADDED))):
            rest = take(spans, left)
            try:
                cache.store(misses[left], self._ask_library(rest, measure))
            except RowError as error:
                position = len(texts.data) - len(block.data) + int(block.edges[misses[left[error.row]]])
                row = row_of(texts.bounds, position)
                raise RowError(row, f"from byte {position - texts.bounds[row]:,}, {error.reason}") from None

    def _ask_library(self, spans: Texts, measure: Measure) -> Tokens:
        found = self._span_library(spans, Wanted(word_ids=True) if measure == "word" else Wanted(measure))
        starts, ends = found.starts, found.ends
        if found.word_ids is not None:
            starts = ends = np.append(np.diff(found.word_ids, prepend=-1) != 0, True).astype(np.int32)
            starts[found.row_splits] = 1
        assert found.ids is not None and starts is not None and ends is not None
        return Tokens(found.row_splits, found.ids, starts, ends)
