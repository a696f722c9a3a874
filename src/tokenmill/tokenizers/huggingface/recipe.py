"""From a parsed tokenizer.json to the engine's recipe: added tokens and normalizers, then the model's family."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from tokenizers import pre_tokenizers

from tokenmill.engine import added, characters
from tokenmill.engine.build import require
from tokenmill.engine.characters import CharacterSet
from tokenmill.engine.core import Recipe
from tokenmill.engine.offsets import BY_TEXT, Trimming
from tokenmill.engine.prepare import Stage, TrackingStart
from tokenmill.tokenizers import word_level_recipe as word_level
from tokenmill.tokenizers.huggingface import byte_level, metaspace
from tokenmill.tokenizers.huggingface.config import Config, normalize_with, steps
from tokenmill.tokenizers.huggingface.models import read_model
from tokenmill.tokenizers.huggingface.normalizers import (
    BY_CHARACTER,
    NOTHING,
    hiding_start,
    read_by_character,
    read_steps,
    set_of,
)
from tokenmill.tokenizers.huggingface.pre_tokenizers import read_steps as read_splitters
from tokenmill.tokenizers.huggingface.trimming import WHITE_SPACE, Trim, count_spaces, trimming_steps

_WORD_SPLITTERS = (["BertPreTokenizer"], ["WhitespaceSplit"])
_FLAGS = {"lstrip": added.TAKES_SPACE_BEFORE, "rstrip": added.TAKES_SPACE_AFTER, "single_word": added.SINGLE_WORD}


def recipe(config: Config, matched: Sequence[Config], ids: Mapping[str, int], trim: Trim | None) -> Recipe:
    """`matched` are the added tokens that a text can match, and `ids` has those too."""
    normalizers, splitters = list(steps(config.get("normalizer"))), list(steps(config.get("pre_tokenizer")))
    processors = list(steps(config.get("post_processor")))
    require(all("type" in step for step in normalizers + splitters + processors), "a step that names no type")
    require(trim or not trimming_steps(config), "offsets that are trimmed twice")
    model, kinds, own = config["model"], [step["type"] for step in splitters], span_normalizers(config, matched)
    passes = read_steps(normalizers[: len(normalizers) - len(own)])
    skips_unknown = model["type"] == "BPE" and model.get("unk_token") is None
    if "ByteLevel" in kinds:
        found = byte_level.recipe(splitters, model)
    elif kinds in _WORD_SPLITTERS:
        classes = characters.bert_classes()
        if kinds == ["WhitespaceSplit"]:
            classes = np.where(classes == characters.WHITE, classes, characters.WORD).astype(np.uint8)
        splitting = word_level.Splitting(read_by_character(own), classes)
        found = word_level.recipe(splitting, read_model(model), not skips_unknown)
    elif kinds and "Metaspace" not in kinds and not metaspace.marks_spaces(normalizers):
        found = word_level.split_by(read_splitters(splitters), read_model(model), not skips_unknown)
    else:
        found = metaspace.recipe(normalizers, passes, own, splitters, model)
    # The library finds the added tokens that are not normalised, normalises what lies between, and finds the others.
    raw, normalized = (_read_added(config, matched, ids, late) for late in (False, True))
    stages: list[Stage] = [*(step.stage for step in passes), *normalized]
    prefixes_first = bool(passes) and any(step.get("prepend_scheme") == "first" for step in splitters)
    if prefixes_first:
        stages = [TrackingStart(stages)]
    precompiled = [step for step in normalizers if step["type"] == "Precompiled"]
    if precompiled and (prefixes_first or precompiled[0] is not normalizers[0]):
        stages.insert(0, hiding_start(precompiled[0]))
    return replace(found, stages=[*raw, *stages], trimming=trim and _trimming(trim, ids))


def span_normalizers(config: Config, matched: Sequence[Config]) -> list[Config]:
    """The last normalizers, if they change most words: those are cheaper on just the spans that miss the cache."""
    normalizers, splitters = list(steps(config.get("normalizer"))), list(steps(config.get("pre_tokenizer")))
    kinds, first = [step["type"] for step in splitters], len(normalizers)
    if any(token["normalized"] for token in matched) or "ByteLevel" in kinds:
        return []
    if kinds not in _WORD_SPLITTERS:
        return normalizers[first - metaspace.spacing_steps(normalizers, splitters) :]
    while first and normalizers[first - 1]["type"] in BY_CHARACTER:
        first -= 1
    return normalizers[first:]


def _trimming(trim: Trim, ids: Mapping[str, int]) -> Trimming | None:
    counts = np.array([count_spaces(token, trim.spaces) for token in ids], np.int32).reshape(-1, 2)
    spaces = np.zeros(max(ids.values(), default=0) + 1, np.int32)
    spaces[list(ids.values())] = counts[:, 0] << 16 | counts[:, 1]
    spaces[list(trim.by_text)] = BY_TEXT
    return (
        Trimming(spaces, trim.spares_first, set_of(WHITE_SPACE), set_of(trim.real), set_of(trim.spacing))
        if spaces.any()
        else None
    )


def _read_added(
    config: Config, matched: Sequence[Config], ids: Mapping[str, int], normalized: bool
) -> list[added.AddedTokens]:
    """One round of matching, or none if it could find nothing."""
    wanted = {token["content"] for token in matched if token["normalized"] == normalized}
    if not wanted:
        return []
    spell = normalize_with(list(steps(config.get("normalizer")))) if normalized else str
    listed = [token for token in config["added_tokens"] if token["content"] and token["normalized"] == normalized]
    tokens = {
        spell(token["content"]): (ids[token["content"]], sum(flag for key, flag in _FLAGS.items() if token[key]))
        if token["content"] in wanted
        else (0, added.PASSED_OVER)
        for token in listed
    }
    distinct = len({token["content"] for token in matched}) == len(matched)
    require(distinct and len(tokens) == len(listed) and all(tokens), "added tokens that are spelled alike")
    flags = [flags for _, flags in tokens.values()]
    require(
        not any(flag & added.TAKES_SPACE_AFTER for flag in flags)
        or not any(text[0] in WHITE_SPACE for text, (_, flag) in tokens.items() if flag != added.PASSED_OVER),
        "an added token that starts with white space which another can take",
    )
    single = any(flag & added.SINGLE_WORD for flag in flags)
    word = characters.from_library("word-characters", _word_characters) if single else NOTHING
    return [added.build_added(tokens, set_of(WHITE_SPACE), word)]


def _word_characters() -> CharacterSet:
    r"""The `\w` of Rust's regular expressions. `Whitespace` splits by it, into runs of words and of other signs."""
    splitter, everything = pre_tokenizers.Whitespace(), characters.every_character()
    found = np.zeros(len(everything), np.bool_)
    for run, (start, end) in splitter.pre_tokenize_str(everything):
        found[start:end] = len(splitter.pre_tokenize_str("a" + run[0])) == 1
    return found
