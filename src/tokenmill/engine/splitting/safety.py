"""Where a split gives the same pieces for two halves of a text as for the whole, judged by four characters."""

import numpy as np
from numpy.typing import NDArray

from tokenmill.engine.splitting.bimachine import CONTINUES, OPENS, Bimachine, Table, explore

Contexts = NDArray[np.bool_]
"""Indexed by the classes of the two characters before a place and the two after it. One more class, the last, stands
for the start of the text in the first position and for its end in the fourth."""


def safe_places(machine: Bimachine) -> tuple[Contexts, Contexts]:
    """Where cutting changes nothing; and where it changes nothing but perhaps for parting one piece in two.

    All that a text before the place can mean for the rest is a state of one finite automaton, and likewise the text
    after it. So trying every pair of their states covers every text.
    """
    backward, forward, marks = machine
    entered, agrees, left_steps = _left_halves(machine)
    ahead, alike, right_steps = _right_halves(machine, entered)
    state = entered[:, ahead]  # [left half, right half]: the forward state between them
    goes_on = alike[np.arange(len(ahead)), forward[state, ahead]] == alike[np.arange(len(ahead)), forward[0, ahead]]
    unchanged = agrees[:, ahead] & goes_on
    same_mark = marks[state, ahead] == marks[0, ahead]
    classes = backward.shape[1]
    lefts, rights = _ending_in(left_steps), _ending_in(right_steps)

    def everywhere(holds: NDArray[np.bool_]) -> Contexts:
        found = np.zeros((classes + 1,) * 4, np.bool_)
        by_left = np.array([holds[halves].all(axis=0) for halves in lefts]).T.copy()
        by_both = np.array([by_left[halves].all(axis=0) for halves in rights])
        found[:, :-1, :-1, :] = by_both.reshape(classes + 1, classes, classes + 1, classes).transpose(2, 3, 1, 0)
        return found

    only_parts = (marks[state, ahead] == CONTINUES) & (marks[0, ahead] == OPENS)
    return everywhere(unchanged & same_mark), everywhere(unchanged & (same_mark | only_parts))


def _first_equal(keys: Table) -> Table:
    """For each item of each row, the position of the first that is equal to it there."""
    (rows, width), span = keys.shape, int(keys.max()) + 1
    cells, places = (keys + span * np.arange(rows)[:, None]).ravel(), np.full(rows * span, width)
    np.minimum.at(places, cells, np.tile(np.arange(width), rows))
    return np.array(places[cells].reshape(rows, width), np.int32)


def _left_halves(machine: Bimachine) -> tuple[Table, NDArray[np.bool_], Table]:
    """For each kind of left half and each backward state after it: the forward state that it ends in, and whether it
    is split as it would be alone. Then the transitions, for a character added on the right."""
    backward, forward, marks = machine
    size, at_last = len(backward), backward.T

    def step(state: Table) -> Table:
        entered, group = state[:size][at_last], state[size:][at_last]
        return np.hstack([forward[entered, at_last], _first_equal(4 * group + marks[entered, at_last])])

    states, transitions = explore(np.zeros(2 * size, np.int32), step)
    return states[:, :size], states[:, size:] == 0, transitions


def _right_halves(machine: Bimachine, entered: Table) -> tuple[Table, Table, Table]:
    """For each kind of right half: its backward state, and which forward states split it alike after its first
    character. Then the transitions, for a character added on the left."""
    backward, forward, marks = machine
    # Most pairs of states never meet, and telling those apart would make far more kinds.
    meet = np.zeros(forward.shape, np.bool_)
    meet[entered, np.arange(len(backward))] = True

    def step(state: Table) -> Table:
        ahead, later = state[0], state[1:]
        alike = _first_equal(np.where(meet[:, ahead], 1 + 4 * later[forward[:, ahead]] + marks[:, ahead], 0)[None])
        return np.column_stack([backward[ahead], np.repeat(alike, backward.shape[1], axis=0)])

    states, transitions = explore(np.zeros(1 + len(forward), np.int32), step)
    return states[:, 0], states[:, 1:], transitions


def _ending_in(transitions: Table) -> NDArray[np.bool_]:
    """For the last two symbols read, of which the first may be none: the states that they can lead to."""
    states, classes = transitions.shape
    found, symbols = np.zeros((classes + 1, classes, states), np.bool_), np.arange(classes)
    found[symbols[:, None], symbols, transitions[transitions]] = True
    found[classes, symbols, transitions[0]] = True
    return found.reshape(-1, states)
