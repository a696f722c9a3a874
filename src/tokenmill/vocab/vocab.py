"""Tokens numbered from 0, some of them with a role, and the file layouts that they are kept in."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, Self, overload

from tokenmill.errors import ConfigError, ModelError
from tokenmill.vocab.counted_lines import parse_counted_lines
from tokenmill.vocab.terms import PLAIN, Terms

Roles = Mapping[str, str | None]


class Vocab:
    """A vocabulary: tokens numbered from 0. Index it with a token, or a list of them, to get ids.

    Args:
        tokens: A list, which keeps its order, or counts, which are sorted by count and then by token, both descending.
        max_size: The most tokens to take from counts, special tokens aside.
        min_freq: Leave out tokens whose count is below this.
        unk_token: The token whose id any other token gets. With None, looking up another token is a `KeyError`.
        **roles: Further special tokens. `pad_token="<pad>"` gives the attributes `pad_token` and `pad_id`, and adds
            the token at the end if it is missing.

    >>> vocab = Vocab({"rye": 2, "oats": 5}, pad_token="<pad>")
    >>> vocab[["oats", "rye", "spelt"]], vocab.pad_id, vocab.to_tokens([1, 2])
    ([0, 1, 2], 3, ['rye', '<unk>'])
    """

    terms: Terms = PLAIN
    """Whether the entries are lowercased, or n-grams. `--vocab` and `ApplyVocab` treat the text's tokens likewise."""

    def __init__(
        self,
        tokens: Iterable[str] | Mapping[str, int] | None = None,
        max_size: int | None = None,
        min_freq: int | None = None,
        *,
        unk_token: str | None = "<unk>",
        **roles: str | None,
    ) -> None:
        if isinstance(tokens, str):
            raise ConfigError("a Vocab is made from a list or counts of tokens; to read a file, use Vocab.load")
        ordered = _most_frequent(tokens, max_size, min_freq) if isinstance(tokens, Mapping) else tokens
        self._tokens = [] if ordered is None else list(ordered)
        if not set(map(type, self._tokens)) <= {str} and not all(isinstance(token, str) for token in self._tokens):
            raise ConfigError("every token of a vocabulary must be a string")
        self._ids = {token: index for index, token in enumerate(self._tokens)}
        if len(self._ids) != len(self._tokens):
            raise ConfigError(f"the token {Counter(self._tokens).most_common(1)[0][0]!r} is listed more than once")
        self._roles: dict[str, str] = {}
        for role, token in [("unk_token", unk_token), *sorted(roles.items())]:
            self._give_role(role, token)

    def _give_role(self, role: str, token: str | None) -> None:
        if not role.endswith("_token"):
            raise ConfigError(f"unknown vocabulary option {role!r}: a role ends in _token, as pad_token does")
        if token is None:
            return
        if not isinstance(token, str):
            raise ConfigError(f"{role} must be a string or None, not {token!r}")
        if token in self._roles.values():
            raise ConfigError(f"{token!r} cannot be the {role}: it already has another role")
        self._roles[role] = token
        if token not in self._ids:
            self._ids[token] = len(self._tokens)
            self._tokens.append(token)

    @classmethod
    def from_ids(cls, ids: Mapping[str, int], roles: Roles | None = None) -> Self:
        """Keep a model's own numbering. An id that no token has is spelled `<no token N>`."""
        tokens = {index: token for token, index in ids.items()}
        if len(tokens) != len(ids) or not all(type(index) is int and index >= 0 for index in tokens):
            raise ConfigError("every token needs an id of its own, a whole number from 0 up")
        size = max(tokens, default=-1) + 1
        check_highest_id(size - 1, len(tokens))
        ordered = [tokens.get(index, f"<no token {index}>") for index in range(size)]
        return cls(ordered, None, None, **{"unk_token": None, **(roles or {})})

    def __getattr__(self, name: str) -> Any:
        role, _, field = name.rpartition("_")
        token = self.__dict__.get("_roles", {}).get(f"{role}_token")
        if token is None or field not in ("token", "id"):
            raise AttributeError(f"this vocabulary has no {name}")
        return token if field == "token" else self._ids[token]

    @property
    def all_tokens(self) -> list[str]:
        return self._tokens

    @property
    def token_to_idx(self) -> Mapping[str, int]:
        return self._ids

    @property
    def roles(self) -> Mapping[str, str]:
        """Such as `{"unk_token": "<unk>"}`."""
        return self._roles

    @property
    def has_unk(self) -> bool:
        return "unk_token" in self._roles

    @cached_property
    def special_tokens(self) -> list[str]:
        return sorted(self._roles.values(), key=self._ids.__getitem__)

    @cached_property
    def non_special_tokens(self) -> list[str]:
        special = set(self._roles.values())
        return [token for token in self._tokens if token not in special]

    @overload
    def __getitem__(self, tokens: str) -> int: ...
    @overload
    def __getitem__(self, tokens: list[str] | tuple[str, ...]) -> list[int]: ...
    def __getitem__(self, tokens: str | Sequence[str]) -> int | list[int]:
        if isinstance(tokens, str):
            return self[[tokens]][0]
        if not self.has_unk:
            return [self._ids[token] for token in tokens]
        find, unknown = self._ids.get, self._ids[self._roles["unk_token"]]
        return [find(token, unknown) for token in tokens]

    @overload
    def to_tokens(self, ids: int) -> str: ...
    @overload
    def to_tokens(self, ids: Iterable[int]) -> list[str]: ...
    def to_tokens(self, ids: int | Iterable[int]) -> str | list[str]:
        if isinstance(ids, int | Integral):
            return self.to_tokens([int(ids)])[0]
        ids = list(ids)
        check_ids(ids, len(self))
        return [self._tokens[index] for index in ids]

    def __len__(self) -> int:
        return len(self._tokens)

    def __iter__(self) -> Iterator[str]:
        return iter(self._tokens)

    def __contains__(self, token: object) -> bool:
        return token in self._ids

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocab) and (
            (self._tokens, self._roles, self.terms) == (other._tokens, other._roles, other.terms)
        )

    def __hash__(self) -> int:
        return hash((len(self), *self._tokens[:16]))

    def __repr__(self) -> str:
        roles = [f"{role}={token!r}" for role, token in self._roles.items()]
        return f"Vocab({', '.join([f'size={len(self)}', *roles[:8], *['...'] * (len(roles) > 8)])})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_json, (self.to_json(),)

    def to_json(self) -> str:
        content = {"all_tokens": self._tokens, "special_token_key_value": self._roles}
        return json.dumps(
            content | ({} if self.terms == PLAIN else {"terms": self.terms.to_json()}), ensure_ascii=False
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_bytes(self.to_json().encode())

    @classmethod
    def from_json(cls, content: str | bytes, **roles: str | None) -> Self:
        """Read either JSON layout. `roles` serve the token-to-id layout, which records none."""
        parsed = json.loads(content)
        if not isinstance(parsed, dict):
            raise ModelError("expected a JSON object")
        if isinstance(parsed.get("all_tokens"), list):
            saved_roles = parsed.get("special_token_key_value", {})
            if not isinstance(saved_roles, dict):
                raise ModelError("expected special_token_key_value to be an object of role to token")
            vocab = cls(parsed["all_tokens"], None, None, **{"unk_token": None, **saved_roles})
            if "terms" in parsed:
                vocab.terms = Terms.parse(**parsed["terms"])
            return vocab
        if not all(type(index) is int for index in parsed.values()):
            raise ModelError('expected an "all_tokens" list, or an object of token to id')
        return cls.from_ids(parsed, roles)

    @classmethod
    def from_bytes(cls, content: bytes, name: str, **roles: str | None) -> Self:
        """Read any layout. `name` is what errors call the file."""
        try:
            text = content.decode("utf-8-sig")
            if _starts_like_json(text):
                return cls.from_json(text, **roles)
            if not text.strip():
                raise ModelError("it is empty")
            # Only LF ends a line: real vocabularies hold U+2028 and its kin as tokens. Of two equal lines the
            # later counts, as in BERT.
            lines = text.rstrip("\r\n").split("\n")
            if len(lines) == 1:
                lines = lines[0].split("\r")
            if counted := parse_counted_lines(lines):
                return cls([token for token, _ in counted], None, None, **{"unk_token": None, **roles})
            return cls.from_ids({line.strip(): index for index, line in enumerate(lines)}, roles)
        except (ValueError, TypeError, RecursionError) as error:
            raise ModelError(f"{name} is not a vocabulary (UTF-8 JSON, or one token a line): {error}") from None

    @classmethod
    def load(cls, path: str | os.PathLike[str], **roles: str | None) -> Self:
        """From a file, or from the folder that `tokenmill vocab` wrote."""
        if os.path.isdir(path):
            path = Path(path, "vocab.json")
        try:
            content = Path(path).read_bytes()
        except OSError as error:
            raise ModelError(f"cannot read the vocabulary {path}: {error.strerror}") from None
        return cls.from_bytes(content, str(path), **roles)


class IdRangeError(IndexError, ValueError):
    """An id that the vocabulary does not have: a bad index to a `Vocab`, a bad value to `decode`."""

    def __str__(self) -> str:
        return f"the id {self.args[0]} is out of range: expected 0 to {self.args[1] - 1}"


VocabSource = Vocab | str | os.PathLike[str]


def load_vocab(source: VocabSource, **roles: str | None) -> Vocab:
    """Read a vocabulary from a file.

    Args:
        source: A vocab.json, a JSON object of token to id, a text file with a token on each line (with or without a
            count before or after it), or the folder that `tokenmill vocab` wrote. A `Vocab` is returned as it is.
        **roles: Special tokens such as `unk_token="[UNK]"`, for a file that records none.

    >>> import pathlib, tempfile
    >>> file = pathlib.Path(tempfile.mkdtemp(), "counts.txt")
    >>> _ = file.write_text("12 oats\\n7 rye\\n")
    >>> load_vocab(file, unk_token="<unk>").all_tokens
    ['oats', 'rye', '<unk>']
    """
    if isinstance(source, Vocab):
        return source
    if not isinstance(source, str | os.PathLike):
        raise ConfigError(f"expected a Vocab or the path of one, not {type(source).__name__}")
    return Vocab.load(source, **roles)


def check_ids(ids: Sequence[int], size: int) -> None:
    for extreme in (min(ids), max(ids)) if ids else ():
        if not 0 <= extreme < size:
            raise IdRangeError(extreme, size)


def check_highest_id(highest: int, tokens: int) -> None:
    """Gaps in the ids are filled, so one stray id could take all memory."""
    if highest >= 2 * tokens + 1_000_000:
        raise ConfigError(f"the id {highest} is out of range for a vocabulary of {tokens} tokens")


def _starts_like_json(text: str) -> bool:
    """A text vocabulary may start with the token `{`, but a quoted key does not follow it."""
    head = text.lstrip()[:1000]
    if head.startswith("["):
        return head[1:].lstrip().startswith('"') and '",' in head
    return head.startswith("{") and (text.strip() == "{}" or (head[1:].lstrip().startswith('"') and '":' in head))


def _most_frequent(counts: Mapping[str, int], max_size: int | None, min_freq: int | None) -> list[str]:
    if min_freq is not None and min_freq <= 0:
        raise ConfigError(f"min_freq must be positive, not {min_freq}")
    if max_size is not None and max_size < 0:
        raise ConfigError(f"max_size cannot be negative, not {max_size}")
    kept = [(count, token) for token, count in counts.items() if min_freq is None or count >= min_freq]
    return [token for _, token in sorted(kept, reverse=True)[:max_size]]
