"""The post-processors that trim spaces off offsets (RoBERTa's, and `ByteLevel`), and where we correct them.

The library moves a token's start by the number of spaces in its string. If one of those was added to the text, that
takes a real character away: `Ġred` in `<k>red` gets the offsets of `ed`. Here such a space trims nothing.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from tokenmill.tokenizers.huggingface.config import Config, normalize_with, steps

WHITE_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
"""Unicode's White_Space, which is what the library calls white space."""
BYTE_SPACE = "Ġ"

_KEEP_SPACES = {"NFC", "NFD", "Lowercase"}  # normalizers that neither make nor remove one
Span = tuple[int, int]


class Trim(NamedTuple):
    """How a model's offsets are trimmed."""

    spares_first: bool  # whether a text's first token keeps a single leading space
    spaces: str  # the characters that count as spaces in a token's string
    by_text: frozenset[int]  # ids whose spaces are counted in the text instead
    real: str  # a token's leading spaces count only if it starts on one of these; empty if the library is right
    spacing: str = ""  # or, if it is nothing but spaces, on one of these, which become a space and more

    def apply(self, text: str, ids: Sequence[int], tokens: Sequence[str], offsets: Sequence[Span]) -> list[Span]:
        trimmed = []
        for place, (id_, token, (start, end)) in enumerate(zip(ids, tokens, offsets, strict=True)):
            if id_ in self.by_text:
                leading, trailing = count_spaces(text[start:end], WHITE_SPACE)
            else:
                leading, trailing = count_spaces(token, self.spaces)
                first = text[start : start + 1]
                leading *= first in self.real or (leading == trailing and first in self.spacing)
            if not (self.spares_first and leading == 1 and 0 in (place, start)):
                start = min(start + leading, end)
            trimmed.append((start, max(end - trailing, start) if end >= trailing else end))
        return trimmed


def count_spaces(string: str, spaces: str) -> tuple[int, int]:
    """At its start and at its end."""
    return len(string) - len(string.lstrip(spaces)), len(string) - len(string.rstrip(spaces))


def trimming_steps(config: Config) -> list[Config]:
    return [
        step
        for step in steps(config.get("post_processor"))
        if step.get("type") in ("ByteLevel", "RobertaProcessing") and step.get("trim_offsets", True)
    ]


def read_trim(config: Config, added: Sequence[Config], ids: dict[str, int], by_text: Collection[int]) -> Trim | None:
    """`added` are the added tokens that a text can match. None unless exactly one step trims."""
    if len(trimming := trimming_steps(config)) != 1:
        return None
    spares_first = trimming[0].get("add_prefix_space", True)
    normalizers, splitters = list(steps(config.get("normalizer"))), list(steps(config.get("pre_tokenizer")))
    byte_level = [step for step in splitters if step.get("type") == "ByteLevel"]
    spaces = WHITE_SPACE + BYTE_SPACE * bool(byte_level)
    spelled = [token["content"] for token in added] if byte_level else ids
    normalize = normalize_with(normalizers)
    spaced = any(
        token["lstrip"] or token["rstrip"] or any(count_spaces(normalize(token["content"]), WHITE_SPACE))
        for token in added
        if token["normalized"]
    )
    adds_prefix = any(step.get("add_prefix_space") for step in byte_level)
    moves_spaces = any(step.get("type") not in _KEEP_SPACES for step in normalizers)
    if not (
        (adds_prefix and (added or len(splitters) > 1 or not spares_first))
        or (moves_spaces and (byte_level or config["model"]["type"] != "WordPiece"))
        or config["model"]["type"] == "Unigram"  # whose unknown token can be any text
        or (moves_spaces and spaced)
        or any(BYTE_SPACE in (token[:1], token[-1:]) for token in spelled)  # as a letter, which the library trims too
    ):
        return Trim(spares_first, spaces, frozenset(by_text), "")
    real, spacing = " " if byte_level else WHITE_SPACE, ""
    if moves_spaces:
        # Between two letters, as a normalizer may treat the ends of a text differently.
        for character in map(chr, [*range(0x3100), *range(0xFC00, 0x10000)]):
            if (found := normalize(f"a{character}a")) == normalize("a a"):
                real += character
            elif "a " in found:
                spacing += character
    return Trim(spares_first, spaces, frozenset([*by_text, *(ids[token["content"]] for token in added)]), real, spacing)


def without_trimming(post_processor: Config) -> Config:
    return {"type": "Sequence", "processors": [{**step, "trim_offsets": False} for step in steps(post_processor)]}
