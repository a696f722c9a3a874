"""Added tokens, which are found in a text before the model sees it and divide it into sections."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from tokenmill.arrays.batch import Int32s, Int64s, Tokens, allocate
from tokenmill.engine.candidates import Filter, build_filter
from tokenmill.engine.characters import CharacterSet
from tokenmill.engine.cut import ADDED, AFTER_ADDED, Sections
from tokenmill.engine.offsets import count_characters, has
from tokenmill.engine.prepare import Prepared
from tokenmill.engine.trie import ROOT, Trie, build_trie, longest_match
from tokenmill.kernels.intrinsics import u
from tokenmill.kernels.jit import inline, tight_loop
from tokenmill.kernels.utf8 import Bytes, decode, step_back

# How a token is matched. One that is PASSED_OVER stays text, but hides any other that it overlaps.
TAKES_SPACE_BEFORE, TAKES_SPACE_AFTER, SINGLE_WORD, PASSED_OVER = 1, 2, 4, 8
_ID_SHIFT = 4


class AddedTokens(NamedTuple):
    """One round of matching, leftmost and then longest."""

    trie: Trie
    filter: Filter
    white: CharacterSet
    word: CharacterSet  # what a SINGLE_WORD token must not touch

    def apply(self, prepared: Prepared) -> Prepared:
        data, sections = prepared.data, prepared.sections
        if not len(candidates := self.filter.candidates(data, sections)):
            return prepared
        room, firsts = len(sections.bounds) + 2 * len(candidates), np.empty(len(sections.bounds), np.int64)
        finer = Sections(allocate(room, np.int64), allocate(room, np.uint8), allocate(room, np.int32))
        found = _Found(allocate(len(candidates), np.int64), allocate(len(candidates), np.int32))
        if not (matches := _divide(self, data, sections, candidates, finer, firsts, found)):
            return prepared
        count = firsts[-1]
        finer = Sections(finer.bounds[: count + 1], finer.kinds[:count], finer.offsets[:count])
        undo = partial(_fill_in, finer.offsets, _Found(found.sections[:matches], found.ids[:matches]), firsts)
        return Prepared(data, finer, firsts[prepared.firsts], (*prepared.undos, undo))


class _Found(NamedTuple):
    sections: Int64s
    ids: Int32s


def build_added(tokens: Mapping[str, tuple[int, int]], white: CharacterSet, word: CharacterSet) -> AddedTokens:
    """`tokens` gives the id and the flags of each."""
    trie = build_trie({text: id_ << _ID_SHIFT | flags for text, (id_, flags) in tokens.items()})
    return AddedTokens(trie, build_filter(tokens), white, word)


def _fill_in(offsets: Int32s, found: _Found, firsts: Int64s, tokens: Tokens, with_offsets: bool) -> Tokens:
    """The engine gave each added token's section one placeholder."""
    places = tokens.splits.take(found.sections)
    tokens.ids[places] = found.ids
    if with_offsets:
        tokens.starts[places], tokens.ends[places] = offsets.take(found.sections), offsets[1:].take(found.sections)
    return tokens._replace(splits=tokens.splits[firsts])


@inline
def _follows(members: CharacterSet, data: Bytes, at: int, floor: int) -> bool:
    return at > floor and has(members, decode(data, step_back(data, at, floor), at)[0])


@inline
def _precedes(members: CharacterSet, data: Bytes, at: int, end: int) -> bool:
    return at < end and has(members, decode(data, at, end)[0])


@inline
def _open(finer: Sections, count: int, data: Bytes, at: int, kind: int) -> int:
    """Start a section within a text."""
    offset = finer.offsets[u(count - 1)] + count_characters(data, finer.bounds[u(count - 1)], at)
    finer.bounds[u(count)], finer.kinds[u(count)], finer.offsets[u(count)] = at, kind, offset
    return count + 1


@tight_loop
def _divide(
    self: AddedTokens, data: Bytes, sections: Sections, candidates: Int64s, finer: Sections, firsts: Int64s, out: _Found
) -> int:
    """Fill in the finer sections, and the first of them for each given one. Returns the number of matches."""
    count = matches = next_candidate = 0
    for section in range(len(sections.kinds)):
        start, end, kind = sections.bounds[section], sections.bounds[section + 1], sections.kinds[section]
        firsts[section] = count
        finer.bounds[count], finer.kinds[count], finer.offsets[count] = start, kind, sections.offsets[section]
        count, done = count + 1, end if kind == ADDED else start
        while next_candidate < len(candidates) and candidates[u(next_candidate)] < end:
            at = candidates[u(next_candidate)]
            next_candidate += 1
            if at < done:
                continue
            token, done = longest_match(self.trie, ROOT, data, at, end)
            if token < 0 or token & PASSED_OVER:
                continue
            if token & SINGLE_WORD and (_follows(self.word, data, at, start) or _precedes(self.word, data, done, end)):
                continue
            while token & TAKES_SPACE_BEFORE and _follows(self.white, data, at, finer.bounds[count - 1]):
                at = step_back(data, at, start)
            while token & TAKES_SPACE_AFTER and _precedes(self.white, data, done, end):
                done = decode(data, done, end)[1]
            out.sections[u(matches)], out.ids[u(matches)] = count, token >> _ID_SHIFT
            count, matches = _open(finer, _open(finer, count, data, at, ADDED), data, done, AFTER_ADDED), matches + 1
    firsts[-1], finer.bounds[count] = count, sections.bounds[-1]
    return matches
