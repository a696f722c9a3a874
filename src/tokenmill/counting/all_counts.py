"""A corpus's counts as they lie in spills, and the weights of its sources.

The driver only describes the work, so what loads Numba is imported when it runs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tokenmill.counting.counts import Counts
from tokenmill.counting.spill_folder import PARTITIONS, Spill, SpillFolder


class SourceCounts(NamedTuple):
    """The spills of one source, whose counts are multiplied by `factor`."""

    spills: Sequence[Spill]
    factor: float = 1.0


def factors_for(weights: Sequence[float], sizes: Sequence[int]) -> list[float]:
    """What to multiply each source by for it to have its weight's share. The least is 1, so no count is lost."""
    least = min(weight / size for weight, size in zip(weights, sizes, strict=True))
    return [weight / size / least for weight, size in zip(weights, sizes, strict=True)]


def merge_partitions(
    space: SpillFolder, sources: Sequence[SourceCounts], partitions: range = range(PARTITIONS)
) -> Iterator[Counts]:
    """Tables that hold each token of these partitions once between them."""
    from tokenmill.counting.spills import add_up

    if any(source.factor != 1 for source in sources):
        space = replace(space, memory=space.memory // 2)  # two sums are held at once

    def tables() -> Iterator[Counts]:
        for spills, factor in sources:
            parts = space.read_partitions(spills, partitions)
            if factor == 1:
                yield from parts
                continue
            # Rounding each token's total, and not each chunk's part of it, keeps the chunk size out of the result.
            for table in add_up(parts, space, depth=1):
                yield table._replace(counts=np.rint(table.counts * factor).astype(np.int64))

    return add_up(tables(), space, depth=1)


@dataclass(frozen=True)
class AllCounts:
    """The spills as the chunks left them, or `merged` so that each token is in one table. They add up to `tokens`."""

    space: SpillFolder
    spills: Sequence[Spill]
    merged: bool
    tokens: int

    def ordered(self) -> Iterator[Counts]:
        from tokenmill.counting.spills import in_order

        if self.merged:
            return in_order((table for spill in self.spills for table in self.space.read(spill)), self.space)
        return in_order(merge_partitions(self.space, [SourceCounts(self.spills)]), self.space)
