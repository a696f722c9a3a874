"""The `model` section of a tokenizer.json as the engine's tables."""

from collections.abc import Callable, Mapping

import numpy as np

from tokenmill.arrays.batch import Int64s
from tokenmill.engine.build import Unsupported, require
from tokenmill.engine.models.bpe import ABSENT, BPE, build_alphabet
from tokenmill.engine.models.merges import UNMERGEABLE, build_merges
from tokenmill.engine.models.unigram import ByteFallback, Unigram, build_unigram
from tokenmill.engine.models.wordpiece import WordPiece, build_wordpiece
from tokenmill.engine.subwords import DECLINED, Model
from tokenmill.engine.trie import build_trie
from tokenmill.tokenizers.huggingface.config import Config

Respell = Callable[[dict[str, int]], dict[str, int]]

_IN_WIDE_CHARACTERS = {*range(0x80, 0xC0), *range(0xC2, 0xF5)}


def read_model(model: Config, respell: Respell = dict) -> Model:
    """A model over characters. `respell` turns the vocabulary into the form in which words reach the model."""
    match model["type"]:
        case "WordPiece" if model["unk_token"] in model["vocab"]:
            prefix, unknown = model["continuing_subword_prefix"], model["vocab"][model["unk_token"]]
            return build_wordpiece(respell(model["vocab"]), prefix, unknown, model["max_input_chars_per_word"])
        case "WordLevel" if model["unk_token"] in model["vocab"]:  # WordPiece with no piece that continues a word
            return WordPiece(
                build_trie(respell(model["vocab"])), build_trie({}), model["vocab"][model["unk_token"]], 2**31, False
            )
        case "BPE":
            return _read_bpe(model, respell(model["vocab"]))
        case "Unigram":
            return _read_unigram(model, respell)
    raise Unsupported(f"{model['type']} without its unknown token")


def read_rules(model: Config) -> Int64s:
    """A row of left, right and result for each merge, in order of rank."""
    ids, merges = model["vocab"], model["merges"]
    require(not model.get("dropout"), "dropout")
    require(not model.get("continuing_subword_prefix"), "BPE with a continuing prefix")
    require(max(ids.values(), default=0) < UNMERGEABLE, "so large a vocabulary")
    if merges and isinstance(merges[0], str):
        merges = [merge.split(" ") for merge in merges if not merge.startswith("#version")]
    parts = (part for left, right in merges for part in (left, right, left + right))
    rules = np.fromiter(map(ids.__getitem__, parts), np.int64, 3 * len(merges)).reshape(-1, 3)
    # Of two rules for one pair, the library keeps the last.
    from_end = np.unique((rules[:, 0] << 32 | rules[:, 1])[::-1], return_index=True)[1]
    return rules[np.sort(len(rules) - 1 - from_end)]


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
    require(not (suffix and model.get("byte_fallback")), "byte fallback with a suffix")
    require(any(len(token) == 1 for token in ids), "BPE with no single character")
    alphabet = build_alphabet(
        ids,
        suffix=suffix,
        byte_ids=byte_fallback(model["vocab"]) if model.get("byte_fallback") else (),
        unknown=model["vocab"].get(model.get("unk_token"), ABSENT),
        fuse_unknown=bool(model.get("fuse_unk")),
        whole_words=ids if model.get("ignore_merges") else None,
    )
    return BPE(alphabet, build_merges(*read_rules(model).T))


def _read_unigram(model: Config, respell: Respell) -> Unigram | ByteFallback:
    scores = np.array([_as_library_reads(score) for _, score in model["vocab"]])
    written = {piece: id_ for id_, (piece, _) in enumerate(model["vocab"])}
    ids, unknown = respell(written), model.get("unk_id")
    found = build_unigram(ids, scores, scores.min(), DECLINED if unknown is None else unknown)
    if unknown is None or not model.get("byte_fallback"):
        return found
    require(" " in ids, "byte fallback in a vocabulary without ▁")
    spelling = np.frombuffer(model["vocab"][unknown][0].encode(), np.uint8)
    return ByteFallback(found, np.array(byte_fallback(written), np.int32), spelling)


def _as_library_reads(score: float) -> float:
    """Its JSON parser rounds the digits to a float before scaling them, and that last bit decides ties."""
    digits, _, power = repr(score).partition("e")
    whole, _, fraction = digits.partition(".")
    size, exponent = float(whole + fraction), int(power or 0) - len(fraction)
    return size / float(10**-exponent) if -308 <= exponent < 0 else size * float(f"1e{exponent}")
