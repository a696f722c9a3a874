"""YouTokenToMe models on the BPE kernel."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.batch import CODE_POINTS, Encoded, Int32s, Int64s, Texts, Wanted, allocate
from tokenmill.engine.models.merge import merge
from tokenmill.engine.models.merges import ABSORBED, UNMERGEABLE, build_merges
from tokenmill.kernels.intrinsics import u
from tokenmill.kernels.jit import loop
from tokenmill.kernels.utf8 import Bytes, decode

_SEPARATOR = -1
_WORD_MARK = 0x2581


class _Layout(NamedTuple):
    """A batch as symbols. Word `i` is `word_splits[i]:word_splits[i + 1]`, and starts with the word mark."""

    symbols: Int32s
    starts: Int32s
    ends: Int32s
    word_splits: Int64s
    row_splits: Int64s  # in words


class YttmEngine:
    """`word_seeds(text, words)` gives the dropout seed of each word of a text."""

    def __init__(
        self,
        ids: Mapping[str, int],
        separators: Collection[str],
        rules: Sequence[tuple[int, int, int]],
        unk_id: int,
        dropout: float,
        word_seeds: Callable[[str, int], NDArray[np.uint64]],
    ) -> None:
        self._symbol_of = np.full(CODE_POINTS, UNMERGEABLE, np.int32)
        self._symbol_of[list(map(ord, ids))] = list(ids.values())
        self._mark = int(self._symbol_of[_WORD_MARK])
        self._symbol_of[list(map(ord, separators))] = _SEPARATOR
        self._merges = build_merges(*np.array(rules, np.int64).reshape(-1, 3).T)
        self._unk_id, self._dropout, self._word_seeds = unk_id, dropout, word_seeds

    def encode(self, texts: Texts, wanted: Wanted) -> Encoded:
        most = int(texts.bounds[-1] - texts.bounds[0]) + texts.rows + 1
        symbols, starts, ends = (allocate(most, np.int32) for _ in range(3))
        layout = _Layout(symbols, starts, ends, allocate(most // 2 + 2, np.int64), np.zeros(texts.rows + 1, np.int64))
        _lay_out(self._symbol_of, self._mark, texts.data, texts.bounds, wanted.offsets == "byte", layout)
        seeds = self._seeds(texts, layout.row_splits) if self._dropout else None
        merge(self._merges, symbols, layout.word_splits[: layout.row_splits[-1] + 1], self._dropout, seeds)
        splits, word_ids = np.zeros(texts.rows + 1, np.int64), allocate(most, np.int32)
        _close_up(layout, self._unk_id, splits, word_ids)
        count = splits[-1]
        encoded = Encoded(splits, symbols[:count], word_ids=word_ids[:count] if wanted.word_ids else None)
        return encoded if wanted.offsets == "none" else encoded._replace(starts=starts[:count], ends=ends[:count])

    def is_verbatim(self, data: Bytes, starts: Int64s, ends: Int64s, limits: Int64s) -> NDArray[np.bool_]:
        return np.ones(len(starts), np.bool_)

    def _seeds(self, texts: Texts, row_splits: Int64s) -> NDArray[np.uint64]:
        rows = zip(texts.to_arrow().to_pylist(), np.diff(row_splits).tolist(), strict=True)
        return np.concatenate([self._word_seeds(text, words) for text, words in rows])


@loop
def _lay_out(symbol_of: Int32s, mark: int, data: Bytes, bounds: Int64s, in_bytes: bool, layout: _Layout) -> None:
    symbols, starts, ends, word_splits, row_splits = layout
    count = words = 0
    for row in range(len(bounds) - 1):
        at, offset, offset_before, last = bounds[row], 0, 0, _SEPARATOR
        while at < bounds[row + 1]:
            point, at = decode(data, at, bounds[row + 1])
            symbol, after = symbol_of[u(point)], at - bounds[row] if in_bytes else offset + 1
            if symbol == UNMERGEABLE and last == UNMERGEABLE:
                ends[u(count - 1)] = after
            elif symbol != _SEPARATOR:
                if last == _SEPARATOR:
                    symbols[u(count)], ends[u(count)] = mark, offset
                    starts[u(count)] = offset if words == row_splits[row] else offset_before
                    word_splits[u(words)] = count
                    count, words = count + 1, words + 1
                symbols[u(count)], starts[u(count)], ends[u(count)] = symbol, offset, after
                count += 1
            offset_before, offset, last = offset, after, symbol
        row_splits[row + 1] = words
    word_splits[words] = count


@loop
def _close_up(layout: _Layout, unk_id: int, splits: Int64s, word_ids: Int32s) -> None:
    """Move the tokens together, each ending where the last symbol that it absorbed did."""
    symbols, starts, ends, word_splits, row_splits = layout
    count = 0
    for row in range(len(row_splits) - 1):
        for word in range(row_splits[row], row_splits[row + 1]):
            for at in range(word_splits[u(word)], word_splits[u(word + 1)]):
                symbol = symbols[u(at)]
                symbols[u(count)], starts[u(count)] = unk_id if symbol == UNMERGEABLE else symbol, starts[u(at)]
                word_ids[u(count)] = word - row_splits[row]
                count += symbol != ABSORBED
                ends[u(count - 1)] = ends[u(at)]
        splits[row + 1] = count
