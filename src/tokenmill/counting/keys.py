"""Counting for each key in one pass. A token is counted as `key/token`, so adding up and sorting need no change."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.arrays.batch import Int64s, Texts
from tokenmill.arrays.lists import numbers, plain_layout, splits_of, to_arrow
from tokenmill.counting.count_file import regrouped
from tokenmill.counting.counters import Counter, count_column
from tokenmill.counting.counts import Counts
from tokenmill.counting.spill_folder import SpillFolder
from tokenmill.counting.tally import Tally
from tokenmill.errors import InputError

MOST_KEYS = 10_000
_LONGEST_KEY = 150  # bytes, so that a folder can be named for it


def escape(key: str) -> str:
    """A spelling of the key that has no slash and can be part of a file name. `unquote` undoes it."""
    return re.sub(r"[^\w.-]", lambda found: quote(found[0], safe=""), key)


def rows_by_key(keys: pa.Array) -> Iterator[tuple[str | None, Int64s]]:
    """Each distinct key as text, with the numbers of its rows in order."""
    if pa.types.is_nested(keys.type):
        raise InputError(f"a key must be a string or a number, not {keys.type}")
    encoded = plain_layout(keys).cast(pa.large_string()).dictionary_encode(null_encoding="encode")
    check_key_count(len(encoded.dictionary))
    order = np.argsort(indices := numbers(encoded.indices), kind="stable")
    ends = pairwise(splits_of(np.bincount(indices, minlength=len(encoded.dictionary))))
    return ((key, order[start:end]) for key, (start, end) in zip(encoded.dictionary.to_pylist(), ends, strict=True))


def check_key_count(count: int) -> None:
    if count > MOST_KEYS:
        raise InputError(f"--by makes a vocabulary for each value, and there are over {MOST_KEYS:,} values")


def count_by_key(
    counter: Counter, tally: Tally, column: pa.Array, keys: pa.Array, refuse: Callable[[int, str], None]
) -> int:
    """As `count_column`, with a key for each row."""
    tokens, refused = 0, list[tuple[int, str]]()
    for key, rows in rows_by_key(keys):
        if key is None or len((name := escape(key)).encode()) > _LONGEST_KEY:
            reason = "the key is null" if key is None else f"the key is over {_LONGEST_KEY} bytes long"
            refused += [(row, reason) for row in rows.tolist()]
            continue
        own, bad = Tally(tally.by_document), dict[int, str]()
        tokens += count_column(counter, own, column.take(to_arrow(rows)), bad.__setitem__)
        refused += [(int(rows[row]), reason) for row, reason in bad.items()]
        tally.add_counts(with_key(own.counts(), name))
    for row, reason in sorted(refused):
        refuse(row, reason)
    return tokens


def with_key(table: Counts, escaped: str) -> Counts:
    return table._replace(
        tokens=Texts.from_arrow(pc.binary_replace_slice(table.tokens.to_arrow(), 0, 0, f"{escaped}/"))
    )


def split_by_key(table: Counts) -> Iterator[tuple[str, Counts]]:
    """Each escaped key with its own rows, which keep their order and lose the key."""
    parts = pc.split_pattern(table.tokens.to_arrow(), "/", max_splits=1).flatten()
    keys, tokens = (parts.take(to_arrow(np.arange(first, len(parts), 2))) for first in (0, 1))
    plain = table._replace(tokens=Texts.from_arrow(tokens))
    return ((str(key), plain.take(rows)) for key, rows in rows_by_key(keys))


def each_key(ordered: Iterable[Counts], space: SpillFolder) -> Iterator[tuple[str, int, Iterator[Counts]]]:
    """Each escaped key, its total and its ordered counts. They pass through a file, as the keys come mixed."""
    places: dict[str, list[int]] = {}
    totals: dict[str, int] = {}

    def tables() -> Iterator[Counts]:
        parts = (part for table in regrouped(ordered) for part in split_by_key(table))
        for place, (key, table) in enumerate(parts):
            places.setdefault(key, []).append(place)
            totals[key] = totals.get(key, 0) + int(table.counts.sum())
            check_key_count(len(places))
            yield table

    spill = space.write(tables())
    for key in sorted(places):
        yield key, totals[key], space.read(spill, places[key])
    space.remove([spill])
