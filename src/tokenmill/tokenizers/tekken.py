"""Mistral's tekken.json, turned into the equal tokenizer.json."""

import codecs
import hashlib
from typing import Unpack

import msgspec

from tokenmill.errors import ConfigError, ModelError
from tokenmill.kernels import store
from tokenmill.tokenizers.base import Common
from tokenmill.tokenizers.files import FilePath, read_model
from tokenmill.tokenizers.huggingface.config import template_processor
from tokenmill.tokenizers.huggingface.tokenizer import HuggingFaceTokenizer
from tokenmill.tokenizers.tiktoken_ranks import _convert

# Files from before version 7 of the format do not list their special tokens.
_UNLISTED_SPECIAL = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]"),
    *("[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]", "[PREFIX]", "[MIDDLE]"),
    *("[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]"),
)
_ROLES = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
_MOST_SPECIAL = 2**20


class _Header(msgspec.Struct):
    pattern: str
    default_vocab_size: int
    default_num_special_tokens: int


class _Token(msgspec.Struct):
    rank: int
    token_bytes: str


class _SpecialToken(msgspec.Struct):
    rank: int
    token_str: str


class _File(msgspec.Struct):
    config: _Header
    vocab: list[_Token]
    special_tokens: list[_SpecialToken] | None = None


class TekkenTokenizer(HuggingFaceTokenizer):
    """Mistral's byte-level BPE. Its special tokens have the lowest ids, and its marker is `<s>` before the text.

    Args:
        model_path: The tekken.json file.
    """

    def __init__(self, model_path: FilePath, **common: Unpack[Common]) -> None:
        saved, name = read_model(model_path).removeprefix(codecs.BOM_UTF8), str(model_path)
        content = store.for_model(("tekken", hashlib.sha256(saved).hexdigest()), lambda: _converted(saved, name))
        self._open(content, name, _ROLES, common, checked=True)


def _converted(saved: bytes, name: str) -> bytes:
    try:
        file = msgspec.json.decode(saved, type=_File)
        first, size = file.config.default_num_special_tokens, file.config.default_vocab_size
        if not 0 <= first <= _MOST_SPECIAL or not 0 < size - first <= len(file.vocab):
            raise ValueError(f"it lists {len(file.vocab)} tokens, for {size} ids of which {first} are special")
        listed = {token.rank: token.token_str for token in file.special_tokens or ()}
        listed = listed or dict(enumerate(_UNLISTED_SPECIAL))
        special = {listed.get(index, f"<SPECIAL_{index}>"): index for index in range(first)}
        ranks = "\n".join(f"{token.token_bytes} {token.rank + first}" for token in file.vocab[: size - first])
        parts = msgspec.json.decode(
            _convert(ranks, "its vocab", file.config.pattern, special), type=dict[str, msgspec.Raw]
        )
    except (ValueError, msgspec.DecodeError, ConfigError, ModelError) as error:
        raise ModelError(f"{name} is not a whole, valid tekken.json: {error}") from None
    start = ("<s>", special["<s>"]) if "<s>" in special else None
    return msgspec.json.encode({**parts, "post_processor": template_processor(start, None)})
