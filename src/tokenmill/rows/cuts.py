"""Which of a record's tokens go into which row: all of them, a truncated run, or overlapping windows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.lists import Indices, splits_of
from tokenmill.rows.bad_rows import refuse
from tokenmill.rows.options import ExampleOptions


class Cuts(NamedTuple):
    """Row `i` holds `lengths[side, i]` tokens of each text of record `records[i]`, after `skips[side, i]` others."""

    records: Indices
    skips: Indices
    lengths: Indices
    windows: Indices | None = None  # each row's number within its record
    truncated: int = 0
    overlap: int = 0

    def only(self, chosen: NDArray[np.bool_] | None) -> "Cuts":
        """Without the rows of records that are not chosen."""
        if chosen is None:
            return self
        rows = chosen[self.records]
        windows = None if self.windows is None else self.windows[rows]
        return Cuts(
            self.records[rows], self.skips[:, rows], self.lengths[:, rows], windows, self.truncated, self.overlap
        )


def long_side(options: ExampleOptions) -> int:
    """The text that windows slide over, and that spans and answers point into."""
    return int(options.pair_column is not None and options.truncation != "only_first")


def cut(lengths: Indices, room: int | None, options: ExampleOptions) -> Cuts:
    """Fit records of `lengths[side, record]` tokens into rows that have `room` tokens left beside their markers."""
    records = np.arange(lengths.shape[1])
    if room is None:
        return Cuts(records, np.zeros_like(lengths), lengths)
    if options.overlap is not None:
        return _windows(lengths, room, options.overlap, long_side(options))
    if len(lengths) == 2 and options.truncation in ("auto", "longest_first"):
        kept = _share(lengths, room)
    else:
        side = long_side(options)
        kept = lengths.copy()
        kept[side] = np.minimum(lengths[side], _room_for(side, lengths, room, at_least=1))
    skips = lengths - kept if options.truncation_side == "left" else np.zeros_like(lengths)
    return Cuts(records, skips, kept, truncated=int(np.maximum(lengths.sum(axis=0) - room, 0).sum()))


def _share(lengths: Indices, room: int) -> Indices:
    """Cut the longer text first. As in tokenizers, an odd token goes to the longer one, or on a tie to the second."""
    first_is_shorter = lengths[0] <= lengths[1]
    shorter = np.minimum(lengths.min(axis=0), room // 2)
    longer = np.minimum(lengths.max(axis=0), room - shorter)
    return np.where(first_is_shorter, [shorter, longer], [longer, shorter])


def _room_for(side: int, lengths: Indices, room: int, at_least: int) -> Indices:
    other = lengths.sum(axis=0) - lengths[side]
    left: Indices = room - other
    refuse(
        (lengths[side] > left) & (left < at_least),
        lambda row: (
            f"the {'first' if side else 'second'} text has {other[row]} tokens and is not to be cut, which leaves "
            f"{max(left[row], 0)} for the other text, where {at_least} are needed; raise max_length"
        ),
    )
    return left


def _windows(lengths: Indices, room: int, overlap: int, side: int) -> Cuts:
    width = _room_for(side, lengths, room, at_least=overlap + 1)
    step = np.maximum(width - overlap, 1)
    later = -(-np.maximum(lengths[side] - width, 0) // step)  # windows after a record's first
    records = np.repeat(np.arange(len(later)), later + 1)
    windows = np.arange(len(records)) - splits_of(later + 1)[records]
    kept = lengths[:, records]
    skips = np.zeros_like(kept)
    skips[side] = windows * step[records]
    kept[side] = np.minimum(kept[side] - skips[side], width[records])
    repeated = later * (overlap + room - width)  # the shared tokens, and the whole of a pair's other text
    return Cuts(records, skips, kept, windows, overlap=int(repeated.sum()))
