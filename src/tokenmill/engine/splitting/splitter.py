"""Compile a chain of splits, and run it."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.batch import Int64s, Texts, UInt32s, Words, allocate
from tokenmill.engine.characters import Classes
from tokenmill.engine.splitting.alphabet import build_alphabet
from tokenmill.engine.splitting.bimachine import CONTINUES, DROPPED, OPENS, Bimachine, chained, number_rows
from tokenmill.engine.splitting.matching import Program, Step
from tokenmill.engine.splitting.syntax import Character, Repeat
from tokenmill.kernels.bits import list_bits
from tokenmill.kernels.intrinsics import bytes_between, count_bits, i64, u
from tokenmill.kernels.jit import inline, tight_loop
from tokenmill.kernels.utf8 import Bytes, decode

_NO_SPLIT = Step(Repeat(Character(r"[\s\S]"), 1, None))


class _Characters(NamedTuple):
    """The end of each text counts as one too."""

    states: NDArray[np.uint16]  # backward
    marks: Bytes  # classes at first
    positions: Int64s


class Splitter(NamedTuple):
    """A `Bimachine` laid out for the kernel. A state is held as the position of its row in its table."""

    classes: Classes  # by code point, or by byte if there are 256
    backward: UInt32s  # with a last column for the end of a text; then again with plain state numbers
    forward: UInt32s
    marks: Bytes
    end_class: int

    def split(self, texts: Texts) -> Words:
        """The pieces that are kept."""
        room = int(texts.bounds[-1] - texts.bounds[0]) + texts.rows + 80
        work = _Characters(allocate(room, np.uint16), allocate(room, np.uint8), allocate(room, np.int64))
        words = Words(np.zeros(texts.rows + 1, np.int64), allocate(room, np.int64), allocate(room, np.int64))
        count = _split(self, texts, work, words)
        return Words(words.row_splits, words.starts[:count], words.ends[:count])


def compile_steps(steps: Sequence[Step]) -> tuple[Classes, Bimachine]:
    """Each step splits the pieces of the one before it. Raises `Unsupported` with the reason."""
    programs = [Program(step) for step in steps or [_NO_SPLIT]]
    alphabet = build_alphabet(
        [character for program in programs for character in program.characters],
        [pair for program in programs for pair in program.any_case_pairs()],
    )
    machine = functools.reduce(chained, (program.compile(alphabet.members, alphabet.size) for program in programs))
    numbers, kept = number_rows(machine.backward.T)
    return numbers.astype(np.uint8)[alphabet.classes], machine._replace(backward=machine.backward[:, kept])


def build_splitter(classes: Classes, machine: Bimachine) -> Splitter:
    states, end_class = machine.backward.shape
    following = np.column_stack([machine.backward, np.zeros(states, np.int32)])
    backward = np.stack([following * (end_class + 1), following]).astype(np.uint32)
    forward = (machine.forward * states).astype(np.uint32)
    return Splitter(classes, backward.ravel(), forward.ravel(), machine.marks.astype(np.uint8).ravel(), end_class)


@inline
def _classify(self: Splitter, texts: Texts, work: _Characters, row_ends: Int64s) -> int:
    data, count, by_byte = texts.data, 0, len(self.classes) == 256
    for row in range(len(texts.bounds) - 1):
        at, end = texts.bounds[row], texts.bounds[row + 1]
        while at < end:
            point, after = (i64(data[u(at)]), at + 1) if by_byte else decode(data, at, end)
            work.marks[u(count)], work.positions[u(count)] = self.classes[u(point)], at
            at, count = after, count + 1
        work.marks[u(count)], work.positions[u(count)], row_ends[row] = self.end_class, end, count
        count += 1
    return count


@inline
def _mark(self: Splitter, work: _Characters, middle: int, count: int) -> None:
    """Each look-up waits for the last, so the texts before and after `middle` take turns."""
    numbers, both = self.backward[len(self.backward) // 2 :], min(middle, count - middle)
    start, stop = (both, middle) if middle > both else (middle + both, count)  # the rest of the longer half
    state = 0
    for index in range(stop - 1, start - 1, -1):
        entry = u(state + work.marks[u(index)])
        state, work.states[u(index)] = i64(self.backward[entry]), numbers[entry]
    one, other = (state, 0) if middle > both else (0, state)
    for index in range(both - 1, -1, -1):
        entry, far_entry = u(one + work.marks[u(index)]), u(other + work.marks[u(middle + index)])
        one, work.states[u(index)] = i64(self.backward[entry]), numbers[entry]
        other, work.states[u(middle + index)] = i64(self.backward[far_entry]), numbers[far_entry]
    one = other = 0
    for index in range(both):
        entry, far_entry = u(one + work.states[u(index)]), u(other + work.states[u(middle + index)])
        one, work.marks[u(index)] = i64(self.forward[entry]), self.marks[entry]
        other, work.marks[u(middle + index)] = i64(self.forward[far_entry]), self.marks[far_entry]
    state = one if middle > both else other
    for index in range(start, stop):
        entry = u(state + work.states[u(index)])
        state, work.marks[u(index)] = i64(self.forward[entry]), self.marks[entry]


@tight_loop
def _split(self: Splitter, texts: Texts, work: _Characters, words: Words) -> int:
    """Passes over all texts at once, since a loop for each would end in a mispredicted branch."""
    rows, row_ends = len(texts.bounds) - 1, words.row_splits[1:]
    count = _classify(self, texts, work, row_ends)
    _mark(self, work, row_ends[rows - 1 >> 1] + 1 if rows else 0, count)
    work.marks[count : count + 64] = DROPPED
    opened = closed = row = 0
    kept_before = u(0)
    for first in range(0, count, 64):
        opens, kept = bytes_between(work.marks, first, OPENS, OPENS), bytes_between(work.marks, first, CONTINUES, OPENS)
        while row < rows and row_ends[u(row)] < first + 64:
            row_ends[u(row)] = opened + count_bits(opens & (u(1) << u(row_ends[u(row)] - first)) - u(1))
            row += 1
        opened = list_bits(opens, first, words.starts, opened)
        closed = list_bits((kept << u(1) | kept_before) & (opens | ~kept), first, words.ends, closed)
        kept_before = kept >> u(63)
    for word in range(opened):
        words.starts[word], words.ends[word] = (
            work.positions[u(words.starts[word])],
            work.positions[u(words.ends[word])],
        )
    return opened
