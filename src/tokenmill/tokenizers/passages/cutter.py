"""Texts to passages: cut by the tokens of the whole text, encode each passage alone, and cut again what is too long."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.arrays.batch import Encoded, Int32s, Int64s, Texts, Wanted
from tokenmill.arrays.lists import row_of, splits_of
from tokenmill.errors import RowError
from tokenmill.tokenizers.passages.characters import FLAG, JOINER, LEADING_VOWEL, MARK, classes
from tokenmill.tokenizers.passages.markdown import outline
from tokenmill.tokenizers.passages.rules import Rules

Encode = Callable[[Texts, Wanted], Encoded]

# A passage that is too long is cut again with the next few, which have room for what it loses.
_NEIGHBOURS = 3
_ROUNDS_WITH_NEIGHBOURS = 2
_NEXT_WORD = re.compile(r"\S*\s+")
_ROW = np.dtype([(name, np.int64) for name in ("section", "start", "end", "tokens", "first_id", "shared")])
_UNKNOWN = -1
_FEW_BYTES = 8192
_BATCH_CHARACTERS = 2**19  # what stays in the processor's cache


class Passage(NamedTuple):
    """A part of a text: `text` is `whole[start:end]`. `token_count` includes the model's markers."""

    text: str
    start: int
    end: int
    token_count: int


class Passages(NamedTuple):
    """The passages of a batch of texts, in order."""

    texts: Texts
    records: Int64s  # the text that each comes from
    starts: Int64s  # in characters
    ends: Int64s
    sizes: Int64s  # in tokens, with the markers
    shared: Int64s  # the tokens in what it repeats of the passage before
    first_ids: Int64s  # where its tokens start in `ids`
    ids: Int32s | None


def cut_passages(encode: Encode, texts: Texts, rules: Rules, with_ids: bool = False) -> Passages:
    """Cut each text into passages.

    Raises:
        RowError: For a text that the tokenizer refuses, or that has one character with too many tokens.
    """
    return _Cutting(encode, texts, rules, with_ids).run()


def cut_strings(encode: Encode, texts: Sequence[str], rules: Rules) -> list[list[Passage]]:
    """The passages of each text."""
    lists: list[list[Passage]] = [[] for _ in texts]
    first = size = 0
    for stop, text in enumerate(texts, 1):
        size += len(text)
        if size < _BATCH_CHARACTERS and stop < len(texts):
            continue
        try:
            found = cut_passages(encode, Texts.from_strings(texts[first:stop]), rules)
        except RowError as error:
            raise RowError(first + error.row, error.reason) from None
        columns = (found.records + first, found.starts, found.ends, found.sizes)
        for record, start, end, tokens in zip(*(column.tolist() for column in columns), strict=True):
            lists[record].append(Passage(texts[record][start:end], start, end, tokens))
        first, size = stop, 0
    return lists


class _Cutting:
    """One batch on its way to passages. Each is a row of `_ROW`, whose positions are in the batch's bytes."""

    def __init__(self, encode: Encode, texts: Texts, rules: Rules, with_ids: bool) -> None:
        self._encoder, self._texts, self._rules = encode, texts, rules
        self._prefix = rules.prefix.encode()
        self._bounds, self._fences = outline(texts) if rules.markdown else (texts.bounds, np.empty(0, np.int64))
        self._ids: list[Int32s] | None = [np.empty(0, np.int32)] if with_ids else None

    def run(self) -> Passages:
        rows, rounds = self._first_cut(), 0
        copied = None
        while True:
            unknown = (rows["tokens"] == _UNKNOWN).nonzero()[0]
            if len(unknown):
                slices = self._slices(rows["start"][unknown], rows["end"][unknown], self._prefix)
                rows["tokens"][unknown], rows["first_id"][unknown] = self._count(slices, rows["start"][unknown])
                copied = slices if len(unknown) == len(rows) and not self._prefix else None
            too_long = rows["tokens"] > self._rules.max_tokens - self._rules.markers
            if too_long.any():
                rows, rounds = self._cut_again(rows, too_long, rounds), rounds + 1
            elif self._rules.overlap and self._shorten_overlaps(rows):
                rounds = _ROUNDS_WITH_NEIGHBOURS  # the same for each text, whichever others share its batch
            else:
                break
            copied = None
            if self._rules.overlap:
                rows = _without_contained(rows)
        starts, ends = rows["start"], rows["end"]
        records = self._texts.bounds.searchsorted(starts, "right") - 1
        origins, firsts, stops = _in_characters(self._texts, np.array([self._texts.bounds[records], starts, ends]))
        return Passages(
            copied or self._slices(starts, ends),
            records,
            firsts - origins,
            stops - origins,
            rows["tokens"] + self._rules.markers,
            np.maximum(rows["shared"], 0),
            rows["first_id"],
            None if self._ids is None else np.concatenate(self._ids),
        )

    def _first_cut(self) -> NDArray[np.void]:
        starts, ends = self._bounds[:-1], self._bounds[1:]
        encoded = self._encode(Texts(self._texts.data, self._bounds), starts, Wanted("byte"))
        rows = self._cut(starts, ends, encoded, self._rules.room, must_cut=False)
        # A text that stays as it is has been counted already.
        sections = rows["section"]
        whole = (rows["end"] - rows["start"] == (ends - starts)[sections]).nonzero()[0]
        if len(whole) and not self._prefix:
            tokens, first_ids = self._keep(encoded)
            rows["tokens"][whole], rows["first_id"][whole] = tokens[sections[whole]], first_ids[sections[whole]]
        return rows

    def _cut_again(self, rows: NDArray[np.void], too_long: NDArray[np.bool_], rounds: int) -> NDArray[np.void]:
        """Replace the passages that are too long. Each round leaves more tokens spare, so the rounds come to an end."""
        follows = np.append(False, rows["section"][1:] == rows["section"][:-1])
        joined = np.zeros(len(rows), np.bool_)  # whether a row is cut together with the one before it
        for _ in range(_NEIGHBOURS if rounds < _ROUNDS_WITH_NEIGHBOURS else 0):
            joined[1:] = (too_long | joined)[:-1] & follows[1:]
        again = too_long | joined
        firsts, lasts = np.flatnonzero(again & ~joined), np.flatnonzero(again & ~np.append(joined[1:], False))
        starts, ends = rows["start"][firsts], rows["end"][lasts]
        for place in np.flatnonzero(too_long & (rows["end"] - rows["start"] <= 4)):
            self._refuse_one_character(rows[place])
        encoded = self._encode(self._slices(starts, ends), starts, Wanted("byte"))
        spare = min(2 ** min(rounds, 30), self._rules.room // 8)
        pieces = self._cut(starts, ends, encoded, self._rules.room - spare, must_cut=True)
        places = np.concatenate([np.flatnonzero(~again), firsts[pieces["section"]]])
        pieces["section"] = rows["section"][firsts[pieces["section"]]]
        return np.concatenate([rows[~again], pieces])[np.argsort(places, kind="stable")]

    def _refuse_one_character(self, row: np.void) -> None:
        character = self._texts.data[row["start"] : row["end"]].tobytes().decode(errors="replace")
        if len(character) == 1:
            raise RowError(
                row_of(self._texts.bounds, row["start"]),
                f"the character {character!r} alone makes a passage of {row['tokens'] + self._rules.markers} tokens, "
                f"and max_tokens is {self._rules.max_tokens}",
            )

    def _shorten_overlaps(self, rows: NDArray[np.void]) -> bool:
        """Count each overlap alone, and take a word or character off those that are too long. False if none is."""
        rows["shared"][:1] = rows["shared"][1:][rows["start"][1:] >= rows["end"][:-1]] = 0
        later = np.flatnonzero(rows["shared"][1:] == _UNKNOWN) + 1
        starts, ends = rows["start"][later], rows["end"][later - 1]
        rows["shared"][later] = np.diff(self._encode(self._slices(starts, ends), starts, Wanted()).row_splits)
        too_long = later[rows["shared"][later] > self._rules.overlap].tolist()
        for place in too_long:
            start, end = rows["start"][place], rows["end"][place]
            text = self._texts.data[start:end].tobytes().decode(errors="surrogateescape")
            shared = self._texts.data[start : rows["end"][place - 1]].tobytes().decode(errors="surrogateescape")
            word = _NEXT_WORD.match(text, 0, len(shared))
            rest = text[word.end() if word else _next_glyph(shared) :].lstrip()
            rows["start"][place] = end - len(rest.encode(errors="surrogateescape"))
            rows["tokens"][place] = rows["shared"][place] = _UNKNOWN
        return bool(too_long)

    def _cut(self, starts: Int64s, ends: Int64s, encoded: Encoded, room: int, must_cut: bool) -> NDArray[np.void]:
        """The passages of these spans. Their `section` is the number of their span."""
        from tokenmill.tokenizers.passages.boundaries import Limits, Spans, find_passages

        assert encoded.starts is not None
        spans = Spans(starts.copy(), ends.copy(), encoded.row_splits, encoded.starts)  # one type, to compile once
        limits = Limits(room, min(self._rules.overlap, room - 1), self._rules.fill, must_cut)
        found = find_passages(self._texts.data, spans, self._fences, limits)
        rows = np.empty((len(found), _ROW.itemsize // 8), np.int64)
        rows[:, :3], rows[:, 3:] = found, _UNKNOWN
        return rows.view(_ROW)[:, 0]

    def _slices(self, starts: Int64s, ends: Int64s, prefix: bytes = b"") -> Texts:
        parts = map(self._texts.data.data.__getitem__, map(slice, starts.tolist(), ends.tolist()))
        return Texts(np.frombuffer(prefix.join([b"", *parts]), np.uint8), splits_of(ends - starts + len(prefix)))

    def _encode(self, slices: Texts, starts: Int64s, wanted: Wanted) -> Encoded:
        try:
            return self._encoder(slices, wanted)
        except RowError as error:
            raise RowError(row_of(self._texts.bounds, starts[error.row]), error.reason) from None

    def _count(self, slices: Texts, starts: Int64s) -> tuple[Int64s, Int64s]:
        return self._keep(self._encode(slices, starts, Wanted()))

    def _keep(self, encoded: Encoded) -> tuple[Int64s, Int64s]:
        """Each text's number of tokens, and where its ids are kept."""
        held = sum(map(len, self._ids or ()))
        if self._ids is not None and encoded.ids is not None:
            self._ids.append(encoded.ids)
        return encoded.row_splits[1:] - encoded.row_splits[:-1], encoded.row_splits[:-1] + held


def _next_glyph(text: str) -> int:
    """Where the first character ends, with the marks that belong to it."""
    table = classes()
    for at in range(1, len(text)):
        before, after = table[ord(text[at - 1])], table[ord(text[at])]
        if after not in (MARK, JOINER, FLAG) and before not in (JOINER, LEADING_VOWEL):
            return at
    return len(text)


def _without_contained(rows: NDArray[np.void]) -> NDArray[np.void]:
    """Drop the passages that lie inside another, as overlapping ones can after some have moved."""
    rows = _only(rows, np.append(True, rows["end"][1:] > np.maximum.accumulate(rows["end"])[:-1]))
    return _only(rows, np.append(rows["start"][:-1] < np.minimum.accumulate(rows["start"][::-1])[-2::-1], True))


def _only(rows: NDArray[np.void], kept: NDArray[np.bool_]) -> NDArray[np.void]:
    rows["shared"][1:][~kept[:-1]] = _UNKNOWN
    return rows[kept]


def _in_characters(texts: Texts, places: Int64s) -> Int64s:
    """Positions in `texts.data` as numbers of characters from the first text's start."""
    places = places - texts.bounds[0]
    continues = texts.data[texts.bounds[0] : texts.bounds[-1]].view(np.int8) < -64
    if np.count_nonzero(continues) < _FEW_BYTES:
        return np.asarray(places - continues.nonzero()[0].searchsorted(places))
    # A bit for each byte that starts no character, so that they are counted 64 at a time.
    bits = np.packbits(continues, bitorder="little")
    words = np.append(bits, np.zeros(8 - len(bits) % 8, np.uint8)).view("<u8")
    below = (np.uint64(1) << (places & 63).astype(np.uint64)) - np.uint64(1)
    before = splits_of(np.bitwise_count(words))[places >> 6] + np.bitwise_count(words[places >> 6] & below)
    return np.asarray(places - before)
