"""The options for counting tokens, and for building and training vocabularies."""

from dataclasses import dataclass
from typing import Literal, get_args

from tokenmill.errors import ConfigError
from tokenmill.options import Options, check_number, option, parse_size
from tokenmill.vocab.options import MAX_IDS

Algorithm = Literal["byte-bpe", "bpe", "wordpiece", "unigram"]

# For each algorithm: its unknown token, and its special tokens when none are named.
_DEFAULT_TOKENS: dict[Algorithm, tuple[str | None, tuple[str, ...]]] = {
    "byte-bpe": (None, ("<|endoftext|>",)),
    "bpe": ("<unk>", ()),
    "wordpiece": ("[UNK]", ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")),
    "unigram": ("<unk>", ("<unk>", "<s>", "</s>")),
}
_USUAL_ROLES = {
    **{role: role for role in ("bos", "eos", "pad", "cls", "sep", "mask")},
    "s": "bos",
    "begin_of_text": "bos",
    "/s": "eos",
    "endoftext": "eos",
    "end_of_text": "eos",
}


def _check_tokens(flag: str, tokens: object) -> None:
    if not isinstance(tokens, list | tuple) or not all(isinstance(token, str) and token for token in tokens):
        raise ConfigError(f"{flag} takes a list of tokens, none of them empty, not {tokens!r}")


def _check_distinct(tokens: list[str]) -> None:
    seen = set()
    for token in tokens:
        if token in seen:
            raise ConfigError(f"{token!r} is named twice among the special and reserved tokens; each needs its own id")
        seen.add(token)


@dataclass(frozen=True, kw_only=True)
class CountOptions(Options):
    """Counting"""

    document_frequency: bool = option(False, "also count the documents in which each token occurs")
    count_memory: str = option("512MB", "a worker's counts go to files beyond this much memory", metavar="SIZE")

    def __post_init__(self) -> None:
        super().__post_init__()
        parse_size(self.count_memory, "--count-memory")

    @property
    def count_bytes(self) -> int:
        return parse_size(self.count_memory, "--count-memory")


@dataclass(frozen=True, kw_only=True)
class BuildOptions(Options):
    """The vocabulary"""

    min_count: int = option(1, "leave out tokens that occur less often than this", metavar="N")
    max_size: int | None = option(None, "keep at most this many tokens, special and reserved ones aside", metavar="N")
    coverage: float | None = option(None, "keep the fewest tokens that cover this share of the corpus", metavar="SHARE")
    reserved_token: tuple[str, ...] = option((), "a token that takes one of the first ids", metavar="TOKEN")
    unk_token: str | None = option("<unk>", "the unknown token; '' for none", metavar="TOKEN")
    special_token: tuple[str, ...] = option((), "a special token and its role, as in pad=<pad>", metavar="ROLE=TOKEN")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("--min-count", self.min_count, 1)
        if self.max_size is not None:
            check_number("--max-size", self.max_size, 1, MAX_IDS)
        if self.coverage is not None and not (isinstance(self.coverage, int | float) and 0 < self.coverage <= 1):
            raise ConfigError(f"--coverage is a share above 0 and at most 1, such as 0.99, not {self.coverage!r}")
        _check_tokens("--reserved-token", self.reserved_token)
        _check_tokens("--special-token", self.special_token)
        _check_distinct(list(self.reserved_token))
        _check_distinct(list(self.roles.values()))

    @property
    def roles(self) -> dict[str, str]:
        """The special tokens, as keyword arguments of `Vocab`."""
        roles = {"unk_token": self.unk_token} if self.unk_token else {}
        for entry in self.special_token:
            role, _, token = entry.partition("=")
            keyword = role.removesuffix("_token") + "_token"
            if not (token and role.isidentifier()):
                raise ConfigError(
                    f"a special token needs a role, as in pad=<pad>, but {entry!r} has none; "
                    "use --reserved-token for a token with no role"
                )
            if keyword in roles:
                advice = "; use --unk-token" if keyword == "unk_token" else ""
                raise ConfigError(f"the role {role!r} is given to both {roles[keyword]!r} and {token!r}{advice}")
            roles[keyword] = token
        return roles


@dataclass(frozen=True, kw_only=True)
class TrainOptions(Options):
    """The model"""

    algorithm: Algorithm = option("byte-bpe", "the kind of subword model")
    vocab_size: int = option(32000, "the exact number of ids, special tokens and alphabet included", metavar="N")
    special_token: tuple[str, ...] | None = option(
        None, "a token that takes one of the first ids (default: the algorithm's usual ones)", metavar="TOKEN"
    )
    unk_token: str | None = option(None, "the unknown token (default: the algorithm's usual one)", metavar="TOKEN")
    split_pattern: str | None = option(
        None, "how byte-bpe cuts words: gpt2 (default), llama3, qwen, o200k or a regular expression", metavar="PATTERN"
    )
    lowercase: bool = option(False, "make a model that lowercases its input")
    min_count: int = option(1, "leave out words that occur less often than this", metavar="N")
    train_memory: str = option("8GB", "the most that the trainer may take, by its estimate", metavar="SIZE")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.algorithm not in get_args(Algorithm):
            raise ConfigError(f"--algorithm must be one of {', '.join(get_args(Algorithm))}, not {self.algorithm!r}")
        check_number("--vocab-size", self.vocab_size, 1, MAX_IDS)
        check_number("--min-count", self.min_count, 1)
        parse_size(self.train_memory, "--train-memory")
        if self.special_token is not None:
            _check_tokens("--special-token", self.special_token)
        _check_distinct(self.specials)
        if self.algorithm != "byte-bpe":
            if self.split_pattern is not None:
                raise ConfigError(f"--split-pattern is for byte-bpe; {self.algorithm} cuts words in its own way")
        elif self.unk_token is not None:
            raise ConfigError("byte-bpe can spell every text, so it takes no --unk-token")
        elif self.vocab_size < 256 + len(self.specials):
            raise ConfigError(self.too_small(256))

    @property
    def unknown(self) -> str | None:
        return self.unk_token or _DEFAULT_TOKENS[self.algorithm][0]

    @property
    def specials(self) -> list[str]:
        """The special tokens in id order. The unknown token is first unless it is named among them."""
        usual_unknown, usual = _DEFAULT_TOKENS[self.algorithm]
        if self.special_token is None:
            named = [self.unknown or token if token == usual_unknown else token for token in usual]
        else:
            named = list(self.special_token)
        return named if self.unknown is None or self.unknown in named else [self.unknown, *named]

    @property
    def roles(self) -> dict[str, str]:
        """The unknown token, and the special tokens whose spelling has a usual role."""
        roles = {} if self.unknown is None else {"unk_token": self.unknown}
        for token in self.specials:
            if token != self.unknown and (role := _USUAL_ROLES.get(token.strip("<|[]>").lower())):
                roles.setdefault(f"{role}_token", token)
        return roles

    @property
    def train_bytes(self) -> int:
        return parse_size(self.train_memory, "--train-memory")

    def too_small(self, alphabet: int) -> str:
        advice = "" if self.algorithm == "byte-bpe" else ", or drop rare words and their characters with --min-count"
        return (
            f"--vocab-size {self.vocab_size} is smaller than the alphabet: {alphabet} symbols and "
            f"{len(self.specials)} special tokens; ask for at least {alphabet + len(self.specials)}{advice}"
        )

    def clashing(self, token: str) -> str:
        return (
            f"the special token {token!r} is also a token of this corpus's text, and the two cannot share an id; "
            "choose a spelling such as <|name|>"
        )

    def too_large(self, most: int) -> str:
        return f"--vocab-size {self.vocab_size} is more than this corpus can fill; ask for at most {most}, or add text"
