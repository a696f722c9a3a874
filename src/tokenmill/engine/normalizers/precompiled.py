"""SentencePiece's normalisation rules, applied as the tokenizers library's `Precompiled` applies them.

It goes by grapheme clusters. A short cluster that starts with some rule's key is replaced whole, by the rule with the
shortest key. Any other is replaced a character at a time.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from tokenmill.arrays.batch import Int64s
from tokenmill.engine.candidates import Filter, build_filter, section_at
from tokenmill.engine.characters import Classes
from tokenmill.engine.cut import ADDED, Sections
from tokenmill.engine.normalizers.patches import NO_ROOM, Patches, Strings, add_patch
from tokenmill.engine.offsets import count_characters
from tokenmill.engine.prepare import Prepared
from tokenmill.engine.trie import ROOT, Trie, build_trie, longest_match
from tokenmill.kernels.intrinsics import i64, u
from tokenmill.kernels.jit import inline, tight_loop
from tokenmill.kernels.utf8 import Bytes, decode, step_back

SHORT_CLUSTER = 6
"""A cluster is short if it has fewer bytes than this."""
# How a character clusters: with neither neighbour unless that asks for it, with the one before or after, or never.
BASE, JOINS_PREVIOUS, JOINS_NEXT, CONTROL = range(4)
_JOINED = -1


class _Rules(NamedTuple):
    trie: Trie
    targets: Strings
    classes: Classes


class Precompiled(NamedTuple):
    filter: Filter
    rules: _Rules
    library: Callable[[str], str]  # this normaliser alone

    def apply(self, prepared: Prepared) -> Prepared:
        data, sections = prepared.data, prepared.sections
        if not len(candidates := self.filter.candidates(data, sections)):
            return prepared
        doubts = np.zeros(len(candidates), np.int64)
        find = partial(_find, self.rules, data, sections, candidates, doubts)
        patches = Patches.found_by(find, len(candidates))
        if joined := [number for number in np.flatnonzero(doubts) if self._is_joined(prepared, int(doubts[number]))]:
            doubts[joined] = _JOINED
            patches = Patches.found_by(find, len(candidates))
        return patches.apply(prepared)

    def _is_joined(self, prepared: Prepared, at: int) -> bool:
        """Whether the five bytes at `at` belong to an emoji sequence or a conjunct that starts earlier."""
        floor, before = prepared.sections.bounds[np.searchsorted(prepared.sections.bounds, at, "right") - 1], ""
        reach = 16
        while all(self.rules.classes[ord(character)] == JOINS_PREVIOUS for character in before) and reach:
            before = str(prepared.data[max(at - reach, floor) : at].data, "utf-8", "ignore")
            reach = 2 * reach if at - reach > floor else 0
        cluster = str(prepared.data[at : at + SHORT_CLUSTER - 1].data, "utf-8", "ignore")
        return self.library(before + cluster) != self.library(before) + self.library(cluster)


def build_precompiled(rules: Mapping[str, str], classes: Classes, library: Callable[[str], str]) -> Precompiled:
    """No key may start with another. A longer key is found by its second character, as its first is often ASCII."""
    trie = build_trie({key: number for number, key in enumerate(rules)})
    filter_ = build_filter(key[1:2] or key for key in rules)
    return Precompiled(filter_, _Rules(trie, Strings.of(list(rules.values())), classes), library)


@inline
def _class_before(rules: _Rules, data: Bytes, at: int, floor: int) -> int:
    return i64(rules.classes[u(decode(data, step_back(data, at, floor), at)[0])]) if at > floor else CONTROL


@inline
def _short_cluster(rules: _Rules, data: Bytes, start: int, floor: int, end: int) -> int:
    """The end of the short cluster that starts at `start`, or `start` if there is none."""
    point, stop = decode(data, start, end)
    found = rules.classes[u(point)]
    if found == CONTROL:
        return stop + (point == ord("\r") and stop < end and data[u(stop)] == ord("\n"))
    while stop < end and stop - start < SHORT_CLUSTER:
        point, after = decode(data, stop, end)
        if rules.classes[u(point)] != JOINS_PREVIOUS:
            break
        stop = after
    before = _class_before(rules, data, start, floor)
    inside = before == JOINS_NEXT or (found == JOINS_PREVIOUS and before != CONTROL)
    return start if inside or stop - start >= SHORT_CLUSTER else stop


@tight_loop
def _find(rules: _Rules, data: Bytes, sections: Sections, candidates: Int64s, doubts: Int64s, patches: Patches) -> int:
    """For each candidate, `doubts` gets the position of a cluster that may be part of a longer one."""
    count = section = done = 0
    grown = -1  # the end of the last patch, if that made more characters than it took
    for number in range(len(candidates)):
        at = candidates[number]
        section = section_at(sections, section, at)
        if at < done or sections.kinds[u(section)] == ADDED:
            continue
        floor, end = sections.bounds[u(section)], sections.bounds[u(section + 1)]
        start, (point, after) = at, decode(data, at, end)
        if rules.classes[u(point)] == JOINS_PREVIOUS and _class_before(rules, data, at, max(floor, done)) != CONTROL:
            start = step_back(data, at, floor)
        stop = start if doubts[number] == _JOINED else _short_cluster(rules, data, start, floor, end)
        rule = longest_match(rules.trie, ROOT, data, start, stop)[0]
        if rule < 0:
            start, stop, rule = at, after, longest_match(rules.trie, ROOT, data, at, after)[0]
            if rule < 0:
                continue
        elif (
            stop - start == 5 and data[u(start)] >= 0xE0 and _class_before(rules, data, start, floor) == JOINS_PREVIOUS
        ):
            doubts[number] = start
        first, taken = patches.splits[u(count)], count_characters(data, start, stop)
        count = add_patch(patches, count, start, stop, rules.targets, rule, 0)
        if count == NO_ROOM:
            break
        made = patches.splits[u(count)] - first
        for index in range(1, made):
            patches.sources[u(first + index)] = min(index, taken - 1)
        if made == 0 and start == grown and start > floor:  # the library books a deletion on the character before
            patches.sources[u(first - 1)] += 1
        done, grown = stop, stop if made > taken else -1
    return count
