"""What a word vocabulary's entries are: tokens as they come, or lowercased, or n-grams of them."""

import re
from typing import NamedTuple

from tokenmill.errors import ConfigError

_LONGEST = 10


class Terms(NamedTuple):
    """Each run of `shortest` to `longest` tokens is a term, with a space between its tokens."""

    lowercase: bool = False
    shortest: int = 1
    longest: int = 1

    @classmethod
    def parse(cls, lowercase: bool, ngrams: str) -> "Terms":
        found = re.fullmatch(r"\s*(?:(\d{1,9})\s*[-,]\s*)?(\d{1,9})\s*", ngrams)
        if not (found and 1 <= (shortest := int(found[1] or 1)) <= int(found[2]) <= _LONGEST):
            raise ConfigError(f"--ngrams is a length from 1 to {_LONGEST}, or a range such as 2-3, not {ngrams!r}")
        return cls(lowercase, shortest, int(found[2]))

    @property
    def ngrams(self) -> str:
        return f"{self.shortest}-{self.longest}"

    def to_json(self) -> dict[str, object]:
        return {"lowercase": self.lowercase, "ngrams": self.ngrams}

    def __str__(self) -> str:
        return "lowercased " * self.lowercase + (f"{self.ngrams}-grams" if self.longest > 1 else "tokens")


PLAIN = Terms()
