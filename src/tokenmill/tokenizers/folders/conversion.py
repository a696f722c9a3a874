"""The tokenizer.json that transformers makes of a SentencePiece model, or of vocab.json and merges.txt."""

import base64
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tokenmill.engine.split_patterns import PATTERNS
from tokenmill.errors import ModelError
from tokenmill.tokenizers.byte_alphabet import ALPHABET
from tokenmill.tokenizers.folders.settings import AddedToken, Settings
from tokenmill.tokenizers.huggingface.config import Config, byte_level
from tokenmill.tokenizers.huggingface.files import bpe_model
from tokenmill.vocab.vocab import load_vocab

_MARK = "▁"
_ESCAPE_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": _MARK}
_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4  # the types of a SentencePiece piece
_UNIGRAM, _BPE = 1, 2  # and of a model
# Tokens that GPT-2's pattern would have cut in two: punctuation before a letter or a line break (spelled Ċ).
_NOT_GPT2 = re.compile(r"[(._][A-Za-z]{2,}|[.:;)]Ċ+")


def from_merges(merges_file: Path, settings: Settings) -> Config | None:
    """Byte-level BPE. None if no class is named and the vocabulary is not of that kind."""
    vocab = load_vocab(merges_file.with_name("vocab.json"))
    ids = vocab.token_to_idx
    is_guessed = settings.tokenizer_class.family != "gpt2"
    if is_guessed and (not all(byte in ids for byte in ALPHABET) or any(token.endswith("</w>") for token in ids)):
        return None
    config: Config = {
        "pre_tokenizer": byte_level(add_prefix_space=settings.get("add_prefix_space", bool, False)),
        "model": bpe_model(merges_file, vocab, None),
        "decoder": byte_level(),
    }
    if is_guessed:
        merged = {left + right for left, right in config["model"]["merges"]}
        if foreign := min(filter(_NOT_GPT2.fullmatch, merged), default=None):
            raise ModelError(
                f"{settings.name} does not say how text is split before merging, and its token {foreign!r} shows that "
                "it is not as in GPT-2: add the model's tokenizer.json or tokenizer_config.json"
            )
        special = [token for token in ids if token not in merged and re.fullmatch(r"<.+>", token)]
        config["added_tokens"] = [AddedToken(token, special=True).entry(ids[token]) for token in special]
    if settings.class_name in ("Qwen2", "GPTNeoX"):
        config["normalizer"] = {"type": "NFC"}
    if settings.class_name == "Qwen2":
        steps = [_isolate(PATTERNS["qwen"]), config["pre_tokenizer"] | {"use_regex": False}]
        config["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    return config


def from_sentencepiece(proto: Any, settings: Settings) -> Config:
    """`proto` is the parsed `ModelProto`."""
    family, model_type = settings.tokenizer_class.family, proto.trainer_spec.model_type
    usable = {"llama": [_BPE], "gemma": [_BPE], "t5": [_UNIGRAM], "xlm_roberta": [_UNIGRAM]}
    if model_type not in usable.get(family, [_UNIGRAM, _BPE]):
        raise ModelError(f"{settings.name} has a type of SentencePiece model that its tokenizer class does not run")
    if family == "generic":
        config = _as_the_model_says(proto, settings)
    else:
        config = _class_bpe(proto, settings) if model_type == _BPE else _class_unigram(proto, settings)
    vocab = config["model"]["vocab"]
    ids = vocab if model_type == _BPE else {piece: index for index, (piece, _) in enumerate(vocab)}
    added = [AddedToken(piece, special=True) for piece in _pieces(proto, _CONTROL, _UNKNOWN)]
    if family in ("llama", "gemma") and not settings.unnamed_special_tokens():
        added += [AddedToken(piece, normalized=False) for piece in _pieces(proto, _USER_DEFINED)]
    if family == "t5":
        added += [AddedToken(piece, special=True) for piece, _ in vocab[len(proto.pieces) :]]
    return {"added_tokens": [token.entry(ids[token.content]) for token in added if token.content in ids], **config}


def prefix_scheme(settings: Settings) -> str:
    """Which parts of a text, between its added tokens, get a space before them."""
    if not settings.get("add_prefix_space", bool, True):
        return "never"
    return "always" if settings.get("legacy", bool, False) else "first"


def metaspace(scheme: str, split: bool = False) -> Config:
    return {"type": "Metaspace", "replacement": _MARK, "prepend_scheme": scheme, "split": split}


def byte_fallback_decoder(strips_space: bool) -> Config:
    steps: list[Config] = [{"type": "Replace", "pattern": {"String": _MARK}, "content": " "}]
    steps += [{"type": "ByteFallback"}, {"type": "Fuse"}]
    steps += [{"type": "Strip", "content": " ", "start": 1, "stop": 0}] * strips_space
    return {"type": "Sequence", "decoders": steps}


def _class_bpe(proto: Any, settings: Settings) -> Config:
    """Llama's and Gemma's classes rank merges by id, and pass over the model's normalizer."""
    ids = {piece.piece: index for index, piece in enumerate(proto.pieces)}
    model = {"type": "BPE", "vocab": ids, "merges": _merges(ids), "fuse_unk": True, "byte_fallback": True}
    if settings.tokenizer_class.family == "gemma":
        model["unk_token"] = proto.trainer_spec.unk_piece
        return {"normalizer": _ESCAPE_SPACES, "model": model, "decoder": byte_fallback_decoder(False)}
    scheme = prefix_scheme(settings)
    return {"pre_tokenizer": metaspace(scheme), "model": model, "decoder": byte_fallback_decoder(scheme != "never")}


def _class_unigram(proto: Any, settings: Settings) -> Config:
    """T5 puts sentinels after the pieces. XLM-R has fairseq's four special tokens in place of the first three."""
    vocab = [(piece.piece, piece.score) for piece in proto.pieces]
    if settings.tokenizer_class.family == "t5":
        unknown = proto.trainer_spec.unk_id
        vocab += [(f"<extra_id_{number}>", 0.0) for number in reversed(range(settings.get("extra_ids", int, 100)))]
    else:
        named = {**settings.tokenizer_class.tokens, **{key: at.content for key, at in settings.named_tokens().items()}}
        *first, mask = ((named[f"{role}_token"], 0.0) for role in ("bos", "pad", "eos", "unk", "mask"))
        unknown, vocab = 3, [*first, *vocab[3:], mask]
    marking = metaspace("always", split=True)
    return {
        "normalizer": next(iter(_charsmap(proto)), None),
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, marking]},
        "model": {"type": "Unigram", "vocab": vocab, "unk_id": unknown},
        "decoder": marking,
    }


def _as_the_model_says(proto: Any, settings: Settings) -> Config:
    """The generic class follows the model's own scores and normalizer."""
    trainer, spec = proto.trainer_spec, proto.normalizer_spec
    pieces = [piece.piece for piece in proto.pieces]
    if trainer.model_type == _BPE:  # a fine-tuned model may have renamed a spare piece
        known = set(pieces)
        for index, token in settings.numbered_tokens().items():
            if 0 <= index < len(pieces) and token.content not in known:
                pieces[index] = token.content
    typed = list(zip(pieces, proto.pieces, strict=True))
    whole = [name for name, piece in typed if piece.type == _USER_DEFINED]
    model: Config = {"type": "Unigram", "vocab": [(name, piece.score) for name, piece in typed]}
    if trainer.model_type == _BPE:
        scores = {name: piece.score for name, piece in typed if piece.type == _NORMAL}
        model = {"type": "BPE", "vocab": {name: index for index, name in enumerate(pieces)}, "fuse_unk": True}
        model |= {"merges": _merges(sorted(scores, key=lambda name: -scores[name])), "unk_token": trainer.unk_piece}
        model["ignore_merges"] = bool(whole)
    else:
        model["unk_id"] = trainer.unk_id
    normalizers, splits = _charsmap(proto), []
    if spec.remove_extra_whitespaces:
        for pattern, content in [(r"\A +| +\z", ""), (" {2,}", " ")]:
            normalizers.append({"type": "Replace", "pattern": {"Regex": pattern}, "content": content})
    if spec.add_dummy_prefix and not settings.get("legacy", bool, True):
        splits.append(metaspace("first"))
    else:
        normalizers += [{"type": "Prepend", "prepend": _MARK}] * spec.add_dummy_prefix + [_ESCAPE_SPACES]
    if whole:
        splits.append(_isolate("|".join(map(re.escape, sorted(whole, key=len, reverse=True)))))
    return {
        "normalizer": {"type": "Sequence", "normalizers": normalizers} if normalizers else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splits} if splits else None,
        "model": model | {"byte_fallback": trainer.byte_fallback},
        "decoder": byte_fallback_decoder(spec.add_dummy_prefix),
    }


def _merges(best_first: Iterable[str]) -> list[tuple[str, str]]:
    """Each way to join two pieces into a third."""
    pieces = dict.fromkeys(best_first)
    cuts = ((piece[:cut], piece[cut:]) for piece in pieces for cut in range(1, len(piece)))
    return [(left, right) for left, right in cuts if left in pieces and right in pieces]


def _pieces(proto: Any, *types: int) -> list[str]:
    return [piece.piece for piece in proto.pieces if piece.type in types]


def _charsmap(proto: Any) -> list[Config]:
    table = proto.normalizer_spec.precompiled_charsmap
    return [{"type": "Precompiled", "precompiled_charsmap": base64.b64encode(table).decode()}] if table else []


def _isolate(expression: str) -> Config:
    return {"type": "Split", "pattern": {"Regex": expression}, "behavior": "Isolated", "invert": False}
