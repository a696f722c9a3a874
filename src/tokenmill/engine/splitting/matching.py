"""From one regular expression, and what is done with its matches, to a `Bimachine`.

The matches are those of a backtracking engine. A backward state says, for each character of the expression, whether
matching it here would succeed in the end. The forward automaton then follows the first path that does.
"""

import functools
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.engine.splitting.bimachine import CONTINUES, DROPPED, ENDED, OPENS, Bimachine, Table, explore, minimized
from tokenmill.engine.splitting.syntax import Ahead, Atomic, Behind, Character, Choice, Expression, Repeat, Series
from tokenmill.engine.unsupported import require

_ACCEPT, _READ, _BRANCH, _ENTER, _COMMIT, _AHEAD, _BEHIND = range(7)
_MAX_NODES = 1500
_FAILS = -1
"""An outcome is the node at which a successful path next reads or accepts, or this, or less: each less is one atomic
group that the failure must leave before anything else may be tried."""
_AT_START, _IN_GAP = -2, -1  # forward states beside the nodes that have just read a character

# By behaviour: the neighbours that stay in one piece, each as whether it is a match.
_JOINED = {
    "Isolated": (),
    "Removed": (),
    "MergedWithPrevious": ((False, True),),
    "MergedWithNext": ((True, False),),
    "Contiguous": ((True, True), (False, False)),
}


class Step(NamedTuple):
    """One split, with the library's names for what becomes of a match. `invert` swaps matches and gaps."""

    expression: Expression
    behavior: str = "Isolated"
    invert: bool = False


class _Node(NamedTuple):
    kind: int
    targets: tuple[int, ...] = ()
    character: Character = Character("")
    wanted: bool = True


class Program:
    """A step as a graph of nodes, of which the first accepts."""

    def __init__(self, step: Step) -> None:
        self._step, self._nodes = step, [_Node(_ACCEPT)]
        self._entry = self._add(step.expression, 0)

    @property
    def characters(self) -> list[Character]:
        return [node.character for node in self._nodes if node.kind in (_READ, _BEHIND)]

    def any_case_pairs(self) -> set[tuple[Character, Character]]:
        """The characters that can be read in a row without regard to case."""

        def next_reads(number: int) -> set[Character]:
            node = self._nodes[number]
            return {node.character} if node.kind == _READ else set().union(*map(cached, node.targets))

        cached = functools.cache(next_reads)
        reads = [node for node in self._nodes if node.kind == _READ and node.character.any_case]
        return {(node.character, after) for node in reads for after in cached(node.targets[0]) if after.any_case}

    def _new(self, node: _Node) -> int:
        require(len(self._nodes) < _MAX_NODES, "so long a split pattern")
        self._nodes.append(node)
        return len(self._nodes) - 1

    def _add(self, expression: Expression, then: int) -> int:
        """The node that matches `expression` and goes on to `then`."""
        match expression:
            case Character():
                return self._new(_Node(_READ, (then,), expression))
            case Series(parts):
                for part in reversed(parts):
                    then = self._add(part, then)
                return then
            case Choice(options):
                return self._new(_Node(_BRANCH, tuple(self._add(option, then) for option in options)))
            case Atomic(body):
                return self._new(_Node(_ENTER, (self._add(body, self._new(_Node(_COMMIT, (then,)))),)))
            case Ahead(body, wanted):
                return self._new(_Node(_AHEAD, (then, self._add(body, 0)), wanted=wanted))
            case Behind(body, wanted):
                return self._new(_Node(_BEHIND, (then,), body, wanted))
            case Repeat():
                return self._add_repeat(expression, then)

    def _add_repeat(self, repeat: Repeat, then: int) -> int:
        order, entry = 1 if repeat.greedy else -1, then
        if repeat.most is None:
            entry = self._new(_Node(_BRANCH))
            self._nodes[entry] = _Node(_BRANCH, (self._add(repeat.body, entry), then)[::order])
        else:
            for _ in range(repeat.most - repeat.least):
                entry = self._new(_Node(_BRANCH, (self._add(repeat.body, entry), then)[::order]))
        for _ in range(repeat.least):
            entry = self._add(repeat.body, entry)
        return entry

    def _outcomes(self, reads: Mapping[int, int], behind: frozenset[Character]) -> Callable[[int], int]:
        """The outcome of each node at one place, given those of reading there and what the last character fits."""

        @functools.cache
        def outcome(number: int) -> int:
            kind, targets, character, wanted = self._nodes[number]
            if kind in (_ACCEPT, _READ):
                return reads.get(number, 0) or number
            if kind == _BRANCH:
                return next((found for found in map(outcome, targets) if found != _FAILS), _FAILS)
            if kind in (_AHEAD, _BEHIND):
                holds = character in behind if kind == _BEHIND else outcome(targets[1]) >= 0
                return outcome(targets[0]) if holds == wanted else _FAILS
            found = outcome(targets[0])
            return found if found >= 0 else found - 1 if kind == _COMMIT else min(found + 1, _FAILS)

        return outcome

    def compile(self, members: Mapping[Character, NDArray[np.bool_]], classes: int) -> Bimachine:
        """`members` tells for each character of the expression which of the classes it matches."""
        nodes = self._nodes
        reads = [number for number, node in enumerate(nodes) if node.kind == _READ]
        fits = np.array([members[nodes[read].character] for read in reads], np.bool_).reshape(-1, classes).T
        watched = {node.character for node in nodes if node.kind == _BEHIND}
        fitted = [frozenset(one for one in watched if members[one][number]) for number in range(classes)]
        views = list(dict.fromkeys([frozenset(), *fitted]))  # what look-behinds can tell apart
        view_of, outcomes = np.array([views.index(view) for view in fitted]), []

        def step_backward(state: Table) -> Table:
            """A state is its character's view, or -1 at the end, then 0 for each read that succeeds or its failure."""
            found = dict(zip(reads, state[1:].tolist(), strict=True))
            outcomes.append([self._outcomes(found, view) for view in views])
            after = np.array([[min(outcome(nodes[read].targets[0]), 0) for read in reads] for outcome in outcomes[-1]])
            return np.column_stack([view_of, np.where(fits, after[view_of], _FAILS)])

        states, backward = explore(np.full(1 + len(reads), _FAILS), step_backward)
        marks = []

        def step_forward(state: Table) -> Table:
            moves = np.array([self._move(int(state[0]), outcome[state[1]]) for outcome in outcomes[1:]])
            marks.append([ENDED, *moves[:, 1]])
            return np.vstack([[_AT_START, 0], np.column_stack([moves[:, 0], states[1:, 0]])])

        forward = explore(np.array([_AT_START, 0]), step_forward)[1]
        return minimized(Bimachine(backward, forward, np.array(marks, np.int32)))

    def _move(self, place: int, outcome: Callable[[int], int]) -> tuple[int, int]:
        """The place after the next character, and that character's mark."""
        _, behavior, invert = self._step
        if place >= 0 and (onward := outcome(self._nodes[place].targets[0])) > 0:
            after, opens = onward, False
        else:
            found = outcome(self._entry)
            after = found if found > 0 else _IN_GAP
            # An empty match counts, unless another match has just ended. The character after it is in a gap.
            passed = [place >= 0, True, False] if found == 0 and place < 0 else [place >= 0, found > 0]
            meetings = [(a != invert, b != invert) for a, b in pairwise(passed) if a or b]
            opens = place == _AT_START or any(meeting not in _JOINED[behavior] for meeting in meetings)
        if behavior == "Removed" and (after >= 0) != invert:
            return after, DROPPED
        return after, OPENS if opens else CONTINUES
