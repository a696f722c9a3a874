"""tiktoken's rank files, turned into the equal tokenizer.json."""

import binascii
import codecs
import hashlib
from collections.abc import Mapping
from typing import NamedTuple, Unpack

import msgspec

from tokenmill.engine.split_patterns import PATTERNS, from_tiktoken
from tokenmill.engine.splitting.syntax import parse
from tokenmill.engine.unsupported import Unsupported
from tokenmill.errors import ConfigError, ModelError
from tokenmill.kernels import store
from tokenmill.tokenizers.base import Common
from tokenmill.tokenizers.byte_alphabet import ALPHABET
from tokenmill.tokenizers.files import FilePath, read_model_text
from tokenmill.tokenizers.huggingface.config import Config, byte_level, special_entries
from tokenmill.tokenizers.huggingface.tokenizer import HuggingFaceTokenizer
from tokenmill.vocab.vocab import check_highest_id


class _Published(NamedTuple):
    pattern: str
    special_tokens: dict[str, int]


_END, _FIM = "<|endoftext|>", {"<|fim_prefix|>": 100258, "<|fim_middle|>": 100259, "<|fim_suffix|>": 100260}
_LLAMA3_CHAT = {"<|start_header_id|>": 128006, "<|end_header_id|>": 128007, "<|eot_id|>": 128009}
# A rank file holds neither its pattern nor its special tokens, but these well-known files are told by their SHA-256.
_PUBLISHED = {
    "306cd27f03c1a714": _Published("gpt2", {_END: 50256}),  # r50k_base
    "94b5ca7dff4d0076": _Published("gpt2", {_END: 50256}),  # p50k_base
    "223921b76ee99bde": _Published("cl100k", {_END: 100257, **_FIM, "<|endofprompt|>": 100276}),
    "446a9538cb6c348e": _Published("o200k", {_END: 199999, "<|endofprompt|>": 200018}),
    "82e9d31979e92ab9": _Published("llama3", {"<|begin_of_text|>": 128000, "<|end_of_text|>": 128001, **_LLAMA3_CHAT}),
    "d0bdbaf59b0762c8": _Published("o200k", {"<|begin_of_text|>": 200000, "<|end_of_text|>": 200001}),
}
_ROLES = {"<|begin_of_text|>": "bos_token", "<|end_of_text|>": "eos_token", _END: "eos_token"}


class TiktokenTokenizer(HuggingFaceTokenizer):
    """A file of `base64 rank` lines. `pattern` is a name in `PATTERNS` or an expression in tiktoken's syntax."""

    def __init__(
        self,
        model_path: FilePath,
        pattern: str | None = None,
        special_tokens: Mapping[str, int] | None = None,
        **common: Unpack[Common],
    ) -> None:
        text = read_model_text(model_path, "a tiktoken rank file").replace("\r\n", "\n")
        digest = hashlib.sha256(text.encode()).hexdigest()
        published = _PUBLISHED.get(digest[:16], _Published("", {}))
        self.pattern = pattern or published.pattern
        special = published.special_tokens if special_tokens is None else special_tokens
        content = store.for_model(
            (digest, self.pattern, special), lambda: _convert(text, str(model_path), self.pattern, special)
        )
        roles = {_ROLES[token]: token for token in special if token in _ROLES}
        self._open(content, str(model_path), roles, common, checked=True)


def _convert(text: str, name: str, pattern: str, special: Mapping[str, int]) -> bytes:
    ids = _read_ranks(text, name)
    if not pattern:
        raise ConfigError(
            f"{name} does not say how text is split before merging: set the tokenizer option pattern to "
            f"{', '.join(PATTERNS)} or a regular expression"
        )
    expression = from_tiktoken(pattern, "the option pattern")
    split = {"type": "Split", "pattern": {"Regex": expression}, "behavior": "Isolated", "invert": False}
    if expression not in PATTERNS.values() and _leaves_gaps(expression):  # tiktoken encodes only the matches
        split |= {"behavior": "Removed", "invert": True}
    model: Config = {"type": "BPE", "ignore_merges": True, "merges": _merges(ids), "vocab": _with(ids, special)}
    config = {
        "added_tokens": special_entries(special, special),
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, byte_level(use_regex=False)]},
        "model": model,
        "decoder": byte_level(),
    }
    return msgspec.json.encode(config)


def _leaves_gaps(expression: str) -> bool:
    from tokenmill.engine.splitting.bimachine import DROPPED
    from tokenmill.engine.splitting.matching import Step
    from tokenmill.engine.splitting.splitter import compile_steps

    try:
        return DROPPED in compile_steps([Step(parse(expression), "Removed", invert=True)])[1].marks
    except Unsupported:
        return True


def _read_ranks(text: str, name: str) -> dict[str, int]:
    """Each token, spelled in GPT-2's printable alphabet, with its rank."""
    ids: dict[str, int] = {}
    last = -1
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if fields := line.split():
                encoded, rank = fields
                token = codecs.charmap_decode(binascii.a2b_base64(encoded, strict_mode=True), "strict", ALPHABET)[0]
                if token in ids or not last < int(rank) < 2**31:
                    raise ValueError
                ids[token] = last = int(rank)
        except ValueError:
            raise ModelError(
                f"{name} is not a whole tiktoken rank file: line {number} is {line[:60]!r}, "
                "where a new base64 token and a higher rank are expected"
            ) from None
    if missing := [byte for byte in range(256) if ALPHABET[byte] not in ids]:
        raise ModelError(f"{name} is not a whole tiktoken rank file: it has no token for the byte {missing[0]:#04x}")
    return ids


def _merges(ids: dict[str, int]) -> list[tuple[str, str]]:
    """tiktoken joins any two tokens that spell a third, lowest rank first."""
    return [
        (token[:cut], token[cut:])
        for token in ids
        for cut in range(1, len(token))
        if token[:cut] in ids and token[cut:] in ids
    ]


def _with(ids: dict[str, int], special: Mapping[str, int]) -> dict[str, int]:
    """The library keeps a special token's id only if the model's own vocabulary has it."""
    taken = set(ids.values())
    if not isinstance(special, Mapping):
        raise ConfigError(f"special_tokens must map each token to its id, not be {special!r}")
    for token, index in special.items():
        if token in ids or index in taken or type(index) is not int or not 0 <= index < 2**31:
            raise ConfigError(f"the special token {token!r} needs a spelling and an id of its own, not {index!r}")
        taken.add(index)
    check_highest_id(max(taken), len(taken))
    return {**ids, **special}
