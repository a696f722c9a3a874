"""Tokenizers whose rules stay in their library: the engine asks it about each distinct span once."""

from collections.abc import Callable, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np

from tokenmill.engine import characters
from tokenmill.engine.batch import CODE_POINTS, Int64s, Texts, Words
from tokenmill.engine.characters import Classes
from tokenmill.engine.cut import CLOSES_TEXT, END, OPENS_TEXT, CutRules, Rule, build_rules
from tokenmill.engine.spelled import Spell
from tokenmill.engine.utf8 import Bytes

FindSpans = Callable[[str], tuple[list[str], list[tuple[int, int]]]]

_NEUTRAL = " A "  # a word that changes nothing beside it
_LOWER, _DIGIT, _WORD, _PADDED, _SPACE, _DOT, _APOSTROPHE, _COMMA, _UNSURE = range(9)


def moses_rules(library: Any) -> CutRules:
    """Moses looks across a space only from an apostrophe, and from a full stop to a small letter or a digit."""
    padding, lower = library.PAD_NOT_ISALNUM[0], library.IsLower

    def classify() -> Classes:
        classes = np.full(CODE_POINTS, _WORD, np.uint8)
        classes[characters.code_points("".join(padding.findall(characters.every_character())))] = _PADDED
        small = characters.code_points(lower)
        classes[small] = np.where(classes[small] == _PADDED, _UNSURE, _LOWER)
        classes[:32] = _UNSURE  # deleted, so that their neighbours meet
        classes[characters.python_spaces()] = _SPACE
        classes[characters.code_points(".',")] = _DOT, _APOSTROPHE, _COMMA
        classes[ord("0") : ord("9") + 1] = _DIGIT
        return classes

    letters, neutral = {_LOWER, _DIGIT, _WORD}, {_WORD, _PADDED, _DOT, _COMMA}
    rules = [
        Rule(letters | {_PADDED, _COMMA}, {_SPACE, _PADDED}),
        Rule({_PADDED}, letters),
        Rule({_DOT}, {_PADDED}),
        Rule({_DOT, _SPACE}, {_SPACE}, after_right=neutral),
        Rule({_DOT}, {_SPACE}, after_right={_APOSTROPHE, END}),
    ]
    return build_rules(characters.from_library("moses-classes", classify, padding.pattern, lower), rules, True)


def asking(find_spans: FindSpans, edge_sensitive: str = "") -> Spell:
    """Put the spans to the library as one text, since each call has a high fixed cost.

    A span at the edge of its text is put at the edge of a question if it has one of the `edge_sensitive` characters.
    """

    def spell(spans: Texts, kinds: Bytes) -> tuple[Words, Texts]:
        data = spans.data.tobytes()
        parts: list[str] = []
        questions, places, size = [parts], [], 0
        for (start, end), kind in zip(pairwise(spans.bounds.tolist()), kinds.tolist(), strict=True):
            span = "" if data[start:end].isspace() else data[start:end].decode()
            at_edge = kind and any(character in span for character in edge_sensitive)
            parts.append(_NEUTRAL)
            size += len(_NEUTRAL)
            if at_edge and kind & OPENS_TEXT:
                questions.append(parts := [])
            parts.append(span)
            places.append((size, size + len(span)))
            size += len(span)
            if at_edge and kind & CLOSES_TEXT:
                questions.append(parts := [])
        parts.append(_NEUTRAL)
        return _sort_out(spans, np.array(places), ["".join(parts) for parts in questions], find_spans)

    return spell


def _sort_out(spans: Texts, places: Int64s, questions: Sequence[str], find_spans: FindSpans) -> tuple[Words, Texts]:
    """Ask, and keep the tokens that lie in a span. `places` says where each span is in the joined questions."""
    tokens: list[str] = []
    (firsts, lasts), ranges, size = places.T, [], 0
    for question in questions:
        found, offsets = find_spans(question)
        tokens += found
        ranges.append(np.fromiter(chain.from_iterable(offsets), np.int64, 2 * len(offsets)) + size)
        size += len(question)
    starts, ends = np.concatenate(ranges).reshape(-1, 2).T
    # For each byte that continues a character, how many characters start before it.
    continuations = np.flatnonzero(spans.data.view(np.int8) < -64)
    continued = continuations - np.arange(len(continuations))
    span_starts = spans.bounds - np.searchsorted(continuations, spans.bounds)
    owners = np.searchsorted(firsts, starts, "right") - 1
    kept = np.flatnonzero((owners >= 0) & (starts < lasts[owners]))
    shifts = (span_starts[owners] - firsts[owners])[kept]
    starts, ends = (
        edges + np.searchsorted(continued, edges, "right") for edges in (starts[kept] + shifts, ends[kept] + shifts)
    )
    splits = np.searchsorted(owners[kept], np.arange(spans.rows + 1))
    return Words(splits, starts, ends), Texts.from_strings([tokens[index] for index in kept.tolist()])
