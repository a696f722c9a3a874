"""The tokens of the words seen so far. Looking a word up costs a tenth of tokenizing it as a text of its own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.arrays.batch import Texts
from tokenmill.engine.strings import StringTable
from tokenmill.rows.bad_rows import BadRows
from tokenmill.rows.columns import Tokenized

_MOST_BYTES = 2**26

# Not an attribute of its owner, which must pickle and hash the same before and after use.
_idle: "WeakKeyDictionary[object, list[WordCache]]" = WeakKeyDictionary()


class WordCache:
    """For one thread at a time. `tokens` has a text for each distinct word."""

    def __init__(self) -> None:
        self._table = StringTable()
        self.tokens = Tokenized(np.zeros(1, np.int64), {}, None, [])

    def look_up(self, words: Texts, tokenize: Callable[[pa.Array], Tokenized]) -> NDArray[np.int32]:
        """Each word's number in `tokens`. `BadRows` from `tokenize` is raised again with the places of the words."""
        known = len(self._table)
        found = self._table.intern(words.data, words.bounds[:-1], words.bounds[1:])
        if len(self._table) > known or not known:
            try:
                new = tokenize(self._table.strings().to_arrow()[known:])
            except BadRows as bad:
                places = np.flatnonzero(np.isin(found - known, list(bad.reasons))).tolist()
                raise BadRows({place: bad.reasons[found[place] - known] for place in places}) from None
            splits, columns = self.tokens[:2]
            for name, values in new.columns.items():
                join = pa.concat_arrays if isinstance(values, pa.Array) else np.concatenate
                columns[name] = join([columns[name], values] if name in columns else [values])
            self.tokens = self.tokens._replace(splits=np.append(splits, splits[-1] + new.splits[1:]))
        return found

    @property
    def nbytes(self) -> int:
        return self._table.nbytes + sum(int(values.nbytes) for values in self.tokens.columns.values())


@contextmanager
def borrowed_cache(owner: object) -> Iterator[WordCache]:
    """One of `owner`'s caches. It is not used again if it has grown large, or an error left it half filled."""
    idle = _idle.setdefault(owner, [])
    try:
        cache = idle.pop()
    except IndexError:
        cache = WordCache()
    yield cache
    if cache.nbytes < _MOST_BYTES:
        idle.append(cache)
