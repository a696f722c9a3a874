"""The normalizers of a tokenizer.json as the engine's stages and tables, whose contents are read from the library."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tokenizers
from tokenizers import pre_tokenizers

from tokenmill.arrays.batch import CODE_POINTS, Int64s
from tokenmill.engine import characters
from tokenmill.engine.build import Unsupported, require
from tokenmill.engine.characters import CharacterSet, code_points
from tokenmill.engine.normalize import CharacterMap, Normalization, build_map
from tokenmill.engine.normalizers import forms, replace
from tokenmill.engine.prepare import Stage
from tokenmill.kernels import store
from tokenmill.tokenizers.huggingface import charsmap
from tokenmill.tokenizers.huggingface.config import Config, normalize_with
from tokenmill.tokenizers.huggingface.trimming import WHITE_SPACE

BY_CHARACTER = ("BertNormalizer", "Lowercase", "StripAccents", "Nmt")
"""The steps that `read_by_character` takes."""
NOTHING: CharacterSet = np.zeros(0, np.bool_)

# In a regular expression: what matches one character, and a run of that.
_ONE = r"[^\\\[\](){}|.*+?^$]|\\[sSdDwWtnrf\W]|\\[pP]\{\w+\}|\[(?:[^\\\[\]]|\\.)+\]"
_RUN = rf"({_ONE})(\+|\{{[1-9]\d*,\d*\}}|\{{[1-9]\d*\}}|)"
_UNBOUNDED = 2**31


class Step(NamedTuple):
    stage: Stage
    touched: Int64s | None
    """The characters that it may change or join to the one before them, or None if there is no telling."""


def read_steps(normalizers: Sequence[Config]) -> list[Step]:
    """Normalizers as passes over whole texts."""
    found = []
    opened = [part for step in normalizers for part in _without_sorting(step)]
    for by_character, group in itertools.groupby(opened, lambda step: step["type"] in BY_CHARACTER):
        if by_character:
            replacements = _replacements(list(group))
            found.append(Step(replace.build_replace(replacements), _points("".join(replacements))))
        else:
            found += map(_read_step, group)
    return found


def hiding_start(step: Config) -> Stage:
    """Takes from a text's start what a `Precompiled` step would delete, so that no other step sees it."""
    deleted = "".join(key for key, target in charsmap.read_rules(step).items() if not target and len(key) == 1)
    return replace.Strip(set_of(deleted), NOTHING, only_text_start=True)


def read_by_character(normalizers: Sequence[Config]) -> Normalization:
    """Normalizers as one table, for the spans that miss the cache."""
    replacements = _replacements(normalizers) if normalizers else {}
    if not any(map(_strips_accents, normalizers)):
        return Normalization.plain(replacements)
    # Stripping accents first sorts the marks, which matters only for the few that are kept.
    contextual = np.zeros(CODE_POINTS, np.bool_)
    marks = [source for source in _unusual() if unicodedata.combining(unicodedata.normalize("NFD", source)[0])]
    contextual[[ord(source) for source in marks if replacements.get(source, source)]] = True
    return Normalization(replacements, contextual)


def unknown_spelling(steps: Sequence[Step], spaces: dict[str, str]) -> CharacterMap | None:
    """A table that tells where an unknown token is sure to be the text that it covers."""
    known = [step.touched for step in steps if step.touched is not None]
    if len(known) < len(steps):
        return None
    touched = characters.text_of(np.concatenate([_points(""), *known]))
    apart = {source: source for source in touched if source.isspace() or unicodedata.category(source)[0] == "P"}
    joining = np.zeros(CODE_POINTS, np.bool_)
    joining[[ord(source) for source in touched if source not in apart]] = True
    return build_map(Normalization(apart | spaces, joining))


def set_of(members: str) -> CharacterSet:
    """Its array stops after the last member."""
    return np.bincount(_points(members)) > 0


def _points(text: str) -> Int64s:
    return code_points(text).astype(np.int64)


def _strips_accents(step: Config) -> bool:
    return step["type"] == "BertNormalizer" and bool(
        step["lowercase"] if step.get("strip_accents") is None else step["strip_accents"]
    )


def _without_sorting(step: Config) -> list[Config]:
    """BERT's normalizer decomposes the text halfway through, which is a step of its own."""
    if not _strips_accents(step):
        return [step]
    cleaning = {**step, "strip_accents": False, "lowercase": False}
    return [cleaning, {"type": "NFD"}, {**step, "clean_text": False, "handle_chinese_chars": False}]


def _read_step(step: Config) -> Step:
    match step:
        case {"type": "NFC" | "NFD" | "NFKC" | "NFKD" as name}:
            form = store.for_model((name, tokenizers.__version__), lambda: _form(name))
            return Step(form, form.touched)
        case {"type": "Precompiled"}:
            return Step(*charsmap.read_precompiled(step))
        case {"type": "Strip"}:
            left, right = (set_of(WHITE_SPACE * step[side]) for side in ("strip_left", "strip_right"))
            return Step(replace.Strip(left, right), _points(WHITE_SPACE))
        case {"type": "Prepend", "prepend": content} if content:
            return Step(replace.Prepend(content), _points("") if content == "▁" else None)
        case {"type": "Replace", "pattern": {"String": source}, "content": content} if source:
            return Step(replace.build_replace({source: content}), _points(source) if content else None)
        case {"type": "Replace", "pattern": {"Regex": r"\A +| +\z"}, "content": ""}:
            return Step(replace.Strip(set_of(" "), set_of(" ")), _points(" "))
        case {"type": "Replace", "pattern": {"Regex": expression}, "content": content}:
            return _read_expression(expression, content)
    raise Unsupported(f"the normalizer {step['type']}")


def _read_expression(expression: str, content: str) -> Step:
    if re.fullmatch(rf"{_RUN}(\|{_RUN}){{0,7}}", expression):
        runs = [(_members(one), *_repeats(count)) for one, count in re.findall(rf"{_RUN}(?:\||\Z)", expression)]
        stage = replace.build_runs(runs, content)
        return Step(stage, np.flatnonzero(stage.members) if content else None)
    require(not _may_match_nothing(expression), f"the normalizer's pattern {expression}, which can match no text")
    return Step(replace.ReplaceMatches(functools.partial(_matches, expression), content), None)


def _repeats(count: str) -> tuple[int, int]:
    least, comma, most = {"": "1", "+": "1,"}.get(count, count.strip("{}")).partition(",")
    return int(least), int(most or _UNBOUNDED) if comma else int(least)


def _may_match_nothing(expression: str) -> bool:
    """Python's parser decides, once the two escapes that it lacks are replaced by ones of the same width."""
    portable = re.sub(
        r"\\[pP]\{[^}]*\}|\\.", lambda m: {"p": r"\w", "P": r"\w", "z": r"\Z"}.get(m[0][1], m[0]), expression
    )
    try:
        return bool(re._parser.parse(portable).getwidth()[0] == 0)  # type: ignore[attr-defined]
    except (re.error, AttributeError):
        return True


@functools.cache
def _splitter(expression: str) -> pre_tokenizers.Split:
    return pre_tokenizers.Split(tokenizers.Regex(expression), "removed", invert=True)


def _matches(expression: str, text: str) -> Iterator[tuple[int, int]]:
    return (span for _, span in _splitter(expression).pre_tokenize_str(text))


def _members(one: str) -> CharacterSet:
    found = np.zeros(CODE_POINTS, np.bool_)
    for start, end in (
        [(ord(one), ord(one) + 1)] if len(one) == 1 else _matches(f"{one}+", characters.every_character())
    ):
        found[start:end] = True
    return found


def _replacements(steps: Sequence[Config]) -> dict[str, str]:
    def compute() -> dict[str, str]:
        normalize, everything = normalize_with(list(steps)), characters.every_character()
        found = {}
        for first in range(0, CODE_POINTS, 256):
            page = everything[first : first + 256]
            if normalize(page) != page:
                found.update({source: target for source in page if (target := normalize(source)) != source})
        return found

    replacements: dict[str, str] = characters.from_library("replacements", compute, steps)
    return replacements


@functools.cache
def _unusual() -> list[str]:
    """The characters that decompose or are marks for Python, whose Unicode is newer than the library's."""
    plain, rank = functools.partial(unicodedata.is_normalized, "NFKD"), unicodedata.combining
    return [source for source in characters.every_character()[: forms.LIMIT] if rank(source) or not plain(source)]


def _form(name: str) -> forms.Form:
    form, nfc, nfd, decompose = (normalize_with([{"type": kind}]) for kind in (name, "NFC", "NFD", name[:-1] + "D"))
    # The library knows a mark if it sorts it between the marks with the highest class and the lowest.
    classes = {
        mark: rank
        for mark in _unusual()
        if (rank := unicodedata.combining(mark))
        if nfd(f"\u0345{mark}") != f"\u0345{mark}" or nfd(f"{mark}\u0334") != f"{mark}\u0334"
    }
    parts = {source: target for source in _unusual() if (target := decompose(source)) != source}
    changing = {source for source in parts if form(source) != source}
    canonical = {source: nfd(source) for source in parts if name.endswith("C") and nfc(source) == source}
    composites = {nfc(whole[:-1]) + whole[-1]: source for source, whole in canonical.items() if whole != source}
    require(all(len(pair) == 2 for pair in composites), "a composition of Unicode's that is not a pair")
    return forms.build_form(classes, parts, composites, changing)
