"""Compile a chain of splits, and run it."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokenmill.arrays.batch import Texts, UInt32s, Words, allocate
from tokenmill.engine.characters import Classes
from tokenmill.engine.splitting.alphabet import build_alphabet
from tokenmill.engine.splitting.bimachine import DROPPED, ENDED, OPENS, Bimachine, chained, number_rows
from tokenmill.engine.splitting.matching import Program, Step
from tokenmill.engine.splitting.syntax import Character, Repeat
from tokenmill.kernels.intrinsics import choose, i64, u
from tokenmill.kernels.jit import tight_loop
from tokenmill.kernels.utf8 import Bytes, decode

_NO_SPLIT = Step(Repeat(Character(r"[\s\S]"), 1, None))
_WIDTH_BITS = 3


class Splitter(NamedTuple):
    """A `Bimachine` laid out for the kernel. A state is held as the position of its row in its table."""

    classes: Classes  # by code point, or by byte if there are 256
    backward: UInt32s  # with a last column for the end of a text; then again with plain state numbers, shifted
    forward: UInt32s
    marks: Bytes
    end_class: int

    def split(self, texts: Texts) -> Words:
        """The pieces that are kept."""
        room = int(texts.bounds[-1] - texts.bounds[0]) + texts.rows + 2
        starts, ends = allocate(room, np.int64), allocate(room, np.int64)
        row_splits = np.zeros(texts.rows + 1, np.int64)
        count = _split(self, texts, allocate(room, np.uint32), Words(row_splits, starts, ends))
        return Words(row_splits, starts[:count], ends[1 : count + 1])


def compile_steps(steps: Sequence[Step]) -> tuple[Classes, Bimachine]:
    """Each step splits the pieces of the one before it. Raises `Unsupported` with the reason."""
    programs = [Program(step) for step in steps or [_NO_SPLIT]]
    alphabet = build_alphabet(
        [character for program in programs for character in program.characters],
        [pair for program in programs for pair in program.any_case_pairs()],
    )
    machine = functools.reduce(chained, (program.compile(alphabet.members, alphabet.count) for program in programs))
    numbers, kept = number_rows(machine.backward.T)
    return numbers.astype(np.uint8)[alphabet.classes], machine._replace(backward=machine.backward[:, kept])


def build_splitter(classes: Classes, machine: Bimachine) -> Splitter:
    states, end_class = machine.backward.shape
    following = np.column_stack([machine.backward, np.zeros(states, np.int32)])
    backward = np.stack([following * (end_class + 1), following << _WIDTH_BITS]).astype(np.uint32)
    forward = (machine.forward * states).astype(np.uint32)
    return Splitter(classes, backward.ravel(), forward.ravel(), machine.marks.astype(np.uint8).ravel(), end_class)


@tight_loop
def _split(self: Splitter, texts: Texts, characters: UInt32s, words: Words) -> int:
    """Passes over all texts at once, since a loop for each would end in a mispredicted branch.

    An item of `characters` is a width in bytes, under a class at first and then under a backward state. The end of a
    text has one too. Word `i` ends at `words.ends[i + 1]`.
    """
    data, count, by_byte = texts.data, 0, len(self.classes) == 256
    for row in range(len(texts.bounds) - 1):
        at, end = texts.bounds[row], texts.bounds[row + 1]
        while at < end:
            point, after = (i64(data[u(at)]), at + 1) if by_byte else decode(data, at, end)
            characters[u(count)] = i64(self.classes[u(point)]) << _WIDTH_BITS | after - at
            at, count = after, count + 1
        characters[u(count)] = self.end_class << _WIDTH_BITS
        count += 1
    state, numbers = 0, self.backward[len(self.backward) // 2 :]
    for index in range(count - 1, -1, -1):
        item = i64(characters[u(index)])
        entry = u(state + (item >> _WIDTH_BITS))
        state, characters[u(index)] = i64(self.backward[entry]), i64(numbers[entry]) | item & 7
    state = found = row = 0
    at = last_end = texts.bounds[0]
    for index in range(count):
        item = i64(characters[index])
        entry = u(state + (item >> _WIDTH_BITS))
        state, mark = i64(self.forward[entry]), self.marks[entry]
        words.starts[u(found)], words.ends[u(found)], words.row_splits[u(row + 1)] = at, last_end, found
        at, found, row = at + (item & 7), found + (mark == OPENS), row + (mark == ENDED)
        last_end = choose(mark < DROPPED, at, last_end)
    words.ends[u(found)] = last_end
    return found
