"""The `model` section of a tokenizer.json as the engine's tables."""

from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal

import numpy as np

from tokenmill.engine.build import Unsupported, require
from tokenmill.engine.models.bpe import ABSENT, BPE, build_alphabet
from tokenmill.engine.models.merges import UNMERGEABLE, Merges, build_merges
from tokenmill.engine.models.unigram import Unigram, build_unigram
from tokenmill.engine.models.wordpiece import build_wordpiece
from tokenmill.engine.subwords import DECLINED, Model
from tokenmill.tokenizers.huggingface.config import Config

Respell = Callable[[dict[str, int]], dict[str, int]]

_IN_WIDE_CHARACTERS = {*range(0x80, 0xC0), *range(0xC2, 0xF5)}


def read_model(model: Config, respell: Respell = dict) -> Model:
    """A model over characters. `respell` turns the vocabulary into the form in which words reach the model."""
    match model["type"]:
        case "WordPiece" if model["unk_token"] in model["vocab"]:
            prefix, unknown = model["continuing_subword_prefix"], model["vocab"][model["unk_token"]]
            return build_wordpiece(respell(model["vocab"]), prefix, unknown, model["max_input_chars_per_word"])
        case "BPE":
            return _read_bpe(model, respell(model["vocab"]))
        case "Unigram":
            return _read_unigram(model, respell)
    raise Unsupported


def read_merges(model: Config, common: Sequence[int]) -> Merges:
    ids, merges = model["vocab"], model["merges"]
    require(not model.get("dropout") and not model.get("continuing_subword_prefix"))
    require(max(ids.values(), default=0) < UNMERGEABLE)
    if merges and isinstance(merges[0], str):
        merges = [merge.split(" ") for merge in merges if not merge.startswith("#version")]
    rules = np.array([(ids[left], ids[right], ids[left + right]) for left, right in merges], np.int64).reshape(-1, 3)
    # Of two rules for one pair, the library keeps the last.
    left, right, result = rules[::-1].T
    return build_merges(left, right, result, np.arange(len(rules))[::-1], common)


def byte_fallback(ids: Mapping[str, int]) -> list[int]:
    """The token for each byte. One may be missing if no text needs it, as when a tab is a token of its own."""
    names = [f"<0x{byte:02X}>" for byte in range(256)]
    needed = (
        name for byte, name in enumerate(names) if byte in _IN_WIDE_CHARACTERS or (byte < 0x80 and chr(byte) not in ids)
    )
    require(all(name in ids for name in needed), "byte fallback without a token for each byte")
    return [ids.get(name, 0) for name in names]


def _read_bpe(model: Config, ids: dict[str, int]) -> BPE:
    suffix = model.get("end_of_word_suffix") or ""
    require(not (suffix and model.get("byte_fallback")) and any(len(token) == 1 for token in ids))
    alphabet = build_alphabet(
        ids,
        suffix=suffix,
        byte_ids=byte_fallback(model["vocab"]) if model.get("byte_fallback") else (),
        unknown=model["vocab"].get(model.get("unk_token"), ABSENT),
        fuse_unknown=bool(model.get("fuse_unk")),
        whole_words=ids if model.get("ignore_merges") else None,
    )
    return BPE(alphabet, read_merges(model, alphabet.characters[:128].tolist()))


def _read_unigram(model: Config, respell: Respell) -> Unigram:
    scores = np.array([_as_library_reads(score) for _, score in model["vocab"]])
    ids = respell({piece: id_ for id_, (piece, _) in enumerate(model["vocab"])})
    unknown = DECLINED if model.get("unk_id") is None or model.get("byte_fallback") else model["unk_id"]
    return build_unigram(ids, scores, scores.min(), unknown)


def _as_library_reads(score: float) -> float:
    """Its JSON parser rounds the digits to a float before scaling them, and that last bit decides ties."""
    negative, digits, exponent = Decimal(repr(score)).as_tuple()
    assert isinstance(exponent, int)
    size, scale = float("".join(map(str, digits))), float(f"1e{abs(exponent)}")
    return (size / scale if exponent < 0 else size * scale) * (-1 if negative else 1)
