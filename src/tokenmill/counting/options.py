"""The options for counting tokens, and for building and training vocabularies."""

from collections.abc import Container
from dataclasses import dataclass, fields
from itertools import count, islice
from typing import Literal, get_args

from tokenmill.errors import ConfigError
from tokenmill.options import Options, check_number, option, parse_size
from tokenmill.vocab.options import MAX_IDS
from tokenmill.vocab.terms import Terms
from tokenmill.vocab.vocab import Vocab
from tokenmill.vocab.word_vocab import load_for_words

Algorithm = Literal["byte-bpe", "bpe", "wordpiece", "unigram"]

# For each algorithm: its unknown token, and its special tokens when none are named.
_DEFAULT_TOKENS: dict[Algorithm, tuple[str | None, tuple[str, ...]]] = {
    "byte-bpe": (None, ("<|endoftext|>",)),
    "bpe": ("<unk>", ()),
    "wordpiece": ("[UNK]", ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")),
    "unigram": ("<unk>", ("<unk>", "<s>", "</s>")),
}
_ROLES = ("bos", "eos", "pad", "cls", "sep", "mask")
# These shape a new model, and a base model has its own.
_NOT_WITH_BASE = {"algorithm", "vocab_size", "unk_token", "split_pattern", "lowercase", "byte_fallback"}
_NOT_WITH_BASE |= {"add_bos", "add_eos"}
_USUAL_ROLES = {
    **{role: role for role in _ROLES},
    "s": "bos",
    "begin_of_text": "bos",
    "/s": "eos",
    "endoftext": "eos",
    "end_of_text": "eos",
}


def _check_tokens(flag: str, tokens: object) -> None:
    if not isinstance(tokens, list | tuple) or not all(isinstance(token, str) and token for token in tokens):
        raise ConfigError(f"{flag} takes a list of tokens, none of them empty, not {tokens!r}")


def _role_and_token(entry: str) -> tuple[str | None, str]:
    """A token may hold `=`, so only the name of a role counts as one."""
    role, _, token = entry.partition("=")
    if token and role.removesuffix("_token") == "unk":
        raise ConfigError(f"name the unknown token with --unk-token, not as {entry!r}")
    return (role, token) if token and (role := role.removesuffix("_token")) in _ROLES else (None, entry)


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
class TermOptions(Options):
    """What is counted"""

    lowercase: bool = option(False, "lowercase the tokens")
    ngrams: str = option("1", "count runs of up to N tokens, or of M to N, joined by spaces", metavar="[M-]N")
    by: str | None = option(None, "count apart for each value of this column, or for each `source`", metavar="COLUMN")

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.terms

    @property
    def terms(self) -> Terms:
        return Terms.parse(self.lowercase, self.ngrams)


@dataclass(frozen=True, kw_only=True)
class BuildOptions(Options):
    """The vocabulary"""

    min_count: int = option(1, "leave out tokens that occur less often than this", metavar="N")
    min_documents: int = option(1, "leave out tokens that occur in fewer documents than this", metavar="N")
    max_size: int | None = option(None, "keep at most this many tokens, special and reserved ones aside", metavar="N")
    coverage: float | None = option(None, "keep the fewest tokens that cover this share of the corpus", metavar="SHARE")
    reserved_token: tuple[str, ...] = option((), "a token that takes one of the first ids", metavar="TOKEN")
    unk_token: str | None = option("<unk>", "the unknown token; '' for none", metavar="TOKEN")
    special_token: tuple[str, ...] = option((), "a special token and its role, as in pad=<pad>", metavar="ROLE=TOKEN")
    base: str | None = option(None, "a vocabulary to grow: its tokens keep their ids", metavar="FILE")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("--min-count", self.min_count, 1)
        check_number("--min-documents", self.min_documents, 1)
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

    def load_base(self) -> Vocab | None:
        base = None if self.base is None else load_for_words(self.base)
        self.roles_beside(base)
        return base

    def roles_beside(self, base: Vocab | None) -> dict[str, str]:
        """The roles of the vocabulary that is grown, and any further ones."""
        roles, kept = self.roles, {} if base is None else base.roles
        if "unk_token" in kept and self.unk_token == BuildOptions.unk_token:
            del roles["unk_token"]
        for role, token in roles.items():
            if kept.get(role, token) != token or (role not in kept and token in kept.values()):
                raise ConfigError(f"{token!r} cannot be the {role}, since --base has the special tokens {dict(kept)}")
        return {**kept, **roles}

    def check_base(self, base: Vocab | None, counted: Terms) -> None:
        if base is not None and base.terms != counted:
            raise ConfigError(f"--base holds {base.terms}, so it cannot grow from counts of {counted}")


@dataclass(frozen=True, kw_only=True)
class TrainOptions(Options):
    """The model"""

    algorithm: Algorithm = option("byte-bpe", "the kind of subword model")
    vocab_size: int = option(32000, "the exact number of ids, special tokens and alphabet included", metavar="N")
    special_token: tuple[str, ...] | None = option(
        None,
        "a token that takes one of the first ids, as in <s> or bos=<s> (default: the algorithm's usual ones)",
        metavar="[ROLE=]TOKEN",
    )
    reserved_special_tokens: int = option(0, "add this many spare special tokens, to be given a use later", metavar="N")
    add_bos: bool = option(False, "make a model that puts its bos token before each text")
    add_eos: bool = option(False, "make a model that puts its eos token after each text")
    chat_template: str | None = option(None, "a Jinja chat template to save with the model", metavar="FILE")
    byte_fallback: bool = option(False, "for bpe and unigram: mark spaces with ▁, and spell rare characters in bytes")
    max_token_length: int | None = option(
        None, "learn no token of more characters than this, or for a byte-level model bytes", metavar="N"
    )
    unk_token: str | None = option(None, "the unknown token (default: the algorithm's usual one)", metavar="TOKEN")
    split_pattern: str | None = option(
        None, "how byte-bpe cuts words: gpt2 (default), llama3, qwen, o200k or a regular expression", metavar="PATTERN"
    )
    lowercase: bool = option(False, "make a model that lowercases its input")
    min_count: int = option(1, "leave out words that occur less often than this", metavar="N")
    train_memory: str = option("8GB", "the most that the trainer may take, by its estimate", metavar="SIZE")
    base: str | None = option(None, "a BPE tokenizer to add tokens to: a Hub name, a folder or a file", metavar="SPEC")
    revision: str | None = option(None, "the branch, tag or commit of a --base on the Hub", metavar="REV")
    add_tokens: int | None = option(None, "the number of tokens to learn on top of --base", metavar="N")
    hold_out: float = option(0.05, "with --base, the share of documents to measure the gain on", metavar="SHARE")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.algorithm not in get_args(Algorithm):
            raise ConfigError(f"--algorithm must be one of {', '.join(get_args(Algorithm))}, not {self.algorithm!r}")
        check_number("--vocab-size", self.vocab_size, 1, MAX_IDS)
        check_number("--min-count", self.min_count, 1)
        parse_size(self.train_memory, "--train-memory")
        if self.special_token is not None:
            _check_tokens("--special-token", self.special_token)
        check_number("--reserved-special-tokens", self.reserved_special_tokens, 0, 1_000_000)
        if self.max_token_length is not None:
            check_number("--max-token-length", self.max_token_length, 2)
        _check_distinct(self.named_tokens)
        _check_distinct(self.specials)
        _ = self.roles, self.markers
        if self.base:
            self._check_extending()
        elif self.add_tokens is not None or self.revision or self.hold_out != TrainOptions.hold_out:
            raise ConfigError("--add-tokens, --hold-out and --revision need --base, the tokenizer to add tokens to")
        else:
            self._check_algorithm()

    def _check_extending(self) -> None:
        if self.add_tokens is None:
            raise ConfigError("--base needs --add-tokens, the number of tokens to learn")
        check_number("--add-tokens", self.add_tokens, 1, MAX_IDS)
        if not 0 <= self.hold_out < 1:
            raise ConfigError(f"--hold-out is a share from 0 up to 1, such as 0.05, not {self.hold_out}")
        for field in fields(TrainOptions):
            if field.name in _NOT_WITH_BASE and getattr(self, field.name) != field.default:
                raise ConfigError(f"--{field.name.replace('_', '-')} is for a new model; --base keeps its own settings")

    def _check_algorithm(self) -> None:
        if self.byte_fallback and self.algorithm not in ("bpe", "unigram"):
            raise ConfigError(f"--byte-fallback needs --algorithm bpe or unigram, not {self.algorithm}")
        if self.algorithm != "byte-bpe" and self.split_pattern is not None:
            raise ConfigError(f"--split-pattern is for byte-bpe; {self.algorithm} cuts words in its own way")
        if self.algorithm == "byte-bpe" and self.unk_token is not None:
            raise ConfigError("byte-bpe can spell every text, so it takes no --unk-token")
        alphabet = 257 if self.byte_fallback else 256 if self.algorithm == "byte-bpe" else 0
        if alphabet and self.vocab_size < alphabet + len(self.specials):
            raise ConfigError(self.too_small(alphabet))

    @property
    def unknown(self) -> str | None:
        return self.unk_token or _DEFAULT_TOKENS[self.algorithm][0]

    @property
    def named_tokens(self) -> list[str]:
        """The entries of `special_token`, or else the algorithm's usual tokens."""
        if self.special_token is not None or self.base:
            return list(self.special_token or ())
        usual_unknown, usual = _DEFAULT_TOKENS["unigram" if self.byte_fallback else self.algorithm]
        return [self.unknown or token if token == usual_unknown else token for token in usual]

    @property
    def specials(self) -> list[str]:
        """The special tokens in id order. The unknown token is first unless it is named among them."""
        named = self.specials_beside(())
        return named if self.unknown is None or self.unknown in named else [self.unknown, *named]

    def specials_beside(self, known: Container[str]) -> list[str]:
        """The named and the reserved special tokens, but for those that are `known`."""
        named = dict.fromkeys(token for _, token in map(_role_and_token, self.named_tokens) if token not in known)
        spare = (f"<|reserved_special_token_{number}|>" for number in count())
        spare = (token for token in spare if token not in known and token not in named)
        return [*named, *islice(spare, self.reserved_special_tokens)]

    @property
    def roles(self) -> dict[str, str]:
        """The unknown token, the roles that are given, and for a new model those that a token's spelling suggests."""
        roles = {} if self.unknown is None else {"unk_token": self.unknown}
        entries = list(map(_role_and_token, self.named_tokens))
        for role, token in entries:
            if role and roles.setdefault(f"{role}_token", token) != token:
                raise ConfigError(f"the role {role!r} is given to both {roles[f'{role}_token']!r} and {token!r}")
        for given, token in () if self.base else entries:
            if not given and token != self.unknown and (role := _USUAL_ROLES.get(token.strip("<|[]>").lower())):
                roles.setdefault(f"{role}_token", token)
        return roles

    @property
    def markers(self) -> dict[str, str]:
        """The tokens that the model puts around a text, by role."""
        wanted = [
            role for role, is_added in (("bos", self.add_bos), ("eos", self.add_eos)) if is_added and not self.base
        ]
        for role in wanted:
            if f"{role}_token" not in self.roles:
                raise ConfigError(f"--add-{role} needs a token with that role: add --special-token '{role}=TOKEN'")
        return {role: self.roles[f"{role}_token"] for role in wanted}

    @property
    def train_bytes(self) -> int:
        return parse_size(self.train_memory, "--train-memory")

    def too_small(self, alphabet: int) -> str:
        is_fixed = self.algorithm == "byte-bpe" or self.byte_fallback
        advice = "" if is_fixed else ", or drop rare words and their characters with --min-count"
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
