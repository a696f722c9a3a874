"""A tokenizer.json that spells a space as `▁`: T5, XLM-R, Llama 2, Mistral, Gemma."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tokenmill.arrays.batch import CODE_POINTS
from tokenmill.engine import characters
from tokenmill.engine.build import Unsupported, require
from tokenmill.engine.core import Recipe
from tokenmill.engine.normalize import ALWAYS, JOIN_NEXT, NEVER, UNLESS_PRESENT, Normalization, Spacing, build_map
from tokenmill.engine.subwords import Subwords, whole_spans
from tokenmill.engine.words import split_classes
from tokenmill.tokenizers import space_marked
from tokenmill.tokenizers.huggingface.config import Config
from tokenmill.tokenizers.huggingface.models import read_model
from tokenmill.tokenizers.huggingface.normalizers import Step, unknown_spelling
from tokenmill.tokenizers.huggingface.trimming import WHITE_SPACE
from tokenmill.tokenizers.space_marked import MARKER

_MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": MARKER}
_PREPEND = {"type": "Prepend", "prepend": MARKER}
_PREFIXES = {"always": (UNLESS_PRESENT, UNLESS_PRESENT), "first": (UNLESS_PRESENT, NEVER), "never": (NEVER, NEVER)}


def marks_spaces(normalizers: Sequence[Config]) -> bool:
    return normalizers[-1:] == [_MARK_SPACES]


def spacing_steps(normalizers: Sequence[Config], splitters: Sequence[Config]) -> int:
    """How many of the last normalizers only mark spaces, which `recipe` does as it resolves spans."""
    if not marks_spaces(normalizers) or {"type": "WhitespaceSplit"} in splitters:
        return 0
    return 2 if normalizers[-2:] == [_PREPEND, _MARK_SPACES] else 1


def recipe(
    normalizers: Sequence[Config],
    steps: Sequence[Step],
    own: Sequence[Config],
    splitters: Sequence[Config],
    model: Config,
) -> Recipe:
    """Of the `normalizers`, the first run beforehand as `steps`, and the rest are its `own`."""
    spacing, has_words = _read_spacing(normalizers, splitters)
    if _PREPEND in own:
        spacing = spacing._replace(text_prefix=ALWAYS, section_prefix=ALWAYS)
    spaces = {MARKER: " "}
    if spacing.runs == JOIN_NEXT:
        spaces = space_marked.with_hard_markers(dict.fromkeys(WHITE_SPACE.replace(" ", ""), " "))
    ids = model["vocab"] if model["type"] == "BPE" else {}
    require(MARKER in ids or not model.get("byte_fallback") or not ids, "a vocabulary without ▁")
    # Without words, only merging is sure not to care where a span starts.
    require(
        has_words or (MARKER in ids and not model.get("end_of_word_suffix") and not model.get("ignore_merges")),
        f"{model['type']} on text that is not split into words",
    )
    require(not ids or model.get("byte_fallback") or model.get("unk_token") in ids, "BPE with no unknown token")
    rules = space_marked.cut_rules(
        spaces,
        np.zeros(CODE_POINTS, np.bool_),
        [] if has_words else _merged_pieces(model),
        inside_words=not has_words and bool(model.get("byte_fallback")),
        extra=[space_marked.BEFORE_LAST_SPACE] if spacing.runs == JOIN_NEXT else [],
    )
    classes = np.full(CODE_POINTS, characters.WORD, np.uint8)
    classes[ord(" ")] = characters.OPENER
    resolver = Subwords(
        build_map(Normalization.plain(spaces)),
        spacing,
        partial(split_classes, classes=classes) if has_words else whole_spans,
        read_model(model, space_marked.with_plain_spaces),
    )
    # If `▁` is unknown, it is added to an unknown token's string.
    spells = model["type"] == "Unigram" and any(piece == MARKER for piece, _ in model["vocab"])
    spelling = unknown_spelling(steps, spaces) if spells else None
    return Recipe(rules, resolver, knows_words=has_words, unknown_spelling=spelling)


def _merged_pieces(model: Config) -> list[str]:
    merged = {merge.replace(" ", "") if isinstance(merge, str) else merge[0] + merge[1] for merge in model["merges"]}
    return [piece.replace(MARKER, " ") for piece in merged]


def _read_spacing(normalizers: Sequence[Config], splitters: Sequence[Config]) -> tuple[Spacing, bool]:
    """How the pre-tokenizer treats spaces, and whether each `▁` starts a word."""
    match splitters:
        case [] | [{"type": "Split", "pattern": {"String": " "}, "invert": False}] if marks_spaces(normalizers):
            return Spacing(), False  # no space is left to split at
        case [*before, {"type": "Metaspace", "replacement": "▁"} as metaspace]:
            scheme = metaspace.get("prepend_scheme", "always") if metaspace.get("add_prefix_space", True) else "never"
            spacing, has_words = Spacing(*_PREFIXES[scheme]), metaspace.get("split", True) is not False
            if not before:
                return spacing, has_words
            if before == [{"type": "WhitespaceSplit"}] and scheme == "always" and has_words:
                return spacing._replace(runs=JOIN_NEXT, strip_end=True), True
    raise Unsupported(f"the pre-tokenizer {' + '.join(step['type'] for step in splitters) or 'null'}")
