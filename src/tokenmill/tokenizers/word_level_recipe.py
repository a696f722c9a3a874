"""Models that work on words parted by white space and perhaps punctuation: BERT's WordPiece, character BPE."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from tokenmill.engine.characters import PUNCTUATION, WHITE, WORD, CharacterSet, Classes
from tokenmill.engine.core import Recipe
from tokenmill.engine.crossings import NO_CROSSINGS
from tokenmill.engine.cut import END, CutRules, Rule, build_rules
from tokenmill.engine.normalize import Normalization, Spacing, build_map
from tokenmill.engine.splitting.matching import Step
from tokenmill.engine.splitting.rules import derive_rules
from tokenmill.engine.splitting.splitter import build_splitter, compile_steps
from tokenmill.engine.subwords import Model, Subwords
from tokenmill.engine.words import split_classes

# Classes for what a character is normalised to: a word with spaces around it, nothing or a mixture, or it depends.
_SPACED, _OTHER, _CONTEXTUAL = range(WHITE + 1, WHITE + 4)


class Splitting(NamedTuple):
    """How a text becomes words."""

    normalization: Normalization
    classes: Classes  # of normalised characters
    glued: CharacterSet | None = None  # characters that a contextual one can see past

    def cut_rules(self) -> CutRules:
        classes = _classes_before(self.normalization.replacements, self.classes)
        if self.glued is not None:
            classes[self.glued] = _OTHER
        classes[self.normalization.contextual] = _CONTEXTUAL
        return _rules(classes)

    def resolver(self, model: Model) -> Subwords:
        return Subwords(build_map(self.normalization), Spacing(), partial(split_classes, classes=self.classes), model)


def recipe(splitting: Splitting, model: Model, knows_words: bool = True) -> Recipe:
    return Recipe(splitting.cut_rules(), splitting.resolver(model), knows_words=knows_words)


def split_by(steps: Sequence[Step], model: Model, knows_words: bool) -> Recipe:
    """For any other way of splitting a text that is already normalised."""
    classes, machine = compile_steps(steps)
    resolver = Subwords(build_map(Normalization.plain({})), Spacing(), build_splitter(classes, machine).split, model)
    return Recipe(derive_rules(classes, machine, NO_CROSSINGS), resolver, knows_words=knows_words)


def _classes_before(replacements: Mapping[str, str], classes: Classes) -> Classes:
    """The class of each character before it is normalised."""
    before = classes.copy()
    for source, target in replacements.items():
        found = [classes[ord(character)] for character in target]
        if len(set(found)) == 1:
            before[ord(source)] = found[0]
        else:
            before[ord(source)] = _SPACED if found and found[0] == found[-1] == WHITE else _OTHER
    return before


def _rules(classes: Classes) -> CutRules:
    """One space stays with the word after it, and punctuation stays in runs, to make fewer spans."""
    solid = {WORD, PUNCTUATION, _SPACED, _OTHER}
    settled = solid | {WHITE, END}
    return build_rules(
        classes,
        [
            Rule(solid | {_CONTEXTUAL}, {WHITE, _SPACED}, after_right=settled),
            Rule({WHITE}, {WHITE}, after_right=solid),
            Rule({WORD, _OTHER, _CONTEXTUAL}, {PUNCTUATION}, after_right=settled),
            Rule({PUNCTUATION}, {WORD}),
            Rule({_SPACED}, settled),
        ],
    )
