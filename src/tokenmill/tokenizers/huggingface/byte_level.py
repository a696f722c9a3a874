"""Byte-level BPE: GPT-2, RoBERTa, SmolLM2, Llama 3, Qwen, o200k."""

import contextlib
from collections.abc import Sequence
from functools import partial

import numpy as np

from tokenmill.arrays.batch import Texts
from tokenmill.engine import characters as c
from tokenmill.engine import patterns
from tokenmill.engine.build import Unsupported, require
from tokenmill.engine.core import Recipe
from tokenmill.engine.crossings import build_crossings
from tokenmill.engine.cut import END, Rule, build_rules
from tokenmill.engine.models.bpe import BPE, build_alphabet
from tokenmill.engine.models.merges import UNMERGEABLE
from tokenmill.engine.normalize import NEVER, UNLESS_PRESENT, Normalization, Spacing, build_map
from tokenmill.engine.patterns import Pattern
from tokenmill.engine.subwords import Subwords, whole_spans
from tokenmill.tokenizers.byte_alphabet import ALPHABET
from tokenmill.tokenizers.huggingface.config import Config
from tokenmill.tokenizers.huggingface.models import read_merges

_CONTEXTUAL = c.NEWLINE + 1  # a class of its own, which no rule names
_APART = {c.LOWER: _CONTEXTUAL + 1, c.CASELESS: _CONTEXTUAL + 2}
_LETTERS, _BLANKS = {c.UPPER, c.LOWER, c.CASELESS}, {c.SPACE, c.BLANK}
_SYMBOLS, _WHITE = {c.SYMBOL, c.APOSTROPHE, c.SLASH, c.MARK}, _BLANKS | {c.NEWLINE}
_SOLID = _LETTERS | _SYMBOLS | {c.NUMBER}
_ANY = _SOLID | _WHITE


def recipe(splitters: Sequence[Config], model: Config) -> Recipe:
    *before, byte_level = splitters
    pattern, prefixed = _read_pattern(before, byte_level.get("use_regex", True)), byte_level["add_prefix_space"]
    # A space would be put before each piece of an earlier split, and before a span that goes to the library.
    require(not (prefixed and before))
    prefix = UNLESS_PRESENT if prefixed else NEVER
    split = partial(patterns.split_pattern, pattern=pattern)
    require(model["type"] == "BPE" and not model.get("end_of_word_suffix"))
    tokens = _as_bytes(model["vocab"])
    merging, whole_words = _read_model(model, tokens)
    contextual = np.zeros(len(c.pattern_classes()), np.bool_)
    if pattern.family == patterns.GPT2_AFTER_DIGITS:
        contextual = c.digits() != (c.pattern_classes() == c.NUMBER)
    mapping = build_map(Normalization({}, contextual))
    resolver = Subwords(mapping, Spacing(prefix, prefix), split, merging)
    # A part of a word must not be taken for one of the whole words.
    lasts, firsts = ([word[edge] for word in whole_words] for edge in (-1, 0))
    crossings = build_crossings(tokens, lasts, firsts)
    classes = c.pattern_classes().copy()
    classes[contextual] = _CONTEXTUAL
    rules = [rule._replace(after_right=rule.after_right or _ANY | {END}) for rule in _rules(pattern)]
    return Recipe(
        build_rules(classes, rules, crossings=crossings, apart=_APART),
        resolver,
        knows_words=model["vocab"].keys() >= set(ALPHABET),
    )


def _read_pattern(before: Sequence[Config], own_pattern: bool) -> Pattern:
    match before:
        case [] if own_pattern:
            return Pattern(patterns.GPT2)
        case [{"type": "Digits", "individual_digits": True}] if own_pattern:
            return Pattern(patterns.GPT2_AFTER_DIGITS)
        case [{"type": "Split", "pattern": {"Regex": expression}, "behavior": behavior, "invert": invert}]:
            # The matches tile the text, so keeping only them is the same as isolating them.
            require(not own_pattern and (behavior == "Isolated" or (behavior == "Removed" and invert)))
            require(expression in patterns.PATTERNS)
            return patterns.PATTERNS[expression]
    raise Unsupported


def _rules(pattern: Pattern) -> list[Rule]:
    """White space is never cut from what follows, as its last character may belong there and the rest must know."""
    number, plain = {c.NUMBER}, _SYMBOLS - {c.APOSTROPHE}
    if pattern.family in (patterns.GPT2, patterns.GPT2_AFTER_DIGITS):
        apart = number if pattern.family == patterns.GPT2_AFTER_DIGITS else set()
        return [
            Rule(_SOLID, _WHITE),
            Rule(_WHITE, _WHITE, after_right=_SOLID - apart),
            Rule(_LETTERS, _SYMBOLS | number | set(_APART.values())),
            Rule(number, _LETTERS | _SYMBOLS | apart),
            Rule(plain, _LETTERS),
            Rule(_SYMBOLS, number),
        ]
    # In o200k marks are letters too, an apostrophe can go on a word, and a slash can go on a line end.
    cased = pattern.family == patterns.O200K
    marks, slash, apostrophe = ({found} if cased else set() for found in (c.MARK, c.SLASH, c.APOSTROPHE))
    return [
        Rule(_SOLID, _BLANKS),
        Rule(_WHITE, _BLANKS, after_right=_SOLID),
        Rule({c.NEWLINE}, _SOLID - slash),
        Rule(_LETTERS, _ANY - _LETTERS - marks - apostrophe | (set() if cased else set(_APART.values()))),
        Rule(number, _ANY - number),
        Rule(_SOLID - number, number),
        Rule(_SYMBOLS - marks, _LETTERS, before_left=(_SYMBOLS - marks - slash) | {c.SPACE}),
        *([Rule({c.LOWER}, {c.UPPER, _APART[c.LOWER]}, before_left=_ANY - apostrophe)] if cased else []),
    ]


def _as_bytes(ids: dict[str, int]) -> dict[bytes, int]:
    """Leaves out tokens that are not spelled in the byte alphabet, which no text can reach."""
    unspell = dict.fromkeys(range(256), 0x100) | {ord(spelled): byte for byte, spelled in enumerate(ALPHABET)}
    tokens = {}
    for token, id_ in ids.items():
        try:
            tokens[token.translate(unspell).encode("latin-1")] = id_
        except UnicodeError:
            continue
    return tokens


def _read_model(model: Config, tokens: dict[bytes, int]) -> tuple[BPE, dict[str, int]]:
    byte_ids = [tokens.get(bytes([byte]), UNMERGEABLE) for byte in range(256)]  # the library decides on a missing one
    plain = BPE(build_alphabet({}, byte_ids=byte_ids), read_merges(model, byte_ids))
    whole_words = _out_of_reach(plain, tokens) if model.get("ignore_merges") else {}
    return plain._replace(alphabet=build_alphabet({}, byte_ids=byte_ids, whole_words=whole_words)), whole_words


def _out_of_reach(model: BPE, tokens: dict[bytes, int]) -> dict[str, int]:
    """The tokens that merging does not arrive at. Only for these does `ignore_merges` change anything."""
    words = {}
    for token, id_ in tokens.items():
        with contextlib.suppress(UnicodeError):  # a word is whole characters
            words[token.decode()] = id_
    words.pop("", None)
    texts = Texts.from_strings(list(words))
    found = model.tokenize(texts.data, whole_spans(texts))
    reached = (np.diff(found.splits) == 1) & (found.ids[found.splits[:-1]] == list(words.values()))
    return {word: id_ for (word, id_), same in zip(words.items(), reached.tolist(), strict=True) if not same}
