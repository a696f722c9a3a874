"""Unigram: the split of a word whose scores add up to the most. On a tie the longer last piece wins."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.batch import Int32s, Int64s, Tokens, Words, allocate
from tokenmill.engine.trie import ROOT, Trie, build_trie, child
from tokenmill.kernels.intrinsics import choose, i64, u
from tokenmill.kernels.jit import inline, tight_loop
from tokenmill.kernels.utf8 import Bytes, decode

Floats = NDArray[np.floating[Any]]

_UNKNOWN_PENALTY = 10.0


class Lattice(NamedTuple):
    """For each byte position of a word, the best path that ends there."""

    best: Floats
    second: Floats  # the score of the runner-up
    last_piece: Int64s  # its start and its trie node, which for an unknown character is the root
    crossed: NDArray[np.bool_]  # whether some piece starts before the position and ends after it


class Unigram(NamedTuple):
    trie: Trie
    scores: Floats  # by node: minus infinity where no piece ends, and at the root the score of an unknown character
    unknown: int

    def tokenize(self, data: Bytes, words: Words) -> Tokens:
        tokens = Tokens.with_room(len(words.starts), len(data))
        _tokenize(self, data, words, self.lattice(int((words.ends - words.starts).max(initial=0))), tokens)
        return tokens

    def lattice(self, size: int) -> Lattice:
        score = self.scores.dtype.type
        best, second = allocate(size + 1, score), allocate(size + 1, score)
        return Lattice(best, second, allocate(size + 1, np.int64), allocate(size + 1, np.bool_))


def build_unigram(ids: Mapping[str, int], scores: Floats, lowest_score: float, unknown: int) -> Unigram:
    """Sums are made in the type of `scores`, which are by id."""
    trie = build_trie(ids)
    by_node = np.where(trie.values >= 0, scores[trie.values], -np.inf).astype(scores.dtype)
    by_node[ROOT] = scores.dtype.type(lowest_score) - scores.dtype.type(_UNKNOWN_PENALTY)
    return Unigram(trie, by_node, unknown)


@inline
def _offer(lattice: Lattice, start: int, end: int, node: int, score: float, in_full: bool) -> None:
    best = lattice.best[u(end)]
    lattice.last_piece[u(end)] = choose(score > best, start << 32 | node, lattice.last_piece[u(end)])
    if in_full:
        lattice.second[u(end)] = max(lattice.second[u(end)], min(best, score))
    lattice.best[u(end)] = max(best, score)


@inline
def search(
    model: Unigram, word: Bytes, lattice: Lattice, initial: float | np.float32, limit: float, in_full: bool
) -> None:
    """Fill the lattice, starting from the score `initial`. A score that passes `limit` in size is moved to zero.

    Unless `in_full`, there is no limit, and only the best paths are filled in.
    """
    for at in range(len(word) + 1):
        lattice.best[at] = -np.inf
        if in_full:
            lattice.second[at] = -np.inf
    lattice.best[0] = initial
    start = reach = 0
    while start < len(word):
        so_far = lattice.best[u(start)]
        if in_full:
            lattice.crossed[u(start)] = reach > start
        if in_full and abs(so_far) > limit:
            for ahead in range(start, max(start, reach) + 1):
                lattice.best[ahead] -= so_far
            so_far = lattice.best[u(start)]
        after, node = decode(word, start, len(word))[1], ROOT
        for at in range(start, after):
            node = child(model.trie, node, word[u(at)])
            if node < 0:
                break
        alone = node if node >= 0 and model.scores[u(node)] > -np.inf else ROOT
        _offer(lattice, start, after, alone, so_far + model.scores[u(alone)], in_full)
        at = after
        while node >= 0 and at < len(word):
            node = child(model.trie, node, word[u(at)])
            at += 1
            if node >= 0:
                _offer(lattice, start, at, node, so_far + model.scores[u(node)], in_full)
                reach = max(reach, choose(model.scores[u(node)] > -np.inf, at, 0))
        start = after


@inline
def piece_before(lattice: Lattice, end: int) -> tuple[int, int]:
    """The start and the node of the best path's last piece."""
    return lattice.last_piece[u(end)] >> 32, lattice.last_piece[u(end)] & 0xFFFFFFFF


@inline
def reverse(tokens: Tokens, first: int, count: int) -> None:
    for step in range((count - first) // 2):
        low, high = u(first + step), u(count - 1 - step)
        tokens.ids[low], tokens.ids[high] = tokens.ids[high], tokens.ids[low]
        tokens.starts[low], tokens.starts[high] = tokens.starts[high], tokens.starts[low]
        tokens.ends[low], tokens.ends[high] = tokens.ends[high], tokens.ends[low]


@tight_loop
def _tokenize(model: Unigram, data: Bytes, words: Words, lattice: Lattice, tokens: Tokens) -> None:
    count = 0
    for word in range(len(words.starts)):
        origin, first, before_unknown = words.starts[word], count, False
        end = words.ends[word] - origin
        search(model, data[origin : origin + end], lattice, 0.0, np.inf, False)
        while end:
            start, node = piece_before(lattice, end)
            id_ = model.unknown if node == ROOT else i64(model.trie.values[u(node)])
            if not (before_unknown and id_ == model.unknown):
                tokens.ids[u(count)], tokens.ends[u(count)] = id_, origin + end
                count += 1
            tokens.starts[u(count - 1)] = origin + start
            end, before_unknown = start, id_ == model.unknown
        reverse(tokens, first, count)
        tokens.splits[word + 1] = count


class ByteFallback(NamedTuple):
    """Spells a Unigram model's unknown tokens in bytes. As in the tokenizers library, each covers the whole token."""

    model: Unigram
    byte_ids: Int32s
    spelling: Bytes  # of the unknown token: a text that spells just this keeps the id

    def tokenize(self, data: Bytes, words: Words) -> Tokens:
        found = self.model.tokenize(data, words)
        ids, starts, ends = (column[: found.splits[-1]] for column in found[1:])
        unknown = ids == self.model.unknown
        alike = np.flatnonzero(unknown & (ends - starts == len(self.spelling)))
        unknown[alike] = (data[starts[alike, None] + np.arange(len(self.spelling))] != self.spelling).any(axis=1)
        counts = np.where(unknown, ends - starts, 1)
        firsts = np.append(0, np.cumsum(counts))
        ids, starts, ends, unknown = (np.repeat(column, counts) for column in (ids, starts, ends, unknown))
        positions = starts + np.arange(len(ids)) - np.repeat(firsts[:-1], counts)
        ids[unknown] = self.byte_ids[data[positions[unknown]]]
        return Tokens(firsts[found.splits], ids, starts, ends)
