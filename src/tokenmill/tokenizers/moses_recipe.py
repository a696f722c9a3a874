"""Moses, whose rules stay in its library: the engine asks it once about each distinct span that is not a plain word."""

from collections.abc import Callable, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from tokenmill.arrays.batch import CODE_POINTS, Int64s, Texts, Words
from tokenmill.engine import characters
from tokenmill.engine.characters import Classes
from tokenmill.engine.cut import CLOSES_TEXT, END, OPENS_TEXT, CutRules, Rule, build_rules
from tokenmill.engine.words import gather, join, take
from tokenmill.kernels.intrinsics import u
from tokenmill.kernels.jit import tight_loop
from tokenmill.kernels.utf8 import Bytes, decode
from tokenmill.tokenizers.columns import in_bytes

FindSpans = Callable[[str], tuple[list[str], list[tuple[int, int]]]]

_NEUTRAL = " A "  # a word that changes nothing beside it
_LOWER, _DIGIT, _WORD, _PADDED, _SPACE, _DOT, _APOSTROPHE, _COMMA, _UNSURE = range(9)


def cut_rules(library: Any) -> CutRules:
    """Moses looks across a space only from an apostrophe, and from a full stop to a small letter or a digit."""
    padding, lower, numbers = library.PAD_NOT_ISALNUM[0], library.IsLower, library.IsN

    def classify() -> Classes:
        classes = np.full(CODE_POINTS, _WORD, np.uint8)
        classes[characters.code_points("".join(padding.findall(characters.every_character())))] = _PADDED
        small = characters.code_points(lower)
        classes[small] = np.where(classes[small] == _PADDED, _UNSURE, _LOWER)
        classes[np.intersect1d(small, characters.code_points(numbers))] = _UNSURE
        classes[:32] = _UNSURE  # deleted, so that their neighbours meet
        classes[characters.python_spaces()] = _SPACE
        classes[characters.code_points(".',")] = _DOT, _APOSTROPHE, _COMMA
        classes[ord("0") : ord("9") + 1] = _DIGIT
        return classes

    letters, neutral = {_LOWER, _DIGIT, _WORD}, {_WORD, _PADDED, _DOT}
    rules = [
        Rule(letters | {_PADDED, _COMMA}, {_SPACE, _PADDED}),
        Rule({_PADDED}, letters),
        Rule({_DOT}, {_PADDED}),
        Rule({_LOWER}, {_COMMA}),
        # A comma after spaces may be the first thing in its text, and then stays with a digit that follows.
        Rule({_DOT, _SPACE}, {_SPACE}, after_right=neutral),
        Rule({_DOT}, {_SPACE}, after_right={_APOSTROPHE, _COMMA, END}),
    ]
    return build_rules(characters.from_library("moses-classes", classify, padding.pattern, lower, numbers), rules, True)


class Asking(NamedTuple):
    rules: CutRules
    find_spans: FindSpans

    def spell(self, spans: Texts, kinds: Bytes) -> tuple[Words, Texts]:
        starts, ends = np.empty(spans.rows, np.int64), spans.bounds[1:]
        _find_plain_words(self.rules.classes, spans, starts)
        plain, others = np.flatnonzero(starts >= 0), np.flatnonzero(starts < 0)
        starts, ends, strings = starts[plain], ends[plain], gather(spans.data, starts[plain], ends[plain])
        if len(others):
            asked = take(spans, others)
            ranges, answers = self._ask(asked, kinds[others])
            shifts = np.repeat(spans.bounds[others] - asked.bounds[:-1], np.diff(ranges.row_splits))
            starts, ends = np.append(starts, ranges.starts + shifts), np.append(ends, ranges.ends + shifts)
            order = np.argsort(starts, kind="stable")
            starts, ends, strings = starts[order], ends[order], take(join([strings, answers]), order)
        return Words(np.searchsorted(starts, spans.bounds), starts, ends), strings

    def _ask(self, spans: Texts, kinds: Bytes) -> tuple[Words, Texts]:
        """Put the spans to the library as one text, since each call has a high fixed cost.

        An apostrophe or a comma can tell that it is at the edge of its text, so it is put at the edge of a question.
        """
        texts = ["" if span.isspace() else span for span in spans.to_arrow().to_pylist()]
        gaps = [" " if text[-1:].isalnum() and text[-1].isascii() else _NEUTRAL for text in texts]
        at_edge = [span for span in np.flatnonzero(kinds).tolist() if "'" in texts[span] or "," in texts[span]]
        opening, closing = ([span for span in at_edge if kinds[span] & kind] for kind in (OPENS_TEXT, CLOSES_TEXT))
        for span in closing:
            gaps[span] = _NEUTRAL
        parts = [_NEUTRAL, *chain.from_iterable(zip(texts, gaps, strict=True))]
        places = np.cumsum(np.fromiter(map(len, parts), np.int64, len(parts)))[:-1].reshape(-1, 2)
        joined, cuts = "".join(parts), sorted([*places[opening, 0].tolist(), *places[closing, 1].tolist()])
        questions = [joined[start:end] for start, end in pairwise([0, *cuts, len(joined)])]
        return _sort_out(spans, places, questions, self.find_spans)


@tight_loop
def _find_plain_words(classes: Classes, spans: Texts, starts: Int64s) -> None:
    """Where the word starts in a span of spaces and then one word that no rule touches; -1 in any other span."""
    data = spans.data
    for span in range(len(starts)):
        at, end = spans.bounds[span], spans.bounds[span + 1]
        start, previous = at, _SPACE
        while at < end:
            point, at = decode(data, at, end)
            found = int(classes[u(point)])
            may_mark_dots = point == ord("M") and at < end and data[u(at)] == ord("U")  # as in DOTMULTI
            if found == _SPACE and previous == _SPACE:
                start = at
            elif may_mark_dots or not (found <= _WORD or (found == _DOT and previous <= _WORD)):
                previous = _UNSURE
                break
            previous = found
        starts[span] = start if previous <= _WORD else -1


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
    owners = np.searchsorted(firsts, starts, "right") - 1
    kept = np.flatnonzero((owners >= 0) & (starts < lasts[owners]))
    owners = owners[kept]
    splits = np.searchsorted(owners, np.arange(spans.rows + 1))
    starts, ends = in_bytes(np.stack([starts[kept], ends[kept]]) - firsts[owners], spans, splits) + spans.bounds[owners]
    return Words(splits, starts, ends), Texts.from_strings([tokens[index] for index in kept.tolist()])
