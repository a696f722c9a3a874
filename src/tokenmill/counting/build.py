"""Choosing a vocabulary from counts."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from tokenmill.counting.counts import Counts
from tokenmill.counting.options import BuildOptions
from tokenmill.errors import InputError
from tokenmill.tokenizers.lookup import index_of
from tokenmill.vocab.terms import PLAIN, Terms
from tokenmill.vocab.vocab import Vocab

_BLOCK_ROWS = 1 << 17


def require_tokens(total: int) -> None:
    if not total:
        raise InputError("the corpus holds no tokens: it is empty, or all its texts are")


@dataclass
class Selection:
    """Chooses from a corpus of `total` tokens, and keeps the figures of its choice."""

    options: BuildOptions
    total: int
    base: Vocab | None = None
    may_be_empty: bool = False
    distinct: int = 0
    size: int = 0
    covered: int = 0  # occurrences that get an id of their own; text that spells a special token does not

    @property
    def roles(self) -> dict[str, str]:
        return self.options.roles_beside(self.base)

    def tokens(self, ordered: Iterable[Counts]) -> Iterator[list[str]]:
        """The vocabulary in id order, a block at a time, from all counts in `Vocab`'s order."""
        require_tokens(self.total)
        reserved, roles = list(dict.fromkeys([*(self.base or ()), *self.options.reserved_token])), self.roles
        # `Vocab` decides the order of the special tokens, which go last unless they have a place already.
        last = [token for token in Vocab([], None, None, **{"unk_token": None, **roles}) if token not in reserved]
        named = reserved + last
        index = index_of(named)
        # A look-up gives -1 for any other token, and so finds the extra item.
        special = set(roles.values())
        is_ordinary = np.array([token not in special for token in named] + [True])
        is_reserved = np.array([True] * len(reserved) + [False] * (len(last) + 1))
        chosen = 0
        yield reserved
        for table in (block for whole in ordered for block in whole.blocks(_BLOCK_ROWS)):
            self.distinct += table.rows
            found = index.lookup(table.tokens.data, table.tokens.bounds[:-1], table.tokens.bounds[1:])
            covers, has_id = table.counts * is_ordinary[found], is_reserved[found]
            kept = (table.counts >= self.options.min_count) & ~has_id
            if self.options.min_documents > 1:
                assert table.documents is not None
                kept &= table.documents >= self.options.min_documents
            if self.options.max_size is not None:
                kept &= chosen + np.cumsum(kept) <= self.options.max_size
            if self.options.coverage is not None:
                wanted = math.ceil(Fraction(str(self.options.coverage)) * self.total)
                kept &= self.covered + np.cumsum(gains := covers * (kept | has_id)) - gains < wanted
            self.covered += int(covers[kept | has_id].sum())
            chosen += int(kept.sum())
            for number in found[kept & (found >= 0)]:
                last.remove(named[number])
            yield (table if kept.all() else table.take(np.flatnonzero(kept))).strings()
        if not (chosen or self.covered or self.may_be_empty):
            times, documents = self.options.min_count, self.options.min_documents
            where, flags = (f" in {documents} documents", " or --min-documents") if documents > 1 else ("", "")
            raise InputError(f"no token occurs {times} times{where}, so none is left; lower --min-count{flags}")
        self.size = len(reserved) + chosen + len(last)
        yield last


def build_vocab(ordered: Iterable[Counts], selection: Selection, terms: Terms = PLAIN) -> Vocab:
    tokens = [token for block in selection.tokens(ordered) for token in block]
    vocab = Vocab(tokens, None, None, **{"unk_token": None, **selection.roles})
    vocab.terms = terms
    return vocab
