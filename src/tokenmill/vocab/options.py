"""The options for applying a vocabulary."""

from dataclasses import dataclass

from tokenmill.errors import ConfigError
from tokenmill.options import Options, check_number, option

MAX_IDS = 2**31 - 1


@dataclass(frozen=True, kw_only=True)
class LookupOptions(Options):
    """Applying a vocabulary"""

    vocab: str | None = option(None, "turn a word-level tokenizer's tokens into ids with this file", metavar="FILE")
    hash_buckets: int = option(0, "hash tokens outside --vocab into this many further ids", metavar="N")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("--hash-buckets", self.hash_buckets, 0, MAX_IDS)
        if self.hash_buckets and self.vocab is None:
            raise ConfigError("--hash-buckets needs --vocab")
