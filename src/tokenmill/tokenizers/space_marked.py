"""What models that spell a space as `▁` share: where their text can be cut, worked out from their pieces."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from tokenmill.engine import characters
from tokenmill.engine.characters import CharacterSet, Classes
from tokenmill.engine.crossings import build_crossings
from tokenmill.engine.cut import END, CutRules, Rule, build_rules
from tokenmill.engine.normalize import HARD_SPACE

MARKER = "▁"

_SPACE, _LETTER, _DIGIT, _CONTROL, _PUNCTUATION, _IDEOGRAPH, _WIDE_LETTER, _WIDE_SYMBOL = range(8)
_TAIL = 8  # ends in no space, but may change with the characters before it, or is of several classes
_UNSURE = 9
_APART = {_IDEOGRAPH: 10, _WIDE_LETTER: 11}
_SOLID = set(range(_LETTER, _TAIL))


def with_plain_spaces(ids: Mapping[str, int]) -> dict[str, int]:
    """The pieces as the engine holds them. Normalised text has no real space, so pieces with one are left out."""
    return {piece.replace(MARKER, " "): id_ for piece, id_ in ids.items() if " " not in piece}


def with_hard_markers(replacements: Mapping[str, str]) -> dict[str, str]:
    """A `▁` that is already in the text reads as a space, but is not collapsed like one."""
    return {source: target.replace(MARKER, HARD_SPACE) for source, target in {MARKER: MARKER, **replacements}.items()}


def cut_rules(
    replacements: Mapping[str, str],
    joining: CharacterSet,
    pieces: Collection[str],
    *,
    inside_words: bool,
    extra: Collection[Rule] = (),
) -> CutRules:
    """Cut between two classes of character if no piece has them side by side, but not `inside_words` unless asked.

    Each span then ends in a character that is not a space. `joining` characters may change with the one before them.
    """
    coarse: Classes = characters.from_library("coarse-classes", _coarse_classes)
    crossed = _neighbours(coarse, pieces)
    classes = coarse.copy()
    for source, target in replacements.items():
        if len(source) == 1:
            found = _class_of(target, coarse)
            # Crossings are looked up in the text as it is written, so they say nothing of a replaced character.
            classes[ord(source)] = _TAIL if found in _SOLID and not source.isascii() else found
    classes[joining] = np.where(np.isin(classes[joining], [_SPACE, _UNSURE]), _UNSURE, _TAIL)
    settled, targets = _SOLID | {_SPACE, END}, _SOLID | {_SPACE} if inside_words else {_SPACE}
    lefts = defaultdict(set)
    for left in _SOLID:
        lefts[frozenset(targets - set(np.flatnonzero(crossed[left])) | set(_APART.values()))].add(left)
    rules = [Rule(left, right, after_right=settled) for right, left in lefts.items()]
    sequences = (target for source, target in replacements.items() if len(source) > 1)
    if not crossed[_LETTER:, _SPACE].any() and all(
        target.rstrip(f" {HARD_SPACE}") == target != "" for target in sequences
    ):
        rules.append(Rule({_TAIL}, {_SPACE}, before_left=_SOLID | {_TAIL}, after_right=settled))
    if not inside_words:
        return build_rules(classes, [*rules, *extra])
    crossings = build_crossings(map(str.encode, pieces))
    return build_rules(classes, [*rules, *extra], crossings=crossings, apart=_APART)


BEFORE_LAST_SPACE = Rule({_SPACE}, {_SPACE}, after_right=_SOLID)
"""For models to which the length of a run of spaces makes no difference, even to offsets."""


def _class_of(target: str, coarse: Classes) -> int:
    if target == " ":
        return _SPACE
    if not target or target[-1] in (" ", HARD_SPACE):
        return _UNSURE
    found = {int(coarse[ord(character)]) if character != HARD_SPACE else _SPACE for character in target}
    return found.pop() if len(found) == 1 else _TAIL


def _neighbours(coarse: Classes, pieces: Iterable[str]) -> CharacterSet:
    """For each two classes, whether some piece has them in a row."""
    listed = list(filter(None, pieces))
    classes = coarse[characters.code_points("".join(listed))]
    within = np.ones(len(classes), np.bool_)
    within[np.cumsum([len(piece) for piece in listed], dtype=np.int64) - 1] = False
    crossed = np.zeros((_TAIL, _TAIL), np.bool_)
    crossed[classes[within], classes[np.flatnonzero(within) + 1]] = True
    return crossed


def _coarse_classes() -> Classes:
    def classify(character: str) -> int:
        if character.isascii():
            by_category = {"Z": _SPACE, "L": _LETTER, "N": _DIGIT, "C": _CONTROL}
            return by_category.get(unicodedata.category(character)[0], _PUNCTUATION)
        if "\u4e00" <= character <= "\u9fff":
            return _IDEOGRAPH
        return _WIDE_LETTER if unicodedata.category(character)[0] in "LM" else _WIDE_SYMBOL

    return np.fromiter(map(classify, characters.every_character()), np.uint8)
