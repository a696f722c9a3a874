"""Turn the places where a split can be cut into the few rules that the cutter runs.

The cutter has fourteen classes and eight rules of each kind, so rare places are given up. That costs only time.
"""

import itertools

import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.batch import CODE_POINTS
from tokenmill.engine.characters import Classes
from tokenmill.engine.cut import END, MAX_RULES, UNSEEN, CutRules, Rule, build_rules
from tokenmill.engine.splitting.bimachine import DROPPED, Bimachine
from tokenmill.engine.splitting.safety import Contexts, safe_places
from tokenmill.engine.unsupported import Unsupported
from tokenmill.kernels.utf8 import Bytes

Weights = NDArray[np.float32]
_MAX_CLASSES = 48  # the work grows with their fourth power


def derive_rules(classes: Classes, machine: Bimachine, crossings: Bytes) -> CutRules:
    """With `crossings`, a piece is also cut inside where no token can cross."""
    try:
        if machine.backward.shape[1] > _MAX_CLASSES:
            raise Unsupported
        between, within = safe_places(machine)
    except Unsupported:
        return build_rules(np.zeros(CODE_POINTS, np.uint8), [])
    # What is dropped stays with the piece after it, to make fewer spans.
    dropped = np.append((machine.marks[0, machine.backward] == DROPPED).all(axis=0), False)
    wasted = dropped[:, None, None] & (~dropped[:, None] | dropped)
    between, within = between & ~wasted, within & ~wasted
    # Cuts are made from the left, so the character before the last may have gone to the span before.
    follows_cut = (within if len(crossings) else between).any(axis=0)[:, :, :, None]
    safe = np.stack([found & (found[-1] | ~follows_cut) for found in (between, within)])
    safe[:, -1] = safe.all(axis=1)  # the cutter does not tell a text's start from what it has not seen
    plain, wide = _weights(classes, safe.shape[1])
    every = plain + wide
    weights = np.array([[every] * 4, [every, wide, wide, every]])
    groups, safe, weights = _coarsen(safe[: 1 + bool(len(crossings))], weights)
    rules = [_cover(*kind) for kind in zip(safe, weights, strict=False)]
    return build_rules(groups[classes], rules[0], crossings=crossings, inner_rules=rules[-1])


def _weights(classes: Classes, count: int) -> tuple[Weights, Weights]:
    """Roughly how common each class is in text: by its ASCII characters, and by its others."""
    shares = {" ": 12.0, "\n": 4.0, "\t": 1.0, "\r": 0.2, ".": 1.0, ",": 1.0}
    by_character = [
        shares.get(c, 1.0 if c.islower() else 0.3 if c.isprintable() else 0.001) for c in map(chr, range(128))
    ]
    plain = np.bincount(classes[:128], by_character, count)
    # The alphabets come first, and are small beside the ideographs and syllables.
    wide = np.bincount(classes[128:0xF00], None, count) / 400 + np.bincount(classes[0xF00:0xD800], None, count) / 6000
    plain[-1] = 0.2
    return plain.astype(np.float32), wide.astype(np.float32)


def _spread(weights: Weights) -> Weights:
    """The weight of each context, from those of the classes in its four positions."""
    spread: Weights = np.multiply.outer(np.outer(weights[0], weights[1]), np.outer(weights[2], weights[3]))
    return spread


def _coarsen(safe: Contexts, weights: Weights) -> tuple[Classes, Contexts, Weights]:
    """Join the two classes whose joining loses least, until the cutter has room for all. The last stays apart."""
    count = safe.shape[1] - 1
    loss, groups = np.zeros((count, count), np.float32), np.arange(count + 1)
    for kind, by_position in zip(safe, weights, strict=False):
        worth = kind * _spread(by_position)
        for axis in range(4 if count > END else 0):
            ours, theirs = (np.moveaxis(table, axis, 0).reshape(count + 1, -1)[:-1] for table in (worth, ~kind))
            loss += np.einsum("ik,jk->ij", ours, theirs.astype(np.float32))  # not @, which would start threads
    loss += loss.T + np.diag(np.full(count, np.inf, np.float32))
    for _ in range(count - END):
        kept, gone = divmod(int(loss.argmin()), count)
        loss[kept] = loss[:, kept] = loss[kept] + loss[gone]
        loss[gone] = loss[:, gone] = np.inf
        groups[groups == gone] = kept
    groups = np.unique(groups, return_inverse=True)[1]
    members = [np.flatnonzero(groups == group) for group in range(groups[-1] + 1)]
    for axis in range(1, 5):
        safe = np.stack([safe.take(listed, axis).all(axis) for listed in members], axis)
    return groups.astype(np.uint8), safe, np.stack([weights[..., listed].sum(-1) for listed in members], -1)


def _cover(safe: Contexts, weights: Weights) -> list[Rule]:
    """Greedily: grow a rule in each way from the commonest places that have none, and keep the best."""
    rules: list[Rule] = []
    worth, edge = safe * _spread(weights), len(safe) - 1
    while len(rules) < MAX_RULES and worth.any():
        by_pair, grown = worth.sum(axis=(0, 3)), []
        for pair in np.argsort(-by_pair, axis=None, kind="stable")[: min(3, np.count_nonzero(by_pair))].tolist():
            left, right = divmod(pair, len(safe))
            before, after = divmod(int(worth[:, left, right].argmax()), len(safe))
            grown += [_grow(safe, (before, left, right, after), order) for order in itertools.permutations(range(4))]
        best = max(dict.fromkeys(grown), key=lambda box: float(worth[np.ix_(*box)].sum()))
        worth[np.ix_(*best)] = 0
        befores, afters = ([name if c == edge else c for c in best[at]] for at, name in ((0, UNSEEN), (3, END)))
        rules.append(Rule(best[1], best[2], befores, afters))
    return rules


def _grow(safe: Contexts, seed: tuple[int, ...], order: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
    """Widen each position in turn to all the classes that are safe there."""
    box: list[tuple[int, ...]] = [(number,) for number in seed]
    for axis in order:
        others, part = tuple(other for other in range(4) if other != axis), safe
        for other in sorted(others, key=lambda other: len(box[other])):
            part = part.take(box[other], other)
        box[axis] = tuple(np.flatnonzero(part.all(axis=others)).tolist())
    return tuple(box)
