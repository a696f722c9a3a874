"""Normalisers that replace strings or runs of characters, or that work on the two ends of a section."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tokenmill.arrays.batch import Int64s
from tokenmill.engine.candidates import Filter, build_filter, section_at
from tokenmill.engine.characters import CharacterSet, text_of
from tokenmill.engine.cut import ADDED, OPENS_TEXT, Sections
from tokenmill.engine.normalizers.patches import NO_ROOM, Patches, Strings, add_patch
from tokenmill.engine.offsets import count_characters, has
from tokenmill.engine.prepare import Prepared
from tokenmill.engine.trie import ROOT, Trie, build_trie, longest_match
from tokenmill.kernels.intrinsics import u
from tokenmill.kernels.jit import tight_loop
from tokenmill.kernels.utf8 import Bytes, decode, step_back

_FEW_MEMBERS = 64  # up to this many, the filter lists each pair that can open a run


class Replace(NamedTuple):
    """Replaces strings, leftmost and then longest. What is put in comes from the last character that it replaces."""

    filter: Filter
    trie: Trie
    targets: Strings

    def apply(self, prepared: Prepared) -> Prepared:
        return apply_at_candidates(partial(_find_strings, self), self.filter, prepared)


class ReplaceRuns(NamedTuple):
    """Replaces the matches of a pattern such as `\\s{2,}|[\\n\\t]`, in which each alternative repeats one set."""

    filter: Filter
    members: Bytes  # by code point, a bit for each alternative
    shortest: Int64s
    longest: Int64s
    content: Strings

    def apply(self, prepared: Prepared) -> Prepared:
        return apply_at_candidates(partial(_find_runs, self), self.filter, prepared)


class ReplaceMatches(NamedTuple):
    """Replaces what a library finds. `find` gives the start and the end of each match, in characters."""

    find: Callable[[str], Iterable[tuple[int, int]]]
    content: str

    def apply(self, prepared: Prepared) -> Prepared:
        bounds, found = prepared.sections.bounds, []
        for section in np.flatnonzero(_holds_text(prepared.sections)):
            at, done = int(bounds[section]), 0
            text = str(prepared.data[at : bounds[section + 1]].data, "utf-8")
            for start, end in self.find(text):
                first = at + len(text[done:start].encode())
                at, done = first + len(text[start:end].encode()), end
                found.append((first, at, end - start - 1))
        starts, ends, sources = np.array(found, np.int64).reshape(-1, 3).T.copy()
        return Patches.alike(starts, ends, self.content, sources).apply(prepared)


class Strip(NamedTuple):
    """Removes characters from the ends of each section or, with `only_text_start`, from the start of each text."""

    left: CharacterSet
    right: CharacterSet
    only_text_start: bool = False

    def apply(self, prepared: Prepared) -> Prepared:
        find = partial(_find_ends, self, prepared.data, prepared.sections)
        return Patches.found_by(find, 2 * len(prepared.sections.kinds)).apply(prepared)


class Prepend(NamedTuple):
    content: str

    def apply(self, prepared: Prepared) -> Prepared:
        starts = prepared.sections.bounds[:-1][_holds_text(prepared.sections)]
        return Patches.alike(starts, starts, self.content, np.zeros_like(starts)).apply(prepared)


def build_replace(replacements: Mapping[str, str]) -> Replace:
    trie = build_trie({source: number for number, source in enumerate(replacements)})
    return Replace(build_filter(replacements), trie, Strings.of(list(replacements.values())))


def build_runs(alternatives: Sequence[tuple[CharacterSet, int, int]], content: str) -> ReplaceRuns:
    """Takes up to eight alternatives, each a set with its least and its greatest number of repeats."""
    sets, shortest, longest = zip(*alternatives, strict=True)
    members = np.packbits(sets, axis=0, bitorder="little")[0]
    listed = text_of(np.flatnonzero(members))
    alone = {
        character
        for character in listed
        if character != content and any(found[ord(character)] and least == 1 for found, least, _ in alternatives)
    }
    pairs = [first + second for first in listed for second in listed] if len(listed) <= _FEW_MEMBERS else listed
    limits = np.array(shortest, np.int64), np.array(longest, np.int64)
    return ReplaceRuns(build_filter([*alone, *pairs]), np.trim_zeros(members, "b"), *limits, Strings.of([content]))


def apply_at_candidates(
    find: Callable[[Bytes, Sections, Int64s, Patches], int], filter_: Filter, prepared: Prepared
) -> Prepared:
    """`find` makes at most one patch for each candidate."""
    candidates = filter_.candidates(prepared.data, prepared.sections)
    if not len(candidates):
        return prepared
    return Patches.found_by(partial(find, prepared.data, prepared.sections, candidates), len(candidates)).apply(
        prepared
    )


def _holds_text(sections: Sections) -> CharacterSet:
    found: CharacterSet = (sections.kinds != ADDED) & (np.diff(sections.bounds) > 0)
    return found


@tight_loop
def _find_strings(self: Replace, data: Bytes, sections: Sections, candidates: Int64s, patches: Patches) -> int:
    count = section = done = 0
    for at in candidates:
        section = section_at(sections, section, at)
        if at >= done and sections.kinds[u(section)] != ADDED:
            target, done = longest_match(self.trie, ROOT, data, at, sections.bounds[u(section + 1)])
            if target >= 0:
                count = add_patch(patches, count, at, done, self.targets, target, count_characters(data, at, done) - 1)
                if count == NO_ROOM:
                    break
    return count


@tight_loop
def _find_runs(self: ReplaceRuns, data: Bytes, sections: Sections, candidates: Int64s, patches: Patches) -> int:
    count = section = done = 0
    for at in candidates:
        if at < done:
            continue
        section = section_at(sections, section, at)
        end = at if sections.kinds[u(section)] == ADDED else sections.bounds[u(section + 1)]
        for alternative in range(len(self.shortest)):
            stop, length = at, 0
            while stop < end and length < self.longest[alternative]:
                point, after = decode(data, stop, end)
                if point >= len(self.members) or not self.members[u(point)] >> alternative & 1:
                    break
                stop, length = after, length + 1
            if length >= self.shortest[alternative]:
                count, done = add_patch(patches, count, at, stop, self.content, 0, length - 1), stop
                break
        if count == NO_ROOM:
            break
    return count


@tight_loop
def _find_ends(self: Strip, data: Bytes, sections: Sections, patches: Patches) -> int:
    count = 0
    for section in range(len(sections.kinds)):
        if sections.kinds[section] == ADDED or (self.only_text_start and sections.kinds[section] != OPENS_TEXT):
            continue
        start = first = sections.bounds[section]
        end = last = sections.bounds[section + 1]
        while first < end and has(self.left, decode(data, first, end)[0]):
            first = decode(data, first, end)[1]
        while last > first and has(self.right, decode(data, step_back(data, last, first), last)[0]):
            last = step_back(data, last, first)
        for low, high in ((start, first), (last, end)):
            if low < high:
                patches.starts[count], patches.ends[count], patches.splits[count + 1] = low, high, 0
                count += 1
    return count
