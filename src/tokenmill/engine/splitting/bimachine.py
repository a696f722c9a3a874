"""The form that every split is compiled to: one automaton that reads backwards, and one that reads forwards.

The first notes at each character all that matters about the text from there on. With that the second never has to
guess or go back, so a split takes two table look-ups for each character, whatever the pattern and the text.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.engine.unsupported import require

Table = NDArray[np.int32]

# What a split makes of a character, and of the end of the text.
CONTINUES, OPENS, DROPPED, ENDED = range(4)
MAX_STATES = 2000


class Bimachine(NamedTuple):
    """Both automata start in state 0. The backward one never returns to it, so there it stands for the text's end."""

    backward: Table  # [the state after a character, its class] -> the state at it
    forward: Table  # [the state before a character, the backward state at it] -> the state after it
    marks: Table  # indexed as `forward`


def explore(start: NDArray[Any], step: Callable[[Table], NDArray[Any]]) -> tuple[Table, Table]:
    """All the states that can be reached, `start` first, and the transitions between their numbers.

    A state is a vector, and `step` gives the next one for each symbol.
    """
    states, transitions = [start.astype(np.int32)], []
    numbers = {states[0].tobytes(): 0}
    for state in states:
        row = []
        for following in np.ascontiguousarray(step(state), np.int32):
            row.append(numbers.setdefault(following.tobytes(), len(states)))
            if row[-1] == len(states):
                states.append(following.copy())
        require(len(states) <= MAX_STATES, f"a split that needs more than {MAX_STATES} states")
        transitions.append(row)
    return np.array(states), np.array(transitions, np.int32)


def number_rows(rows: NDArray[Any]) -> tuple[Table, Table]:
    """For each row a number that equal rows share, in order of appearance, and for each number its first row."""
    seen: dict[bytes, int] = {}
    numbers = np.array([seen.setdefault(row.tobytes(), len(seen)) for row in np.ascontiguousarray(rows)], np.int32)
    return numbers, np.unique(numbers, return_index=True)[1].astype(np.int32)


def _alike(outputs: Table, transitions: Table) -> tuple[Table, Table]:
    """Number the states so that those share a number which give the same outputs, now and after any input."""
    numbers, firsts = number_rows(outputs)
    while True:
        finer, finer_firsts = number_rows(np.column_stack([numbers, numbers[transitions]]))
        if len(finer_firsts) == len(firsts):
            return numbers, firsts
        numbers, firsts = finer, finer_firsts


def minimized(machine: Bimachine) -> Bimachine:
    backward, forward, marks = machine
    numbers, kept = _alike(marks, forward)
    forward, marks = numbers[forward[kept]], marks[kept]
    numbers, kept = _alike((4 * forward + marks).T, backward)
    return Bimachine(numbers[backward[kept]], forward[:, kept], marks[:, kept])


def chained(first: Bimachine, second: Bimachine) -> Bimachine:
    """The split that runs `second` on each piece that `first` makes, as if that were a whole text.

    Where a piece ends depends on the first's forward state, which is not known when reading backwards. So a backward
    state holds the first's own, and then the second's for each forward state that the first could be in.
    """

    def step_backward(state: Table) -> Table:
        ahead = np.where(first.marks[:, state[0]] == CONTINUES, state[1:], 0)
        own = first.backward[state[0]]
        return np.column_stack([own, second.backward[ahead[first.forward[:, own]], np.arange(len(own))].T])

    states, backward = explore(np.zeros(1 + len(first.forward), np.int32), step_backward)
    marks = []

    def step_forward(state: Table) -> Table:
        outer, own = first.marks[state[0], states[:, 0]], states[:, 1 + state[0]]
        inner, passed_over = np.where(outer == CONTINUES, state[1], 0), outer >= DROPPED
        marks.append(np.where(passed_over, outer, second.marks[inner, own]))
        return np.column_stack(
            [first.forward[state[0], states[:, 0]], np.where(passed_over, 0, second.forward[inner, own])]
        )

    forward = explore(np.zeros(2, np.int32), step_forward)[1]
    return minimized(Bimachine(backward, forward, np.array(marks, np.int32)))
