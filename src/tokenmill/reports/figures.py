"""What `inspect` finds. `--json` prints a `Report` as it is, so these names are part of the interface."""

import re
from collections import Counter
from collections.abc import Callable, Iterable

import msgspec
import numpy as np
from numpy.typing import NDArray

from tokenmill.output.manifest import RecordCounts, SourceTotals
from tokenmill.reports.marking import Marked
from tokenmill.rows.counts import TokenCounts

_BINS = 32
_CURVE_POINTS = 120
_COMMONEST = 20
_REASONS = 12


class Bin(msgspec.Struct, frozen=True):
    """`count` lengths are from `least` to `most`."""

    least: int
    most: int
    count: int


class Lengths(msgspec.Struct, frozen=True):
    """Tokens in each `unit`, padding aside. Bins are of equal width, or grow by a ratio where lengths vary widely."""

    unit: str
    least: int
    median: int
    mean: float
    most: int
    bins: list[Bin]

    @classmethod
    def of(cls, unit: str, lengths: NDArray[np.int64], counts: NDArray[np.int64]) -> "Lengths":
        """From distinct lengths in rising order, and how often each occurs."""
        least, most, running = int(lengths[0]), int(lengths[-1]), np.cumsum(counts)
        median = int(lengths[np.searchsorted(running, running[-1] / 2)])
        if most > 8 * max(median, _BINS):
            edges = np.unique([least, *np.geomspace(max(least, 1), most, _BINS)[1:-1].astype(int), most + 1])
        else:
            width = (most - least) // _BINS + 1
            edges = np.arange(least, most + width + 1, width)
        below = np.concatenate([[0], running])[np.searchsorted(lengths, edges)]
        bins = list(map(Bin, edges[:-1].tolist(), (edges[1:] - 1).tolist(), np.diff(below).tolist()))
        return cls(unit, least, median, float(np.average(lengths, weights=counts)), most, bins)


class Rank(msgspec.Struct, frozen=True):
    """The `rank`-th most frequent token occurs `count` times, and the tokens up to it make up `share` of all."""

    rank: int
    count: int
    share: float


class Frequent(msgspec.Struct, frozen=True):
    id: int | None
    token: str | None
    count: int


class Frequencies(msgspec.Struct, frozen=True):
    tokens: int
    distinct: int
    commonest: list[Frequent]
    curve: list[Rank]

    @classmethod
    def of(cls, counts: NDArray[np.int64], name: Callable[[int], tuple[int | None, str | None]]) -> "Frequencies":
        """From counts in falling order. `name` gives the id and the string at a place in that order."""
        running = np.cumsum(counts)
        ranks = np.unique(np.geomspace(1, len(counts), _CURVE_POINTS).round().astype(int)).tolist()
        return cls(
            int(running[-1]),
            len(counts),
            [Frequent(*name(place), count) for place, count in enumerate(counts[:_COMMONEST].tolist())],
            [Rank(rank, int(counts[rank - 1]), float(running[rank - 1] / running[-1])) for rank in ranks],
        )


class ShardSize(msgspec.Struct, frozen=True):
    name: str
    rows: int
    tokens: int
    bytes: int


class Reason(msgspec.Struct, frozen=True):
    reason: str
    count: int


def by_reason(reasons: Iterable[str]) -> list[Reason]:
    """Reasons that differ only in a position or a size count as one."""
    counts = Counter(re.sub(r"(?<![\w-])\d+(,\d{3})*\b", "N", reason) for reason in reasons)
    found = [Reason(*pair) for pair in counts.most_common(_REASONS)]
    rest = counts.total() - sum(reason.count for reason in found)
    return [*found, Reason("other reasons", rest)] if rest else found


class Row(msgspec.Struct, frozen=True):
    """The start of a row of `length` tokens. Without the tokenizer, its text is the ids."""

    shard: str
    number: int
    length: int
    source: str | None
    decoded: Marked


class Report(msgspec.Struct, kw_only=True):
    """`lengths`, `frequencies` and `unknown_rate` describe `frequencies.tokens` of the `tokens`."""

    folder: str
    format: str
    tokenizer: str | None
    input_bytes: int | None
    records: RecordCounts | None
    tokens: int
    rows: int | None = None
    token_balance: TokenCounts | None = None
    sources: list[SourceTotals] = []
    pack: int | None = None
    columns: dict[str, str] = {}
    shards: list[ShardSize] = []
    lengths: Lengths | None = None
    frequencies: Frequencies | None = None
    vocabulary_size: int | None = None
    unknown_rate: float | None = None
    text_bytes_per_token: float | None = None
    rejects: list[Reason] = []
    samples: list[Row] = []
    notes: list[str] = []
