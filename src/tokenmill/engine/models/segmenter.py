"""jieba's precise mode: the likeliest path through a dictionary, then a hidden Markov model for what it left single."""

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.batch import Int64s, Texts, Words, allocate
from tokenmill.engine.trie import ROOT, Trie, build_trie, child, longest_match
from tokenmill.kernels.intrinsics import i64, u
from tokenmill.kernels.jit import inline, tight_loop
from tokenmill.kernels.utf8 import Bytes, decode, step_back

Floats = NDArray[np.float64]

_FIRST_HAN, _LAST_HAN = 0x4E00, 0x9FD5
_STATES = "BEMS"  # a character begins, ends or is in the middle of a word, or is one singly; on a tie the later wins
_B, _E, _M, _S = range(4)
_OUTSIDE, _SIGN, _LETTER, _DIGIT = range(4)
_ASCII = np.array(
    [_DIGIT if c.isdigit() else _LETTER if c.isalpha() else c in "+#&._%-" for c in map(chr, range(128))], np.uint8
)


class Markov(NamedTuple):
    start: Floats
    transitions: Floats  # [from, to]
    emissions: Floats  # [character - _FIRST_HAN, state]


class _Work(NamedTuple):
    """For each byte of a text."""

    best: Floats  # the score of the best path from here to the end of the run
    word_end: Int64s  # the end of that path's first word
    choices: Bytes  # for each state, whether the model came from the later of its two possible predecessors


class Segmenter(NamedTuple):
    trie: Trie
    scores: Floats  # by node
    unseen: float  # the score of a character that starts no word
    deleted: Trie  # words that are cut into characters
    markov: Markov

    def split(self, texts: Texts) -> Words:
        row_splits = np.zeros(texts.rows + 1, np.int64)
        edges = allocate(int(texts.bounds[-1] - texts.bounds[0]) + 1, np.int64)
        longest = int(np.diff(texts.bounds).max(initial=0)) + 1
        work = _Work(allocate(longest, np.float64), allocate(longest, np.int64), allocate(longest, np.uint8))
        count = _segment(self, texts, work, row_splits, edges)
        return Words(row_splits, edges[:count], edges[1 : count + 1])


def build_segmenter(frequencies: Mapping[str, int], total: int, deleted: Collection[str], model: Any) -> Segmenter:
    """`model` is the module `jieba.finalseg`."""
    words = [word for word, frequency in frequencies.items() if frequency]
    trie = build_trie({word: number for number, word in enumerate(words)})
    by_word = np.array([*(math.log(frequencies[word]) for word in words), -np.inf]) - math.log(total)
    han = [chr(point) for point in range(_FIRST_HAN, _LAST_HAN + 1)]
    markov = Markov(
        np.array([model.start_P[state] for state in _STATES]),
        np.array([[model.trans_P[source].get(state, model.MIN_FLOAT) for state in _STATES] for source in _STATES]),
        np.array([[model.emit_P[state].get(character, model.MIN_FLOAT) for state in _STATES] for character in han]),
    )
    return Segmenter(trie, by_word[trie.values], -math.log(total), build_trie(dict.fromkeys(deleted, 0)), markov)


@inline
def _cut(edges: Int64s, count: int, at: int) -> int:
    edges[u(count + 1)] = at
    return count + 1


@inline
def _cut_characters(data: Bytes, start: int, end: int, edges: Int64s, count: int) -> int:
    while start < end:
        start = decode(data, start, end)[1]
        count = _cut(edges, count, start)
    return count


@inline
def _is_key(trie: Trie, data: Bytes, start: int, end: int) -> bool:
    return longest_match(trie, ROOT, data, start, end)[1] == end


@inline
def _find_path(self: Segmenter, data: Bytes, start: int, end: int, work: _Work) -> None:
    """Positions in `work` count from `start`. On a tie the longer word wins."""
    work.best[u(end - start)], after = 0.0, end
    while after > start:
        at = step_back(data, after, start)
        best, word_end, node = -np.inf, after, ROOT
        for position in range(at, end):
            node = child(self.trie, node, data[u(position)])
            if node < 0:
                break
            if self.scores[u(node)] > -np.inf:
                score = self.scores[u(node)] + work.best[u(position + 1 - start)]
                if score >= best:
                    best, word_end = score, position + 1
        work.best[u(at - start)] = best if best > -np.inf else self.unseen + work.best[u(after - start)]
        work.word_end[u(at - start)], after = word_end, at


@inline
def _step(markov: Markov, character: int, state: int, first: int, a: float, second: int, b: float) -> tuple[float, int]:
    emission = markov.emissions[u(character), state]
    one, other = a + markov.transitions[first, state] + emission, b + markov.transitions[second, state] + emission
    return max(one, other), i64(other >= one) << state


@inline
def _cut_han(self: Segmenter, data: Bytes, start: int, end: int, choices: Bytes, edges: Int64s, count: int) -> int:
    markov, length = self.markov, (end - start) // 3
    first = markov.emissions[decode(data, start, end)[0] - _FIRST_HAN]
    b, e = markov.start[_B] + first[_B], markov.start[_E] + first[_E]
    m, s = markov.start[_M] + first[_M], markov.start[_S] + first[_S]
    for index in range(1, length):
        character = decode(data, start + 3 * index, end)[0] - _FIRST_HAN
        to_b, to_e = _step(markov, character, _B, _E, e, _S, s), _step(markov, character, _E, _B, b, _M, m)
        to_m, to_s = _step(markov, character, _M, _B, b, _M, m), _step(markov, character, _S, _E, e, _S, s)
        b, e, m, s, choices[index] = to_b[0], to_e[0], to_m[0], to_s[0], to_b[1] | to_e[1] | to_m[1] | to_s[1]
    state = _S if s >= e else _E
    for index in range(length - 1, -1, -1):
        later, choices[index] = choices[index] >> state & 1, state
        state = (_S if later else _E) if state == _B or state == _S else (_M if later else _B)  # noqa: SIM109
    for index in range(length):
        if choices[index] == _E or choices[index] == _S:
            stop = start + 3 * index + 3
            if _is_key(self.deleted, data, edges[u(count)], stop):
                count = _cut_characters(data, edges[u(count)], stop, edges, count)
            else:
                count = _cut(edges, count, stop)
    return count


@inline
def _skip(data: Bytes, at: int, end: int, lowest: int, highest: int) -> int:
    while at < end and data[u(at)] < 0x80 and lowest <= _ASCII[data[u(at)]] <= highest:
        at += 1
    return at


@inline
def _cut_singles(self: Segmenter, data: Bytes, start: int, end: int, choices: Bytes, edges: Int64s, count: int) -> int:
    """Cut a stretch in which the best path has only single characters."""
    if start == end or decode(data, start, end)[1] == end or _is_key(self.trie, data, start, end):
        return _cut_characters(data, start, end, edges, count)
    while start < end:
        at = start
        if data[u(at)] >= 0x80:
            while at < end and data[u(at)] >= 0x80:
                at += 3
            count = _cut_han(self, data, start, at, choices, edges, count)
        elif _ASCII[data[u(at)]] == _SIGN:
            at = _skip(data, at, end, _SIGN, _SIGN)
            count = _cut(edges, count, at)
        else:  # letters and digits, perhaps with decimals and a per cent sign
            at = _skip(data, at, end, _LETTER, _DIGIT)
            if at < end and data[u(at)] == ord(".") and _skip(data, at + 1, end, _DIGIT, _DIGIT) > at + 1:
                at = _skip(data, at + 1, end, _DIGIT, _DIGIT)
            at += at < end and data[u(at)] == ord("%")
            count = _cut(edges, count, at)
        start = at
    return count


@inline
def _end_of_run(data: Bytes, at: int, end: int) -> int:
    """The dictionary is used on runs of Chinese characters, ASCII letters and digits, and a few signs."""
    while at < end:
        point, after = decode(data, at, end)
        is_han = _FIRST_HAN <= point <= _LAST_HAN and step_back(data, after, at) == at == after - 3
        if not (_ASCII[u(point)] != _OUTSIDE if data[u(at)] < 0x80 else is_han):
            break
        at = after
    return at


@tight_loop
def _segment(self: Segmenter, texts: Texts, work: _Work, row_splits: Int64s, edges: Int64s) -> int:
    data, count, edges[0] = texts.data, 0, texts.bounds[0]
    for row in range(len(texts.bounds) - 1):
        at, text_end = texts.bounds[row], texts.bounds[row + 1]
        while at < text_end:
            start, end = at, _end_of_run(data, at, text_end)
            if end == start:
                is_crlf = data[u(at)] == ord("\r") and at + 1 < text_end and data[at + 1] == ord("\n")
                at = at + 2 if is_crlf else decode(data, at, text_end)[1]
                count = _cut(edges, count, at)
                continue
            _find_path(self, data, start, end, work)
            while at < end:
                singles = at
                while at < end and work.word_end[u(at - start)] == decode(data, at, end)[1]:
                    at = work.word_end[u(at - start)]
                count = _cut_singles(self, data, singles, at, work.choices, edges, count)
                if at < end:
                    at = work.word_end[u(at - start)]
                    count = _cut(edges, count, at)
        row_splits[row + 1] = count
    return count
