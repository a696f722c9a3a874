"""The tokenizer that `--base` names, and counting a corpus's words as runs of its ids."""

import unicodedata
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.batch import Int32s, Int64s, Texts, Wanted, Words, read_only
from tokenmill.counting.count_file import Origin
from tokenmill.counting.counts import Counts
from tokenmill.errors import ConfigError
from tokenmill.storage.options import redact
from tokenmill.tokenizers.files import Folder, HubFolder
from tokenmill.tokenizers.folders.conversion import from_sentencepiece
from tokenmill.tokenizers.folders.settings import Settings
from tokenmill.tokenizers.huggingface.config import steps
from tokenmill.tokenizers.huggingface.tokenizer import HuggingFaceTokenizer
from tokenmill.tokenizers.loading import load
from tokenmill.tokenizers.sentence_piece import SentencePieceTokenizer
from tokenmill.tokenizers.state import Portable, derived

if TYPE_CHECKING:
    from tokenmill.counting.tally import Tally

SPACE_MARK = "▁"
# A word is counted as a string with four ASCII characters for each symbol, which hold seven of its bits each.
SYMBOL_BYTES = 4
_HELD_OUT = 1 << 27
_SPREAD = np.uint64(0x9E3779B97F4A7C15)
# What a token starts or ends with. Two tokens can join if they meet in one class, or if the first ends in a space.
_ALONE, _SPACE, _LETTER, _DIGIT, _OTHER = range(5)
# The new folder is opened by transformers' generic class, which runs tokenizer.json as it is written.
_NOT_CARRIED = {"tokenizer_class", "auto_map", "chat_template", "added_tokens_decoder", "added_tokens.json"}
_NOT_CARRIED |= {"vocab_size", "name_or_path", "legacy"}


def load_base(spec: str, revision: str | None) -> tuple[HuggingFaceTokenizer, dict[str, Any]]:
    """The model as a tokenizer.json that matches its special tokens, and what its tokenizer_config.json passes on."""
    tokenizer = load(spec, revision=revision, match_special_tokens=True)
    if isinstance(tokenizer, SentencePieceTokenizer):
        content = msgspec.json.encode(from_sentencepiece(tokenizer.model, Settings(spec, {}, None, None)))
        tokenizer = HuggingFaceTokenizer.from_content(content, spec, tokenizer.roles, match_special_tokens=True)
    model = tokenizer.config["model"] if isinstance(tokenizer, HuggingFaceTokenizer) else {"type": "not one"}
    if not isinstance(tokenizer, HuggingFaceTokenizer) or model["type"] != "BPE":
        raise ConfigError(f"--base continues the merges of a BPE model, and {redact(spec)} is {model['type']}")
    for key in ("end_of_word_suffix", "continuing_subword_prefix", "dropout"):
        if model.get(key):
            raise ConfigError(f"--base takes a byte-level or SentencePiece-style BPE, and {redact(spec)} sets {key}")

    path, values = Path(spec).expanduser(), {}
    if path.is_dir() or path.name == "tokenizer.json":
        values = dict(Settings.read(Folder(path if path.is_dir() else path.parent)).values)
    elif not path.exists() and ":" not in spec:
        values = dict(Settings.read(HubFolder(spec, revision)).values)
    settings = {key: value for key, value in values.items() if key not in _NOT_CARRIED and not key.endswith("_file")}
    sides = {"padding_side": tokenizer.padding_side, "truncation_side": tokenizer.truncation_side}
    return tokenizer, {**settings, **tokenizer.named_tokens, **sides}


class _Joining(NamedTuple):
    """By id: the class of the token's start and of its end, and the byte that it stands for or else -1."""

    starts: NDArray[np.uint8]
    ends: NDArray[np.uint8]
    byte: NDArray[np.int16]
    needs_word_ids: bool


class BaseWordCounter(Portable):
    """Counts words as the base model leaves them, so that training starts where the model's own merges end.

    A symbol is an id or, for a character that the model spells in bytes, `max_id + 1` plus its code point. The words of
    the `hold_out` share of the documents are counted apart.
    """

    binary = False

    def __init__(self, tokenizer: HuggingFaceTokenizer, hold_out: float) -> None:
        self.tokenizer, self.hold_out = tokenizer, hold_out

    @property
    def origin(self) -> Origin:
        fingerprint = f"words/base/{self.tokenizer.fingerprint}/{self.hold_out}"
        return Origin(f"the words of {redact(self.tokenizer.name)}", fingerprint)

    def add(self, tally: "Tally", texts: Texts, documents: Int64s) -> int:
        from tokenmill.vocab.hashing import fnv1a

        joining = self._joining
        encoded = self.tokenizer.encode_flat(texts, Wanted(word_ids=joining.needs_word_ids))
        assert encoded.ids is not None
        symbols, splits, word_ids = encoded.ids, encoded.row_splits, encoded.word_ids
        starts, ends = joining.starts[symbols], joining.ends[symbols]
        if joining.byte.max() >= 0x80 and len(places := np.flatnonzero(joining.byte[symbols] >= 0x80)):
            values = joining.byte[symbols[places]].astype(np.uint8)
            points = np.frombuffer(values.tobytes().decode().encode("utf-32-le"), np.int32)
            distinct, numbers = np.unique(points, return_inverse=True)
            firsts, dropped = places[values >= 0xC0], places[values < 0xC0]
            starts[firsts] = ends[firsts] = np.array([_class_of(chr(point)) for point in distinct])[numbers]
            symbols = symbols.copy()
            symbols[firsts] = points + self.tokenizer.max_id + 1
            symbols, starts, ends = np.delete(symbols, dropped), np.delete(starts, dropped), np.delete(ends, dropped)
            word_ids = None if word_ids is None else np.delete(word_ids, dropped)
            splits = splits - np.searchsorted(dropped, splits)

        opens = np.ones(len(symbols) + 1, np.bool_)
        opens[1:-1] = (starts[1:] <= _SPACE) | ((starts[1:] != ends[:-1]) & (ends[:-1] != _SPACE))
        if word_ids is not None:
            opens[1:-1] |= word_ids[1:] != word_ids[:-1]
        opens[splits] = True
        bounds, splits, places = np.flatnonzero(opens), splits[documents], texts.bounds[documents]
        if self.hold_out:
            draws = (fnv1a(texts.data, places[:-1], places[1:]) * _SPREAD >> np.uint64(11)) / 2.0**53
            symbols = symbols | np.repeat((draws < self.hold_out) * np.int32(_HELD_OUT), np.diff(splits))
        codes = symbols & 0x7F | (symbols & 0x7F << 7) << 1 | (symbols & 0x7F << 14) << 2 | (symbols & 0x7F << 21) << 3
        words = Words(np.searchsorted(bounds, splits), bounds[:-1] * SYMBOL_BYTES, bounds[1:] * SYMBOL_BYTES)
        tally.add_words(read_only(codes.astype("<i4", copy=False).view(np.uint8)), words)
        return len(bounds) - 1

    @derived
    def _joining(self) -> _Joining:
        tokenizer, config = self.tokenizer, self.tokenizer.config
        ids: dict[str, int] = config["model"]["vocab"]
        splitters = list(steps(config.get("pre_tokenizer")))
        starts, ends = np.zeros((2, tokenizer.max_id + 1), np.uint8)
        byte = np.full(len(starts), -1, np.int16)
        if any(step["type"] == "ByteLevel" for step in splitters):
            starts[list(ids.values())] = ends[list(ids.values())] = _LETTER
        else:
            # Such a model may not cut text at all, so we cut where SentencePiece's training does.
            joins_digits = any(len(token) > 1 and token.isascii() and token.isdigit() for token in ids)
            classes = {edge: _class_of(edge) for edge in {token[at] for token in ids if token for at in (0, -1)}}
            classes = {edge: _ALONE if kind == _DIGIT and not joins_digits else kind for edge, kind in classes.items()}
            starts[list(ids.values())] = [classes.get(token[:1], _ALONE) for token in ids]
            ends[list(ids.values())] = [classes.get(token[-1:], _ALONE) for token in ids]
        for value in range(256) if config["model"].get("byte_fallback") else ():
            if (number := ids.get(f"<0x{value:02X}>")) is not None:
                byte[number], starts[number], ends[number] = value, _ALONE, _ALONE
        alone = [number for token in tokenizer.added_tokens if (number := tokenizer.token_id(token)) is not None]
        starts[alone] = ends[alone] = _ALONE
        at_marks = all(step["type"] == "Metaspace" or step.get("pattern") == {"String": " "} for step in splitters)
        return _Joining(starts, ends, byte, not (at_marks and SPACE_MARK in ids))


def _class_of(character: str) -> int:
    if character == SPACE_MARK:
        return _SPACE
    if character.isspace():
        return _ALONE
    return {"L": _LETTER, "M": _LETTER, "N": _DIGIT}.get(unicodedata.category(character)[0], _OTHER)


def tokens_in(words: Counts, base: HuggingFaceTokenizer) -> int:
    """How many tokens the base model makes of these words."""
    symbols, bounds = symbols_of(words)
    points = symbols - (base.max_id + 1)
    sizes = 1 + (points >= 0x80).astype(np.int8) + (points >= 0x800) + (points >= 0x10000)
    return int(np.add.reduceat(sizes, bounds[:-1], dtype=np.int64) @ words.counts) if words.rows else 0


def is_held_out(words: Counts) -> NDArray[np.bool_]:
    return words.tokens.data[words.tokens.bounds[:-1] + SYMBOL_BYTES - 1] >= _HELD_OUT >> 21


def symbols_of(words: Counts) -> tuple[Int32s, Int64s]:
    """The symbols of all the words that `BaseWordCounter` counted, and the bounds of each word among them."""
    data, bounds = words.tokens
    codes = data[bounds[0] : bounds[-1]].view("<i4")
    symbols = codes & 0x7F | codes >> 1 & 0x7F << 7 | codes >> 2 & 0x7F << 14 | codes >> 3 & 0x3F << 21
    return symbols, (bounds - bounds[0]) // SYMBOL_BYTES
