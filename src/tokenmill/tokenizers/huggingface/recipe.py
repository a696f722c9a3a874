"""Choose the family of a parsed tokenizer.json, and add its added tokens."""

from dataclasses import replace

import numpy as np

from tokenmill.engine import added, characters
from tokenmill.engine.build import require
from tokenmill.engine.core import Recipe
from tokenmill.engine.subwords import NO_TRIM, TRIM, TRIM_BUT_PREFIX
from tokenmill.tokenizers import word_level_recipe as word_level
from tokenmill.tokenizers.huggingface import byte_level, metaspace
from tokenmill.tokenizers.huggingface.config import Config, steps
from tokenmill.tokenizers.huggingface.models import read_model
from tokenmill.tokenizers.huggingface.normalizers import read_normalizers


def recipe(config: Config, match_special_tokens: bool) -> Recipe:
    normalizers, splitters = list(steps(config.get("normalizer"))), list(steps(config.get("pre_tokenizer")))
    model, kinds, trim = config["model"], [step["type"] for step in splitters], _read_trim(config)
    require(trim == NO_TRIM or "ByteLevel" in kinds)
    if kinds[-1:] == ["ByteLevel"]:
        found = byte_level.recipe(normalizers, splitters, model, trim)
    elif kinds in (["BertPreTokenizer"], ["WhitespaceSplit"]):
        classes = characters.bert_classes()
        if kinds == ["WhitespaceSplit"]:
            classes = np.where(classes == characters.WHITE, classes, characters.WORD).astype(np.uint8)
        skips_unknown = model["type"] == "BPE" and model.get("unk_token") is None
        found = word_level.recipe(
            word_level.Splitting(read_normalizers(normalizers), classes), read_model(model), not skips_unknown
        )
    else:
        found = metaspace.recipe(normalizers, splitters, model)
    return replace(found, added_tokens=_read_added(config, match_special_tokens, trim))


def _read_trim(config: Config) -> int:
    trimming = [
        step
        for step in steps(config.get("post_processor"))
        if step.get("type") in ("ByteLevel", "RobertaProcessing") and step.get("trim_offsets", True)
    ]
    require(len(trimming) <= 1 and all("type" in step for step in steps(config.get("post_processor"))))
    return NO_TRIM if not trimming else TRIM_BUT_PREFIX if trimming[0].get("add_prefix_space", True) else TRIM


def _read_added(config: Config, match_special_tokens: bool, trim: int) -> list[added.AddedTokens]:
    """The library looks first for tokens that are not normalised, and then between those for the others."""
    rounds, normalizers = [], [step["type"] for step in steps(config.get("normalizer"))]
    listed = [token for token in config["added_tokens"] if token["content"]]
    active = [token for token in listed if match_special_tokens or not token["special"]]
    require(len({token["content"] for token in listed}) == len(listed))
    for token in active:
        content = token["content"]
        require(not token["single_word"])
        require(not (content[0].isspace() and any(other["rstrip"] for other in active)))
        require(not (trim == TRIM_BUT_PREFIX and (token["lstrip"] or content[0].isspace() or content[0] == "Ġ")))
        # The engine matches before normalising. NFC neither makes nor unmakes a run of ASCII white space.
        require(not (token["normalized"] and normalizers) or (normalizers == ["NFC"] and not content.strip(" \t\r\n")))
    for normalized in (False, True):
        if any(token["normalized"] == normalized for token in active):
            flags = {token["content"]: added.PASSED_OVER for token in listed if token["normalized"] == normalized}
            for token in active:
                if token["normalized"] == normalized:
                    before, after = (
                        added.TAKES_SPACE_BEFORE * token["lstrip"],
                        added.TAKES_SPACE_AFTER * token["rstrip"],
                    )
                    flags[token["content"]] = before | after
            rounds.append(added.build_added(flags))
    return rounds
