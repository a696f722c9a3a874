"""A tokenizer.json that spells a space as `▁`: T5, XLM-R, Llama 2, Mistral, Gemma."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tokenmill.engine import characters
from tokenmill.engine.build import Unsupported, require
from tokenmill.engine.core import Recipe
from tokenmill.engine.normalize import ALWAYS, JOIN_NEXT, KEEP_LAST, NEVER, UNLESS_PRESENT, Spacing, build_map
from tokenmill.engine.subwords import Subwords, whole_spans
from tokenmill.engine.words import split_classes
from tokenmill.tokenizers import space_marked
from tokenmill.tokenizers.huggingface.config import Config, model_ids
from tokenmill.tokenizers.huggingface.models import read_model
from tokenmill.tokenizers.huggingface.normalizers import read_normalizers
from tokenmill.tokenizers.space_marked import MARKER

_MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": MARKER}
_PREPEND = {"type": "Prepend", "prepend": MARKER}
_STRIP_END = {"type": "Strip", "strip_left": False, "strip_right": True}
_COLLAPSE = [{"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": content} for content in (" ", MARKER)]
_PREFIXES = {"always": (UNLESS_PRESENT, UNLESS_PRESENT), "first": (UNLESS_PRESENT, NEVER), "never": (NEVER, NEVER)}


def recipe(normalizers: Sequence[Config], splitters: Sequence[Config], model: Config) -> Recipe:
    spacing, normalizers, has_words = _read_spacing(list(normalizers), splitters)
    normalization = read_normalizers(normalizers)
    replacements, contextual = normalization.replacements, normalization.contextual
    # A span that goes to the library is taken for a whole text there, so it must start as one does: with a space.
    require(not normalizers or spacing.section_prefix == spacing.text_prefix)
    require(" " not in replacements)
    white = set(characters.text_of(np.flatnonzero(characters.bert_classes() == characters.WHITE))) - {" "}
    if spacing.runs == JOIN_NEXT:
        to_space = dict.fromkeys(map(ord, white), " ")
        replacements = {
            source: target.translate(to_space) for source, target in ({w: w for w in white} | replacements).items()
        }
    elif spacing.strip_end:
        kept = {source for source, target in ({w: w for w in white} | replacements).items() if white & set(target)}
        require(spacing.section_prefix == spacing.text_prefix)
        contextual[[ord(source) for source in kept]] = True
    replacements = space_marked.with_hard_markers(replacements)
    ids = model["vocab"] if model["type"] == "BPE" else {}
    require(MARKER in ids or not model.get("byte_fallback") or not ids)
    # Without words, only merging is sure not to care where a span starts.
    require(has_words or (MARKER in ids and not model.get("end_of_word_suffix") and not model.get("ignore_merges")))
    pieces = [] if has_words else _merged_pieces(model)
    rules = space_marked.cut_rules(
        replacements | (dict.fromkeys(white, "") if spacing.strip_end and spacing.runs != JOIN_NEXT else {}),
        normalization.sensitive,
        pieces,
        inside_words=not has_words and not normalizers and not spacing.strip_end and bool(model.get("byte_fallback")),
        extra=[space_marked.BEFORE_LAST_SPACE] if spacing.runs == JOIN_NEXT else [],
    )
    require(model["type"] != "BPE" or model.get("byte_fallback") or model.get("unk_token") in ids)
    classes = np.full(len(contextual), characters.WORD, np.uint8)
    classes[ord(" ")] = characters.OPENER
    resolver = Subwords(
        build_map(normalization._replace(replacements=replacements)),
        spacing,
        partial(split_classes, classes=classes) if has_words else whole_spans,
        read_model(model, space_marked.with_plain_spaces),
    )
    knows_marker = MARKER in model_ids(model)  # or else it is added to an unknown token
    return Recipe(rules, resolver, knows_words=has_words, unknown_spelling=resolver.mapping if knows_marker else None)


def _merged_pieces(model: Config) -> list[str]:
    merged = (merge.replace(" ", "") if isinstance(merge, str) else "".join(merge) for merge in model["merges"])
    return [piece.replace(MARKER, " ") for piece in merged]


def _read_spacing(normalizers: list[Config], splitters: Sequence[Config]) -> tuple[Spacing, list[Config], bool]:
    """How spaces are treated, the normalizers that come before that, and whether each `▁` starts a word."""
    match splitters:
        case [] | [{"type": "Split", "pattern": {"String": " "}, "invert": False}]:  # no space is left to split at
            require(normalizers in ([_MARK_SPACES], [_PREPEND, _MARK_SPACES]))
            prefix = ALWAYS if _PREPEND in normalizers else NEVER
            return Spacing(prefix, prefix), [], False
        case [*before, {"type": "Metaspace", "replacement": "▁"} as metaspace] if before in (
            [],
            [{"type": "WhitespaceSplit"}],
        ):
            scheme = metaspace.get("prepend_scheme", "always") if metaspace.get("add_prefix_space", True) else "never"
            spacing, has_words = Spacing(*_PREFIXES[scheme]), metaspace.get("split", True) is not False
            if normalizers and normalizers[-1] in _COLLAPSE[: 1 if before else 2]:
                normalizers.pop()
                strip_end = bool(normalizers) and normalizers[-1] == _STRIP_END
                spacing = spacing._replace(runs=KEEP_LAST, strip_end=strip_end)
                normalizers = normalizers[:-1] if strip_end else normalizers
            if before:
                require(scheme == "always" and has_words)
                spacing = spacing._replace(runs=JOIN_NEXT, strip_end=True)
            return spacing, normalizers, has_words
    raise Unsupported
