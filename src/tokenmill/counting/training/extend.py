"""Continuing a BPE: merges that rank after all of its own, so they only ever join what it leaves apart."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tokenmill.arrays.batch import CODE_POINTS, Int32s, Int64s
from tokenmill.counting.counts import Counts
from tokenmill.counting.options import TrainOptions
from tokenmill.counting.summary import HeldOut
from tokenmill.counting.training.base_model import symbols_of, tokens_in
from tokenmill.counting.training.merges import Limits, learn_merges
from tokenmill.counting.training.words import ChosenWords
from tokenmill.errors import ConfigError
from tokenmill.tokenizers.huggingface.config import Config, special_entries
from tokenmill.tokenizers.huggingface.tokenizer import HuggingFaceTokenizer


class Growth(NamedTuple):
    """New characters in the order of their code points, new merges in order, and the tokens that each word is left."""

    characters: list[str]
    merges: list[tuple[str, str]]
    lengths: Int64s

    @property
    def tokens(self) -> list[str]:
        return [*self.characters, *(left + right for left, right in self.merges)]


def grow(
    known: Sequence[str], symbols: Int32s, bounds: Int64s, weights: Int64s, wanted: int, longest: int | None
) -> Growth:
    """Learn up to `wanted` tokens that are not among the `known` ones.

    A symbol is a place in `known`, or else `len(known)` plus the code point of a character that is spelled in bytes.
    Each step adds the most frequent such character or pair of tokens; among equals, a character goes first.
    """
    is_missing = np.zeros(len(known) + CODE_POINTS, np.bool_)
    is_missing[symbols], is_missing[: len(known)] = True, False
    characters = [chr(symbol - len(known)) for symbol in np.flatnonzero(is_missing)]
    tokens, counts = [*known, *characters], np.zeros(len(known) + len(characters), np.int64)
    if characters:
        is_missing[: len(known)] = True
        symbols = (np.cumsum(is_missing) - 1).astype(np.int32)[symbols]
        np.add.at(counts, symbols, np.repeat(weights, np.diff(bounds)))
    commonest = len(known) + np.argsort(-counts[len(known) :], kind="stable")
    commonest = commonest[counts[commonest] > 0]

    limits = Limits(longest, tokens, counts[commonest])
    learned = learn_merges(symbols, bounds, weights, len(tokens), wanted, limits)
    pairs, lengths = learned.merges, learned.lengths()
    chosen = np.sort(commonest[: wanted - len(pairs)])
    if len(chosen) < len(characters):
        further_bytes = np.array([0] * len(known) + [len(character.encode()) - 1 for character in characters], np.int8)
        further_bytes[chosen] = 0
        lengths += np.add.reduceat(further_bytes[symbols], bounds[:-1], dtype=np.int64)
    merges = []
    for left, right in pairs.tolist():
        merges.append((tokens[left], tokens[right]))
        tokens.append(tokens[left] + tokens[right])
    return Growth([tokens[symbol] for symbol in chosen], merges, lengths)


class Extended(NamedTuple):
    config: Config
    new_tokens: list[dict[str, Any]]
    size: int


def extend(base: HuggingFaceTokenizer, chosen: ChosenWords, options: TrainOptions) -> tuple[Extended, HeldOut]:
    """The new tokenizer.json, and what it does to the held-out words, which are merged along with no weight."""
    words, held_out = chosen.words, chosen.held_out
    config, wanted = base.config, options.add_tokens or 0
    # The library numbers added tokens on from the model's size, so they keep their ids only as part of the model.
    ids = dict(config["model"]["vocab"])
    ids |= {token: number for token in base.added_tokens if (number := base.token_id(token)) is not None}
    known = [""] * (base.max_id + 1)
    for token, number in ids.items():
        known[number] = token

    weights = np.concatenate([words.counts, np.zeros(held_out.rows, np.int64)])
    growth = grow(known, *symbols_of(Counts.concat([words, held_out])), weights, wanted, options.max_token_length)
    if len(learned := growth.tokens) < wanted:
        raise ConfigError(
            f"--add-tokens {wanted} is more than this corpus can give; ask for at most {len(learned)}, or add text"
        )
    specials = options.specials_beside(ids)
    if clashes := sorted(set(specials).intersection(learned)):
        raise ConfigError(options.clashing(clashes[0]))

    pieces = {token: [ids[f"<0x{byte:02X}>"] for byte in token.encode()] for token in growth.characters}
    for left, right in growth.merges:
        pieces[left + right] = [piece for part in (left, right) for piece in pieces.get(part) or [ids[part]]]
    ids |= {token: number for number, token in enumerate([*learned, *specials], len(known))}
    new_tokens = [
        {"id": ids[token], "token": token, "base_ids": own, "base_tokens": [known[piece] for piece in own]}
        for token, own in pieces.items()
    ]
    added = [{**token, "id": ids.get(token["content"], token["id"])} for token in config["added_tokens"]]
    model = {**config["model"], "vocab": ids, "merges": _with_merges(config["model"]["merges"], growth.merges)}
    config = {"version": "1.0", **config, "added_tokens": added + special_entries(specials, ids), "model": model}
    before, after = tokens_in(held_out, base), int(growth.lengths[words.rows :] @ held_out.counts)
    figures = HeldOut(before + chosen.unmeasured, after + chosen.unmeasured)
    return Extended(config, new_tokens, len(known) + len(learned) + len(specials)), figures


def _with_merges(old: list[Any], new: list[tuple[str, str]]) -> list[Any]:
    """Older libraries read only the form `left right`, so a model keeps that if it can."""
    if not (old and isinstance(old[0], str)):
        return [*old, *new]
    if any(" " in left + right for left, right in new):
        return [*(merge.split(" ") for merge in old if not merge.startswith("#version")), *new]
    return [*old, *map(" ".join, new)]
