"""subword-nmt's character BPE."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokenmill.arrays.batch import CODE_POINTS, Texts, Words, read_only
from tokenmill.engine.build import require
from tokenmill.engine.characters import PUNCTUATION, WHITE, WORD, Classes
from tokenmill.engine.cut import CLOSES_TEXT, OPENS_TEXT, CutRules, Rule, build_rules
from tokenmill.engine.models.bpe import ABSENT, BPE, build_alphabet
from tokenmill.engine.models.merges import UNMERGEABLE, build_merges
from tokenmill.engine.words import gather, split_classes
from tokenmill.kernels.utf8 import Bytes

_TRIMMED = b" \r\n"
_LINE_END = PUNCTUATION  # a class that is free for the cut rules


class Codes(NamedTuple):
    rules: CutRules
    classes: Classes
    model: BPE
    suffix: bytes

    def spell(self, spans: Texts, kinds: Bytes) -> tuple[Words, Texts]:
        starts, ends, data = spans.bounds[:-1].copy(), spans.bounds[1:].copy(), spans.data.tobytes()
        for span in np.flatnonzero(kinds).tolist():
            if kinds[span] & OPENS_TEXT:
                starts[span] = ends[span] - len(data[starts[span] : ends[span]].lstrip(_TRIMMED))
            if kinds[span] & CLOSES_TEXT:
                ends[span] = starts[span] + len(data[starts[span] : ends[span]].rstrip(_TRIMMED))
        trimmed = gather(spans.data, starts, ends)
        words = split_classes(trimmed, self.classes)
        found = self.model.tokenize(trimmed.data, words)
        firsts, lasts = (edges[: found.splits[-1]].astype(np.int64) for edges in (found.starts, found.ends))
        kept = np.flatnonzero(firsts < lasts)  # an end of word that merged with nothing is not a token
        firsts, lasts, word_splits = firsts[kept], lasts[kept], np.searchsorted(kept, found.splits)
        # Each string is two ranges: its text, and the suffix or nothing.
        pairs = np.full((2, len(kept), 2), len(trimmed.data))
        pairs[0, :, 0], pairs[1, :, 0] = firsts, lasts
        pairs[1, word_splits[1:] - 1, 1] += len(self.suffix)
        source = read_only(np.append(trimmed.data, np.frombuffer(self.suffix, np.uint8)))
        halves = gather(source, pairs[0].ravel(), pairs[1].ravel())
        splits = word_splits[words.row_splits]
        shifts = np.repeat(starts - trimmed.bounds[:-1], np.diff(splits))
        return Words(splits, firsts + shifts, lasts + shifts), Texts(halves.data, halves.bounds[::2].copy())


def read_codes(pairs: Sequence[tuple[str, str]], end: str, end_is_glued: bool, suffix: str) -> Codes:
    ids, last_made = {end: 0}, {}
    pairs = list(dict.fromkeys(pairs))
    for rank, (left, right) in enumerate(pairs):
        last_made[left + right] = rank
        for symbol in (left, right, left + right):
            ids.setdefault(symbol, len(ids))
    # Merging one pair at a time equals merging in rounds if no merge makes a symbol that an earlier rule wants.
    require(all(last_made.get(symbol, -1) < rank for rank, pair in enumerate(pairs) for symbol in pair))
    require(pairs and len(ids) < UNMERGEABLE)
    merges = build_merges(*zip(*((ids[left], ids[right], ids[left + right]) for left, right in pairs), strict=True))
    alphabet = build_alphabet(
        ids, suffix=end if end_is_glued else "", unknown=len(ids), closer=ABSENT if end_is_glued else ids[end]
    )
    classes = np.full(CODE_POINTS, WORD, np.uint8)
    classes[ord(" ")] = WHITE
    for_cuts = classes.copy()
    for_cuts[[ord("\r"), ord("\n")]] = _LINE_END
    # What is trimmed from a text's ends must stay in its first and last span.
    rules = [Rule({WORD}, {WHITE}), Rule({_LINE_END}, {WHITE}, before_left={WORD}, after_right={WORD})]
    return Codes(build_rules(for_cuts, rules, marks_last=True), classes, BPE(alphabet, merges), suffix.encode())
