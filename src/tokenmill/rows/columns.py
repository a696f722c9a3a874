"""One text column, or one pair of them, from strings to the per-token columns of its rows."""

from collections.abc import Sequence
from enum import IntEnum
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.arrays.batch import OffsetUnit
from tokenmill.arrays.lists import Indices, is_list, list_items, numbers, present, to_arrow
from tokenmill.errors import ConfigError, InputError, RowError
from tokenmill.rows.bad_rows import BadRows, refuse_nulls
from tokenmill.rows.counts import TokenCounts
from tokenmill.rows.layout import IGNORED, MARKER, PADDING, Layout, Slot
from tokenmill.rows.options import ExampleOptions
from tokenmill.rows.template import make_template
from tokenmill.tokenizers.base import Tokenizer
from tokenmill.tokenizers.columns import as_array

Mask = NDArray[np.bool_] | None

ANSWER_POSITIONS = ("start_positions", "end_positions")
WINDOW = "window"
OFFSETS = ("token_starts", "token_ends")
TOKEN_KINDS = "token_kinds"


class TokenKind(IntEnum):
    """The values of `token_kinds`, which lets a later step count or number the token strings of finished rows."""

    TEXT = 0
    REPEATED = 1  # text that an earlier window already has
    PADDING = 2
    BOS = 3
    EOS = 4
    MARKER = 5


class Tokenized(NamedTuple):
    """Text `i` has items `splits[i]:splits[i + 1]` of each column."""

    splits: Indices
    columns: dict[str, Any]
    valid: Mask
    nesting: list[tuple[Indices, Mask]]  # the lists that held the texts, outermost first

    def shift_offsets(self, added: NDArray[np.int32] | int) -> None:
        """Make the offsets point into the text as it was before something was put in front of it."""
        for name in OFFSETS:
            self.columns[name] = np.maximum(self.columns[name] - added, 0)


def with_prefix(texts: pa.Array, prefix: str | None) -> pa.Array:
    if not prefix:
        return texts
    if texts.type not in (pa.string(), pa.large_string()):
        raise ConfigError(f"prefix needs one string in each record, not {texts.type}")
    import pyarrow.compute as pc

    return pc.binary_replace_slice(texts.cast(pa.large_string()), 0, 0, prefix)


class Recipe:
    """What the options mean for one tokenizer and its text, or pair of texts. What cannot work is refused here."""

    column_prefix = ""

    def __init__(self, tokenizer: Tokenizer, options: ExampleOptions, inputs: Sequence[str], ids_only: bool) -> None:
        options = options.with_sides_of(tokenizer)
        self.tokenizer, self.options, self.inputs = tokenizer, options, inputs
        self.lookup = None
        if options.vocab is not None:
            from tokenmill.tokenizers.lookup import Lookup

            if tokenizer.max_id is not None:
                raise ConfigError(
                    f"vocab is for tokenizers that have no ids, but {type(tokenizer).__name__} has its own"
                )
            self.lookup = Lookup(options.vocab, options.hash_buckets, tokenizer.match_special_tokens)
            self.tokenizer = tokenizer = self.lookup.fed_by(tokenizer)
        self.max_id = (self.lookup or tokenizer).max_id
        if ids_only and self.max_id is None:
            raise ConfigError(
                f"this format holds ids alone, and {type(tokenizer).__name__} has none: give it a vocab (--vocab)"
            )
        self.slots, self.pad = self.template()
        if self.pad and not options.pack:
            self.slots.insert(0 if options.padding_side == "left" else len(self.slots), self.pad)
        self.markers = sum(slot.side == MARKER for slot in self.slots)
        self.room = self._room()
        self.skips_spelled_markers = tokenizer.match_special_tokens and self.markers > 0

        offsets = options.offsets != "none"
        if options.offsets == "auto":
            offsets = not (ids_only or options.pack) and tokenizer.takes != "integers"
        wanted = {
            "input_ids": self.max_id is not None,
            "token_starts": offsets,
            "token_ends": offsets,
            "tokens": options.tokens or self.max_id is None,
            "word_ids": options.word_ids,
            "attention_mask": options.attention_mask or (options.pad and not ids_only),
            "token_type_ids": options.token_type_ids or (len(inputs) == 2 and not ids_only),
            "sequence_ids": len(inputs) == 2 and (offsets or options.offset_mapping),
            "offset_mapping": options.offset_mapping,
            "special_tokens_mask": options.special_tokens_mask,
            "labels": options.span_column is not None,
        }
        self.names = [name for name, is_wanted in wanted.items() if is_wanted]
        self.counted = "tokens" if self.max_id is None else "input_ids"
        self.unit: OffsetUnit = "none"
        if offsets or options.offset_mapping or options.span_column or options.answer_column:
            self.unit = "byte" if options.offsets == "byte" else "char"
        if tokenizer.takes == "integers" and (self.unit != "none" or options.tokens or options.word_ids):
            raise ConfigError(f"{type(tokenizer).__name__} takes integers, so it has no offsets, tokens or word ids")

    def template(self) -> tuple[list[Slot], Slot | None]:
        return make_template(self.tokenizer, self.lookup.vocab if self.lookup else None, self.options)

    def add_token_kinds(self) -> None:
        """Add the column `token_kinds`, if the rows have token strings and some may not be the text's own."""
        if "tokens" in self.names and (len(self.slots) > len(self.inputs) or self.options.overlap is not None):
            self.names.append(TOKEN_KINDS)

    def _kind_of(self, slot: Slot, place: int) -> TokenKind:
        if slot.side != MARKER:
            return TokenKind.PADDING if slot.side == PADDING else TokenKind.TEXT
        places = [number for number, other in enumerate(self.slots) if other.side != PADDING]
        if place == places[0] and self.options.prepend_bos:
            return TokenKind.BOS
        is_eos = place == places[-1] and (self.options.append_eos or self.options.pack)
        return TokenKind.EOS if is_eos else TokenKind.MARKER

    def _room(self) -> int | None:
        if self.options.max_length is None:
            return None
        room, needed = self.options.max_length - self.markers, (self.options.overlap or 0) + 1
        if room < needed:
            overlap = f" and the overlap of {needed - 1}" if needed > 1 else ""
            raise ConfigError(
                f"max_length {self.options.max_length} leaves no room for text beside "
                f"the {self.markers} markers{overlap}; it must be at least {self.markers + needed}"
            )
        return room

    def output_name(self, name: str) -> str:
        return self.column_prefix + name

    def tokenize(self, batch: pa.RecordBatch) -> tuple[list[Tokenized], TokenCounts]:
        """The tokens of each text, and any counts that the lengths will not show."""
        options = self.options
        if options.pack or options.pair_column or options.span_column or options.answer_column or options.target_column:
            refuse_nulls(batch, self.inputs)
        texts = [as_array(batch[name]) for name in self.inputs]
        given = [with_prefix(texts[0], options.prefix), *texts[1:]]
        sides = [self.tokenize_column(column, name) for column, name in zip(given, self.inputs, strict=True)]
        if options.prefix and self.unit != "none":
            sides[0].shift_offsets(len(options.prefix.encode() if self.unit == "byte" else options.prefix))
        return sides, TokenCounts(special_text=sum(map(self.tokenizer.count_special_text, texts)))

    def text_runs(self, sides: Sequence[Tokenized]) -> tuple[Indices, Indices]:
        """The start and length of each [side, text], less any marker at its ends that the row will have anyway."""
        starts = np.array([side.splits[:-1] for side in sides])
        stops = np.array([side.splits[1:] for side in sides])
        for number, side in enumerate(sides if self.skips_spelled_markers else ()):
            place = [slot.side for slot in self.slots].index(number)
            before, after = (
                list(takewhile(lambda slot: slot.side == MARKER, slots))
                for slots in (self.slots[:place][::-1], self.slots[place + 1 :])
            )
            for marker in before[::-1]:
                texts = np.flatnonzero(starts[number] < stops[number])
                starts[number, texts] += self._is_marker(side, starts[number, texts], marker)
            for marker in after[::-1]:
                texts = np.flatnonzero(starts[number] < stops[number])
                stops[number, texts] -= self._is_marker(side, stops[number, texts] - 1, marker)
        return starts, stops - starts

    def _is_marker(self, side: Tokenized, places: Indices, marker: Slot) -> Any:
        if self.max_id is not None:
            return side.columns["input_ids"][places] == marker.id
        tokens = side.columns["tokens"].take(to_arrow(places)).to_pylist()
        return np.array([token == marker.token for token in tokens], np.bool_)

    def choose(self, sides: Sequence[Tokenized], lengths: Indices, counts: TokenCounts) -> Mask:
        """Which records get rows, or None for all. The others are added to `counts`."""
        if not self.options.min_length:
            return None
        chosen: NDArray[np.bool_] = lengths.sum(axis=0) >= self.options.min_length
        counts.too_short += int(np.count_nonzero(~chosen))
        return chosen

    def tokenize_column(self, texts: pa.Array, name: str) -> Tokenized:
        try:
            return self._tokenize(texts)
        except InputError as error:
            try:
                self._tokenize(texts[:0])
            except InputError as wrong_type:
                raise ConfigError(f"column {name!r} cannot be tokenized: {wrong_type}") from None
            raise BadRows(self._culprits(texts, 0, error)) from None

    def _tokenize(self, texts: pa.Array) -> Tokenized:
        strings = "tokens" in self.names or self.lookup is not None
        encoded = self.tokenizer.encode_arrow(texts, offsets=self.unit, tokens=strings, word_ids=self.options.word_ids)
        columns = dict(zip(encoded.schema.names, encoded.columns, strict=True))
        levels = []
        while is_list((lists := next(iter(columns.values()))).type):
            levels.append((list_items(lists)[0], present(lists)))
            columns = {name: list_items(column)[1] for name, column in columns.items()}
        columns = {name: items if name == "tokens" else numbers(items) for name, items in columns.items()}
        if self.lookup:
            columns["input_ids"] = self.lookup.ids(columns["tokens"])
        splits, valid = levels.pop()
        return Tokenized(splits, columns, valid, levels)

    def _culprits(self, texts: pa.Array, first_row: int, error: InputError) -> dict[int, str]:
        """Halve a batch that failed until the records at fault stand alone."""
        if len(texts) <= 1:
            return {first_row: error.reason if isinstance(error, RowError) else str(error)}
        reasons: dict[int, str] = {}
        for start, stop in ((0, len(texts) // 2), (len(texts) // 2, len(texts))):
            try:
                self._tokenize(texts[start:stop])
            except InputError as narrower:
                reasons |= self._culprits(texts[start:stop], first_row + start, narrower)
        if not reasons:
            raise error
        return reasons

    def padding(self, length: int) -> dict[str, pa.Array]:
        """`length` items of padding for each column."""
        assert self.pad is not None
        none = np.zeros((1, 1), np.int64)
        return self.lay_out(Layout([self.pad], none, none, None, length), [])

    def lay_out(self, layout: Layout, sides: Sequence[Tokenized]) -> dict[str, pa.Array]:
        """The items of every per-token column. Markers and padding have empty spans and belong to no word."""
        slots: Sequence[Slot] = layout.slots
        fills: dict[str, list[int] | int] = {
            "input_ids": [slot.id for slot in slots],
            "word_ids": -1,
            "labels": IGNORED,
        }
        flags: dict[str, list[int]] = {
            "attention_mask": [slot.side != PADDING for slot in slots],
            "token_type_ids": [slot.type_id for slot in slots],
            "special_tokens_mask": [slot.side < 0 for slot in slots],
            TOKEN_KINDS: [self._kind_of(slot, place) for place, slot in enumerate(slots)],
            "sequence_ids": [max(slot.side, -1) for slot in slots],
        }

        def sources(name: str) -> list[Any]:
            return [side.columns[name] for side in sides]

        items: dict[str, Any] = {}
        for name in self.names:
            if name in flags and sides and name in sides[0].columns:
                items[name] = layout.numbers(sources(name), flags[name]).astype(np.int8)
            elif name in flags:
                items[name] = layout.flags(flags[name])
            elif name == "tokens":
                items[name] = layout.strings(sources(name))
            elif name == "offset_mapping":
                bounds = [items[end] if end in items else layout.numbers(sources(end), 0) for end in OFFSETS]
                items[name] = pa.FixedSizeListArray.from_arrays(to_arrow(np.stack(bounds, axis=1).ravel()), 2)
            else:
                items[name] = layout.numbers(sources(name), fills.get(name, 0))
        return {name: values if isinstance(values, pa.Array) else to_arrow(values) for name, values in items.items()}
