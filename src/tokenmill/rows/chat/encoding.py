"""Pieces of text to ids and a loss mask. A control token that a message spells is encoded again, as plain text."""

import copy
import threading
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.batch import Int32s, Texts, Wanted
from tokenmill.arrays.lists import Indices, splits_of
from tokenmill.rows.chat.renderer import TRAINED, Pieces
from tokenmill.tokenizers.base import Tokenizer

# A token is barred from a piece if its rank and the piece's writer add up to _BARRED.
CONTROL_RANK, TURN_RANK, _BARRED = 1, 2, 3
_SEAM = "\U0010fffe\U0010fffd"  # stands for the token before a section, after which some models add no space

_plain_tokenizers: dict[tuple[str, ...], Tokenizer] = {}
_lock = threading.Lock()


class Masked(NamedTuple):
    """Row `i` has tokens `splits[i]:splits[i + 1]`. Those from each of `opening` up to its `closing` are trained."""

    splits: Indices
    ids: Int32s
    opening: Indices
    closing: Indices
    forging: Indices  # the row of each control token that a message spells

    def trained_before(self, places: Indices) -> Indices:
        """How many trained tokens come before each place."""
        begun = np.searchsorted(self.opening, places)
        unfinished = np.maximum(np.append(0, self.closing)[begun] - places, 0)
        return splits_of(self.closing - self.opening)[begun] - unfinished  # type: ignore[no-any-return]


class ChatEncoder:
    """`ranks` gives each control token its rank."""

    def __init__(self, tokenizer: Tokenizer, ranks: dict[str, int]) -> None:
        self._tokenizer = tokenizer
        self.matching = copy.copy(tokenizer.matching_special_tokens())  # a copy shares what its equals have built
        self._controls = sorted(ranks)
        self._ranks = {index: rank for token, rank in ranks.items() if (index := tokenizer.token_id(token)) is not None}

    def encode(self, pieces: Pieces) -> Masked:
        bounds = splits_of(np.fromiter(map(len, pieces.texts), np.int64, len(pieces.texts)))
        flags = np.frombuffer(b"".join([form.flags for form in pieces.forms]), np.uint8)
        row_sizes = np.fromiter(chain.from_iterable([form.row_sizes for form in pieces.forms]), np.int64)
        texts = Texts(np.frombuffer(b"".join(pieces.texts), np.uint8), bounds[splits_of(row_sizes)])
        found = self.matching.encode_flat(texts, Wanted("byte"))
        assert found.ids is not None and found.starts is not None and found.ends is not None
        splits, ids, starts, ends = found.row_splits, found.ids, found.starts, found.ends

        controls, ranks = self._find_controls(ids)
        rows = np.searchsorted(splits, controls, "right") - 1
        low, high = starts[controls] + texts.bounds[rows], ends[controls] + texts.bounds[rows]
        forged = _is_forged(texts, bounds, flags % TRAINED, low, high, ranks)
        if forged.any():
            splits, ids, starts, ends = self._mend(texts, splits, [ids, starts, ends], controls, rows, forged)

        opening, closing, early = _trained(bounds, flags, splits_of(row_sizes), splits, starts, ends)
        # A prompt's last control token may take in the white space that starts the turn.
        opening[early] += np.isin(ids[opening[early]], list(self._ranks))
        return Masked(splits, ids, opening, closing, rows[forged])

    def _find_controls(self, ids: Int32s) -> tuple[Indices, NDArray[np.uint8]]:
        if not self._ranks:
            return np.zeros(0, np.int64), np.zeros(0, np.uint8)
        lowest, highest = min(self._ranks), max(self._ranks)
        table = np.zeros(highest + 1, np.uint8)
        table[list(self._ranks)] = list(self._ranks.values())
        places = np.flatnonzero((ids >= lowest) & (ids <= highest))  # they tend to be numbered together
        ranks = table[ids[places]]
        return places[ranks > 0], ranks[ranks > 0]

    def _mend(
        self,
        texts: Texts,
        splits: Indices,
        columns: list[Int32s],
        controls: Indices,
        rows: Indices,
        forged: NDArray[np.bool_],
    ) -> tuple[Indices, Int32s, Int32s, Int32s]:
        """Encode as plain text each section, between two true control tokens, that has a forged one."""
        _, starts, ends = columns
        true = np.concatenate([[-1], controls[~forged], splits[-1:]])
        after = np.searchsorted(true, controls[forged])
        firsts, kept = np.unique(np.maximum(true[after - 1] + 1, splits[rows[forged]]), return_index=True)
        rows = rows[forged][kept]
        stops = np.minimum(true[after[kept]], splits[rows + 1])
        plain, seam = self._plain()
        sections, shifts, skips = [], [], []
        for row, first, stop in zip(rows.tolist(), firsts.tolist(), stops.tolist(), strict=True):
            text = texts.data[texts.bounds[row] : texts.bounds[row + 1]]
            low, lead = (0, b"") if first == splits[row] else (int(ends[first - 1]), seam)
            sections.append(lead + text[low : len(text) if stop == splits[row + 1] else starts[stop]].tobytes())
            shifts.append(low - len(lead))
            skips.append(int(bool(lead)))
        again = Texts(np.frombuffer(b"".join(sections), np.uint8), splits_of(np.array(list(map(len, sections)))))
        new = plain.encode_flat(again, Wanted("byte"))
        lows, highs = new.row_splits[:-1] + skips, new.row_splits[1:]
        mended = []
        for old, fresh, moves in zip(columns, (new.ids, new.starts, new.ends), (False, True, True), strict=True):
            assert fresh is not None
            parts = [old[: firsts[0]]]
            for at, until in enumerate([*firsts[1:], len(old)]):
                parts += [fresh[lows[at] : highs[at]] + shifts[at] * moves, old[stops[at] : until]]
            mended.append(np.concatenate(parts))
        growth = np.bincount(rows, highs - lows - (stops - firsts), len(splits) - 1).astype(np.int64)
        return splits + splits_of(growth), mended[0], mended[1], mended[2]

    def _plain(self) -> tuple[Tokenizer, bytes]:
        """The tokenizer without its control tokens, and what to put before a section that does not start a row."""
        from tokenmill.tokenizers.huggingface.tokenizer import HuggingFaceTokenizer

        matching = self.matching
        if not isinstance(matching, HuggingFaceTokenizer):
            return self._tokenizer, b""
        with _lock:
            if (key := (matching.fingerprint, *self._controls)) not in _plain_tokenizers:
                added = [
                    {**token, "special": token["content"] in self._controls}
                    for token in matching.config["added_tokens"]
                ]
                flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
                added.append({"id": matching.max_id + 1, "content": _SEAM, **flags})
                content = msgspec.json.encode({**matching.config, "added_tokens": added})
                engine = matching.engine_is_on
                _plain_tokenizers.clear()
                _plain_tokenizers[key] = HuggingFaceTokenizer.from_content(content, matching.name, engine=engine)
            return _plain_tokenizers[key], _SEAM.encode()


def _trained(
    bounds: Indices, flags: NDArray[np.uint8], first_pieces: Indices, splits: Indices, starts: Int32s, ends: Int32s
) -> tuple[Indices, Indices, NDArray[np.bool_]]:
    """The ranges of the tokens that have any part in a trained piece, and whether each starts before its piece."""
    is_trained = np.concatenate([[False], flags >= TRAINED, [False]])
    opens = is_trained[1:-1] & ~is_trained[:-2]
    closes = is_trained[1:-1] & ~is_trained[2:]
    opens[first_pieces[:-1]] = is_trained[first_pieces[:-1] + 1]
    closes[first_pieces[1:] - 1] = is_trained[first_pieces[1:]]
    rows_of_spans = np.searchsorted(first_pieces, np.flatnonzero(opens), "right") - 1
    origins = bounds[first_pieces[rows_of_spans]]
    first, last = splits[rows_of_spans], splits[rows_of_spans + 1]
    lows, highs = bounds[:-1][opens] - origins, bounds[1:][closes] - origins
    closing = _first_from(starts, first, last, highs)
    opening = _first_from(ends, first, closing, lows + 1)
    # An offset may be trimmed of its space, which can leave a token with no width at the start of a span.
    while len(starts) and (blank := (opening > first) & (starts[opening - 1] >= lows)).any():
        opening = opening - blank
    opening = np.maximum(opening, np.append(0, closing[:-1]))
    early = opening < closing
    early[early] = starts[opening[early]] < lows[early]
    return opening, closing, early


def in_ranges(starts: Indices, stops: Indices, size: int) -> NDArray[np.bool_]:
    """Whether each of `size` places is in one of these ranges, which are in order."""
    edges = np.concatenate([[0], np.stack([starts, stops], axis=1).ravel(), [size]])
    return np.repeat(np.arange(len(edges) - 1) % 2 == 1, np.diff(edges))


def _is_forged(
    texts: Texts, bounds: Indices, writers: NDArray[np.uint8], low: Indices, high: Indices, ranks: NDArray[np.uint8]
) -> NDArray[np.bool_]:
    """Whether each control token, at these bytes, has any part in a piece that it is barred from."""
    first = np.searchsorted(bounds, low, "right") - 1
    forged: NDArray[np.bool_] = writers[first] + ranks >= _BARRED
    for at in np.flatnonzero(high > bounds[first + 1]).tolist():
        # Some tokens take in the white space beside them, whoever wrote that.
        forged[at] = any(
            writers[piece] + ranks[at] >= _BARRED
            and texts.data[max(bounds[piece], low[at]) : min(bounds[piece + 1], high[at])].tobytes().decode().strip()
            for piece in range(first[at], np.searchsorted(bounds, high[at]))
        )
    return forged


def _first_from(values: Int32s, low: Indices, high: Indices, least: Indices) -> Indices:
    """For each sorted range of `values`, the first place that holds at least `least`, or else the range's end."""
    while (open_ := low < high).any():
        middle = (low + high) >> 1
        below = open_ & (values.take(middle, mode="clip") < least)
        low, high = np.where(below, middle + 1, low), np.where(below, high, middle)
    return low
