"""Writing a vocabulary in `Vocab`'s layouts a block at a time, since it may be larger than memory."""

from collections.abc import Iterable, Mapping
from typing import BinaryIO

import msgspec

from tokenmill.errors import ConfigError, ModelError
from tokenmill.vocab.terms import PLAIN, Terms
from tokenmill.vocab.vocab import Vocab

_HEAD_TOKENS = 1000


def write_vocab(
    blocks: Iterable[list[str]],
    roles: Mapping[str, str],
    json_file: BinaryIO,
    text_file: BinaryIO | None,
    terms: Terms = PLAIN,
) -> None:
    head: list[str] = []
    json_file.write(b'{"all_tokens":[')
    for tokens in filter(None, blocks):
        json_file.write(b"," if head else b"")
        json_file.write(msgspec.json.encode(tokens)[1:-1])
        head += tokens[: _HEAD_TOKENS - len(head)]
        if text_file is not None:
            text_file.write(_lines(tokens))
    json_file.write(b'],"special_token_key_value":' + msgspec.json.encode(roles, order="sorted"))
    json_file.write(b"}" if terms == PLAIN else b',"terms":' + msgspec.json.encode(terms.to_json()) + b"}")
    if text_file is not None and not _reads_back(head):
        raise _refusal(head[0], "at the start of a file it would be taken for JSON, a count or a byte order mark")


def _lines(tokens: list[str]) -> bytes:
    for token in tokens:
        if not token or token != token.strip() or "\n" in token or "\r" in token:
            raise _refusal(token, "a line cannot be empty, hold a line break, or start or end with white space")
    return "\n".join([*tokens, ""]).encode()


def _reads_back(tokens: list[str]) -> bool:
    try:
        return Vocab.from_bytes(_lines(tokens), "").all_tokens == tokens
    except ModelError:
        return False


def _refusal(token: str, reason: str) -> ConfigError:
    return ConfigError(
        f"vocab.txt cannot hold the token {token!r:.80}: {reason}; leave out --vocab-txt, as vocab.json holds any token"
    )
